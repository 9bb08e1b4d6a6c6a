"""Reads and makes containers without their public names, which a tensorclass's fields may hide."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensorgrove import _C
from tensorgrove._base import _late

ORIGIN = "_store_origin"
"""The attribute that marks a copy which was read from a store. Copies of that copy lack it."""


def is_nested(value: Any) -> bool:
    """Whether `value` is a container with keys."""
    return isinstance(value, _C.Container) and value._payload is None


def holds_objects(value: Any) -> bool:
    """Whether `value` is non-tensor data."""
    return isinstance(value, _C.Container) and value._payload is not None


def has_rows(value: Any) -> bool:
    """Whether `value` is non-tensor data with an object for each element."""
    return isinstance(value, _C.Container) and isinstance(value._payload, list)


def entries(td: Any) -> dict[str, Any]:
    """The entries of one level, with non-tensor data in its wrapper."""
    return dict(td._entries if td._stack_state is None else td._linked_as(None).items())


def children(td: Any) -> list[Any]:
    """The entries of one level, or the members of a lazy stack."""
    return list(td._entries.values() if td._stack_state is None else td._stack_state[1])


def fields(td: Any) -> Iterable[str]:
    """The fields that a tensorclass declares; nothing for other containers."""
    return getattr(type(td), "__expected_keys__", ())


def unwrapped(entry: Any) -> Any:
    """The object, or the nested lists of objects, in non-tensor data. Anything else as it is."""
    if not holds_objects(entry):
        return entry
    return entry.tolist() if has_rows(entry) else entry._payload[0]


def make(cls: type, batch: Sequence[int], **state: Any) -> Any:
    """A container with the given raw state. Dynamo needs all of the state to be set."""
    td: Any = object.__new__(cls)
    object.__setattr__(td, "_entries", state.get("entries", {}))
    object.__setattr__(td, "_batch", tuple(batch))
    object.__setattr__(td, "_names", state.get("names"))
    object.__setattr__(td, "_device", state.get("device"))
    object.__setattr__(td, "_payload", state.get("payload"))
    object.__setattr__(td, "_stack_state", state.get("stack_state"))
    object.__setattr__(td, "_locked", False)
    return td


def shared_object(value: Any, batch: Sequence[int] = ()) -> Any:
    """Non-tensor data in which `value` stands for every element."""
    return make(_late.NonTensorData, batch, payload=(value,))


def object_rows(values: Iterable[Any], batch: Sequence[int]) -> Any:
    """Non-tensor data with the given objects as its elements, in row-major order."""
    return make(_late.NonTensorStack, batch, payload=list(values))
