"""NumPy's structured arrays to plain tensordicts, and back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy
import torch

from tensorgrove._base import _late
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove._values import _raw

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Text fields are never narrower, which leaves room to edit short ones.
_TEXT_WIDTH = 10


def _entry_for(field: NDArray[Any], batch_size: ShapeLike, device: DeviceLike | None) -> Any:
    if field.dtype.names is not None:
        return from_array(field, batch_size, device)
    if field.dtype.kind not in "biufc":
        # `tolist` would turn fine-grained times into integers.
        values = list(field.flat) if field.dtype.kind in "Mm" else field.ravel().tolist()
        if field.ndim == 0:
            return _raw.shared_object(values[0])
        return _raw.object_rows(values, field.shape)
    is_aligned = all(stride >= 0 and stride % field.itemsize == 0 for stride in field.strides)
    if not (is_aligned and field.flags.aligned and field.flags.writeable and field.dtype.isnative):
        field = field.astype(field.dtype.newbyteorder("="))
    return torch.from_numpy(field)


def from_array(array: NDArray[Any], batch_size: ShapeLike | None, device: DeviceLike | None) -> Any:
    """A tensordict of the fields, which share the array's memory where torch can address it."""
    records = numpy.asarray(array)
    if records.dtype.names is None:
        raise TypeError(f"from_struct_array takes an array with fields, not of {records.dtype}")
    batch_size = records.shape if batch_size is None else batch_size
    entries = {name: _entry_for(records[name], batch_size, device) for name in records.dtype.names}
    return _late.TensorDict(entries, batch_size, device)


def _object_field(entry: Any) -> NDArray[Any]:
    count = math.prod(entry._batch)
    values = entry._payload if _raw.has_rows(entry) else list(entry._payload) * count
    if all(isinstance(value, str) for value in values):
        field = numpy.array(values, dtype=f"U{max([_TEXT_WIDTH, *map(len, values)])}")
    else:
        field = numpy.fromiter(values, dtype=object, count=count)
    return field.reshape(entry._batch)


def _field_for(key: str, entry: Any) -> NDArray[Any]:
    if _raw.is_nested(entry):
        return to_array(entry)
    if _raw.holds_objects(entry):
        return _object_field(entry)
    try:
        field: NDArray[Any] = entry.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise TypeError(f'to_struct_array: NumPy cannot hold entry "{key}": {error}') from None
    return field


def to_array(td: Any) -> NDArray[Any]:
    """A new array in the shape of the batch, with a field for each entry."""
    fields = {key: _field_for(key, entry) for key, entry in _raw.entries(td).items()}
    if "" in fields:
        raise ValueError("to_struct_array: a field cannot have an empty name")
    rank = len(td._batch)
    dtype = [(key, field.dtype, field.shape[rank:]) for key, field in fields.items()]
    array = numpy.empty(td._batch, dtype=dtype)
    for key, field in fields.items():
        array[key] = field
    return array
