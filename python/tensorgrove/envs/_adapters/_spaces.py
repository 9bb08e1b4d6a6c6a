"""Gymnasium's spaces as specs, with the ports that convert their values."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy
import torch

from tensorgrove import NonTensorData
from tensorgrove._typing import ShapeLike
from tensorgrove.envs._adapters._ports import Choices, Input, Item, Route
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

_ONE_HOT_ADVICE = "It is one-hot: to give integers, pass categorical_action_encoding=True."


Conversion = TypeVar("Conversion", bound=Callable[..., TensorSpec])

_conversions: dict[type | str, Callable[..., TensorSpec]] = {}


def register_gym_spec_conversion(spec_type: type | str) -> Callable[[Conversion], Conversion]:
    """A decorator for a function that gives the spec of a kind of space, and of its subclasses.

    The function gets the space and the keywords `dtype`, `device`, `categorical_action_encoding`,
    `remap_state_to_observation` and `batch_size`. The spec's `encode` then reads observations.

    Args:
        spec_type: the class of the space, or its name.
    """

    def register(function: Conversion) -> Conversion:
        key = spec_type.rpartition(".")[2] if isinstance(spec_type, str) else spec_type
        _conversions[key] = function
        return function

    return register


def _registered_spec(space: Any, one_hot: bool) -> TensorSpec | None:
    keys = (key for cls in type(space).__mro__ for key in (cls, cls.__name__))
    if (convert := next(filter(None, map(_conversions.get, keys)), None)) is None:
        return None
    spec = convert(
        space,
        dtype=None,
        device=None,
        categorical_action_encoding=not one_hot,
        remap_state_to_observation=True,
        batch_size=(),
    )
    if not isinstance(spec, TensorSpec):
        raise TypeError(f"the conversion of {type(space).__name__} gave {spec!r}, not a spec")
    return spec


def _encoded_rows(spec: TensorSpec, values: Any) -> torch.Tensor:
    return torch.stack([spec.encode(value) for value in values])


def _cell_of(space: Any, position: Any) -> Any:
    """The value of a MultiDiscrete space at that position of its grid."""
    cell = numpy.stack(numpy.unravel_index(position, space.nvec), -1)
    return (cell + getattr(space, "start", 0)).astype(space.dtype)


def kind_of(space: Any) -> str:
    """The standard class that `space` derives from. By name, so that no package is imported."""
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in kinds), "other")


def is_stacked(spaces: Sequence[Any]) -> bool:
    """Whether the items of a Tuple share one entry: all are Discrete, or all like Boxes."""
    kinds = set(map(kind_of, spaces))
    is_even = kinds == {"Box"} and len({(space.shape, space.dtype) for space in spaces}) == 1
    return is_even or kinds == {"Discrete"}


def dtype_of(space: Any) -> torch.dtype:
    """The torch dtype for a space, or for anything else that has a NumPy `dtype`."""
    return torch.from_numpy(numpy.zeros(0, space.dtype)).dtype


def box_spec(low: Any, high: Any, dtype: torch.dtype | None = None) -> TensorSpec:
    """The spec of a Box with those bounds. The dtype defaults to that of `low`."""
    dtype = dtype or dtype_of(low)
    low, high = numpy.atleast_1d(low, high)
    if numpy.isneginf(low).all() and numpy.isposinf(high).all():
        return Unbounded(low.shape, dtype=dtype)
    return Bounded(low, high, dtype=dtype)


def _choices_spec(counts: Any, one_hot: bool) -> TensorSpec:
    """The spec of an array of choices. It is flat if they are one-hot and differ in size."""
    n = int(counts.max())
    if (counts == n).all():
        shape = counts.shape
        return OneHot(n, (*shape, n), dtype=torch.int64) if one_hot else Categorical(n, shape)
    return MultiOneHot(counts.flatten(), dtype=torch.int64) if one_hot else MultiCategorical(counts)


def _unstack(dim: int, array: Any) -> tuple[Any, ...]:
    return tuple(map(numpy.array, numpy.moveaxis(array, dim, 0)))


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
    """The entries that hold the values of `space`, at or under the key `path`.

    Args:
        batch: the values are batched as in Gymnasium, into dicts and tuples of such columns.
        renames: other keys for the items of `space`, if it is a Dict.
        is_sampled: the specs of objects draw from their spaces.
        is_grid: `space` is a MultiDiscrete, whose cells are the options of one choice.

    Attributes:
        spec: of one row.
        routes: from a value to each entry.
        inputs: from each entry to its part of a value.
        pattern: a value with the position of an input in place of each part.
    """

    def __init__(
        self,
        space: Any,
        path: Path,
        *,
        one_hot: bool,
        batch: tuple[int, ...] = (),
        renames: Mapping[str, str] | None = None,
        is_sampled: bool = False,
        is_grid: bool = False,
    ) -> None:
        self._one_hot, self._batch, self._is_sampled = one_hot, batch, is_sampled
        self.spec = Composite()
        self.routes: dict[Path, Route] = {}
        self.inputs: dict[Path, Input] = {}
        if is_grid:
            to_cell = [functools.partial(_cell_of, space)]
            self.pattern: Any = self._add_choices(path, space.nvec.prod(), 0, (), to_cell)
        else:
            self.pattern = self._add(space, path, (), renames or {})

    def _add(self, space: Any, path: Path, route: Route, renames: Mapping[str, str]) -> Any:
        if (registered := _registered_spec(space, self._one_hot)) is not None:
            return self._add_registered(registered, path, route)
        kind = kind_of(space)
        if kind == "Dict":
            return {
                name: self._add(part, (*path, renames.get(name, name)), (*route, name), {})
                for name, part in space.spaces.items()
            }
        if kind == "Tuple":
            return self._add_tuple(space.spaces, path, route)
        if kind == "other":
            objects = (
                SpaceSpec(space) if self._is_sampled else NonTensor((), example_data=space.sample())
            )
            return self._add_leaf(path, objects, route, [])
        if kind == "Box":
            spec = box_spec(space.low, space.high, dtype_of(space))
            reshape = [] if space.shape else [operator.methodcaller("reshape", self._batch)]
            return self._add_leaf(path, spec, route, reshape)
        cast = [operator.methodcaller("astype", space.dtype)]
        if kind == "MultiBinary":
            return self._add_leaf(
                path, Binary(shape=space.shape, dtype=dtype_of(space)), route, cast
            )
        counts = space.n if kind == "Discrete" else space.nvec
        needs_cast = space.dtype != numpy.int64 and (self._batch or space.shape)
        starts = getattr(space, "start", 0)
        return self._add_choices(path, counts, starts, route, cast if needs_cast else [])

    def _add_registered(self, spec: Any, path: Path, route: Route) -> Any:
        """The parts of a Composite are the items of a dict. A batch is a sequence of values."""
        if isinstance(spec, Composite):
            if self._batch:
                raise TypeError(
                    "a registered conversion to a Composite cannot read a vector environment. "
                    "Use a SerialEnv or a ParallelEnv."
                )
            return {
                name: self._add_registered(part, (*path, str(name)), (*route, name))
                for name, part in spec.items()
            }
        if isinstance(spec, NonTensor):
            return self._add_leaf(path, spec, route, [])
        encode = functools.partial(_encoded_rows, spec) if self._batch else spec.encode
        return self._add_leaf(path, spec, (*route, encode), [])

    def _add_tuple(self, spaces: Sequence[Any], path: Path, route: Route) -> Any:
        """Like items are stacked in one entry. Unlike ones get the keys "0", "1" and so on."""
        kinds, dim = set(map(kind_of, spaces)), len(self._batch)
        stacked = (*route, functools.partial(numpy.stack, axis=dim)) if dim else route
        unstack: list[Any] = [functools.partial(_unstack, dim)]
        if kinds == {"Discrete"}:
            counts, starts = zip(*((space.n, space.start) for space in spaces), strict=True)
            split = unstack if dim else [operator.methodcaller("tolist"), tuple]
            return self._add_choices(path, counts, starts, stacked, split)
        if is_stacked(spaces):
            low, high = zip(*((space.low, space.high) for space in spaces), strict=True)
            spec = box_spec(numpy.stack(low), numpy.stack(high), dtype_of(spaces[0]))
            return self._add_leaf(path, spec, stacked, unstack)
        return tuple(
            self._add(space, (*path, str(at)), (*route, Item(at, len(spaces))), {})
            for at, space in enumerate(spaces)
        )

    def _add_choices(
        self, path: Path, counts: Any, starts: Any, route: Route, then: list[Any]
    ) -> int:
        counts, starts = (
            array.astype(numpy.int64) for array in numpy.broadcast_arrays(counts, starts)
        )
        shape = (*self._batch, *counts.shape)
        functions: list[Any] = [operator.methodcaller("reshape", shape)] if counts.ndim > 1 else []
        if starts.any():
            functions.append(functools.partial(operator.add, starts if shape else int(starts)))
        choices = Choices(shape, counts.ravel().tolist(), starts.ravel().tolist(), self._one_hot)
        spec, advice = _choices_spec(counts, self._one_hot), _ONE_HOT_ADVICE * self._one_hot
        return self._add_leaf(path, spec, (*route, choices), functions + then, advice)

    def _add_leaf(
        self, path: Path, spec: TensorSpec, route: Route, functions: list[Any], advice: str = ""
    ) -> int:
        self.spec[path] = spec
        self.routes[path] = route
        self.inputs[path] = Input(functions=tuple(functions), advice=advice)
        return len(self.inputs) - 1


def spec_of(space: Any, *, one_hot: bool = False) -> TensorSpec:
    """The spec of one value of `space`."""
    spec: TensorSpec = Layout(space, ("value",), one_hot=one_hot).spec["value"]
    return spec
