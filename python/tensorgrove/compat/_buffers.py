"""Runs TorchRL's replay buffers on our code, where that supports all that they were asked for."""
