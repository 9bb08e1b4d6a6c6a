"""Modules that read from and write to tensordicts."""

from tensorgrove.nn._module import TensorDictModule, TensorDictModuleBase

__all__ = ["TensorDictModule", "TensorDictModuleBase"]
