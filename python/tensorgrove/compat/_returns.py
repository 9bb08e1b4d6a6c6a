"""Runs TorchRL's value estimators on our kernels, where those support the call."""
