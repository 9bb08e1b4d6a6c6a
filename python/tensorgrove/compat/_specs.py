"""What TorchRL's own code expects of specs, beyond their public API."""

from typing import Any

import torch

from tensorgrove.compat._extending import extends
from tensorgrove.specs import TensorSpec
from tensorgrove.specs._boxes import BoxList, CategoricalBox, ContinuousBox

__all__ = ["BoxList", "CategoricalBox", "ContinuousBox"]


@extends(TensorSpec)
class _Spec:
    @property
    def _safe_shape(self: Any) -> torch.Size:
        return torch.Size([1 if size == -1 else size for size in self.shape])
