"""The attributes of a batch's members, read through the batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy
import torch

Path = tuple[str, ...]
MapMembers = Callable[[Callable[[Any], Any]], list[Any]]

_MISSING, _REMOTE = "missing", "remote"
_DATA = (
    Number,
    str,
    bytes,
    type(None),
    list,
    tuple,
    dict,
    set,
    numpy.ndarray,
    numpy.generic,
    torch.Tensor,
)


def _read(env: Any, path: Path) -> Any:
    return functools.reduce(getattr, path, env)


def _read_data(env: Any, path: Path, is_local: bool) -> Any:
    """`(value,)`, or _MISSING, or _REMOTE for a method or an object that stays in its worker."""
    try:
        value = _read(env, path)
    except AttributeError:
        return _MISSING
    if isinstance(value, Values):
        return (list(value),)
    return (value,) if isinstance(value, _DATA) or (is_local and not callable(value)) else _REMOTE


def _call(env: Any, path: Path, args: Any, kwargs: Any) -> Any:
    value = _read(env, path)
    return value(*args, **kwargs) if callable(value) or args or kwargs else value


class Values(list[Any]):
    """An attribute's value in each member. Callable, as TorchRL's ParallelEnv has it."""

    def __call__(self) -> list[Any]:
        return list(self)


class Forwarded:
    """A method or an object of each member. Calling it gives a list of results or objects."""

    def __init__(self, map_members: MapMembers, path: Path, is_local: bool) -> None:
        self._map_members, self._path, self._is_local = map_members, path, is_local

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self._map_members(
            functools.partial(_call, path=self._path, args=args, kwargs=kwargs)
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._map_members(functools.partial(_read, path=self._path)))

    def __getitem__(self, position: int) -> Any:
        return list(self)[position]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return forward(self._map_members, (*self._path, name), self._is_local)

    def __repr__(self) -> str:
        return f"<{'.'.join(self._path)} of each environment in a batch>"


def forward(map_members: MapMembers, path: Path, is_local: bool) -> Values | Forwarded:
    found = map_members(functools.partial(_read_data, path=path, is_local=is_local))
    if all(isinstance(answer, tuple) for answer in found):
        return Values(value for (value,) in found)
    if any(isinstance(answer, str) and answer == _MISSING for answer in found):
        raise AttributeError(
            f"neither the batch nor all its environments have an attribute {'.'.join(path)!r}"
        )
    return Forwarded(map_members, path, is_local)
