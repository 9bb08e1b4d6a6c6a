"""The normal distribution, squashed into an interval by tanh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, constraints
from torch.distributions.utils import broadcast_all

from tensorgrove.nn._distributions import Shape, is_surely_above, is_surely_normal

_SQRT_2, _SQRT_PI = math.sqrt(2), math.sqrt(math.pi)
_CERTAIN = -6.0
"""`erfc(x) / 2` is 1 from here down, even as a double. Further down, `erfcx` would overflow."""
_CHEAP = 1e8
"""From here up `erfcx` is one division, so this stands for the values that are not used."""


def _broadcast(loc: float | Tensor, scale: float | Tensor) -> tuple[Tensor, ...]:
    if isinstance(loc, Tensor) and isinstance(scale, Tensor) and loc.shape == scale.shape:
        return loc, scale
    return broadcast_all(loc, scale)


def _at_least_single(values: Tensor) -> Tensor:
    """Half precision would overflow in a log-probability, and has no `erfcx`."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def _as_bounds(low: Any, high: Any, loc: Tensor) -> tuple[Any, Any]:
    """Two numbers, or two tensors on the device of `loc`."""
    if isinstance(low, (int, float)) and isinstance(high, (int, float)):
        return low, high
    return _as_tensor(low, loc), _as_tensor(high, loc)


def _as_tensor(value: Any, loc: Tensor) -> Tensor:
    if isinstance(value, (int, float)):
        dtype = torch.float64 if loc.dtype == torch.float64 else torch.float32
        return torch.full((), value, dtype=dtype, device=loc.device)
    if isinstance(value, Tensor) and value.device == loc.device:
        return value
    return torch.as_tensor(value, device=loc.device)


