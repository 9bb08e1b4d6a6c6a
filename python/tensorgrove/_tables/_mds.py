"""Datasets of MosaicML Streaming."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy

from tensorgrove._base._optional import require
from tensorgrove._base._staging import staged_folder

_ENCODINGS = {str: "str", bytes: "bytes", bool: "int", int: "int", float: "float64", list: "json"}


def _encoding(key: str, value: Any) -> str:
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        if value.ndim:
            return "ndarray"
        if value.dtype.kind in "biuf":
            return value.dtype.name if value.dtype.kind == "f" or value.dtype == "u8" else "int"
    elif type(value) in _ENCODINGS:
        return _ENCODINGS[type(value)]
    raise ValueError(
        f'to_mds: entry "{key}" is a {type(value).__name__}, which has no default encoding. '
        "Name one in columns=, or call flatten_keys() if it is nested."
    )


def _samples(td: Any) -> Iterator[dict[str, Any]]:
    for row in td if td.ndim else [td]:
        yield row.to_dict(convert_tensors="numpy", retain_none=False)


def _write(td: Any, writer: Any, *, finishes: bool) -> None:
    for sample in _samples(td):
        for key, value in sample.items():
            if isinstance(value, numpy.ndarray) and value.ndim == 0:
                sample[key] = value.item()
        writer.write(sample)
    # `finish` writes the index, which makes the dataset valid. So it must not run after an error.
    if finishes:
        writer.finish()


def _own_files(folder: Path) -> list[str]:
    return [
        path.name for pattern in ("index.json", "shard.*.mds*") for path in folder.glob(pattern)
    ]


@contextlib.contextmanager
def _staged(out: Any, exist_ok: bool) -> Iterator[dict[str, Any]]:
    """The writer's options. A local dataset is staged, and replaces `out` once it is complete."""
    if not isinstance(out, (str, os.PathLike)) or ":/" in os.fspath(out):
        yield {"out": out, "exist_ok": exist_ok}
        return
    folder = Path(out).expanduser()
    if not exist_ok and folder.is_dir() and any(folder.iterdir()):
        raise FileExistsError(f"to_mds: {folder} is not empty. Pass exist_ok=True to write there.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with staged_folder(folder, _own_files) as temporary:
        yield {"out": str(temporary)}


def write(
    td: Any, columns: dict[str, str] | None, writer: Any, finish_writer: bool | None, **options: Any
) -> None:
    streaming = require("streaming", feature="to_mds", package="mosaicml-streaming")
    if td.numel() == 0:
        raise ValueError("to_mds: the tensordict has no samples")
    if writer is not None:
        _write(td, writer, finishes=td.ndim > 0 if finish_writer is None else finish_writer)
        return
    if columns is None:
        columns = {key: _encoding(key, value) for key, value in next(_samples(td)).items()}
    with _staged(options.pop("out"), options.pop("exist_ok", False)) as place:
        _write(td, streaming.MDSWriter(columns=columns, **place, **options), finishes=True)
