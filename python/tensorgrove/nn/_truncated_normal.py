"""The normal distribution, cut to an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.utils import broadcast_all

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_FAR = 40.0
"""So many standard deviations past the likeliest value, not even a double has any mass left."""


def _log_density(z: Tensor) -> Tensor:
    return -0.5 * z**2 - _LOG_SQRT_2PI


def _below(z: Tensor) -> Tensor:
    """The standard normal's cdf, in a form that stays precise in the lower tail."""
    return 0.5 * torch.erfc(-z / math.sqrt(2))


class TruncatedStandardNormal(Distribution):
    """The standard normal distribution, given that its value lies between `a` and `b`."""

    arg_constraints = {"a": constraints.real, "b": constraints.real}  # noqa: RUF012
    has_rsample = True
    eps = 1e-6

    def __init__(self, a: float | Tensor, b: float | Tensor, validate_args: bool | None = None):
        self._place(0.0, 1.0, a, b, validate_args)

    def _place(self, loc: Any, scale: Any, low: Any, high: Any, validate: bool | None) -> None:
        self.loc, scale, self._low, self._high = broadcast_all(loc, scale, low, high)
        self.scale = scale.clamp_min(self.eps)
        self.a, self.b = self._standardised(self._low), self._standardised(self._high)
        Distribution.__init__(self, self.loc.shape, validate_args=validate)
        if self._validate_args and not torch.compiler.is_compiling() and (self.a >= self.b).any():
            raise ValueError(f"{type(self).__name__}: the bound a must be less than b")
        # Working on whichever mirror image lies mostly below zero avoids differences of near ones.
        self._sign = torch.ones_like(self.a).masked_fill(self.a + self.b > 0, -1)
        ends = self._sign * self.a, self._sign * self.b
        upper = torch.maximum(*ends)
        self._lower = torch.minimum(*ends).maximum(upper.clamp_max(0) - _FAR)
        self._upper = upper.clamp_max(_FAR)
        log_lower, log_upper = map(torch.special.log_ndtr, (self._lower, self._upper))
        self._log_mass: Tensor = log_upper + (-(log_lower - log_upper).expm1()).log()

    def _standardised(self, value: Tensor) -> Tensor:
        # An infinite bound stays out of the division, where it would spoil the gradient.
        is_finite = value.isfinite()
        return ((value.where(is_finite, 0) - self.loc) / self.scale).where(is_finite, value)  # type: ignore[no-any-return]

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean of the mirrored standard variable, and that of its square."""
        at_lower, at_upper = (
            (_log_density(end) - self._log_mass).exp() for end in (self._lower, self._upper)
        )
        return at_lower - at_upper, 1 + self._lower * at_lower - self._upper * at_upper

    @property
    def support(self) -> Any:
        return constraints.interval(self._low, self._high)

    @property
    def auc(self) -> Tensor:
        """The mass of the whole normal distribution that lies within the bounds."""
        return self._log_mass.exp()

    @property
    def mean(self) -> Tensor:
        mean: Tensor = self.loc + self.scale * self._sign * self._moments()[0]
        return mean.clamp(self._low, self._high)

    @property
    def deterministic_sample(self) -> Tensor:
        """The mean."""
        return self.mean

    @property
    def variance(self) -> Tensor:
        first, second = self._moments()
        return (second - first**2) * self.scale**2  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        entropy: Tensor = _LOG_SQRT_2PI + 0.5 * self._moments()[1] + self._log_mass
        return entropy + self.scale.log()  # type: ignore[no-any-return]

    def _checked(self, value: Tensor) -> Tensor:
        value = torch.as_tensor(value, device=self.loc.device)
        if self._validate_args:
            self._validate_sample(value)
        return (value - self.loc) / self.scale  # type: ignore[no-any-return]

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_density(self._checked(value)) - self._log_mass - self.scale.log()  # type: ignore[no-any-return]

    def cdf(self, value: Tensor) -> Tensor:
        share = (_below(self._sign * self._checked(value)) - _below(self._lower)) / self.auc
        return share.where(self._sign > 0, 1 - share).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        share = torch.where(self._sign > 0, value, 1 - value)
        limits = torch.finfo(self.loc.dtype)
        level = (_below(self._lower) + share * self.auc).clamp(limits.tiny, 1 - limits.eps)
        result: Tensor = self.loc + self.scale * self._sign * torch.special.ndtri(level)
        # Rounding must not leave the support, and the correction has no gradient.
        return result.clamp(self._low, self._high).detach() + (result - result.detach())

    def rsample(self, sample_shape: Sequence[int] | None = None) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape or ()))
        return self.icdf(self.loc.new_empty(shape).uniform_(self.eps, 1 - self.eps))


class TruncatedNormal(TruncatedStandardNormal):
    """A normal distribution, given that its value lies between `a` and `b`.

    The attributes `a` and `b` are the bounds in standard deviations from `loc`.
    """

    def __init__(
        self,
        loc: float | Tensor,
        scale: float | Tensor,
        a: float | Tensor,
        b: float | Tensor,
        validate_args: bool | None = None,
    ) -> None:
        self._place(loc, scale, a, b, validate_args)
