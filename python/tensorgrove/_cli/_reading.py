"""Opens a file of any format, with the options of the command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorgrove
from tensorgrove import _C, TensorDict
from tensorgrove._base._optional import require
from tensorgrove._cli._formats import STORES, TABLES, TEXT, source_format, suffix_of, zarr_root_in
from tensorgrove._tables import _arrow
from tensorgrove._tables._options import ReadOptions, reading
from tensorgrove._values import _raw

_CSV = ("CSV files", ("csv",))
_ANY_TABLE = ("tables", TABLES)
# For each option that not all formats take: what it is for, and those formats.
_USES = {
    "encoding": ("CSV and JSON files", TEXT),
    **dict.fromkeys(("sep", "decimal", "thousands", "skiprows", "header"), _CSV),
    "lines": ("JSON files", ("json",)),
    **dict.fromkeys(("nulls", "mask_key", "dtype", "separator", "expand"), _ANY_TABLE),
    "columns": ("Parquet files", ("parquet",)),
    **dict.fromkeys(("max_episode_steps", "split"), ("--transitions", ("dataset",))),
}
# CSV and JSON have no place for a mark. But only we name columns so: positions, and a step's flags.
_OUR_NAME = re.compile(r"\[0\]|\[time\]|.+\[0(,0)*\]|next\.(done|reward)")


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
        raise argparse.ArgumentTypeError(f"{name} is no dtype of torch, such as float32")
    return dtype


def add_options(parser: argparse.ArgumentParser) -> None:
    either = argparse.BooleanOptionalAction
    add = parser.add_argument
    add("--allow-pickle", action="store_true", help="load pickles, which can run any code")
    add = parser.add_argument_group("tables").add_argument
    add("--expand", action=either, help="nest dotted names, and join x[0], x[1]... into vectors")
    add("--separator", metavar="TEXT", help="nest names at this text")
    add("--nulls", choices=("raise", "fill", "mask"), help="default: NaN or None")
    add("--mask-key", metavar="KEY", help="where --nulls mask stores its masks")
    add("--dtype", type=_dtype, metavar="NAME", help="cast all numbers, such as to float32")
    add("--columns", nargs="+", metavar="NAME", help="read only these of a Parquet file")
    add("--encoding", metavar="NAME", help="of CSV or JSON that is not Unicode, such as cp1252")
    add("--lines", action=either, help="whether JSON has a record on each line")
    add = parser.add_argument_group("CSV, in place of what is detected").add_argument
    add("--sep", type=lambda text: text.replace(r"\t", "\t"), metavar="C", help="the delimiter")
    add("--decimal", metavar="C", help="the decimal mark")
    add("--thousands", metavar="C", help="the thousands mark")
    add("--skiprows", type=int, metavar="N", help="the number of lines above the table")
    add("--header", action=either, help="whether the first row has the names")
    add = parser.add_argument_group("datasets of episodes").add_argument
    add("--transitions", action="store_true", help="read D4RL or robomimic HDF5 as steps")
    add("--max-episode-steps", type=int, metavar="N", help="for D4RL with no timeouts")
    add("--split", metavar="NAME", help="of robomimic, such as train")


class Source:
    """A file, and the options with which it is read."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.path: Path = options.source.expanduser()
        self.format = source_format(self.path)
        if options.transitions:
            self.format = "dataset"
        self.allow_pickle: bool = options.allow_pickle
        self.given = {name: it for name in _USES if (it := getattr(options, name)) is not None}
        for name in self.given:
            purpose, formats = _USES[name]
            if self.format not in formats:
                raise ValueError(f"--{name.replace('_', '-')} is for {purpose}, not {self.path}")

    @property
    def is_archive(self) -> bool:
        return self.format == "mapped" and self.path.is_file()

    def options(self, *names: str) -> dict[str, Any]:
        return {name: self.given[name] for name in names if name in self.given}

    def table_options(self) -> dict[str, Any]:
        return self.options("nulls", "mask_key", "dtype", "separator", "expand")

    def text_options(self) -> dict[str, Any]:
        """Those of `from_csv` or `from_json` that say how the text is written."""
        options = self.options("encoding", "sep", "decimal", "thousands", "skiprows", "lines")
        if "header" in self.given:
            options["header"] = 0 if self.given["header"] else None
        if suffix_of(self.path) in (".jsonl", ".ndjson"):
            options.setdefault("lines", True)
        return options

    def nests(self, names: Iterable[str]) -> bool:
        """Whether to expand a text table whose columns have those names, although not asked to."""
        if self.given.keys() & {"expand", "separator"}:
            return False
        names = {name.partition("[")[0] or name: name for name in names}
        starts = {name[:at] for name in names for at, c in enumerate(name) if c == "."}
        return any(map(_OUR_NAME.fullmatch, names.values())) and starts.isdisjoint(names)

    def open(self) -> Any:
        """The data: mapped, or as a store or a dataset, if the format allows, and else whole."""
        path = self.path
        if self.format == "mapped":
            return tensorgrove.load(path, mode="r", allow_pickle=self.allow_pickle)
        if self.format in ("consolidated", "safetensors"):
            return getattr(tensorgrove, f"from_{self.format}")(path)
        if self.format in STORES:
            store = _zipped_store(path) if self.format == "zarr" and path.is_file() else path
            return getattr(TensorDict, f"from_{self.format}")(store, allow_pickle=self.allow_pickle)
        if self.format in TEXT:
            read = getattr(TensorDict, f"from_{self.format}")
            td = read(path, **self.text_options(), **self.table_options())
            return expanded(td) if self.nests(td.keys()) else td
        if self.format == "parquet":
            return TensorDict.from_parquet(path, **self.options("columns"), **self.table_options())
        with reading("reading", path):
            if self.format == "dataset":
                return self._open_dataset()
            return self._open_arrow() if self.format == "arrow" else self._open_numpy()

    def _open_dataset(self) -> Any:
        from tensorgrove.datasets import open_dataset

        return open_dataset(self.path, **self.options("max_episode_steps", "split"))

    def _open_arrow(self) -> Any:
        pyarrow = require("pyarrow", feature="Arrow", package="tensorgrove[parquet]")
        with open(self.path, "rb") as file:
            is_file = file.read(6) == b"ARROW1"
        reader = pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream
        table = reader(pyarrow.memory_map(str(self.path))).read_all()
        return _arrow.from_table(table, ReadOptions(**self.table_options()), dense_lists=True)

    def _open_numpy(self) -> Any:
        try:
            loaded = np.load(self.path, allow_pickle=self.allow_pickle)
        except EOFError as error:
            raise ValueError(str(error)) from error
        if isinstance(loaded, np.ndarray):
            return _of_arrays({self.path.stem: loaded})
        with loaded:
            return _of_arrays(dict(loaded))


