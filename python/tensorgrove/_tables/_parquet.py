"""Parquet files, through pyarrow, or else through pandas and fastparquet."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from tensorgrove import _C
from tensorgrove._base._optional import require
from tensorgrove._tables import _arrow, _metadata, _pandas
from tensorgrove._tables._files import PathOrStream, staged
from tensorgrove._tables._options import ReadOptions


def _has_pyarrow(op: str) -> bool:
    """Whether to use pyarrow rather than fastparquet. Raises if neither is installed."""
    if not importlib.util.find_spec("pyarrow") and importlib.util.find_spec("fastparquet"):
        return False
    require("pyarrow", feature=op, package="tensorgrove[parquet]")
    return True


def write(
    td: _C.Container, path: PathOrStream, separator: str | None, expand: bool, **options: Any
) -> None:
    if _has_pyarrow("to_parquet"):
        from pyarrow import parquet

        table = _arrow.to_columns("to_parquet", td, separator, expand)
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


def read(
    path: PathOrStream, read_options: ReadOptions, columns: list[str] | None, **options: Any
) -> Any:
    source = os.path.expanduser(path) if isinstance(path, (str, os.PathLike)) else path
    if _has_pyarrow("from_parquet"):
        import pyarrow
        from pyarrow import parquet

        try:
            table = parquet.read_table(source, columns=columns, **options)
        except (OSError, pyarrow.ArrowNotImplementedError) as error:
            # pyarrow reports damaged content as an OSError with no number.
            if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):
                raise
            raise ValueError(str(error)) from error
        return _arrow.from_table(table, read_options, dense_lists=True)
    import fastparquet

    file = fastparquet.ParquetFile(source)
    read_options = _metadata.apply(file.key_value_metadata.get(_metadata.KEY), read_options)
    frame = file.to_pandas(columns, index=False, **options)
    return read_options.to_tensordict(_C.Table(len(frame), _pandas.columns_of(frame)))
