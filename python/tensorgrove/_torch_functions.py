"""The torch functions that accept containers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorgrove import _C


def first_of(name: str, parts: Sequence[Any]) -> _C.Container:
    if len(parts) == 0:
        raise RuntimeError(f"{name}: needs at least one tensordict")
    if not isinstance(parts[0], _C.Container):
        raise TypeError(f"{name}: expected tensordicts, got {type(parts[0]).__name__}")
    return parts[0]


def _stack(
    tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None, out: Any = None
) -> Any:
    return first_of("stack", tensors)._stack(tensors, dim if axis is None else axis, out)


def _cat(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None, out: Any = None) -> Any:
    return first_of("cat", tensors)._cat(tensors, dim if axis is None else axis, out)


def _method(name: str) -> Callable[..., Any]:
    return lambda td, *args, **kwargs: getattr(td, name)(*args, **kwargs)


_SAME_AS_METHOD = (
    *("all", "any", "chunk", "clone", "detach", "flatten", "permute", "reshape", "split"),
    *("squeeze", "transpose", "unbind", "unflatten", "unsqueeze"),
)

TORCH_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.stack: _stack,
    torch.cat: _cat,
    torch.concat: _cat,
    **{getattr(torch, name): _method(name) for name in _SAME_AS_METHOD},
}
