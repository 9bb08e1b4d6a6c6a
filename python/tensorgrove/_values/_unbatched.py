"""Tensors that have no batch dimensions."""

from __future__ import annotations

from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._typing import ShapeLike


class UnbatchedTensor(torch.Tensor):
    """One tensor for a whole batch, of any shape.

    Indexing and shape operations pass over it. Casts and arithmetic treat it like any other leaf.
    """

    _pass_through = True

    batch_size = torch.Size()
    """The batch size of the tensordict that holds it."""

    def __new__(cls, data: Any, batch_size: ShapeLike | None = None) -> UnbatchedTensor:
        self = torch.as_tensor(data).as_subclass(cls)
        if batch_size is not None:
            self.batch_size = torch.Size(
                [batch_size] if isinstance(batch_size, int) else batch_size
            )
        return self

    def __init__(self, data: Any, batch_size: ShapeLike | None = None) -> None:
        pass

    def _with_batch_size(self, batch_size: torch.Size) -> UnbatchedTensor:
        return self if batch_size == self.batch_size else type(self)(self, batch_size)

    def _around(self, data: torch.Tensor) -> UnbatchedTensor:
        return type(self)(data, self.batch_size)

    def __deepcopy__(self, memo: dict[int, Any]) -> UnbatchedTensor:
        return self._around(self.detach().clone()).requires_grad_(self.requires_grad)  # type: ignore[return-value]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"UnbatchedTensor({self.as_subclass(torch.Tensor)!r})"

    def __str__(self) -> str:
        return str(self.as_subclass(torch.Tensor))

    def __format__(self, specification: str) -> str:
        return format(self.as_subclass(torch.Tensor), specification)


_C.set_unbatched_class(UnbatchedTensor)
torch.serialization.add_safe_globals([UnbatchedTensor])
