"""Functions of several containers. Each is compiled as a method of the first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey

T = TypeVar("T", bound=_C.Container)


def first_of(name: str, parts: Sequence[T]) -> T:
    if len(parts) == 0:
        raise RuntimeError(f"{name}: needs at least one tensordict")
    if not isinstance(parts[0], _C.Container):
        raise TypeError(f"{name}: expected tensordicts, got {type(parts[0]).__name__}")
    return parts[0]


def stack(input: Sequence[T], dim: int = 0, *, out: T | None = None) -> T:
    """Joins tensordicts with the same keys along a new batch dimension, like `torch.stack`."""
    return first_of("stack", input)._stack(input, dim, out)


def cat(input: Sequence[T], dim: int = 0, *, out: T | None = None) -> T:
    """Joins tensordicts with the same keys along a batch dimension, like `torch.cat`."""
    return first_of("cat", input)._cat(input, dim, out)


def lazy_stack(
    input: Sequence[Any],
    dim: int = 0,
    *,
    out: Any = None,
    device: Any = None,
    stack_dim_name: str | None = None,
    strict_shape: bool = False,
) -> Any:
    """Lines tensordicts up along a new batch dimension, without copying them."""
    if len(input) > 0 and isinstance(input[0], torch.Tensor):
        return torch.stack(list(input), dim, out=out)
    parts = input if device is None else [part.to(device) for part in input]
    first = first_of("lazy_stack", parts)
    return first._lazy_stack(parts, dim, out, stack_dim_name, strict_shape)


def maybe_dense_stack(input: Sequence[Any], dim: int = 0, *, out: Any = None) -> Any:
    """Like `stack`, but lazy at each level where the keys or the shapes differ."""
    if len(input) > 0 and isinstance(input[0], torch.Tensor):
        return torch.stack(list(input), dim, out=out)
    return first_of("maybe_dense_stack", input)._maybe_dense_stack(input, dim, out)


def dense_stack_tds(td_list: Any, dim: int | None = None) -> Any:
    """Stacks tensordicts, or the members of a lazy stack. Lazy stacks inside them stay lazy."""
    if isinstance(td_list, _C.Container) and td_list._stack_state is not None:
        if dim not in (None, td_list._stack_state[0]):
            raise ValueError(f"dense_stack_tds: the lazy stack does not run along dimension {dim}")
        dim, td_list = td_list._stack_state
    if dim is None:
        raise ValueError("dense_stack_tds: a list of tensordicts needs a dim")
    return first_of("dense_stack_tds", td_list)._dense_stack(td_list, dim, None)


def pad_sequence(
    list_of_tensordicts: Sequence[T],
    pad_dim: int = 0,
    padding_value: float | Mapping[NestedKey, float] = 0.0,
    out: T | None = None,
    return_mask: bool | NestedKey = False,
    padding_side: str = "right",
) -> T:
    """Pads each leaf along its dimension `pad_dim` to the longest of its key, and stacks them.

    `return_mask` stores masks of the real positions under "masks", or under the key that it is.
    """
    mask_key = "masks" if return_mask is True else return_mask or None
    return first_of("pad_sequence", list_of_tensordicts)._pad_sequence(
        list_of_tensordicts, pad_dim, padding_value, out, mask_key, padding_side
    )


def merge_tensordicts(
    *tensordicts: T,
    callback_exist: Callable[..., Any] | Mapping[NestedKey, Callable[..., Any]] | None = None,
) -> T:
    """Every entry of every tensordict, from the first that has it.

    `callback_exist` combines the tensors under a key that all have. It may be one for each key.
    """
    if isinstance(callback_exist, Mapping):
        callback_exist = {_C.unravel_key(key): own for key, own in callback_exist.items()}
    return first_of("merge_tensordicts", tensordicts)._merge(tensordicts, callback_exist)
