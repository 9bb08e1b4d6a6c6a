"""Runs TorchRL's Collector on our loop, where that supports all that it was asked for."""
