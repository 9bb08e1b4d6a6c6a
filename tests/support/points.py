"""One tensorclass, declared in both ways."""

import torch
from torch import Tensor

from tensorgrove import TensorClass, tensorclass

X = torch.arange(6.0).view(3, 2)


class Point(TensorClass):
    """A point with a name."""

    xy: Tensor
    label: str = "origin"
    weight: Tensor | None = None


@tensorclass
class Decorated:
    """A point with a name."""

    xy: Tensor
    label: str = "origin"
    weight: Tensor | None = None
