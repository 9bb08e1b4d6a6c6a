"""Arrow tables. Compiled code converts the arrays, and pyarrow only columns of Python objects."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorgrove import _C
from tensorgrove._base._optional import require
from tensorgrove._tables import _metadata
from tensorgrove._tables._options import ReadOptions
from tensorgrove._typing import NestedKey

if TYPE_CHECKING:
    import pyarrow


def _pyarrow(feature: str) -> Any:
    return require("pyarrow", feature=feature, package="tensorgrove[parquet]")


class _Capsules:
    """Wraps PyCapsules in an object, since pyarrow takes them only from a protocol method."""

    def __init__(self, method: str, capsules: object) -> None:
        setattr(self, method, lambda requested_schema=None: capsules)


def _export_objects(key: NestedKey, values: list[Any]) -> Any:
    pyarrow = _pyarrow(f"entry {key!r}, which is not all text,")
    try:
        return pyarrow.array(values).__arrow_c_array__()
    except (pyarrow.ArrowException, OverflowError) as error:
        raise ValueError(f"the objects of entry {key!r} fit no Arrow type: {error}") from error


def to_stream(td: _C.Container) -> object:
    return _C.to_arrow(td, _export_objects)


def of_columns(op: str, columns: _C.Table) -> pyarrow.Table:
    return _pyarrow(op).table(_Capsules("__arrow_c_stream__", columns.to_arrow(_export_objects)))


def to_columns(
    op: str, td: _C.Container, separator: str | None, expand: bool, *, keeps_arrays: bool = False
) -> pyarrow.Table:
    """The flat table that `to_pandas` would give. With `expand`, metadata tells how to undo it."""
    columns = _C.to_table(op, td, separator, expand, keeps_arrays=keeps_arrays)
    table = of_columns(op, columns)
    if not expand:
        return table
    return table.replace_schema_metadata({_metadata.KEY: _metadata.dump(td, separator)})


def _as_lists(array: Any) -> Any:
    import pyarrow

    if isinstance(array.type, pyarrow.FixedShapeTensorType):
        values = array.storage.flatten()
        for size in reversed(array.type.shape):
            if size == 0:
                return array.storage
            values = pyarrow.FixedSizeListArray.from_arrays(values, size)
        return values
    if isinstance(array.type, pyarrow.LargeListType) and not array.null_count:
        return pyarrow.LargeListArray.from_arrays(array.offsets, _as_lists(array.values))
    if (
        isinstance(array.type, pyarrow.StructType)
        and array.type.num_fields
        and not array.null_count
    ):
        names = [field.name for field in array.type]
        return pyarrow.StructArray.from_arrays(list(map(_as_lists, array.flatten())), names)
    return array


def with_lists(table: pyarrow.Table) -> pyarrow.Table:
    """The table, which is one batch, with nested lists of fixed sizes for its tensor columns."""
    import pyarrow

    columns = [_as_lists(column.chunk(0)) for column in table.columns]
    return pyarrow.table(columns, table.column_names, metadata=table.schema.metadata)


def to_table(td: _C.Container, expand: bool, op: str = "to_arrow") -> pyarrow.Table:
    if expand:
        return to_columns(op, td, None, expand)
    if len(td._batch) != 1:
        raise ValueError(
            f"{op} needs one batch dimension, not the batch size {list(td._batch)}. "
            "Call reshape(-1) first, or pass expand=True."
        )
    return _pyarrow(op).table(_Capsules("__arrow_c_stream__", to_stream(td)))


def _holds_none(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return any(map(_holds_none, value.values() if isinstance(value, dict) else value))
    return value is None


def _sharing(table: Any, copy: bool | None) -> Callable[[int, bool], bool]:
    """A test of whether a buffer may be viewed, given its address and whether we exported it."""
    if copy is not None:
        return lambda address, is_tensor: not copy
    arrays = (
        array
        for column in (table.columns if _is_pyarrow(table) else ())
        for array in getattr(column, "chunks", [column])
    )
    buffers = (buffer for array in arrays for buffer in array.buffers() if buffer is not None)
    writable = {buffer.address for buffer in buffers if buffer.is_mutable}
    return lambda address, is_tensor: is_tensor or address in writable


def _is_pyarrow(table: Any) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(table, (pyarrow.Table, pyarrow.RecordBatch))


def from_table(
    table: Any, read_options: ReadOptions, *, copy: bool | None = None, dense_lists: bool = False
) -> Any:
    def import_objects(key: NestedKey, *capsules: object) -> list[Any]:
        pyarrow = _pyarrow(f"the type of column {key!r}")
        values: list[Any] = pyarrow.array(_Capsules("__arrow_c_array__", capsules)).to_pylist()
        if read_options.nulls == "raise" and _holds_none(values):
            raise ValueError(f'column {key!r} has null values. Pass nulls="fill" to keep them.')
        return values

    if not hasattr(table, "__arrow_c_stream__"):
        table = _pyarrow("from_arrow").table(table)
    if _is_pyarrow(table):
        metadata = table.schema.metadata or {}
        read_options = _metadata.apply(metadata.get(_metadata.KEY.encode()), read_options)
    columns = _C.read_arrow(
        table.__arrow_c_stream__(),
        shares=_sharing(table, copy),
        nulls=read_options.nulls,
        dense_lists=dense_lists,
        convert=import_objects,
    )
    return read_options.to_tensordict(columns)
