"""What `pack` returns beside its tensor."""

import dataclasses
import itertools
from typing import Any, TypeAlias, TypeVar

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey

_Item = TypeVar("_Item")
_Each: TypeAlias = tuple[_Item, ...]
_TensorClass: TypeAlias = type | None
_Container: TypeAlias = tuple[NestedKey, torch.Size, _TensorClass]


@dataclasses.dataclass(frozen=True)
class PackLayout:
    """How the leaves of a tensordict lie in a packed tensor.

    Attributes:
        keys, shapes: each leaf and its shape after the batch, in the order of their columns.
        dim: where the columns stand, counted from the end.
        nested: for each nested container its key, its batch size after the root's, and its
            tensorclass or None.
        device, cls: those of the root.
        offsets, numel: the first column of each leaf, and the number of columns.
    """

    keys: _Each[NestedKey]
    shapes: _Each[torch.Size]
    dim: int = -1
    nested: _Each[_Container] = ()
    device: torch.device | None = None
    cls: _TensorClass = None
    # These follow from the shapes, and so are no arguments.
    offsets: _Each[int] = dataclasses.field(init=False)
    numel: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        shapes = tuple(map(torch.Size, self.shapes))
        *offsets, numel = itertools.accumulate((shape.numel() for shape in shapes), initial=0)
        nested = tuple((key, torch.Size(batch), cls) for key, batch, cls in self.nested)
        vars(self).update(keys=tuple(self.keys), shapes=shapes, nested=nested)
        vars(self).update(offsets=tuple(offsets), numel=numel)

    def unpack(self, flat: torch.Tensor) -> Any:
        """A tensordict of views of `flat`, whose other dimensions become the batch."""
        return _C.unpack(flat, self)
