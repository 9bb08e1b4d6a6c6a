"""Gymnasium's spaces as specs, with the mapping by which compiled code translates their values."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy
import torch

from tensorgrove import NonTensorData
from tensorgrove._typing import ShapeLike
from tensorgrove.specs import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    TensorSpec,
    Unbounded,
)

Path = tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """One piece of a simulator's value, and where it lies in the leaves. Read by `Codec` in C++."""

    kind: Literal["array", "choices", "object", "dict", "tuple"]
    leaf: int = 0
    offset: int = 0
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.int64
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    one_hot: bool = False
    names: tuple[str, ...] = ()
    children: tuple[Part, ...] = ()


def kind_of(space: Any) -> str:
    """The standard class that `space` derives from. By name, so that no package is imported."""
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in kinds), "other")


def dtype_of(space: Any) -> torch.dtype:
    """The torch dtype for a space, or for anything else that has a NumPy `dtype`."""
    return torch.from_numpy(numpy.zeros(0, space.dtype)).dtype


def _integers(values: Any, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(value) for value in numpy.broadcast_to(values, shape).flat)


def box_spec(low: Any, high: Any, dtype: torch.dtype | None = None) -> TensorSpec:
    """The spec of a Box with those bounds. The dtype defaults to that of `low`."""
    dtype = dtype or dtype_of(low)
    low, high = numpy.atleast_1d(low, high)
    if numpy.isneginf(low).all() and numpy.isposinf(high).all():
        return Unbounded(low.shape, dtype=dtype)
    return Bounded(low, high, dtype=dtype)


def _choices_spec(counts: Any, one_hot: bool) -> TensorSpec:
    """The spec of an array of choices. Equal ones keep its shape; one-hot unequal ones are flat."""
    distinct = numpy.unique(counts)
    if len(distinct) > 1:
        return (
            MultiOneHot(counts.flatten(), dtype=torch.int64)
            if one_hot
            else MultiCategorical(counts)
        )
    n = int(distinct[0])
    return (
        OneHot(n, (*counts.shape, n), dtype=torch.int64)
        if one_hot
        else Categorical(n, counts.shape)
    )


class SpaceSpec(NonTensor):
    """The spec of a space of objects, such as Text. torch's generator seeds its samples."""

    def __init__(self, space: Any) -> None:
        super().__init__((), example_data=space.sample())
        self._source = copy.deepcopy(space)

    def rand(self, shape: ShapeLike | None = None) -> Any:
        batch_size = self.zero(shape).batch_size
        self._source.seed(int(torch.randint(2**31, ())))
        samples: list[Any] = [
            NonTensorData(self._source.sample()) for _ in range(batch_size.numel())
        ]
        if not batch_size:
            return samples[0]
        return torch.stack(samples).reshape(batch_size) if samples else self.zero(shape)


class Layout:
    """The entries that hold the values of `space`.

    A Dict's keys go to the root. Any other space goes under `default_key`. With `is_sampled`, the
    specs of objects draw from their spaces.
    """

    def __init__(
        self,
        space: Any,
        default_key: str,
        *,
        one_hot: bool,
        renames: dict[str, str] | None = None,
        is_sampled: bool = False,
    ) -> None:
        self._one_hot, self._is_sampled = one_hot, is_sampled
        self.spec = Composite()
        self.leaves: list[tuple[Path, torch.Size, torch.dtype | None]] = []
        if kind_of(space) == "Dict":
            self.root = self._add_children("dict", dict(space.spaces), (), renames or {})
        else:
            self.root = self._add(space, (default_key,))

    def _add(self, space: Any, path: Path) -> Part:
        kind = kind_of(space)
        if kind == "Dict":
            return self._add_children("dict", dict(space.spaces), path, {})
        if kind == "Tuple":
            return self._add_tuple(space.spaces, path)
        if kind == "other":
            objects = (
                SpaceSpec(space) if self._is_sampled else NonTensor((), example_data=space.sample())
            )
            return Part("object", self._add_leaf(path, objects))
        part = self._describe(space)
        if kind == "Box":
            spec = box_spec(space.low, space.high, part.dtype)
        elif kind == "MultiBinary":
            spec = Binary(shape=part.shape, dtype=part.dtype)
        else:
            spec = _choices_spec(numpy.reshape(part.counts, part.shape), self._one_hot)
        return replace(part, leaf=self._add_leaf(path, spec))

    def _add_children(
        self,
        kind: Literal["dict", "tuple"],
        spaces: dict[str, Any],
        path: Path,
        renames: dict[str, str],
    ) -> Part:
        children = [
            self._add(space, (*path, renames.get(name, name))) for name, space in spaces.items()
        ]
        return Part(kind, names=tuple(spaces), children=tuple(children))

    def _add_tuple(self, spaces: Sequence[Any], path: Path) -> Part:
        """Like items are stacked in one leaf. Unlike ones get the keys "0", "1" and so on."""
        named = {str(position): space for position, space in enumerate(spaces)}
        kinds = {kind_of(space) for space in spaces}
        if kinds == {"Discrete"}:
            spec = _choices_spec(numpy.array([space.n for space in spaces]), self._one_hot)
        elif kinds == {"Box"} and len({(space.shape, space.dtype) for space in spaces}) == 1:
            low, high = (
                numpy.stack([getattr(space, side) for space in spaces]) for side in ("low", "high")
            )
            spec = box_spec(low, high, dtype_of(spaces[0]))
        else:
            return self._add_children("tuple", named, path, {})
        leaf, offset, children = self._add_leaf(path, spec), 0, []
        for part in map(self._describe, spaces):
            children.append(replace(part, leaf=leaf, offset=offset))
            offset += sum(part.counts) if part.one_hot else math.prod(part.shape)
        return Part("tuple", names=tuple(named), children=tuple(children))

    def _describe(self, space: Any) -> Part:
        shape, kind = tuple(int(size) for size in space.shape), kind_of(space)
        if kind in ("Box", "MultiBinary"):
            return Part("array", shape=shape, dtype=dtype_of(space))
        return Part(
            "choices",
            shape=shape,
            dtype=dtype_of(space),
            counts=_integers(space.n if kind == "Discrete" else space.nvec, shape),
            starts=_integers(getattr(space, "start", 0), shape),
            one_hot=self._one_hot,
        )

    def _add_leaf(self, path: Path, spec: TensorSpec) -> int:
        self.spec[path] = spec
        self.leaves.append((path, spec.shape, spec.dtype))
        return len(self.leaves) - 1
