"""Casts the values that are written into a store's tensors, and refuses those that do not fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tensorgrove import _C
from tensorgrove._stores._backend import KeyPath
from tensorgrove._stores._catalog import walk
from tensorgrove._values import _raw
from tensorgrove.utils import unravel_key_to_tuple


def cast(values: torch.Tensor, dtype: torch.dtype, path: KeyPath) -> torch.Tensor:
    """`values` in `dtype`, by the rule of a write in memory."""
    if values.dtype == dtype or values.is_meta or values.is_nested or values.is_sparse:
        return values
    _C.check_holds("write", path, dtype, values)
    return (values.real if values.is_complex() and not dtype.is_complex else values).to(dtype)


def fitted(value: Any, entry: Any, path: KeyPath) -> Any:
    """`value` as it may be written into `entry`, which has the dtypes of what is stored at `path`.

    What is wrong in another way is returned as it is, for the container's method to refuse.
    """
    if isinstance(entry, torch.Tensor):
        numbers = _as_tensor(value)
        return value if numbers is None else cast(numbers, entry.dtype, path)
    if not _raw.is_nested(entry):
        return value
    if _raw.is_nested(value):
        for key, leaf in value.items(True, True):
            _fitted_at(key, leaf, entry, path)
    elif isinstance(value, Mapping):
        return {key: _fitted_at(key, item, entry, path) for key, item in value.items()}
    elif (numbers := _as_tensor(value)) is not None:
        for at, leaf in walk(entry, path):
            if isinstance(leaf, torch.Tensor):
                cast(numbers, leaf.dtype, at)
    return value


def _fitted_at(key: Any, value: Any, parent: Any, path: KeyPath) -> Any:
    parts = tuple(unravel_key_to_tuple(key))
    return fitted(value, parent.get(key), (*path, *parts)) if parts and key in parent else value


def _as_tensor(value: Any) -> torch.Tensor | None:
    """Python's numbers keep all their digits, which the default dtype would not."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], torch.Tensor):
        is_even = all(getattr(item, "shape", None) == value[0].shape for item in value)
        return torch.stack(list(map(torch.as_tensor, value))) if is_even else None
    if not isinstance(value, (int, float, complex, list, tuple, np.ndarray, np.generic)):
        return None
    try:
        array = np.asarray(value)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError):
        return None
