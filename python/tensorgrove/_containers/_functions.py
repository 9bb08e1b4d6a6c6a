"""Top-level functions of one container."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._compile import traceable
from tensorgrove._containers._non_tensor import NonTensorLeaf
from tensorgrove._typing import NestedKey
from tensorgrove._values._joining import T

unravel_key = traceable.function(_C.unravel_key)


def is_tensor_collection(datatype: Any) -> bool:
    """Whether an object, or the instances of a class, are tensordicts or tensorclasses."""
    return issubclass(datatype if isinstance(datatype, type) else type(datatype), _C.Container)


def is_non_tensor(data: Any) -> bool:
    """Whether `data` is a leaf that holds Python objects."""
    return isinstance(data, NonTensorLeaf)


def default_is_leaf(cls: type) -> bool:
    """The `is_leaf` argument that methods assume: only tensors are leaves."""
    return not issubclass(cls, _C.Container)


def is_leaf_nontensor(cls: type) -> bool:
    """An `is_leaf` argument that counts non-tensor data as leaves, beside tensors."""
    return issubclass(cls, (torch.Tensor, NonTensorLeaf))


def unravel_key_list(keys: Iterable[NestedKey]) -> list[NestedKey]:
    """`unravel_key` of each key."""
    if isinstance(keys, str):
        raise TypeError(f"expected a list of keys, got the one key {keys!r}: put it in a list")
    return [unravel_key(key) for key in keys]


def pad(
    tensordict: T,
    pad_size: Sequence[int],
    value: float = 0.0,
    inplace: bool = False,
    safe: bool = True,
) -> T:
    """The same as the method `pad`."""
    return _C.Container.pad(tensordict, pad_size, value, inplace, safe)


def unpad_sequence(padded: _C.Container, mask: Any = None, *, pad_dim: int = 0) -> Any:
    """Undoes `pad_sequence`: a lazy stack of views, cut by `mask` or else by the entry "masks"."""
    if mask is None:
        if "masks" not in padded:
            raise ValueError('unpad_sequence: needs a mask, or an entry "masks"')
        padded, mask = padded.exclude("masks"), padded.get("masks")
    return padded._unpad_sequence(mask, pad_dim)


def isin(
    input: _C.Container, reference: _C.Container, key: NestedKey, dim: int = 0
) -> torch.Tensor:
    """For each position along `dim`, whether `reference` has its value of `key` too."""
    return input._isin(reference, key, dim)


def remove_duplicates(
    input: _C.Container, key: NestedKey, dim: int = 0, *, return_indices: bool = False
) -> Any:
    """The first row for each value of `key`, sorted by it; and perhaps where each row went."""
    rows, inverse = input._remove_duplicates(key, dim)
    return (rows, inverse) if return_indices else rows


def group_by(tensordict: T, key: NestedKey) -> tuple[Any, tuple[T, ...]]:
    """The sorted distinct values of the entry `key`, and the rows that have each."""
    if tensordict.ndim == 0:
        raise ValueError("group_by: needs a batch dimension")
    if not tensordict.is_non_tensor(key):
        labels = tensordict.get_non_tensor(key)
        if not isinstance(labels, torch.Tensor):
            raise TypeError(f"group_by: entry {key!r} is a tensordict")
        return tensordict._group_by(labels)  # type: ignore[no-any-return]
    leaf = tensordict._leaf(key)
    rows = leaf.tolist() if leaf.ndim == 1 else map(tuple, leaf.flatten(1).tolist())
    codes: dict[Any, int] = {}
    try:
        firsts = [codes.setdefault(row, len(codes)) for row in rows]
        values = sorted(codes)
    except TypeError as error:
        raise TypeError(f"group_by: the values of {key!r} cannot be sorted: {error}") from None
    ranks = torch.tensor([codes[value] for value in values], dtype=torch.long).argsort()
    return values, tensordict._group_by(ranks[firsts])[1]
