"""Tells a file's format from its name or, for a folder or a ZIP file, from what is in it."""

import zipfile
from pathlib import Path

TEXT = ("csv", "json")
TABLES = (*TEXT, "parquet", "arrow")
STORES = ("h5", "zarr")

_WRITTEN = {
    ".tdz": "mapped",
    ".consolidated": "consolidated",
    ".safetensors": "safetensors",
    ".h5": "h5",
    ".hdf5": "h5",
    ".zarr": "zarr",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
_READ = {**_WRITTEN, ".txt": "csv", ".hdf": "h5", ".pq": "parquet", ".npz": "numpy"}
_READ |= {".npy": "numpy", ".arrow": "arrow", ".feather": "arrow"}
_COMPRESSED = (".gz", ".bz2", ".xz")
_ZARR_ROOTS = ("zarr.json", ".zgroup")

WRITTEN_SUFFIXES = f"{', '.join(_WRITTEN)}, or none for a folder of mapped files"


def suffix_of(path: Path) -> str:
    """In lower case. That of a compressed table is the one in front of the compression's."""
    inner = path.with_suffix("").suffix.lower() if path.suffix else ""
    is_packed = path.suffix.lower() in (*_COMPRESSED, ".zip", ".zst") and _READ.get(inner) in TEXT
    return inner if is_packed else path.suffix.lower()


def target_format(path: Path) -> str:
    """A folder that exists holds mapped files whatever its name is, unless it is a zarr store."""
    if path.is_dir():
        is_zarr = path.suffix.lower() == ".zarr" or any((path / it).exists() for it in _ZARR_ROOTS)
        return "zarr" if is_zarr else "mapped"
    suffix = suffix_of(path) if path.suffix.lower() in _COMPRESSED else path.suffix.lower()
    if suffix and suffix not in _WRITTEN:
        raise ValueError(f"{path} has an unknown suffix. Use one of {WRITTEN_SUFFIXES}.")
    return _WRITTEN.get(suffix, "mapped")


def zarr_root_in(path: Path) -> str | None:
    """The folder of the outermost zarr group in a ZIP file."""
    with zipfile.ZipFile(path) as archive:
        found = [name.rpartition("/") for name in archive.namelist()]
    return min((folder for folder, _, name in found if name in _ZARR_ROOTS), key=len, default=None)


def _folder_format(path: Path) -> str:
    if (path / "meta.json").exists() or (path / ".tensorgrove-committed").exists():
        return "mapped"
    if target_format(path) == "zarr":
        return "zarr"
    from tensorgrove.datasets._opening import class_of

    if class_of(path):
        return "dataset"
    if path.suffix.lower() == ".parquet" or any(path.rglob("*.parquet")):
        return "parquet"
    raise ValueError(
        f"{path} holds no saved tensordict, zarr store, Parquet files or dataset of episodes"
    )


def source_format(path: Path) -> str:
    if path.is_dir():
        return _folder_format(path)
    if (suffix := suffix_of(path)) in _READ and not (
        suffix == ".zarr" and zipfile.is_zipfile(path)
    ):
        return _READ[suffix]
    path.stat()
    if zipfile.is_zipfile(path) and suffix in ("", ".zip", ".zarr"):
        return "mapped" if zarr_root_in(path) is None else "zarr"
    raise ValueError(f"{path} has an unknown suffix. These are read: {', '.join(_READ)}, .zip.")
