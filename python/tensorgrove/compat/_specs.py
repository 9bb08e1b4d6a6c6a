"""The classes of a spec's `space`, which TorchRL's transforms test for."""

from tensorgrove.specs._leaves import CategoricalBox, ContinuousBox

__all__ = ["CategoricalBox", "ContinuousBox"]
