"""Loading and saving in the format that a path's suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tensorgrove
from tensorgrove import TensorDict


class Reading(NamedTuple):
    allow_pickle: bool = False
    encoding: str | None = None
    verify: bool = False
    """Whether to compare an archive with its checksums."""


class _Format(NamedTuple):
    load: Callable[[Path, Reading], Any]
    save: Callable[[Any, Path], object]
    is_text: bool = False


def _table(kind: str, *, is_text: bool = True, **options: Any) -> _Format:
    def load(path: Path, reading: Reading) -> Any:
        text = {"encoding": reading.encoding} if is_text else {}
        return getattr(TensorDict, f"from_{kind}")(path, expand=True, **text, **options)

    return _Format(
        load, lambda td, path: getattr(td, f"to_{kind}")(path, expand=True, **options), is_text
    )


def _load_mapped(path: Path, reading: Reading) -> Any:
    if reading.verify and path.is_file():
        tensorgrove.verify_archive(path)
    return tensorgrove.load(path, mode="r", allow_pickle=reading.allow_pickle)


_MAPPED = _Format(_load_mapped, lambda td, path: td.save(path, copy_existing=True))
_HDF5 = _Format(
    lambda path, reading: TensorDict.from_h5(path, allow_pickle=reading.allow_pickle),
    lambda td, path: td.to_h5(path).close(),
)
FORMATS = {
    "": _MAPPED,
    ".tdz": _MAPPED,
    ".consolidated": _Format(
        lambda path, _: tensorgrove.from_consolidated(path), lambda td, path: td.consolidate(path)
    ),
    ".safetensors": _Format(
        lambda path, _: tensorgrove.from_safetensors(path), tensorgrove.to_safetensors
    ),
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".zarr": _Format(
        lambda path, reading: TensorDict.from_zarr(path, allow_pickle=reading.allow_pickle),
        lambda td, path: td.to_zarr(path),
    ),
    ".csv": _table("csv"),
    ".json": _table("json"),
    ".jsonl": _table("json", lines=True),
    ".parquet": _table("parquet", is_text=False),
}


def format_of(path: Path) -> _Format:
    """A folder that exists holds mapped files whatever its name is, unless that ends in .zarr."""
    suffix = path.suffix.lower()
    if path.is_dir() and suffix != ".zarr":
        return _MAPPED
    if suffix not in FORMATS:
        known = ", ".join(filter(None, FORMATS))
        raise ValueError(f"{path} has an unknown suffix. Use one of {known}, or none for a folder.")
    return FORMATS[suffix]


def load(path: Path, reading: Reading) -> Any:
    form = format_of(path)
    if reading.encoding is not None and not form.is_text:
        raise ValueError(f"--encoding is for CSV and JSON files, and {path} is neither")
    return form.load(path, reading)


def is_archive(path: Path) -> bool:
    return format_of(path) is _MAPPED and not path.is_dir()
