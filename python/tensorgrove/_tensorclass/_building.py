"""Turns a subclass of `TensorClassBase` into a tensorclass."""

import dataclasses
import inspect
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import typed_tensor_classes
from tensorgrove._compile import traceable
from tensorgrove._containers._collection import Collection
from tensorgrove._containers._non_tensor import NonTensorData
from tensorgrove._tensorclass import _body, _casting
from tensorgrove._tensorclass._body import overrides, written
from tensorgrove._tensorclass._constructors import generated_init, noting_none, wrapped_init
from tensorgrove._tensorclass._hints import UNKNOWN, Hint, scope_of

FLAGS = ("autocast", "nocast", "frozen", "tensor_only", "shadow", "skip_post_init_on_rebuild")

# Members that a field may hide without `shadow`, as it may in tensordict.
_MAY_BE_HIDDEN = frozenset({"data", "fields", "describe"})


def declare(cls: Any, source: type, base: type, *, kw_only: bool, **flags: bool) -> None:
    """Gives `cls` the options, and the fields that are written in the class `source`."""
    _check_flags(cls, flags)
    bare = _body.as_dataclass(source, frozen=flags["frozen"], kw_only=kw_only)
    cls._own_fields = bare.__dataclass_fields__
    cls.__dataclass_params__ = bare.__dataclass_params__
    for flag, value in flags.items():
        setattr(cls, f"_{flag}", value)

    _gather_fields(cls, source)
    _body.check_field_names(cls, cls.__expected_keys__ - _MAY_BE_HIDDEN, base, shadow=cls._shadow)
    if cls._tensor_only:
        _check_tensor_only(cls)
    generate_members(cls, cls._field_names)
    if source.__doc__ is None and cls._field_names:
        cls.__doc__ = f"{cls.__name__}{inspect.signature(cls)}"


def _check_flags(cls: type, flags: dict[str, bool]) -> None:
    casts = [flag for flag in ("tensor_only", "autocast", "nocast") if flags[flag]]
    if len(casts) > 1:
        raise TypeError(f"{cls.__name__}: {' and '.join(casts)} exclude each other")
    for base in cls.__mro__[1:]:
        if vars(base).get("_own_fields") and vars(base)["_frozen"] != flags["frozen"]:
            raise TypeError(
                f"{cls.__name__} and its base {base.__name__} must both be frozen, or neither"
            )


def _gather_fields(cls: Any, source: type) -> None:
    scope = {**scope_of(source), cls.__name__: cls}
    declared, hints = {}, {}
    for owner in reversed(cls.__mro__):
        for name, field in _body.own_fields(owner).items():
            declared[name] = field
            # An inherited annotation may have needed a local name that is gone.
            known = None if owner is cls else vars(owner).get("_field_hints", {}).get(name)
            hints[name] = known or Hint(field.type, owner.__module__, scope)
    cls.__dataclass_fields__ = declared
    fields = dataclasses.fields(cls)
    cls._field_names = tuple(field.name for field in fields)
    cls._field_hints = {name: hints[name] for name in cls._field_names}
    # Those that are, or may turn out to be, annotated with a tensorclass.
    cls._nesting_fields = tuple(
        name
        for name, hint in cls._field_hints.items()
        if hint.value is UNKNOWN or _casting.annotated_tensorclass(hint)
    )
    cls.__expected_keys__ = frozenset(cls._field_names)
    if "__match_args__" not in _body.body(source):
        positional = tuple(field.name for field in fields if field.init and not field.kw_only)
        cls.__match_args__ = positional  # type: ignore[misc]


def _check_tensor_only(cls: Any) -> None:
    for name, hint in cls._field_hints.items():
        if hint.value is not UNKNOWN and not hint.allows_only(
            torch.Tensor, Collection, *typed_tensor_classes
        ):
            raise TypeError(
                f'{cls.__name__} is tensor_only, but its field "{name}" is annotated '
                f"{hint.value}, which is neither a tensor nor a tensor collection"
            )


def generate_members(cls: Any, properties: tuple[str, ...]) -> None:
    """Adds the schema, `__init__`, special methods, and a property for each of these fields."""
    cls._rebuild_arguments = _rebuild_arguments(cls)
    convert = _casting.autocast if cls._autocast else _casting.tensor_only
    cls._convert_field = classmethod(convert)
    cls.__tensorgrove_schema__ = _C.Schema(
        list(cls._field_names),
        closed=True,
        casts=not cls._nocast,
        converts=cls._autocast or cls._tensor_only,
        reruns=cls._rebuild_arguments is not None and not cls._skip_post_init_on_rebuild,
        numbers=[name for name, hint in cls._field_hints.items() if hint.allows_only(int, float)],
        hidden=[field.name for field in dataclasses.fields(cls) if not field.repr],
    )
    init = _users_init(cls)
    cls.__init__ = wrapped_init(cls, init) if init else generated_init(cls)
    _install_special_methods(cls)

    through_set = bool(init or overrides(cls, "set")) and "set" not in cls.__expected_keys__
    if through_set and init:
        cls.set = noting_none(written(cls, "set"))
    cls._set_directly = frozenset() if cls._frozen or through_set else cls.__expected_keys__
    for name in properties:
        setattr(cls, name, _property(cls, name, through_set=through_set))


def _rebuild_arguments(cls: Any) -> tuple[Any, ...] | None:
    """What `__post_init__` gets outside `__init__`, or None if it cannot run there."""
    defaults = tuple(f.default for f in _body.init_vars(cls.__dataclass_fields__).values())
    runs = hasattr(cls, "__post_init__") and not any(d is dataclasses.MISSING for d in defaults)
    return defaults if runs else None


def _users_init(cls: Any) -> Any:
    """The `__init__` of `cls` or of a tensorclass base. That of a mixin knows no fields."""
    bases = (base for base in cls.__mro__ if _casting.is_tensorclass_with_fields(base))
    return next(filter(None, map(_body.own_init, bases)), None)


def _install_special_methods(cls: Any) -> None:
    # `@dataclass` on a base hides our methods. On `cls`, it adds the first two unless they exist.
    for name in ("__eq__", "__repr__", "__setattr__", "__delattr__", "__replace__"):
        if name in ("__eq__", "__repr__") or getattr(cls, name) is not written(cls, name):
            setattr(cls, name, written(cls, name))
    if overrides(cls, "__hash__"):
        cls.__hash__ = written(cls, "__hash__")
    else:
        cls.__hash__ = _hash_fields if cls._frozen else None


def _hash_fields(self: Any) -> int:
    hashed = (f for f in dataclasses.fields(self) if (f.compare if f.hash is None else f.hash))
    return hash(tuple(getattr(self, field.name) for field in hashed))


def _property(cls: Any, name: str, *, through_set: bool) -> property:
    field = traceable.field(name, False)
    if through_set:
        field = field.setter(lambda self, value: self.set(name, value))
    if cls._tensor_only and cls._field_hints[name].allows_only(NonTensorData):
        field = field.getter(lambda self: self._linked_as(None).get(name))
    return field
