"""Containers as pandas DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._optional import require

if TYPE_CHECKING:
    import pandas


def _as_array(column: torch.Tensor | list[Any]) -> Any:
    if isinstance(column, list):
        # Filled one by one, or NumPy would take values that are sequences for dimensions.
        return numpy.fromiter(column, dtype=object, count=len(column))
    lacks_numpy_dtype = column.is_floating_point() and column.dtype not in _NUMPY_FLOATS
    return (column.float() if lacks_numpy_dtype else column).numpy()


_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def _batch_index(pandas_module: Any, td: _C.Container) -> Any:
    if td.ndim < 2:
        return pandas_module.RangeIndex(td.numel(), name=td.names[0] if td.ndim else None)
    return pandas_module.MultiIndex.from_product(list(map(range, td.batch_size)), names=td.names)


def to_frame(td: _C.Container, *, separator: str | None, expand: bool) -> pandas.DataFrame:
    """See `TensorCollection.to_pandas`."""
    pandas_module = require("pandas", feature="to_pandas")
    rows, columns = td._columns(separator, expand)
    index = _batch_index(pandas_module, td) if expand else pandas_module.RangeIndex(rows)
    arrays = {name: _as_array(column) for name, column in columns.items()}
    frame: pandas.DataFrame = pandas_module.DataFrame(arrays, index=index, copy=True)
    return frame
