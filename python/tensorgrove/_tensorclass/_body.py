"""Reads what the author of a class wrote in its body: fields and methods."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any

Fields = dict[str, "dataclasses.Field[Any]"]
"""What `dataclasses` keeps for a class: its fields, and its ClassVars and InitVars too."""


def remember_body(cls: type) -> None:
    """Keeps the namespace of `cls` as it is before anything is generated into it."""
    cls._class_body = dict(vars(cls))  # type: ignore[attr-defined]


def body(cls: type) -> Mapping[str, Any]:
    return vars(cls).get("_class_body") or vars(cls)


def own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)


def as_dataclass(cls: type, *, frozen: bool, kw_only: bool) -> Any:
    """A bare dataclass with the fields that `cls` itself declares.

    Run on `cls`, `dataclass` would take inherited methods and properties for default values.
    """
    annotations = own_annotations(cls)
    # An earlier `@dataclass` has moved the `field()` objects out of the namespace.
    values = {**body(cls), **body(cls).get("__dataclass_fields__", {})}
    namespace: dict[str, Any] = {"__module__": cls.__module__, "__annotations__": annotations}
    for name in annotations.keys() & values.keys():
        value = values[name]
        namespace[name] = copy.copy(value) if isinstance(value, dataclasses.Field) else value
    bare = type(cls.__name__, (), namespace)
    return dataclasses.dataclass(bare, init=False, frozen=frozen, kw_only=kw_only)


def own_fields(cls: type) -> Fields:
    """The fields that a tensorclass or a plain dataclass adds to those of its bases."""
    if "_own_fields" in vars(cls):
        return dict(vars(cls)["_own_fields"])
    fields = vars(cls).get("__dataclass_fields__", {})
    return {name: fields[name] for name in own_annotations(cls) if name in fields} if fields else {}


def init_vars(fields: Fields) -> Fields:
    kind = dataclasses._FIELD_INITVAR  # type: ignore[attr-defined]
    return {name: field for name, field in fields.items() if field._field_type is kind}  # type: ignore[attr-defined]


def _made_by_dataclass(member: Any) -> bool:
    function = inspect.unwrap(member)
    code = getattr(function, "__code__", None)
    if code is None or function.__module__ == "dataclasses":
        return code is not None
    # `python -c` has this file name too. Before Python 3.11 there is no more to go by.
    qualname: str = getattr(code, "co_qualname", "__create_fn__")
    return code.co_filename == "<string>" and qualname.startswith("__create_fn__")


def _author(cls: type, name: str) -> type:
    for base in cls.__mro__:
        members = body(base)
        # None stands where Python or `dataclass` has withdrawn `__hash__`.
        if members.get(name) is not None and not (
            "__dataclass_fields__" in members and _made_by_dataclass(members[name])
        ):
            return base
    return object


def written(cls: type, name: str) -> Any:
    """The member that `cls` would have if no method had been generated for it or its bases."""
    return body(_author(cls, name))[name]


def overrides(cls: type, name: str) -> bool:
    """Whether a user, rather than this library, wrote the method `name` of `cls`."""
    return _author(cls, name).__module__.partition(".")[0] not in ("tensorgrove", "builtins")


def own_init(cls: type) -> Any:
    """The `__init__` that the body of `cls` defines, or None."""
    return body(cls)["__init__"] if _author(cls, "__init__") is cls else None


def check_field_names(cls: type, names: Collection[str], base: type, *, shadow: bool) -> None:
    """Refuses fields that would hide a member of `base`."""
    for name in names:
        if not hasattr(base, name):
            continue
        if name.startswith("_"):
            raise AttributeError(f'{cls.__name__}: the field name "{name}" is reserved')
        if not shadow:
            raise AttributeError(
                f'{cls.__name__}: the field "{name}" would hide the member of that name; '
                "rename it, or allow that with shadow=True"
            )
