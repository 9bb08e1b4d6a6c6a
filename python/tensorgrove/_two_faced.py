"""Gives each compiled container method a second face, for torch.compile.

Dynamo cannot look into a compiled method, and it finds methods in the class's dictionary. So each
one is replaced there by a Python function that Dynamo can trace. CPython never runs that function's
bytecode: its calls, and the type's slots, are pointed back at the compiled code.
"""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C

COMPILED: dict[str, Callable[..., Any]] = {}
"""The compiled methods by name. A property's setter is under its name followed by "="."""

_SLOTS = {
    "__getitem__": ("__getitem__",),
    "__setitem__": ("__setitem__", "__delitem__"),
    "__contains__": ("__contains__",),
    "__len__": ("__len__",),
}


def _two_faced(name: str, compiled: Callable[..., Any]) -> Callable[..., Any]:
    # Without `*args`, CPython would inline this in place of a slot. It does not close over
    # `compiled`, which Dynamo could not represent.
    def face(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Dynamo really runs this import, which keeps it out of `import tensorgrove`.
            from tensorgrove import _traced

            return _traced.call(name, self, *args, **kwargs)
        return COMPILED[name](self, *args, **kwargs)

    COMPILED[name] = compiled
    face.__name__ = name
    face.__qualname__ = f"TensorCollection.{name}"
    face.__doc__ = compiled.__doc__
    # Dynamo caches by code object, so the methods must not share one.
    face.__code__ = face.__code__.replace(co_name=name)
    _C.bypass_bytecode(face, compiled)
    return face


def field(name: str, required: bool) -> property:
    """A property for the entry `name`. If that is absent it gives None, unless it is required."""

    def get(self: Any) -> Any:
        return self._get_field(name, required)

    def set(self: Any, value: Any) -> None:
        self._set_field(name, value)

    made: property = _C.make_field(name, required, get, set, f"The field `{name}`.")
    return made


def restore_slots(cls: type) -> None:
    """Makes the special methods that `cls` does not override skip the dictionary."""
    for slot, methods in _SLOTS.items():
        if all(getattr(cls, name) is getattr(_C.Container, name) for name in methods):
            _C.restore_slot(cls, slot)


def install() -> None:
    for name, member in list(vars(_C.Container).items()):
        if isinstance(member, property) and member.fget is not None:
            setter = member.fset and _two_faced(f"{name}=", member.fset)
            setattr(_C.Container, name, property(_two_faced(name, member.fget), setter))
        elif type(member).__name__ == "nb_method":
            setattr(_C.Container, name, _two_faced(name, member))
