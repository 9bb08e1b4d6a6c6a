"""Loading and saving in the format that a path's suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tensorgrove
from tensorgrove import TensorDict


class _Format(NamedTuple):
    load: Callable[[Path, bool], Any]
    """Takes the path, and whether pickles are allowed."""
    save: Callable[[Any, Path], object]


def _table(kind: str, **options: Any) -> _Format:
    return _Format(
        lambda path, _: getattr(TensorDict, f"from_{kind}")(path, expand=True, **options),
        lambda td, path: getattr(td, f"to_{kind}")(path, expand=True, **options),
    )


_MAPPED = _Format(
    lambda path, trusted: tensorgrove.load(path, mode="r", allow_pickle=trusted),
    lambda td, path: td.save(path, copy_existing=True),
)
_HDF5 = _Format(
    lambda path, _: TensorDict.from_h5(path, non_tensor_as_stack=True),
    lambda td, path: td.to_h5(path),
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
        lambda path, trusted: TensorDict.from_zarr(path, allow_pickle=trusted),
        lambda td, path: td.to_zarr(path),
    ),
    ".csv": _table("csv"),
    ".json": _table("json"),
    ".jsonl": _table("json", lines=True),
    ".parquet": _table("parquet"),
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
