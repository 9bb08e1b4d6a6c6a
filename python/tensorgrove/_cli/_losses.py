"""Finds what a conversion would lose, and fits data to the format that it goes to."""

from __future__ import annotations

import collections
import datetime
import decimal
import json
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from tensorgrove import TensorDict, is_leaf_nontensor, unravel_key_to_tuple
from tensorgrove._cli._reading import Source
from tensorgrove._stores._backend import KeyPath
from tensorgrove._stores._hierarchy import ENCODED, HEADER, OURS, STACK, STRING
from tensorgrove._values import _raw

Attributes = dict[KeyPath, dict[str, Any]]

# What only describes the layout, which the reader has taken in.
_LAYOUT = {ENCODED, HEADER, OURS, STACK, STRING}
_FILE_LAYOUT = {"ARROW:schema", "format", "huggingface", "pandas", "tensordict", "tensorgrove"}
_WRITERS = ("org.apache.spark.", "writer.", "content_defined_chunking")
_CELLS = (str, int, float, decimal.Decimal, datetime.date, datetime.time, uuid.UUID, np.number)


def listed(names: Iterable[str]) -> str:
    first = list(names)
    return ", ".join(first[:5]) + (f" and {len(first) - 5:,} more" if first[5:] else "")


def name_of(key: Any) -> str:
    return "/".join(unravel_key_to_tuple(key)) if key else ""


def _leaves(td: TensorDict) -> list[tuple[Any, Any]]:
    return list(td._linked_as(None).items(True, True, is_leaf_nontensor))


def file_metadata(source: Source) -> dict[str, Any]:
    """What another tool noted in a safetensors or a Parquet file."""
    if source.format == "safetensors":
        with open(source.path, "rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        found = header.get("__metadata__") or {}
    elif source.format == "parquet":
        from pyarrow import dataset

        raw = dataset.dataset(source.path, format="parquet").schema.metadata or {}
        found = {name.decode(errors="replace"): value for name, value in raw.items()}
    else:
        return {}
    return {
        name: value
        for name, value in found.items()
        if name not in _FILE_LAYOUT and not name.startswith(_WRITERS)
    }


def store_nodes(store: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Each group and array of h5py or zarr."""
    (catalog := store._catalog).look_into((), deep=True)
    root, locate = catalog.backend.root, catalog.backend._location
    return ((path, root[locate(path)] if path else root) for path in catalog.stored)


def attributes_of(node: Any) -> dict[str, Any]:
    return {name: node.attrs[name] for name in node.attrs if name not in _LAYOUT}


def type_names_of(node: Any) -> str | None:
    """What an array's type has names for, which its values do not show."""
    dtype = getattr(node, "dtype", None)
    if dtype is None or not (dtype.names or "enum" in (dtype.metadata or {})):
        return None
    return "fields" if dtype.names else "enumerated values"


def attribute_for(target: str, value: Any) -> Any:
    """An attribute of the other kind of store, as `target` holds it. Raises if it cannot."""
    if target == "zarr":
        plain = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
        return json.loads(json.dumps(plain, default=bytes.decode))
    if (array := np.array(value)).dtype.kind == "O" or array.tolist() != value:
        raise ValueError("HDF5 has no such type")
    return value


def with_jagged(td: TensorDict) -> TensorDict:
    """Arrays of unequal lengths, which a store reads as objects, as jagged tensors."""
    for key, leaf in _leaves(td):
        rows = _raw.unwrapped(leaf) if _raw.holds_objects(leaf) else None
        if not isinstance(rows, list) or set(map(type, rows)) != {np.ndarray}:
            continue
        if len({(row.dtype, row.shape[1:]) for row in rows}) > 1 or not rows[0].ndim:
            continue
        if (values := np.concatenate(rows)).dtype.kind in "biufc":
            offsets = torch.tensor([0, *map(len, rows)]).cumsum(0)
            jagged = torch.nested.nested_tensor_from_jagged(torch.from_numpy(values), offsets)
            fits = td.ndim == 0 or tuple(td.shape) == (len(rows),)
            td = td.replace({key: jagged}) if fits else td
    return td


def _length_of(leaf: Any) -> int | None:
    if _raw.holds_objects(leaf) and not leaf.ndim:
        value = _raw.unwrapped(leaf)
        return len(value) if isinstance(value, list) else None
    return leaf.size(0) if leaf.ndim else None


def as_rows(td: TensorDict, *, is_guessed: bool) -> tuple[TensorDict, list[str]]:
    """`td` with the batch that a table needs, and the entries that stand in the way of one.

    A batch size that was guessed, or that is empty, becomes the length that most entries have.
    """
    if td.ndim and not is_guessed:
        return td, []
    leaves = _leaves(td)
    if td.ndim:
        td = td.copy()
        td.batch_size = td.shape[:1]
        return td, []
    lengths = {key: _length_of(leaf) for key, leaf in leaves}
    counted = [leaf.size(0) for _, leaf in leaves if leaf.ndim]
    if not counted:
        return td, []
    counts = collections.Counter(counted)
    rows = max(counts, key=lambda length: (counts[length], length))
    table, others = TensorDict(batch_size=[rows]), []
    for key, leaf in leaves:
        if lengths[key] != rows:
            others.append(name_of(key))
        elif leaf.ndim:
            table.set(key, leaf)
        else:
            table.set(key, _raw.object_rows(_raw.unwrapped(leaf), [rows]))
    return table, others


def _survives_arrow(values: list[Any]) -> bool:
    import pyarrow

    def plain(value: Any) -> Any:
        value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
        if isinstance(value, dict):
            # A struct has every field in each row.
            return {name: plain(item) for name, item in value.items() if item is not None}
        if isinstance(value, (list, tuple)):
            return list(map(plain, value))
        return "NaN" if value != value else value

    try:
        return bool(plain(pyarrow.array(values).to_pylist()) == plain(values))
    except (pyarrow.ArrowException, OverflowError):
        return False


def _survives_json(values: list[Any]) -> bool:
    from tensorgrove._tables._json import _encode

    try:
        _encode("", values)
    except (TypeError, ValueError):
        return False
    return True


def _unfit_for_table(leaf: Any, target: str) -> str | None:
    if isinstance(leaf, torch.Tensor):
        return "ragged arrays" if leaf.is_nested and target != "parquet" else None
    values = leaf._payload
    if not _raw.has_rows(leaf) and leaf.ndim and isinstance(values[0], list):
        return "lists that are not columns"
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return None
    if target == "csv":
        fits = str not in kinds and all(issubclass(kind, _CELLS) for kind in kinds)
    else:
        fits = _survives_arrow(list(values)) if target == "parquet" else _survives_json(values)
    return None if fits else "objects that the format cannot hold"


def unfit_entries(td: TensorDict, target: str) -> dict[str, list[Any]]:
    """The keys of the entries that `target` would change, by their kind."""
    found = collections.defaultdict(list)
    for key, leaf in _leaves(td):
        if target in ("csv", "json", "parquet"):
            kind = _unfit_for_table(leaf, target)
        else:
            kind = "ragged arrays" if isinstance(leaf, torch.Tensor) and leaf.is_nested else None
        if kind:
            found[kind].append(key)
    return found
