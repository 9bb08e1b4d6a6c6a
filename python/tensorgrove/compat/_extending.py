"""Adds the peers' private members to our classes, in programs that have chosen the alias."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

Members = TypeVar("Members", bound=type)

_KINDS = (FunctionType, property, classmethod, staticmethod, str)


def extends(target: type) -> Callable[[Members], Members]:
    """Copies the decorated class's members to `target`. What that has already stays."""

    def copy(members: Members) -> Members:
        for name, member in vars(members).items():
            if isinstance(member, _KINDS) and not hasattr(target, name):
                setattr(target, name, member)
        return members

    return copy


def around(target: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts the decorated function in the place of a method, which it gets as its first argument."""
    method = getattr(target, name)

    def replace(function: Callable[..., Any]) -> None:
        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(method, *args, **kwargs)

        setattr(target, name, wrapper)

    return replace