class TanhNormal(Distribution):
    """`tanh` of a normal variable, stretched from (-1, 1) to the bounds `low` and `high`.

    Rounding puts all of a far tail on its bound. So within the dtype's resolution of a bound,
    `log_prob` is the tail's mass over that width, which is finite. Elsewhere it is the density.

    Args:
        loc, scale: those of the normal variable.
        upscale, tanh_loc: with `tanh_loc`, `loc` is replaced by `upscale * tanh(loc / upscale)`.
        low, high: finite numbers, tensors or arrays.
        event_dims: how many last dimensions `log_prob` sums over. By default one, if there is one.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self,
        loc: float | Tensor,
        scale: float | Tensor,
        upscale: float | Tensor = 5.0,
        low: Any = -1.0,
        high: Any = 1.0,
        event_dims: int | None = None,
        tanh_loc: bool = False,
        *,
        validate_args: bool | None = None,
    ) -> None:
        loc, scale = _broadcast(loc, scale)
        validates = self._validate_args if validate_args is None else validate_args
        # torch.compile turns the default off for good, but on a CPU this check is cheap.
        checks_bounds = validates or (validate_args is None and loc.is_cpu)
        self._set_bounds(*_as_bounds(low, high, loc), checks_bounds)
        if tanh_loc:
            loc = (loc / upscale).tanh() * upscale
        if isinstance(self._radius, Tensor):
            shape = self._radius.shape
            if shape != loc.shape[loc.ndim - len(shape) :]:
                loc, scale, _ = broadcast_all(loc, scale, self._radius)
        self.loc: Tensor = loc
        self.scale: Tensor = scale
        dims = min(1, self.loc.ndim) if event_dims is None else event_dims
        if not 0 <= dims <= self.loc.ndim:
            raise ValueError(
                f"TanhNormal: event_dims is {dims}, but the parameters have the shape "
                f"{list(self.loc.shape)}"
            )
        split = self.loc.ndim - dims
        checks = validates and not is_surely_normal(self.loc, self.scale)
        super().__init__(self.loc.shape[:split], self.loc.shape[split:], checks)
        self._validate_args = validates

    def _set_bounds(self, low: Any, high: Any, validates: bool) -> None:
        self.low, self.high = low, high
        self._radius = radius = (high - low) * 0.5
        if isinstance(radius, Tensor):
            self._is_stretched = True
            is_valid = (
                not validates
                or is_surely_above(radius, 0.0)
                or is_compiling()
                or ((radius > 0) & (radius < math.inf)).all()
            )
        else:
            self._is_stretched = low != -1 or high != 1
            is_valid = 0 < radius < math.inf
        if not is_valid:
            raise RuntimeError(
                "TanhNormal: the bounds must be finite, and low must be less than high. "
                f"Got low={low} and high={high}"
            )

    @property
    def support(self) -> Any:
        interval = constraints.interval(self.low, self.high)
        return constraints.independent(interval, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> TanhNormal:
        new: TanhNormal = self._get_checked_instance(TanhNormal, _instance)
        vars(new).update(vars(self))
        shape = (*batch_shape, *self.event_shape)
        new.loc, new.scale = self.loc.expand(shape), self.scale.expand(shape)
        Distribution.__init__(new, torch.Size(batch_shape), self.event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _squashed(self, normal: Tensor) -> Tensor:
        value = normal.tanh()
        if not self._is_stretched:
            return value
        # Rounding must not leave the bounds.
        return (value * self._radius + (self.low + self._radius)).clamp(self.low, self.high)  # type: ignore[no-any-return]

    @property
    def median(self) -> Tensor:
        """The value for `loc` itself."""
        return self._squashed(self.loc)

    @property
    def deterministic_sample(self) -> Tensor:
        """The median."""
        return self.median

    def _draw_normal(self, sample_shape: Shape) -> Tensor:
        loc = self.loc
        shape = (*sample_shape, *loc.shape) if sample_shape else loc.shape
        return loc + torch.randn(shape, dtype=loc.dtype, device=loc.device) * self.scale

    def rsample(self, sample_shape: Shape = None) -> Tensor:
        return self._squashed(self._draw_normal(sample_shape))

    def rsample_and_log_prob(self, sample_shape: Shape = None) -> tuple[Tensor, Tensor]:
        """An `rsample` and exactly its `log_prob`, whose gradient does not vanish at the bounds."""
        normal = self._draw_normal(sample_shape)
        value = self._squashed(normal)
        log_prob = self._log_prob(value)
        if not normal.requires_grad:
            return value, log_prob
        # The log-density before rounding, less the terms that are constant for a given noise.
        exact = 2 * (normal + torch.nn.functional.softplus(-2 * normal, threshold=40))
        exact = exact - (_at_least_single(self.scale) * self._radius).log()
        return value, log_prob.detach() + self._summed(exact - exact.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args and not self._is_surely_a_sample(value):
            self._validate_sample(value)
        return self._log_prob(value)

    def _is_surely_a_sample(self, value: Any) -> bool:
        """Whether torch's slower check of `value` is certain to pass."""
        return (
            isinstance(value, Tensor)
            and value.shape == self.loc.shape
            # The first scan fails at once where none is possible, before any operator runs.
            and is_surely_above(value, -math.inf)
            and is_surely_above(torch.minimum(value - self.low, self.high - value), -math.ulp(0))
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        margin = torch.finfo(self.loc.dtype).resolution
        value = _at_least_single(value)
        # 1 + tanh and 1 - tanh. Taken from the bounds, they keep all their digits when small.
        to_low, to_high = value - self.low, self.high - value
        if self._is_stretched:
            to_low, to_high = to_low / self._radius, to_high / self._radius
        at_bound = None
        if not (is_surely_above(to_low, 2 * margin) and is_surely_above(to_high, 2 * margin)):
            at_bound = torch.minimum(to_low, to_high) <= margin
            to_low, to_high = to_low.clamp_min(margin), to_high.clamp_min(margin)
        normal = (to_low / to_high).log() * 0.5
        spread = _at_least_single(self.scale) * _SQRT_2
        # The density is exp(-z²) / (width * radius * sqrt(pi)).
        z, width = (normal - self.loc) / spread, to_low * to_high * spread
        if at_bound is not None:
            # The tail's mass is exp(-z²) * erfcx(z) / 2. The gradient of `log_ndtr` would overflow.
            outward = (z * normal.sign()).clamp_min(_CERTAIN)
            z = outward.where(at_bound, z)
            tail = torch.special.erfcx(outward.where(at_bound, _CHEAP))
            width = (2 * margin / _SQRT_PI / tail).where(at_bound, width)
        return -self._summed(z * z + (width * (self._radius * _SQRT_PI)).log())

    def _summed(self, terms: Tensor) -> Tensor:
        dims = len(self._event_shape)
        return terms.sum(tuple(range(-dims, 0))) if dims else terms
