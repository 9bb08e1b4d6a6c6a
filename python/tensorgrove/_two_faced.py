"""Gives each compiled container method a second face, for torch.compile.

Dynamo cannot look into a compiled method, and it finds methods in the class's dictionary. So each
one is replaced there by a Python function that Dynamo can trace. CPython never runs that function's
bytecode: its calls, and the type's slots, are pointed back at the compiled code. Before Python 3.12
that is not always possible, so the faces wait until something imports Dynamo.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from tensorgrove import _C
from tensorgrove._base._after_import import after_import

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED: dict[str, Callable[..., Any]] = {}
"""The compiled methods by name. A property's setter is under its name followed by "="."""

FACES_ARE_FREE = sys.version_info >= (3, 12)

_SLOTS = {
    "__getitem__": ("__getitem__",),
    "__setitem__": ("__setitem__", "__delitem__"),
    "__contains__": ("__contains__",),
    "__len__": ("__len__",),
}


class _Rebuilt(threading.local):
    """While a graph node runs a method: the tensorclasses whose `__post_init__` is to be traced."""

    waiting: list[Any] | None = None


rebuilt = _Rebuilt()


def is_put_off(instance: Any) -> bool:
    """Whether traced code will run the `__post_init__` that `instance` is due."""
    if torch.compiler.is_dynamo_compiling() or rebuilt.waiting is None:
        return False
    rebuilt.waiting.append(instance)
    return True


def _two_faced(name: str) -> Callable[..., Any]:
    # Without `*args`, CPython would inline this in place of a slot. It does not close over the
    # compiled method, which Dynamo could not represent.
    def face(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Dynamo really runs this import, which keeps it out of `import tensorgrove`.
            from tensorgrove import _compile

            return _compile.call(name, *args, **kwargs)
        return COMPILED[name](*args, **kwargs)

    face.__name__ = name
    face.__qualname__ = f"TensorCollection.{name}"
    face.__doc__ = COMPILED[name].__doc__
    # Dynamo caches by code object, so the methods must not share one.
    face.__code__ = face.__code__.replace(co_name=name)
    _C.bypass_bytecode(face, COMPILED[name])
    if not FACES_ARE_FREE:
        after_import("torch._dynamo", lambda: torch._dynamo.eval_frame.skip_code(face.__code__))
    return face


def function(compiled: Function) -> Function:
    """A compiled function of constants, in a form that Dynamo can call."""
    name = compiled.__name__
    COMPILED[name] = compiled
    face: Any = _two_faced(name)
    face.__module__, face.__qualname__ = "tensorgrove", name
    return face  # type: ignore[no-any-return]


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


def _family(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _family(subclass)


def _put_faces_in_place(members: dict[str, Any]) -> None:
    faces: dict[int, Any] = {}
    for name, member in members.items():
        if isinstance(member, property):
            faces[id(member)] = property(_two_faced(name), member.fset and _two_faced(f"{name}="))
        else:
            faces[id(member)] = _two_faced(name)
    classes = dict.fromkeys(_family(_C.Container))
    for cls in classes:
        # A subclass may have taken a method into its own dictionary.
        for name, member in list(vars(cls).items()):
            if id(member) in faces:
                type.__setattr__(cls, name, faces[id(member)])
    for cls in list(classes)[1:]:
        restore_slots(cls)


def install() -> None:
    members: dict[str, Any] = {}
    for name, member in vars(_C.Container).items():
        if isinstance(member, property) and member.fget is not None:
            members[name], COMPILED[name] = member, member.fget
            if member.fset is not None:
                COMPILED[f"{name}="] = member.fset
        elif type(member).__name__ == "nb_method":
            members[name] = COMPILED[name] = member
    if FACES_ARE_FREE:
        _put_faces_in_place(members)
    else:
        after_import("torch._dynamo", lambda: _put_faces_in_place(members))
