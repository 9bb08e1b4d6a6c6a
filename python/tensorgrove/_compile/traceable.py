"""Replaces each compiled container method by a trace stub, for torch.compile.

Dynamo cannot look into a compiled method, and it finds methods in the class's dictionary. A trace
stub is a Python function there that Dynamo can trace. CPython never runs its bytecode: its calls,
and the type's slots, are pointed back at the compiled code. Before Python 3.12 only the slots can
be, so the stubs are installed once something imports Dynamo.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from tensorgrove import _C
from tensorgrove._base._after_import import after_import
from tensorgrove._base._torch_private import private
from tensorgrove._compile.registry import COMPILED

Function = TypeVar("Function", bound=Callable[..., Any])

STUBS_COST_NOTHING = sys.version_info >= (3, 12)

_SLOTS = {
    "__getitem__": ("__getitem__",),
    "__setitem__": ("__setitem__", "__delitem__"),
    "__contains__": ("__contains__",),
    "__len__": ("__len__",),
}


def _skip_frames_of(stub: Callable[..., Any]) -> None:
    """Keeps Dynamo from compiling a stub that eager code calls."""
    private("torch._dynamo.eval_frame:skip_code", "compiling a tensordict")(stub.__code__)


def _trace_stub(name: str) -> Callable[..., Any]:
    # Without `*args`, CPython would inline this in place of a slot. It does not close over the
    # compiled method, which Dynamo could not represent.
    def stub(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Dynamo really runs this import, which keeps it out of `import tensorgrove`.
            from tensorgrove._compile.dispatch import call

            return call(name, *args, **kwargs)
        return COMPILED[name](*args, **kwargs)

    stub.__module__, stub.__name__ = "tensorgrove", name
    stub.__qualname__ = f"TensorCollection.{name}"
    stub.__doc__ = COMPILED[name].__doc__
    vars(stub)["__wrapped__"] = COMPILED[name]  # for inspect.signature
    # Dynamo caches by code object, so the methods must not share one.
    stub.__code__ = stub.__code__.replace(co_name=name)
    _C.bypass_bytecode(stub, COMPILED[name])
    if not STUBS_COST_NOTHING:
        after_import("torch._dynamo", lambda: _skip_frames_of(stub))
    return stub


def function(compiled: Function) -> Function:
    """The trace stub of a compiled function."""
    name = compiled.__name__
    COMPILED[name] = compiled
    stub: Any = _trace_stub(name)
    stub.__qualname__ = name
    return stub  # type: ignore[no-any-return]


def methods(cls: type, prefix: str, names: Sequence[str]) -> None:
    """Puts trace stubs in the place of compiled methods of a class that is no container."""

    def replace() -> None:
        for name in names:
            COMPILED[f"{prefix}.{name}"] = vars(cls)[name]
            stub = _trace_stub(f"{prefix}.{name}")
            stub.__name__, stub.__qualname__ = name, f"{cls.__name__}.{name}"
            stub.__module__ = cls.__module__
            setattr(cls, name, stub)

    if STUBS_COST_NOTHING:
        replace()
    else:
        after_import("torch._dynamo", replace)


def field(name: str, required: bool) -> property:
    """A property for the entry `name`. If that is absent it gives None, unless it is required."""

    def get(self: Any) -> Any:
        return self._get_field(name, required)

    def set(self: Any, value: Any) -> None:
        self._set_field(name, value)

    made: property = _C.make_field(name, required, get, set, f"The field `{name}`.")
    return made


def restore_slots(cls: type) -> None:
    """Points the slots of `cls` at the compiled code, unless it overrides their methods."""
    for slot, methods in _SLOTS.items():
        if all(getattr(cls, name) is getattr(_C.Container, name) for name in methods):
            _C.restore_slot(cls, slot)


def with_subclasses(cls: type) -> Iterator[Any]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def _install_stubs(members: dict[str, Any]) -> None:
    stubs: dict[int, Any] = {}
    for name, member in members.items():
        if isinstance(member, property):
            setter = member.fset and _trace_stub(f"{name}=")
            stubs[id(member)] = _C.make_property(name, _trace_stub(name), setter)
        else:
            stubs[id(member)] = _trace_stub(name)
    classes = dict.fromkeys(with_subclasses(_C.Container))
    for cls in classes:
        # A subclass may have taken a method into its own dictionary.
        for name, member in list(vars(cls).items()):
            if id(member) in stubs:
                type.__setattr__(cls, name, stubs[id(member)])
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
    if STUBS_COST_NOTHING:
        _install_stubs(members)
    else:
        after_import("torch._dynamo", lambda: _install_stubs(members))
