"""Reads trees of NumPy arrays from HDF5, and joins those of several episodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorgrove import TensorDict
from tensorgrove._base._optional import require
from tensorgrove._values import _raw

KeyPath = tuple[str, ...]
Arrays = dict[KeyPath, Any]


def open_hdf5(path: Path) -> Any:
    return require("h5py", feature="HDF5", package="'tensorgrove[h5]'").File(path, "r")


def read_member(group: Any, name: str) -> Any:
    """An array, or for a group nested dicts of them."""
    import h5py

    # h5py's own classes cost several times more than reading an episode's small arrays does.
    def read(node: Any) -> Any:
        if isinstance(node, h5py.h5g.GroupID):
            return {member.decode(): read(h5py.h5o.open(node, member)) for member in node}
        shape, dtype = node.shape, node.dtype
        if not shape or dtype.kind not in "biuf":
            return h5py.Dataset(node)[()]
        values = np.empty(shape, dtype)
        node.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        return values

    try:
        return read(h5py.h5o.open(group.id, name.encode()))
    except KeyError:
        raise KeyError(f"{group.name.rstrip('/')}/{name}") from None


def leaves(tree: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(tree, Mapping):
        for name, part in tree.items():
            yield from leaves(part, (*path, name))
    else:
        yield path, tree


def as_entry(values: Any) -> Any:
    """A tensor, or for text and other objects, non-tensor data with one for each row."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufc":
        return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), "W"))
    items = values.tolist() if isinstance(values, np.ndarray) else values
    texts = [item.decode() if isinstance(item, bytes) else item for item in items]
    return _raw.object_rows(texts, [len(texts)])


def as_column(values: Any) -> Any:
    """Rewards and flags with the last dimension that a rollout gives them."""
    return values[:, None] if values.ndim == 1 else values


def joined(episodes: Sequence[Arrays], ids: Sequence[int], lengths: Sequence[int]) -> TensorDict:
    """The arrays of all episodes end to end. Each must have as many rows as `lengths` says."""
    first, entries = episodes[0], {}
    for arrays, number, length in zip(episodes, ids, lengths, strict=True):
        for key in arrays.keys() ^ first.keys():
            raise ValueError(f"only one of the episodes {ids[0]} and {number} has the entry {key}")
        for key, values in arrays.items():
            if (rows := len(values) if getattr(values, "ndim", 1) else 0) != length:
                raise ValueError(f"entry {key} of episode {number} has {rows} rows, not {length}")
    for key in first:
        parts = [arrays[key] for arrays in episodes]
        if isinstance(parts[0], list):
            entries[key] = as_entry([item for part in parts for item in part])
        elif len(shapes := {part.shape[1:] for part in parts}) > 1:
            raise ValueError(f"the rows of entry {key} have several shapes: {sorted(shapes)}")
        else:
            entries[key] = as_entry(np.concatenate(parts))
    return TensorDict(entries, [sum(lengths)])
