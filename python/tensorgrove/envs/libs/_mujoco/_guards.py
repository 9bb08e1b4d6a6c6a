"""Reads a simulator's objects, and records what was read so that C++ can notice a change."""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import math
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy

# Other types, such as float32, would change the precision of the simulator's arithmetic.
_NUMBERS = (bool, int, float, numpy.int64, numpy.float64)


class UnsupportedError(Exception):
    """The task must be stepped in Python. The message says why."""


def _is_original(member: Any, module: ModuleType, qualified_name: str) -> bool:
    """Whether `member` is the function or the property that `module` defined under that name."""
    function = member.fget if type(member) is property else member
    if type(function) is FunctionType and function.__globals__ is vars(contextlib):
        function = inspect.unwrap(function)
    return (
        type(function) is FunctionType
        and function.__globals__ is vars(module)
        and function.__qualname__ == qualified_name
    )


def is_exactly(instance: object, module: str, name: str) -> bool:
    """Whether the class of `instance` is that one. It imports nothing."""
    cls = type(instance)
    return cls.__module__ == module and getattr(sys.modules.get(module), name, None) is cls


def checked_number(name: str, value: Any) -> Any:
    if type(value) not in _NUMBERS or math.isnan(value):
        raise UnsupportedError(f"{name} is {value!r}, which is not a plain number")
    return value


class Guards:
    """What a decision rests on. Each method raises UnsupportedError for what C++ cannot follow."""

    def __init__(self) -> None:
        # By id: an object, its class, the names in its dict, and the values that were read.
        self.instances: dict[int, tuple[object, type, tuple[str, ...], dict[str, Any]]] = {}
        # A module's dict, a key and its value.
        self.items: list[tuple[dict[str, Any], str, Any]] = []
        # A list and its contents.
        self.lists: list[tuple[list[Any], tuple[Any, ...]]] = []
        # The address of a C variable, and the pointer in it.
        self.pointers: list[tuple[int, int]] = []

    def watch(self, instance: object) -> dict[str, Any]:
        """Guards its class, and the set of its attributes."""
        entry = instance, type(instance), tuple(vars(instance)), dict[str, Any]()
        return self.instances.setdefault(id(instance), entry)[-1]

    def attribute(self, instance: object, name: str) -> Any:
        values = self.watch(instance)
        if hasattr(getattr(type(instance), name, None), "__get__") or not hasattr(instance, name):
            raise UnsupportedError(f"{type(instance).__name__}.{name} is not a plain attribute")
        values[name] = getattr(instance, name)
        return values[name]

    def setting(self, instance: object, name: str) -> dict[str, Any]:
        """A number, or the two ends of a range, under the names that C++ has for them."""
        value, key = self.attribute(instance, name), name.strip("_").lower()
        if not key.endswith("_range"):
            return {key: checked_number(name, value)}
        if type(value) is list:
            self.lists.append((value, tuple(value)))
        if type(value) not in (list, tuple) or len(value) != 2:
            raise UnsupportedError(f"{name} is not a tuple or a list of two numbers")
        low, high = (checked_number(name, end) for end in value)
        return {f"{key}_min": low, f"{key}_max": high}

    def methods(self, instance: object, names: Iterable[str]) -> None:
        """Checks that none of those that it has is patched, in it or in any of its classes."""
        values, own = self.watch(instance), vars(instance)
        for name in names:
            if name in own:
                values[name] = own[name]
                raise UnsupportedError(f"{type(instance).__name__}.{name} is patched")
            for cls in type(instance).__mro__:
                if name in vars(cls) and not _is_original(
                    vars(cls)[name], sys.modules[cls.__module__], f"{cls.__qualname__}.{name}"
                ):
                    raise UnsupportedError(f"{cls.__name__}.{name} is patched")

    def member(self, module: ModuleType, name: str) -> Any:
        if name not in vars(module):
            raise UnsupportedError(f"{module.__name__} has no {name}")
        self.items.append((vars(module), name, vars(module)[name]))
        return vars(module)[name]

    def function(self, module: ModuleType, name: str, source: ModuleType | None = None) -> None:
        """Checks that it is not patched. A compiled one must be that of the module `source`."""
        value = self.member(module, name)
        if not (value is getattr(source, name) if source else _is_original(value, module, name)):
            raise UnsupportedError(f"{module.__name__}.{name} is patched")

    def pointer(self, address: int) -> int:
        value = ctypes.c_void_p.from_address(address).value or 0
        self.pointers.append((address, value))
        return value
