"""The values of a Gymnasium space over an episode, to and from the entries that GymEnv gives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorgrove import TensorDictBase
from tensorgrove.datasets._arrays import KeyPath
from tensorgrove.envs._adapters._spaces import is_stacked, kind_of
from tensorgrove.envs.libs.gym import observation_place


def place_of(space: Any, role: str) -> tuple[KeyPath, dict[str, str]]:
    """The key under which an "observation" or an "action" goes, and other keys for its items."""
    if role == "observation":
        return observation_place(space)
    return (() if kind_of(space) == "Dict" else (role,)), {}


def _parts(space: Any, path: KeyPath, renames: dict[str, str]) -> list[tuple[Any, KeyPath, Any]]:
    """For each part of a Dict or a Tuple: its index in a value, its key and its space."""
    items = space.spaces.items() if kind_of(space) == "Dict" else enumerate(space.spaces)
    return [(name, (*path, renames.get(str(name), str(name))), part) for name, part in items]


def leaf_spaces(space: Any) -> Iterator[Any]:
    if kind_of(space) in ("Dict", "Tuple"):
        for _, _, part in _parts(space, (), {}):
            yield from leaf_spaces(part)
    else:
        yield space


def entries_of(
    values: Any, space: Any, path: KeyPath, renames: dict[str, str]
) -> Iterator[tuple[KeyPath, Any]]:
    """The keys and the arrays for `values`, in which a tuple may be a group of Minari's HDF5."""
    kind = kind_of(space)
    if kind not in ("Dict", "Tuple"):
        start = getattr(space, "start", 0)
        yield path, values - start if np.any(start) else values
        return
    if kind == "Tuple" and isinstance(values, dict):
        values = [values[f"_index_{at}"] for at in range(len(space))]
    found = (
        entry
        for name, key, part in _parts(space, path, renames)
        for entry in entries_of(values[name], part, key, {})
    )
    if kind == "Tuple" and is_stacked(space.spaces):
        yield path, np.stack([array for _, array in found], 1)
    else:
        yield from found


def _leaf_values(array: Any, space: Any, path: KeyPath) -> Any:
    """`array` in the space's shape and dtype. Choices may be one-hot."""
    kind, shape = kind_of(space), array.shape[1:]
    if kind in ("Discrete", "MultiDiscrete"):
        counts = np.asarray(space.n if kind == "Discrete" else space.nvec)
        if shape == (*space.shape, counts.max()) and counts.max() > 1:
            array = array.argmax(-1)
        elif shape == (counts.sum(),) and counts.max() > 1:
            choices = np.split(array, np.cumsum(counts)[:-1], 1)
            array = np.stack([choice.argmax(1) for choice in choices], 1)
    if array[0].size != np.prod(space.shape):
        raise ValueError(f"entry {path} has rows of shape {list(shape)}, which do not fit {space}")
    array = array.reshape(-1, *space.shape)
    if kind in ("Discrete", "MultiDiscrete"):
        if ((array < 0) | (array >= counts)).any():
            raise ValueError(f"entry {path} has a choice that is not in {space}")
        array = array + space.start
    cast = array.astype(space.dtype)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise ValueError(f"entry {path} has values that {space} cannot hold")
    return cast


def values_of(steps: TensorDictBase, space: Any, path: KeyPath, renames: dict[str, str]) -> Any:
    """The inverse of `entries_of`."""
    kind = kind_of(space)
    if kind == "Tuple" and is_stacked(space.spaces):
        stacked, parts = steps[path].numpy(force=True), space.spaces
        if kind_of(parts[0]) == "Discrete" and stacked.shape[1:] == (sum(it.n for it in parts),):
            columns = np.split(stacked, np.cumsum([part.n for part in parts])[:-1], 1)
        else:
            columns = list(np.moveaxis(stacked, 1, 0))
        return tuple(_leaf_values(*pair, path) for pair in zip(columns, parts, strict=True))
    if kind in ("Dict", "Tuple"):
        found = {
            name: values_of(steps, part, key, {})
            for name, key, part in _parts(space, path, renames)
        }
        return found if kind == "Dict" else tuple(found.values())
    if kind == "other":
        return list(steps[path])
    return _leaf_values(steps[path].numpy(force=True), space, path)


def keys_of(space: Any, path: KeyPath, renames: dict[str, str]) -> list[KeyPath]:
    """The keys that hold all of a value."""
    return [path] if path else [key for _, key, _ in _parts(space, path, renames)]
