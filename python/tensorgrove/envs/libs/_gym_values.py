"""Specs as Gymnasium's spaces, and entries as values of those."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey, TensorDict, TensorDictBase, is_tensor_collection
from tensorgrove.envs._adapters._spaces import Path, SpaceSpec
from tensorgrove.specs import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    OneHot,
    Unbounded,
)


def plain_value(value: Any, to_numpy: bool) -> Any:
    """A copy of an entry, with dicts for containers."""
    if isinstance(value, torch.Tensor):
        return _widened(value).numpy(force=True).copy() if to_numpy else value.clone()
    if is_tensor_collection(value):
        return {key: plain_value(value[key], to_numpy) for key in value.keys()}  # noqa: SIM118
    return copy.deepcopy(value)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """NumPy has no bfloat16."""
    return tensor.float() if tensor.dtype is torch.bfloat16 else tensor


def _box(spec: Any, shape: tuple[int, ...], spaces: ModuleType) -> Any:
    dtype = plain_value(torch.zeros(0, dtype=spec.dtype, device="cpu"), True).dtype
    low: Any
    high: Any
    if isinstance(spec, Bounded):
        low, high = (plain_value(side, True) for side in (spec.low, spec.high))
        if len(shape) < spec.ndim and low.ndim == spec.ndim:
            low, high = low.min(0), high.max(0)
    elif dtype.kind in "iu":
        low, high = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
    else:
        low, high = (0, 1) if dtype.kind == "b" else (-numpy.inf, numpy.inf)
    return spaces.Box(*(numpy.full(shape, side, dtype) for side in (low, high)), shape, dtype)


def _space_of(spec: Any, path: Path, spaces: ModuleType) -> Any:
    shape = tuple(spec.shape)
    if isinstance(spec, SpaceSpec) and not shape:
        return copy.deepcopy(spec._source)
    if isinstance(spec, Bounded | Unbounded) and -1 not in shape[1:]:
        if -1 in shape:
            return spaces.Sequence(_box(spec, shape[1:], spaces), stack=True)
        return _box(spec, shape, spaces)
    if isinstance(spec, OneHot) and -1 not in shape:
        return _space_of(spec.to_categorical_spec(), path, spaces)
    if not isinstance(spec, Categorical) or -1 in shape:
        raise TypeError(
            f"Gymnasium has no space for the entry {'.'.join(path)!r}, a {type(spec).__name__} of "
            f"shape {list(shape)}. Name an observation in info_keys, or use a transform."
        )
    if isinstance(spec, MultiCategorical):
        return spaces.MultiDiscrete(numpy.broadcast_to(plain_value(spec.nvec, True), shape))
    if shape and (spec.dtype is torch.bool or isinstance(spec, Binary)):
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if shape in ((), (1,)):
        return spaces.Discrete(spec.n)
    return spaces.MultiDiscrete(numpy.full(shape, spec.n))


class Codec:
    """Converts between a `space` and the entries of `specs` at or under `key`."""

    def __init__(self, specs: Composite, key: NestedKey, spaces: ModuleType) -> None:
        self._path: Path = (key,) if isinstance(key, str) else tuple(key)
        spec = self._spec = specs[key] if key else specs
        self._parts: dict[str, Codec] | None = None
        if not isinstance(spec, Composite):
            self.space = _space_of(spec, self._path, spaces)
            above = (self._path[:depth] for depth in range(1, len(self._path)))
            self._levels = {level: specs[level].shape for level in above}
            return
        # A Dict may not be empty.
        self._parts = {
            str(name): Codec(specs, (*self._path, str(name)), spaces)
            for name, part in spec.items()
            if part is not None and not (isinstance(part, Composite) and part.is_empty(True))
        }
        self.space = spaces.Dict({name: part.space for name, part in self._parts.items()})

    def read(self, data: TensorDictBase, to_numpy: bool) -> Any:
        """The value that `data` holds. One-hot choices become positions."""
        if self._parts is not None:
            return {name: part.read(data, to_numpy) for name, part in self._parts.items()}
        value, space = data[self._path], self.space
        if not isinstance(value, torch.Tensor) or space.shape is None:
            return plain_value(value, to_numpy)
        if isinstance(self._spec, OneHot):
            value = self._spec.to_categorical(value)
        value = plain_value(value.reshape(space.shape), to_numpy)
        if not to_numpy:
            return value
        value = value.astype(space.dtype, copy=False)
        return value[()] if type(space).__name__ == "Discrete" else value

    def write(self, data: TensorDictBase, value: Any) -> None:
        """Stores a value of the space in `data`. Raises if it has another form."""
        spec, name = self._spec, ".".join(self._path)
        if self._parts is not None:
            if not isinstance(value, Mapping) or value.keys() != self._parts.keys():
                raise ValueError(f"step: the action {name!r} needs the keys {list(self._parts)}")
            for key, part in self._parts.items():
                part.write(data, value[key])
            return
        for level, shape in self._levels.items():
            if level not in data:
                data[level] = TensorDict(batch_size=shape, device=data.device)
        if isinstance(spec, SpaceSpec):
            data.set_non_tensor(self._path, value)
            return
        is_tensor = isinstance(value, torch.Tensor)
        tensor = value.clone() if is_tensor else torch.from_numpy(numpy.array(value))
        if self.space.shape is not None:
            self._check(tensor)
            tensor = tensor.reshape(self.space.shape)
        if isinstance(spec, OneHot):
            positions: Any = spec.to_categorical_spec()
            tensor = positions.to_one_hot(tensor.long().reshape(positions.shape))
            data[self._path] = tensor.to(spec.device, spec.dtype)
        else:
            data[self._path] = spec.encode(
                tensor if -1 in spec.shape else tensor.reshape(spec.shape)
            )

    def _check(self, tensor: torch.Tensor) -> None:
        space, name = self.space, ".".join(self._path)
        if tensor.squeeze().shape != tuple(size for size in space.shape if size != 1):
            raise ValueError(
                f"step: the action {name!r} has shape {list(tensor.shape)}, not {list(space.shape)}"
            )
        if isinstance(self._spec, Categorical | OneHot):
            given = plain_value(tensor, True).reshape(space.shape)
            counts = getattr(space, "nvec", 2) if space.shape else space.n
            if not ((given % 1 == 0) & (given >= 0) & (given < counts)).all():
                raise ValueError(f"step: the action {name!r} is {given}, which is not in {space}")
