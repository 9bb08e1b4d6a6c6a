"""Python's own nested structures to plain tensordicts, and back."""

from __future__ import annotations

import collections
import dataclasses
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._methods import _structured_arrays
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove._values import _raw

# The entries in which `from_pytree` notes what a level was, and its keys that are not strings.
_TYPE = "_pytree_type"
_KEYS = "_pytree_keys"


def is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def tuple_fields(value: Any) -> dict[str, Any]:
    """The fields of a named tuple, or of a result such as that of `torch.max`."""
    names = getattr(value, "_fields", getattr(value, "__match_args__", None))
    if not isinstance(value, tuple) or names is None:
        raise TypeError(f"from_namedtuple takes a named tuple, not {type(value).__name__}")
    return dict(zip(names, value, strict=True))


def tuple_items(value: Any) -> dict[str, Any]:
    return {str(position): item for position, item in enumerate(value)}


def dataclass_fields(value: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        raise TypeError(f"from_dataclass takes an instance of a dataclass, not {value!r:.60}")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _number_layout(value: Any) -> tuple[Any, ...] | None:
    """The lengths, then the type, of evenly nested lists of one kind of number; else None."""
    if not isinstance(value, list):
        return (type(value),) if isinstance(value, numbers.Number) else None
    layouts = {_number_layout(item) for item in value} or {()}
    layout = layouts.pop()
    return None if layout is None or layouts else (len(value), *layout)


def convert(value: Any, batch_size: ShapeLike | None, device: DeviceLike | None) -> Any:
    """The tensordict, tensor or non-tensor stack for a structure. Anything else as it is."""
    if isinstance(value, (torch.Tensor, _C.Container)):
        return value
    if isinstance(value, Mapping):
        if type(value).__module__.startswith("h5py.") and hasattr(value, "create_dataset"):
            value = _late.PersistentTensorDict(group=value).to_tensordict()._entries
        return from_items(value, batch_size, device)
    if isinstance(value, numpy.ndarray) and value.dtype.names is not None:
        return _structured_arrays.from_array(value, batch_size, device)
    if isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return _late.TensorDict.from_pandas(value, batch_size=batch_size, device=device)
    if isinstance(value, tuple):
        items = tuple_fields(value) if is_namedtuple(value) else tuple_items(value)
        return from_items(items, batch_size, device)
    if isinstance(value, list):
        if _number_layout(value) is None:
            return _late.NonTensorStack.from_list(value)
        return torch.tensor(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return from_items(dataclass_fields(value), batch_size, device)
    return value


def from_items(
    items: Mapping[Any, Any], batch_size: ShapeLike | None, device: DeviceLike | None
) -> Any:
    """A plain tensordict of the converted values."""
    td = _late.TensorDict(None, batch_size, device)
    for key, value in items.items():
        if type(value) is torch.Tensor:
            td.set(key, value)
        elif td.ndim and isinstance(value, (numbers.Real, numpy.bool_)):
            # As a tensor it would have no dimensions, and so not fit the batch.
            td.set_non_tensor(key, value)
        else:
            td.update({key: convert(value, batch_size, device)})
    return td


def modelled_on(
    model: Any, items: Any, batch_size: ShapeLike | None, device: DeviceLike | None
) -> Any:
    """Like `from_items`, but each entry takes the class that it has in `model`."""
    models = _raw.entries(model)
    values = _raw.entries(items) if _raw.is_nested(items) else dict(items)
    for key, value in values.items():
        entry: Any = models.get(key)
        if _raw.is_nested(entry) and (isinstance(value, Mapping) or _raw.is_nested(value)):
            values[key] = entry._adopt(modelled_on(entry, value, batch_size, device))
        elif _raw.has_rows(entry) and isinstance(value, list):
            values[key] = _late.NonTensorStack.from_list(value)
        elif _raw.holds_objects(entry) and not isinstance(value, (torch.Tensor, _C.Container)):
            values[key] = _late.NonTensorData(value, batch_size=batch_size)
    return from_items(values, batch_size, device)


def _fills(cls: Any, keys: set[str]) -> bool:
    names = set(getattr(cls, "_fields", keys))
    return names - set(getattr(cls, "_field_defaults", ())) <= keys <= names


def to_namedtuple(td: Any, cls: Any, *, is_root: bool = True) -> Any:
    """A `cls` for the root and for the levels that have its fields; new classes for the others."""
    values = {
        key: to_namedtuple(entry, cls, is_root=False)
        if _raw.is_nested(entry)
        else _raw.unwrapped(entry)
        for key, entry in _raw.entries(td).items()
    }
    if cls is None or not (is_root or _fills(cls, set(values))):
        return collections.namedtuple("GenericDict", values)(**values)
    return cls(**values)


def from_pytree(tree: Any) -> Any:
    """A tensordict for each list, tuple and dict, with a note of which it was."""
    if isinstance(tree, (torch.Tensor, _C.Container)):
        return tree
    if isinstance(tree, (int, float)) or (
        isinstance(tree, (numpy.ndarray, numpy.generic)) and tree.dtype.kind in "biufc"
    ):
        return torch.as_tensor(tree)
    odd_keys = {}
    if isinstance(tree, dict):
        items = {}
        for position, (key, item) in enumerate(tree.items()):
            name = key
            if not isinstance(key, str) or key in (_TYPE, _KEYS) or key.startswith("<key "):
                name = f"<key {position}>"
                odd_keys[name] = key
            items[name] = item
    elif isinstance(tree, (list, tuple)):
        items = tuple_fields(tree) if is_namedtuple(tree) else tuple_items(tree)
    else:
        return _raw.shared_object(tree)
    td = _late.TensorDict({name: from_pytree(item) for name, item in items.items()})
    if odd_keys:
        td.set_non_tensor(_KEYS, odd_keys)
    return td.set_non_tensor(_TYPE, type(tree))


def _note(entry: Any) -> Any:
    """The type or keys that `from_pytree` stored. Stacking repeats them for each row."""
    first, *rest = entry._payload
    if any(other is not first and other != first for other in rest):
        raise ValueError("to_pytree: the rows were made from trees of different structure")
    return first


def to_pytree(td: Any) -> Any:
    entries = _raw.entries(td) if _raw.is_nested(td) else {}
    if _TYPE not in entries:
        return _raw.unwrapped(td)
    cls = _note(entries.pop(_TYPE))
    odd_keys = _note(entries.pop(_KEYS)) if _KEYS in entries else {}
    items = {odd_keys.get(name, name): to_pytree(entry) for name, entry in entries.items()}
    if issubclass(cls, dict):
        tree = cls()
        tree.update(items)
        return tree
    if hasattr(cls, "_fields"):
        return cls(**items)
    return cls([items[str(position)] for position in range(len(items))])
