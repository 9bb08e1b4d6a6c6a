"""The specs of single entries. Their behaviour is compiled; here are their constructors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tensorgrove import _C
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.specs._pickling import SIGNED_TWINS, Picklable

_COMMON = ("shape", "device", "dtype")


def _of_spec(name: str) -> Any:
    return property(
        lambda box: getattr(box._spec, name), lambda box, value: setattr(box._spec, name, value)
    )


class ContinuousBox:
    """A spec's bounds. They may be given a new shape here, if the spec is then given it too."""

    def __init__(self, spec: _C.BoxBase) -> None:
        self._spec = spec

    low = _of_spec("_space_low")
    high = _of_spec("_space_high")

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter((self.low, self.high))


@dataclass(frozen=True)
class CategoricalBox:
    """The number of options of one choice."""

    n: int


class _Box(Picklable, _C.BoxBase):
    @property
    def space(self) -> ContinuousBox:
        """The bounds, as `low` and `high`."""
        return ContinuousBox(self)

    def _specialise(self, general: type, continuous: type, discrete: type) -> None:
        if type(self) is general:
            self.__class__ = continuous if self.domain == "continuous" else discrete


class Bounded(_Box):
    """Numbers from `low` to `high`, both included. The shape defaults to that of the bounds.

    The instance is a BoundedContinuous or a BoundedDiscrete, by its dtype.
    """

    _ARGUMENTS = ("low", "high", *_COMMON)

    def __init__(
        self,
        low: Any,
        high: Any,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        *,
        domain: str | None = None,
    ) -> None:
        self._initialise_bounded(low, high, shape, device, dtype)
        self._specialise(Bounded, BoundedContinuous, BoundedDiscrete)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.dtype in SIGNED_TWINS:
            bounds = (state["arguments"].pop(side) for side in ("low", "high"))
            state["bits"] = [bound.view(SIGNED_TWINS[bound.dtype]) for bound in bounds]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state["arguments"])
        for side, bits in zip(("low", "high"), state.get("bits", ()), strict=False):
            arguments[side] = bits.view(arguments["dtype"])
        super().__setstate__({**state, "arguments": arguments})


class BoundedContinuous(Bounded):
    """A Bounded spec of real numbers."""


class BoundedDiscrete(Bounded):
    """A Bounded spec of integers."""


class Unbounded(_Box):
    """Any numbers. The instance is an UnboundedContinuous or an UnboundedDiscrete, by its dtype."""

    _ARGUMENTS = _COMMON
    _DEFAULT_DTYPE: ClassVar[torch.dtype | None] = None

    def __init__(
        self,
        shape: ShapeLike | None = (1,),
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        *,
        domain: str | None = None,
    ) -> None:
        self._initialise_unbounded(
            () if shape is None else shape, device, dtype or self._DEFAULT_DTYPE
        )
        self._specialise(Unbounded, UnboundedContinuous, UnboundedDiscrete)


class UnboundedContinuous(Unbounded):
    """An Unbounded spec of real numbers."""


class UnboundedDiscrete(Unbounded):
    """An Unbounded spec of integers."""

    _DEFAULT_DTYPE = torch.int64


class _Discrete(Picklable, _C.DiscreteBase):
    domain = "discrete"

    @property
    def n(self) -> int:
        """The number of options."""
        return self._counts[0]

    @property
    def space(self) -> Any:
        """The number of options, as `n`. With several choices, a list of one for each."""
        boxes = [CategoricalBox(count) for count in self._counts]
        return boxes if isinstance(self, (MultiCategorical, MultiOneHot)) else boxes[0]


class Categorical(_Discrete):
    """Positions from 0 to `n - 1`. A boolean `mask` of shape `[*shape, n]` limits them."""

    _ARGUMENTS: ClassVar[tuple[str, ...]] = ("n", *_COMMON, "mask")

    def __init__(
        self,
        n: int,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.int64,
        mask: torch.Tensor | None = None,
    ) -> None:
        self._initialise("Categorical", n, shape, device, dtype)
        self.update_mask(mask)


class MultiCategorical(Categorical):
    """Several positions, each below its element of `nvec`."""

    _ARGUMENTS = ("nvec", *_COMMON, "mask")

    def __init__(
        self,
        nvec: Any,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.int64,
        mask: torch.Tensor | None = None,
        remove_singleton: bool = True,
    ) -> None:
        self._initialise("MultiCategorical", nvec, shape, device, dtype)
        self.update_mask(mask)

    @property
    def nvec(self) -> torch.Tensor:
        """The number of options of each element."""
        return self._nvec


class Binary(Categorical):
    """Zeros and ones: `n` of them, or an array of the given shape."""

    _ARGUMENTS = _COMMON

    def __init__(
        self,
        n: int | None = None,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.int8,
    ) -> None:
        if shape is None and n is None:
            raise TypeError("Binary needs n or a shape")
        self._initialise("Binary", 2, n if shape is None else shape, device, dtype)
        if n is not None and self.shape and self.shape[-1] != n:
            raise ValueError(f"Binary: the shape {list(self.shape)} must end in n, which is {n}")


def _refuse_register(use_register: bool) -> None:
    if use_register:
        raise NotImplementedError("use_register is not supported: encode positions, not labels")


class OneHot(_Discrete):
    """A vector of length `n` with a single one. A boolean `mask` says where it may be."""

    _ARGUMENTS: ClassVar[tuple[str, ...]] = ("n", *_COMMON, "mask")

    def __init__(
        self,
        n: int,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.bool,
        use_register: bool = False,
        mask: torch.Tensor | None = None,
    ) -> None:
        _refuse_register(use_register)
        self._initialise("OneHot", n, shape, device, dtype)
        self.update_mask(mask)


class MultiOneHot(OneHot):
    """One-hot vectors of the lengths in `nvec`, side by side."""

    _ARGUMENTS = ("nvec", *_COMMON, "mask")

    def __init__(
        self,
        nvec: Any,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.bool,
        use_register: bool = False,
        mask: torch.Tensor | None = None,
    ) -> None:
        _refuse_register(use_register)
        self._initialise("MultiOneHot", nvec, shape, device, dtype)
        self.update_mask(mask)

    @property
    def nvec(self) -> list[int]:
        """The length of each vector."""
        return list(self._counts)


class NonTensor(Picklable, _C.NonTensorBase):
    """Any Python object. Samples and zeros hold `example_data`.

    Args:
        batched: make samples stacks, in which each element can be given a value of its own.
        feature_dims: the same, but this many last dimensions share their value.
    """

    _ARGUMENTS = (*_COMMON, "example_data")
    domain = None
    space = None

    def __init__(
        self,
        shape: ShapeLike = (1,),
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        example_data: Any = None,
        batched: bool | None = None,
        feature_dims: int | None = None,
    ) -> None:
        if batched is not None and feature_dims is not None:
            raise ValueError("NonTensor takes batched or feature_dims, not both")
        if feature_dims is not None and feature_dims < 0:
            raise ValueError(f"feature_dims cannot be negative, got {feature_dims}")
        self._initialise(shape, device, dtype, example_data, 0 if batched else feature_dims)

    @property
    def batched(self) -> bool:
        """Whether each element of a sample has a value of its own."""
        return bool(self._feature_dims == 0)

    @property
    def feature_dims(self) -> int:
        """How many last dimensions of a sample share their value."""
        return self.ndim if self._feature_dims is None else self._feature_dims

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["arguments"]["feature_dims"] = self._feature_dims
        return state
