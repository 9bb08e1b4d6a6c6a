"""Tensors, and dicts and tuples of them, as the rows of a replay buffer.

They are kept as a tensordict whose keys tell the structure, so that a save needs nothing else.
"""

import re
from collections.abc import Mapping
from typing import Any

import torch

from tensorgrove import _C, TensorDict, is_tensor_collection

_TENSORDICT = "<tensordict>"
_RESERVED = re.compile(rf"\(\d+\)|\[\d+\]|{_TENSORDICT}")


def _encoded(data: Any, depth: int) -> Any:
    if depth > 50:
        raise ValueError("a row nests more than 50 levels deep")
    if is_tensor_collection(data):
        return {_TENSORDICT: data}
    if isinstance(data, Mapping):
        for key in data:
            if not isinstance(key, str) or _RESERVED.fullmatch(key):
                raise KeyError(f"a row cannot have the key {key!r}")
        return {key: _encoded(value, depth + 1) for key, value in data.items()}
    if isinstance(data, (tuple, list)):
        form = "({})" if isinstance(data, tuple) else "[{}]"
        return {form.format(at): _encoded(item, depth + 1) for at, item in enumerate(data)}
    try:
        return torch.as_tensor(data)
    except (TypeError, RuntimeError):
        raise TypeError(
            f"a row cannot hold a {type(data).__name__}. Put it in a TensorDict, which holds text "
            "and other objects."
        ) from None


def _decoded(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    keys = list(value.keys())
    if keys == [_TENSORDICT]:
        return value[_TENSORDICT]
    for kind, form in ((tuple, "({})"), (list, "[{}]")):
        places = [form.format(at) for at in range(len(keys))]
        if keys and set(keys) == set(places):
            return kind(_decoded(value[place]) for place in places)
    return {key: _decoded(value[key]) for key in keys}


def as_rows(data: Any, batch_dims: int) -> TensorDict:
    """`data` as a tensordict. Unless it is one, its first `batch_dims` dimensions are the batch."""
    if is_tensor_collection(data):
        rows: TensorDict = data
        return rows
    rows = TensorDict({_C.PYTREE_KEY: _encoded(data, 0)})
    first = next(iter(rows.values(include_nested=True, leaves_only=True)), None)
    if first is None:
        raise ValueError("a row must hold a tensor")
    rows.batch_size = first.shape[:batch_dims]
    return rows


def from_rows(rows: Any) -> Any:
    """The inverse of `as_rows`."""
    is_pytree = isinstance(rows, TensorDict) and _C.PYTREE_KEY in rows
    return _decoded(rows[_C.PYTREE_KEY]) if is_pytree else rows
