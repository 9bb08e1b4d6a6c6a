"""Makes tensorclasses of existing dataclasses."""

import copy
import dataclasses
import types
from collections.abc import Mapping
from typing import Any

from tensorgrove._containers._collection import Collection
from tensorgrove._tensorclass._hints import UNKNOWN, Hint, scope_of
from tensorgrove._tensorclass._tensorclass import is_tensorclass, tensorclass
from tensorgrove._typing import DeviceLike, ShapeLike


def from_dataclass(
    obj: Any,
    *,
    dest_cls: type | None = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: ShapeLike | None = None,
    frozen: bool = False,
    autocast: bool = False,
    nocast: bool = False,
    inplace: bool = False,
    shadow: bool = False,
    tensor_only: bool = False,
    device: DeviceLike | None = None,
) -> Any:
    """A tensorclass with the fields of a dataclass, or an instance with copies of its values.

    The new class is named `<name>_tc`. The flags are those of `tensorclass`.

    Args:
        dest_cls: the class of the instance to make, in place of a new one.
        auto_batch_size: find the instance's batch size, of at most `batch_dims` dimensions.
        inplace: for a class, decorate it with `tensorclass`, which keeps its name and methods.
    """
    if not dataclasses.is_dataclass(obj):
        raise TypeError(f"from_dataclass takes a dataclass or an instance of one, not {obj!r:.60}")
    decorate = tensorclass(
        frozen=frozen, autocast=autocast, nocast=nocast, shadow=shadow, tensor_only=tensor_only
    )
    if isinstance(obj, type):
        if is_tensorclass(obj):
            return obj
        return decorate(obj if inplace else _same_fields(obj, _bases(obj)))

    if auto_batch_size and batch_size is not None:
        raise TypeError("from_dataclass takes batch_size or auto_batch_size=True, not both")
    cls: Any = dest_cls or decorate(_same_fields(type(obj), ()))
    values = {f.name: _copied(getattr(obj, f.name), cls) for f in dataclasses.fields(obj)}
    result = cls(**{"batch_size": batch_size, "device": device, **values})
    return Collection.auto_batch_size_(result, batch_dims) if auto_batch_size else result


def _bases(cls: type) -> tuple[Any, ...]:
    return tuple(vars(cls).get("__orig_bases__", [b for b in cls.__bases__ if b is not object]))


def _same_fields(source: Any, bases: tuple[Any, ...]) -> type:
    scope = scope_of(source)
    fields = {field.name: field for field in dataclasses.fields(source)}
    hints = {name: Hint(field.type, source.__module__, scope) for name, field in fields.items()}
    annotations = {n: fields[n].type if h.value is UNKNOWN else h.value for n, h in hints.items()}
    namespace: dict[str, Any] = {name: copy.copy(field) for name, field in fields.items()}
    namespace.update(__module__=source.__module__, __annotations__=annotations)
    return types.new_class(f"{source.__name__}_tc", bases, {}, lambda body: body.update(namespace))


def _copied(value: Any, cls: Any) -> Any:
    # These become nested tensordicts, which are held as they are, with their locks.
    if getattr(cls, "_tensor_only", False) and isinstance(value, (Mapping, Collection)):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, Collection)):
        return dataclasses.asdict(value)
    return copy.deepcopy(value)
