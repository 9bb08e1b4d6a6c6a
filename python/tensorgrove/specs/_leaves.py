"""The specs of single entries. Their behaviour is compiled; here are their constructors."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from tensorgrove import _C
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.specs._base import Spec
from tensorgrove.specs._boxes import BoxList, CategoricalBox, ContinuousBox
from tensorgrove.specs._pickling import SIGNED_TWINS

_COMMON = ("shape", "device", "dtype")


class _Box(Spec, _C.BoxBase):
    @property
    def space(self) -> ContinuousBox:
        """The bounds, as `low` and `high`."""
        return ContinuousBox._of(self)

    @space.setter
    def space(self, box: ContinuousBox) -> None:
        if not isinstance(box, ContinuousBox):
            raise TypeError(
                f"the space of a {type(self).__name__} spec is a ContinuousBox, not {box}"
            )
        bounds = box.clone()
        self._space_low, self._space_high = bounds.low, bounds.high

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

    def _restore(self, state: dict[str, Any]) -> None:
        arguments = dict(state["arguments"])
        for side, bits in zip(("low", "high"), state.get("bits", ()), strict=False):
            arguments[side] = bits.view(arguments["dtype"])
        super()._restore({**state, "arguments": arguments})

    def _construct(self, arguments: dict[str, Any]) -> None:
        # A pickle must open even if its bounds are swapped.
        self._initialise_bounded(**arguments, checks_order=False)
        self._specialise(Bounded, BoundedContinuous, BoundedDiscrete)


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


class _Discrete(Spec, _C.DiscreteBase):
    domain = "discrete"

    @property
    def n(self) -> int:
        """The number of options."""
        return self._counts[0]

    @property
    def space(self) -> Any:
        """The number of options, as `n`. With several choices, a list of one for each."""
        boxes = [CategoricalBox(count) for count in self._counts]
        if (
            isinstance(self, MultiCategorical)
            and self.nvec.cpu().ne(torch.tensor(self._counts, device="cpu")).any()
        ):
            return BoxList.from_nvec(self.nvec)
        return BoxList(boxes) if isinstance(self, (MultiCategorical, MultiOneHot)) else boxes[0]

    def index(self, index: torch.Tensor, tensor_to_index: torch.Tensor) -> torch.Tensor:
        """What the value `index` picks from the last dimension of `tensor_to_index`."""
        positions = self.to_categorical(index).long()
        if isinstance(self, MultiOneHot):
            counts = positions.new_tensor(self.nvec)
            positions = positions + counts.cumsum(0) - counts
        elif isinstance(self, OneHot) or self.ndim == 0:
            positions = positions.unsqueeze(-1)
        return tensor_to_index.gather(-1, positions.expand(*tensor_to_index.shape[:-1], -1))


class Categorical(_Discrete):
    """Positions from 0 to `n - 1`. A boolean `mask` of shape `[*shape, n]` limits them.

    With `n=-1` the number of options varies, and `set_provisional_n` gives the present one.
    """

    _ARGUMENTS: ClassVar[tuple[str, ...]] = ("n", *_COMMON, "mask")

    def __init__(
        self,
        n: int,
        shape: ShapeLike | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = torch.int64,
        mask: torch.Tensor | None = None,
    ) -> None:
        if type(self) is Categorical and isinstance(n, int) and n == -1:
            self.__class__ = VariableCategorical
            VariableCategorical.__init__(self, shape, device, dtype)  # type: ignore[arg-type]
        else:
            self._initialise("Categorical", n, shape, device, dtype)
        self.update_mask(mask)

    def set_provisional_n(self, n: int) -> None:
        """Sets the number of options to `n` for now, if the spec was made with `n=-1`."""


class VariableCategorical(Categorical):
    """What `Categorical(-1)` gives: any position is in it, and it draws among `n` for now."""

    _ARGUMENTS = _COMMON
    _provisional_n: int | None = None

    def __init__(
        self, shape: ShapeLike | None, device: DeviceLike | None, dtype: torch.dtype | None
    ) -> None:
        most = torch.iinfo(dtype or torch.int64).max
        self._initialise("Categorical", most, shape, device, dtype)

    def set_provisional_n(self, n: int) -> None:
        self._provisional_n = Categorical(n, dtype=self.dtype).n

    @property
    def n(self) -> int:
        if self._provisional_n is None:
            raise RuntimeError("this spec's number of options varies: call set_provisional_n first")
        return self._provisional_n

    @property
    def space(self) -> CategoricalBox:
        return CategoricalBox(-1)

    def _at_present(self) -> Categorical:
        return Categorical(self.n, self.shape, self.device, self.dtype)

    def rand(self, shape: Any = None) -> Any:
        return self._at_present().rand(shape)

    def cardinality(self) -> int:
        return self.n

    def enumerate(self, use_mask: bool = False) -> Any:
        return self._at_present().enumerate()

    def to_one_hot(self, val: torch.Tensor, safe: Any = None) -> Any:
        return self._at_present().to_one_hot(val, safe)

    def to_one_hot_spec(self) -> Any:
        return self._at_present().to_one_hot_spec()


class MultiCategorical(Categorical):
    """Several positions, each below its element of `nvec`."""

    remove_singleton = False
    """A value always has the spec's shape, whatever the constructor was given."""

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

    use_register = False
    """`encode` takes positions, and never labels."""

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


class NonTensor(Spec, _C.NonTensorBase):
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
