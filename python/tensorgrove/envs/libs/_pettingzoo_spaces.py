"""Converts a PettingZoo agent's infos and actions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy

from tensorgrove.envs._adapters._spaces import Path, kind_of
from tensorgrove.envs.libs._groups import leaves
from tensorgrove.specs import Composite, Unbounded


def _one_hot(starts: Any, counts: Any, shape: tuple[int, ...], value: Any) -> Any:
    """The routes in pickles of release 0.1.0 call this."""
    positions = numpy.ravel(value) - starts
    if ((positions < 0) | (positions >= counts)).any():
        raise RuntimeError(f"the simulator's observation {value} is outside its space")
    result = numpy.zeros(shape, numpy.int64)
    result.flat[positions + counts.cumsum() - counts] = 1
    return result


def info_spec(info: Mapping[str, Any]) -> Composite:
    """Floats for the numbers in an agent's info, other than its action mask."""
    spec = Composite()
    for key, value in leaves(info, ("info",)):
        if key == ("info", "action_mask") or not all(isinstance(name, str) for name in key):
            continue
        try:
            array = numpy.asarray(value)
        except ValueError:  # It is ragged.
            continue
        # An empty list does not tell what it will hold.
        if array.dtype.kind in "biuf" and array.size:
            spec[key] = Unbounded(array.shape)
    return spec


def is_plain(space: Any) -> bool:
    """Whether the value of the action's entry is the simulator's action as it is."""
    kind = kind_of(space)
    return bool(space.start == 0 if kind == "Discrete" else kind == "Box" and space.shape)


def action_of(space: Any, entries: Mapping[Path, Any], key: Path = ("action",)) -> Any:
    """The simulator's action, from the values of an agent's entries."""
    if key in entries:
        return _member(space, entries[key])
    if kind_of(space) == "Dict":
        return {name: action_of(own, entries, (*key, name)) for name, own in space.spaces.items()}
    return tuple(action_of(own, entries, (*key, str(at))) for at, own in enumerate(space.spaces))


def _member(space: Any, value: Any) -> Any:
    kind = kind_of(space)
    if kind == "Tuple":
        return tuple(map(_member, space.spaces, value))
    if kind == "Discrete":
        return int(value + space.start)
    if kind == "other":
        return value
    return numpy.asarray(
        numpy.reshape(value, space.shape) + getattr(space, "start", 0), space.dtype
    )
