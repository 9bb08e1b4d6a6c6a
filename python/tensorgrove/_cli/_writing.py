"""Saves a container in the format that a path names. Tables are written in parts."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import tensorgrove
from tensorgrove import _C, TensorDict, is_leaf_nontensor
from tensorgrove._cli._formats import STORES, TABLES, suffix_of, target_format
from tensorgrove._cli._progress import bar, watching_save
from tensorgrove._stores._backend import KeyPath, is_plain_text
from tensorgrove._stores._persistent import _library
from tensorgrove._stores._stored import contents_of
from tensorgrove._tables import _arrow, _files, _json, _metadata, _parquet
from tensorgrove._values import _raw
from tensorgrove.datasets import _spool

Attributes = Mapping[KeyPath, Mapping[str, Any]]

_MOST_COLUMNS = 1000


def _needs_arrays(td: TensorDict) -> bool:
    """Whether an entry is jagged, or would take a column for each pixel."""
    limit = _MOST_COLUMNS * max(1, td.numel())
    return any(leaf.is_nested or leaf.numel() > limit for leaf in td._tensors())


def _tables(
    td: TensorDict, *, keeps_arrays: bool = False, is_whole: bool = False
) -> Iterator[_C.Table]:
    """The columns of a few rows at a time. Text takes several times the memory of numbers."""
    rows = len(td) if td.ndim else 1
    step = max(1, rows if is_whole else rows * (_spool.PART_BYTES // 4) // max(1, td.bytes()))
    with bar("writing", rows, "row") as progress:
        for start in range(0, max(1, rows), step):
            part = td[start : start + step] if step < rows else td
            table = _C.to_table("convert", part, None, True, keeps_arrays=keeps_arrays)
            if start and td.ndim > 1:
                (name, positions), *rest = table.values().items()
                columns = [(name, positions + start), *rest]
                table = _C.Table(table.rows, [(*column, None) for column in columns])
            yield table
            progress.update(min(step, rows - start))


def _text_of(write: Any, **options: Any) -> bytes:
    chunks: list[bytes] = []
    write(chunks.append, **options)
    return b"".join(chunks)


def _write_csv(td: TensorDict, path: Path) -> None:
    delimiter = "\t" if suffix_of(path) == ".tsv" else ","
    options = {"delimiter": delimiter, "escape_formulas": True, "widen_floats": True}
    with _files.writing(path) as write:
        for number, table in enumerate(_tables(td)):
            header = _C.Table(0, [(name, [], None) for name in table.values()] if number else [])
            skipped = len(_text_of(header.write_csv, **options))
            write(_text_of(table.write_csv, **options)[skipped:])


def _write_json(td: TensorDict, path: Path) -> None:
    is_array = suffix_of(path) == ".json"
    with _files.writing(path) as write:
        write(b"[" * is_array)
        for number, table in enumerate(_tables(td)):
            lines = _text_of(table.write_json, lines=True, encode=_json._encode)
            if is_array and lines:
                lines = (b",\n" if number else b"\n") + lines[:-1].replace(b"\n", b",\n")
            write(lines)
        write(b"\n]\n" * is_array)


def write_parquet_tables(tables: Iterable[Any], path: Path) -> None:
    """`tables` are at least one of pyarrow's, with one schema."""
    from pyarrow import parquet

    table = next(tables := iter(tables))
    with _files.staged(path) as place, parquet.ParquetWriter(place, table.schema) as writer:
        writer.write_table(table)
        for table in tables:
            writer.write_table(table)


def _write_parquet(td: TensorDict, path: Path, arrays: str | None) -> None:
    arrays = arrays or ("list" if _needs_arrays(td) else "columns")
    if arrays == "columns" and not _parquet._has_pyarrow("Parquet"):
        return td.to_parquet(path, expand=True)
    metadata = {_metadata.KEY: _metadata.dump(td, None)}
    # pyarrow infers the type of other objects than text, which takes all of a column.
    objects = filter(_raw.holds_objects, td.values(True, True, is_leaf_nontensor))
    is_whole = any(not set(map(type, leaf._payload)) <= {str, type(None)} for leaf in objects)
    parts = _tables(td, keeps_arrays=arrays != "columns", is_whole=is_whole)
    tables = (_arrow.of_columns("Parquet", it).replace_schema_metadata(metadata) for it in parts)
    return write_parquet_tables(
        map(_arrow.with_lists, tables) if arrays == "list" else tables, path
    )


def _names_in(entry: Any) -> Any:
    """As an array, a list of text that stands for a whole batch. None for any other entry."""
    if not isinstance(entry, np.ndarray) or entry.ndim or not isinstance(entry.item(), list):
        return None
    names = np.fromiter(entry.item(), object, len(entry.item()))
    return names if names.size and is_plain_text(names) else None


def _finish_store(lists: Mapping[KeyPath, Any], attributes: Attributes, backend: Any) -> None:
    for path, names in lists.items():
        backend.add_names(path, names)
    for path, own in attributes.items():
        (backend.root[backend._location(path)] if path else backend.root).attrs.update(own)


def _write_store(td: TensorDict, path: Path, backend: str, attributes: Attributes | None) -> None:
    entries = contents_of(td)
    # From another store, a list of names stays an array of text, which its own tools can read.
    found = {} if attributes is None else {key: _names_in(it) for key, it in entries.items()}
    lists = {key: names for key, names in found.items() if names is not None}
    kept = {key: entry for key, entry in entries.items() if key and key not in lists}
    settings: dict[str, Any] = {
        "allow_pickle": False,
        "options": {},
        **({"locking": None} if backend == "h5" else {}),
    }
    finish = functools.partial(_finish_store, lists, attributes or {})
    _library(backend).save(path, entries[()], kept, finish=finish, **settings).close()


def save(
    td: Any, path: Path, *, arrays: str | None = None, attributes: Attributes | None = None
) -> None:
    """`arrays` is for Parquet. `attributes` are those of a store, for HDF5 and zarr."""
    kind = target_format(path)
    if kind in TABLES:
        plain = td._linked_as(None)
        if kind == "parquet":
            return _write_parquet(plain, path, arrays)
        return _write_csv(plain, path) if kind == "csv" else _write_json(plain, path)
    with watching_save(path, _C.Container.bytes(td)):
        if kind in STORES:
            _write_store(td, path, kind, attributes)
        elif kind == "safetensors":
            tensorgrove.to_safetensors(td, path)
        elif kind == "consolidated":
            TensorDict.consolidate(td, path)
        else:
            tensorgrove.save(td, path, copy_existing=True)
    return None
