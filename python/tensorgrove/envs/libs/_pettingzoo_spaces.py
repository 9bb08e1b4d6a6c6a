"""How the values of a PettingZoo agent's spaces map to its entries."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy

from tensorgrove.envs._adapters._adapter import Route
from tensorgrove.envs._adapters._spaces import Path, kind_of
from tensorgrove.envs.libs._groups import leaves
from tensorgrove.specs import Composite, Unbounded


def observation_routes(space: Any, spec: Composite, start: Route) -> dict[Path, Route]:
    """The routes to the leaves of `spec`, which has `space` under one key."""
    routes = {}
    for key, leaf in leaves(spec):
        part, route = space, start
        for name in key[1:]:
            item = int(name) if kind_of(part) == "Tuple" else name
            part, route = part[item], (*route, item)
        parts = part.spaces if kind_of(part) == "Tuple" else [part]
        if kind_of(parts[0]) in ("Discrete", "MultiDiscrete"):
            starts = numpy.ravel([own.start for own in parts])
            counts = numpy.ravel(
                [getattr(own, "nvec", None) if own.shape else own.n for own in parts]
            )
            route = (*route, functools.partial(_one_hot, starts, counts, tuple(leaf.shape)))
        routes[key] = route
    return routes


def _one_hot(starts: Any, counts: Any, shape: tuple[int, ...], value: Any) -> Any:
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
