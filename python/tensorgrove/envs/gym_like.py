"""Readers that turn a simulator's info dict into entries."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy
import torch

from tensorgrove import _C, NestedKey, NonTensorData, TensorDictBase
from tensorgrove.specs import Composite, NonTensor, TensorSpec, Unbounded

InfoReader = Callable[[Any, Any], Any]


class BaseInfoDictReader(abc.ABC):
    """Adds entries from an info dict to a tensordict, and says what their specs are."""

    @abc.abstractmethod
    def __call__(self, info_dict: Mapping[str, Any], tensordict: TensorDictBase) -> TensorDictBase:
        """Writes into `tensordict` and returns it."""

    @property
    @abc.abstractmethod
    def info_spec(self) -> Composite | Mapping[str, TensorSpec] | None:
        """The specs of the entries that are written."""


def _as_numbers(value: Any) -> torch.Tensor | None:
    """A copy of `value` as a tensor, or None if it does not consist of numbers."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    try:
        array = numpy.array(value)
    except ValueError:
        return None
    return torch.from_numpy(array) if array.dtype.kind in "biufc" else None


def _spec_for(samples: Sequence[Any]) -> TensorSpec:
    if not samples:
        return Unbounded(())
    if all(isinstance(sample, Mapping) for sample in samples):
        return _specs_for(samples, dict.fromkeys(key for sample in samples for key in sample))
    tensors = [tensor for tensor in map(_as_numbers, samples) if tensor is not None]
    if len(tensors) < len(samples) or len({tensor.shape for tensor in tensors}) > 1:
        return NonTensor(())
    # Python floats take torch's default dtype, as they do in a tensordict.
    dtypes = [
        torch.get_default_dtype() if type(s) is float else t.dtype
        for s, t in zip(samples, tensors, strict=True)
    ]
    return Unbounded(tensors[0].shape, dtype=functools.reduce(torch.promote_types, dtypes))


def _specs_for(infos: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> Composite:
    return Composite({key: _spec_for([info[key] for info in infos if key in info]) for key in keys})


def _read(spec: Any, value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(spec, Composite):
        return {key: _read(spec[key], (value or {}).get(key), (*path, str(key))) for key in spec}
    if isinstance(spec, NonTensor):
        return NonTensorData(value).clone()
    if value is None:
        return spec.zero()
    numbers = _as_numbers(value)
    if numbers is None or not _C.fits_dtype(numbers, spec.dtype):
        raise RuntimeError(
            f"the info entry {'.'.join(path)!r} is {value!r}, which does not fit {spec.dtype}. "
            "Give default_info_dict_reader a spec for it."
        )
    entry = spec.encode(numbers)
    if entry.shape != spec.shape:
        raise RuntimeError(
            f"the info entry {'.'.join(path)!r} has shape {list(numbers.shape)}, "
            f"but its spec has {list(spec.shape)}"
        )
    return entry


class default_info_dict_reader(BaseInfoDictReader):
    """Copies chosen info entries. One that is absent from a step is zero, or None.

    Args:
        keys: the entries to read. By default, those of `spec`, or else all.
        spec: their specs, by key or in the order of `keys`. Without them, the environment is
            reset and stepped once when the reader is attached, to see what the entries look like.
        ignore_private: when reading all entries, skip those that start with an underscore.
    """

    def __init__(
        self,
        keys: Sequence[str] | None = None,
        spec: Sequence[TensorSpec] | Mapping[NestedKey, TensorSpec] | Composite | None = None,
        ignore_private: bool = True,
    ) -> None:
        self.keys = None if keys is None else list(keys)
        self.ignore_private = ignore_private
        self._info_spec: Composite | None = None
        if isinstance(spec, Sequence):
            if self.keys is None or len(self.keys) != len(spec):
                raise ValueError("a list of specs needs a list of keys of the same length")
            spec = dict(zip(self.keys, spec, strict=True))
        if spec is not None:
            self._info_spec = Composite({key: spec[key] for key in self.keys or spec})

    @property
    def info_spec(self) -> Composite | None:
        return self._info_spec

    def reset(self) -> None:
        """Forgets the keys and their specs, so that the next info dict decides on them."""
        self.keys = self._info_spec = None

    def infer_specs(self, infos: Sequence[Mapping[str, Any]]) -> Composite:
        """Sets the specs from sample info dicts."""
        if self.keys is None:
            seen = dict.fromkeys(key for info in infos for key in info if isinstance(key, str))
            self.keys = [key for key in seen if not (self.ignore_private and key.startswith("_"))]
        self._info_spec = _specs_for(infos, self.keys)
        return self._info_spec

    def __call__(self, info_dict: Mapping[str, Any], tensordict: TensorDictBase) -> TensorDictBase:
        spec = self.infer_specs([info_dict]) if self._info_spec is None else self._info_spec
        return tensordict.update(_read(spec, info_dict, ()))
