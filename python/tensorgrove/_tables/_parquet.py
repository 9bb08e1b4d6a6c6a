"""Parquet files, through pyarrow, or else through pandas and fastparquet."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from tensorgrove import _C
from tensorgrove._base._optional import require
from tensorgrove._tables import _arrow, _metadata, _pandas
from tensorgrove._tables._files import PathOrStream, staged
from tensorgrove._tables._options import ReadOptions
from tensorgrove._typing import NestedKey

# The options of `read_table` that decide which columns there are.
_DATASET_OPTIONS = (
    "decryption_properties",
    "filesystem",
    "ignore_prefixes",
    "partitioning",
    "schema",
)


def _has_pyarrow(op: str) -> bool:
    """Whether to use pyarrow rather than fastparquet. Raises if neither is installed."""
    if not importlib.util.find_spec("pyarrow") and importlib.util.find_spec("fastparquet"):
        return False
    require("pyarrow", feature=op, package="tensorgrove[parquet]")
    return True


def table_of(td: _C.Container, separator: str | None, expand: bool, arrays: str | None) -> Any:
    if arrays not in (None, "list", "tensor"):
        raise ValueError(f'to_parquet: arrays must be "list", "tensor" or None, not {arrays!r}')
    if arrays and separator is None and not expand:
        table = _arrow.to_table(td, False, "to_parquet")
    else:
        table = _arrow.to_columns("to_parquet", td, separator, expand, keeps_arrays=bool(arrays))
    return _arrow.with_lists(table) if arrays == "list" else table


def write(
    td: _C.Container,
    path: PathOrStream,
    separator: str | None,
    expand: bool,
    arrays: str | None,
    **options: Any,
) -> None:
    if arrays is not None or _has_pyarrow("to_parquet"):
        table = table_of(td, separator, expand, arrays)
        from pyarrow import parquet

        with staged(path) as place:
            parquet.write_table(table, place, **options)
        return
    import fastparquet

    frame = _pandas.frame_of("to_parquet", _C.to_table("to_parquet", td, separator, expand))
    if expand:
        metadata = {_metadata.KEY: _metadata.dump(td, separator)}
        options["custom_metadata"] = {**options.get("custom_metadata", {}), **metadata}
    with staged(path, "a" if options.get("append") else "w") as place:
        target = str(place) if isinstance(place, os.PathLike) else place
        fastparquet.write(target, frame, write_index=False, **{"compression": "snappy", **options})


def columns_for(keys: Sequence[NestedKey], names: Sequence[str], separator: str) -> list[str]:
    """The columns among `names` that hold those entries. An unknown name is passed on."""
    found: list[str] = []
    for key in [keys] if isinstance(keys, str) else keys:
        wanted = key if isinstance(key, str) else separator.join(key)
        part = re.compile(
            rf"{re.escape(wanted)}(\[[\d,]+\])?(\.real|\.imag|{re.escape(separator)}.*)?"
        )
        found += [wanted] if wanted in names else list(filter(part.fullmatch, names)) or [wanted]
    return list(dict.fromkeys(found))


def range_index(schema: Any) -> dict[str, range]:
    """A named index of evenly spaced integers, which pandas puts in the metadata alone."""
    described = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in described
        if isinstance(index, dict) and index["name"] is not None
        if index["name"] not in schema.names
    }


def with_index(table: Any, index: dict[str, range]) -> Any:
    for name, values in index.items():
        if len(values) == len(table):
            column = numpy.arange(values.start, values.stop, values.step, dtype=numpy.int64)
            table = table.append_column(name, [column])
        else:
            warnings.warn(
                f'from_parquet: the index "{name}" was left out. pandas stored it as a range of '
                f"{len(values)} numbers, and {len(table)} rows were read.",
                stacklevel=5,
            )
    return table


@contextlib.contextmanager
def finding_damage() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (OSError, pyarrow.ArrowNotImplementedError) as error:
        # pyarrow reports damaged content as an OSError with no number.
        if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):
            raise
        raise ValueError(str(error)) from error


def selection(
    schema: Any, keys: Sequence[NestedKey] | None, separator: str | None
) -> tuple[list[str] | None, dict[str, range]]:
    """The stored columns for `keys`, and the range index if it is among them."""
    index = range_index(schema)
    if keys is None:
        return None, index
    stated = _metadata.separator_in((schema.metadata or {}).get(_metadata.KEY.encode()))
    names = columns_for(keys, schema.names, stated or separator or ".")
    wanted = {name: values for name, values in index.items() if name in names}
    return [name for name in names if name not in index], wanted


def _read_table(
    source: Any, keys: Sequence[NestedKey] | None, separator: str | None, **options: Any
) -> Any:
    from pyarrow import parquet

    with finding_damage():
        if keys is None:
            table = parquet.read_table(source, **options)
            return with_index(table, range_index(table.schema))
        placing = {name: options[name] for name in _DATASET_OPTIONS if name in options}
        columns, index = selection(
            parquet.ParquetDataset(source, **placing).schema, keys, separator
        )
        return with_index(parquet.read_table(source, columns=columns, **options), index)


def read(
    path: PathOrStream,
    read_options: ReadOptions,
    columns: Sequence[NestedKey] | None,
    **options: Any,
) -> Any:
    source = os.path.expanduser(path) if isinstance(path, (str, os.PathLike)) else path
    if _has_pyarrow("from_parquet"):
        table = _read_table(source, columns, read_options.separator, **options)
        return _arrow.from_table(table, read_options, dense_lists=True)
    import fastparquet

    file = fastparquet.ParquetFile(source)
    read_options = _metadata.apply(file.key_value_metadata.get(_metadata.KEY), read_options)
    names = None
    if columns is not None:
        names = columns_for(columns, file.columns, read_options.separator or ".")
    frame = file.to_pandas(names, index=False, **options)
    return read_options.to_tensordict(_C.Table(len(frame), _pandas.columns_of(frame)))
