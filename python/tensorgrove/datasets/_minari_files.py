"""Reads Minari's episodes from its files, in a fraction of the time that its own readers take."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorgrove.datasets import _arrays
from tensorgrove.datasets._minari_spaces import leaf_spaces
from tensorgrove.envs._adapters._spaces import kind_of


def can_read(storage: Any) -> bool:
    """Whether the files have the very arrays that Minari would give. It makes JPEGs of images."""
    parts = map(leaf_spaces, (storage.observation_space, storage.action_space))
    may_be_jpeg = storage.jpeg_encoding and any(
        leaf.dtype == np.uint8 and len(leaf.shape or ()) > 1 for own in parts for leaf in own
    )
    return storage.FORMAT in ("hdf5", "arrow") and not may_be_jpeg


def _values(array: Any, space: Any) -> Any:
    kind = kind_of(space)
    if kind == "Dict":
        return {name: _values(array.field(name), part) for name, part in space.spaces.items()}
    if kind == "Tuple":
        return [_values(array.field(str(at)), part) for at, part in enumerate(space.spaces)]
    if kind == "other":
        return array.to_pylist()
    flat = array if kind == "Discrete" else array.flatten()
    return flat.to_numpy(zero_copy_only=False).reshape(len(array), *space.shape)


def _infos(array: Any, field: Any = None) -> Any:
    if hasattr(array, "field"):
        return {own.name: _infos(array.field(own.name), own) for own in array.type}
    if (shape := (field.metadata or {}).get(b"shape")) is None:
        values = array.to_numpy(zero_copy_only=False)
        return np.stack(values) if values.dtype.kind == "O" else values
    sizes = map(int, filter(None, shape.split(b",")))
    return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), *sizes)


def _arrow_episode(folder: Path, storage: Any) -> dict[str, Any]:
    """It has a row for each observation, so the last row's action and outcome are padding."""
    import pyarrow

    if not (paths := sorted(folder.glob("*.arrow"))):
        raise KeyError(f"{folder.name}/part-0.arrow")
    table = pyarrow.concat_tables(pyarrow.ipc.open_file(path).read_all() for path in paths)
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    outcomes = ("rewards", "terminations", "truncations")
    return {
        "observations": _values(columns["observations"], storage.observation_space),
        "actions": _values(columns["actions"][:-1], storage.action_space),
        "infos": _infos(columns["infos"]) if "infos" in columns else None,
        **{name: columns[name].to_numpy(zero_copy_only=False)[:-1] for name in outcomes},
    }


def episodes(storage: Any, ids: list[int]) -> Iterator[dict[str, Any]]:
    """What `storage.get_episodes` gives, but that in HDF5 a tuple stays a group."""
    if storage.FORMAT == "arrow":
        yield from (_arrow_episode(storage.data_path / str(number), storage) for number in ids)
        return
    with _arrays.open_hdf5(storage.data_path / "main_data.hdf5") as file:
        yield from (_arrays.read_member(file, f"episode_{number}") for number in ids)