def _of_arrays(arrays: dict[str, Any]) -> TensorDict:
    td = TensorDict()
    for name, array in arrays.items():
        if array.dtype.names:
            td.set(name, _of_arrays({field: array[field] for field in array.dtype.names}))
        elif array.dtype.kind in "biufc":
            td.set(name, torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False)))
        elif array.ndim:
            td.set(name, _raw.object_rows(array.astype(object).flat, array.shape))
        else:
            td.set(name, _raw.shared_object(array.item()))
    return td.auto_batch_size_(1)


def _zipped_store(path: Path) -> Any:
    zarr = require("zarr", feature="zarr", package="'tensorgrove[zarr]'")
    # Older releases of zarr do not open a store that comes inside a path.
    store = zarr.core.sync.sync(zarr.storage.ZipStore.open(path, mode="r"))
    return zarr.storage.StorePath(store, zarr_root_in(path) or "")


def expanded(flat: TensorDict, separator: str | None = None) -> TensorDict:
    """What a reader would have given with `expand`."""
    masks = [key for key, entry in flat.items() if _raw.is_nested(entry)]
    table = _C.to_table("expand", flat.exclude(*masks), None, False)
    td: TensorDict = ReadOptions(expand=True, separator=separator).to_tensordict(table)
    return td.update(flat.select(*masks).reshape(td.shape)) if masks else td
