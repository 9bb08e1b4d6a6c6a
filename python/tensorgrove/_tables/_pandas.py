"""Containers to and from pandas DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._base._optional import require
from tensorgrove._tables._options import Column, ReadOptions

if TYPE_CHECKING:
    import pandas

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def module(feature: str) -> Any:
    return require("pandas", feature=feature, package="tensorgrove[pandas]")


def _as_array(column: torch.Tensor | list[Any]) -> Any:
    if isinstance(column, list):
        # Filled one by one, or NumPy would take values that are sequences for dimensions.
        return numpy.fromiter(column, dtype=object, count=len(column))
    if column.dtype == torch.complex32:
        return column.to(torch.complex64).numpy()
    lacks_numpy_dtype = column.is_floating_point() and column.dtype not in _NUMPY_FLOATS
    return (column.float() if lacks_numpy_dtype else column).numpy()


def frame_of(op: str, table: _C.Table) -> pandas.DataFrame:
    pandas = module(op)
    arrays = {name: _as_array(column) for name, column in table.values().items()}
    return pandas.DataFrame(arrays, index=pandas.RangeIndex(table.rows), copy=True)


def to_frame(td: _C.Container, separator: str | None, expand: bool) -> pandas.DataFrame:
    frame = frame_of("to_pandas", _C.to_table("to_pandas", td, separator, expand, for_frame=True))
    names = td._names or [None] * len(td._batch)
    if expand and len(names) == 1:
        frame.index.name = names[0]
    elif expand and names:
        ranges = list(map(range, td._batch))
        frame.index = module("to_pandas").MultiIndex.from_product(ranges, names=names)
    return frame


def _numbers(series: Any) -> Any:
    """The values as a numeric array, with anything at nulls. None if they are objects."""
    pandas = module("from_pandas")
    dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
    if dtype.kind == "O" and pandas.api.types.infer_dtype(series) in ("date", "datetime"):
        series = pandas.to_datetime(series.astype(object), utc=True)
        dtype = series.dtype
    if dtype.kind in "mM":
        times = pandas.DatetimeIndex(series) if dtype.kind == "M" else pandas.TimedeltaIndex(series)
        return times.as_unit("ns").asi8.copy()
    if dtype.kind not in "biufc":
        return None
    if isinstance(series.dtype, numpy.dtype):
        return series.to_numpy().astype(dtype.newbyteorder("="))
    dtype = getattr(dtype, "subtype", dtype)
    return series.to_numpy(dtype=dtype, na_value=dtype.type(0)).copy()


def _column(name: str, series: Any) -> Column:
    nulls = numpy.asarray(series.array.isna())
    valid = torch.from_numpy(~nulls) if nulls.any() else None
    if series.dtype.name == "category":
        known = _column(name, series.cat.categories.to_series()).values
        codes = series.cat.codes.to_numpy()
        if isinstance(known, list):
            return Column(name, [None if code < 0 else known[code] for code in codes.tolist()])
        # The code of a null is -1, which picks the zero that is appended here.
        padded = torch.cat([known, known.new_zeros(1)]).numpy()
        return Column(name, torch.from_numpy(padded[codes]), valid)
    if (numbers := _numbers(series)) is not None:
        return Column(name, torch.from_numpy(numbers), valid)
    values = series.tolist()
    for row in numpy.flatnonzero(nulls).tolist():
        values[row] = None
    return Column(name, values)


def columns_of(frame: pandas.DataFrame) -> list[Column]:
    columns = []
    for name, series in frame.items():
        try:
            columns.append(_column(str(name), series))
        except ValueError as error:
            raise ValueError(f'column "{name}": {error}') from error
    return columns


def from_frame(frame: pandas.DataFrame, read_options: ReadOptions) -> Any:
    if not isinstance(frame, module("from_pandas").DataFrame):
        raise TypeError(f"from_pandas takes a DataFrame, not a {type(frame).__name__}")
    columns, names = columns_of(frame), frame.index.names
    expands = read_options.expand or read_options.like is not None
    if expands and len(names) > 1:
        labels = [f"[{dim if name is None else name}]" for dim, name in enumerate(names)]
        columns[:0] = columns_of(frame.index.to_frame(index=False, name=labels))
    td = read_options.to_tensordict(_C.Table(len(frame), columns))
    if read_options.expand and len(names) == len(td._batch) == 1 and isinstance(names[0], str):
        td.names = list(names)
    return td
