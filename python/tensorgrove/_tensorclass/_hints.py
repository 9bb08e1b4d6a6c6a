"""Evaluates the annotations of fields, one by one, so that a bad one spoils no other."""

import inspect
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

UNKNOWN: Any = object()
"""The value of an annotation that cannot be evaluated."""


def scope_of(cls: type) -> dict[str, Any]:
    """The local names that the annotations of a class can use, while it is being defined."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != cls.__module__:
        frame = frame.f_back
    nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    return {**(frame.f_locals if frame else {}), **nested}


class Hint:
    """An annotation. One that names a class which is defined later is evaluated when used."""

    def __init__(self, annotation: Any, module: str, scope: Mapping[str, Any]) -> None:
        self._annotation = annotation
        self._module = module
        self._value = self._evaluate(scope)

    def _evaluate(self, scope: Mapping[str, Any]) -> Any:
        holder = types.SimpleNamespace(__annotations__={"hint": self._annotation})
        names = getattr(sys.modules.get(self._module), "__dict__", {})
        try:
            return typing.get_type_hints(holder, names, scope)["hint"]
        except (NameError, AttributeError, TypeError, SyntaxError):
            return UNKNOWN

    @property
    def value(self) -> Any:
        if self._value is UNKNOWN:
            self._value = self._evaluate({})
        return self._value

    @property
    def exact(self) -> type | None:
        """The class that is named, unless the annotation is a union, has arguments or is `Any`."""
        return _plain_class(self.value)

    @property
    def choices(self) -> list[type]:
        """The classes that are allowed beside None. `object` stands for what is no class."""
        hint = self.value
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        return [
            _plain_class(typing.get_origin(choice) or choice) or object
            for choice in (typing.get_args(hint) if is_union else [hint])
            if choice is not types.NoneType
        ]

    def allows_only(self, *classes: type) -> bool:
        choices = self.choices
        return bool(choices) and all(issubclass(choice, classes) for choice in choices)


def _plain_class(hint: Any) -> type | None:
    # jaxtyping's `Float[Tensor, "n"]` is a class that stands for `Tensor`.
    if isinstance(getattr(hint, "dim_str", None), str):
        hint = hint.array_type
    if isinstance(hint, type) and hint is not Any and typing.get_origin(hint) is None:
        return hint
    return None
