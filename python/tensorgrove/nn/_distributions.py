"""A point mass, normal vectors, and a categorical distribution of one-hot vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions.utils import clamp_probs
from torch.nn.functional import one_hot

from tensorgrove import _C

Shape = Sequence[int] | None


def is_surely_above(values: float | Tensor, limit: float) -> bool:
    """A shortcut for CPU tensors. False also means unknown, as it does under any tracer."""
    return not torch.compiler.is_dynamo_compiling() and _C.is_surely_above(values, limit)


def is_surely_normal(loc: float | Tensor, scale: float | Tensor) -> bool:
    """Whether torch's slower checks of a normal distribution's parameters are certain to pass."""
    return is_surely_above(loc, -math.inf) and is_surely_above(scale, 0.0)


class Delta(distributions.Distribution):
    """Always gives `param`. Its log-density is inf within `atol` and `rtol` of that, else -inf.

    Unless a shape is given, the last dimension is the event.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        param: Tensor,
        atol: float = 1e-6,
        rtol: float = 1e-6,
        batch_shape: Shape = None,
        event_shape: Shape = None,
    ) -> None:
        self.param = param
        self.atol = atol
        self.rtol = rtol
        if not batch_shape and not event_shape:
            batch_shape, event_shape = param.shape[:-1], param.shape[-1:]
        super().__init__(torch.Size(batch_shape or ()), torch.Size(event_shape or ()))

    def update(self, param: Tensor) -> None:
        """Moves the point."""
        self.param = param

    def log_prob(self, value: Tensor) -> Tensor:
        is_near = (value - self.param).abs() < self.atol + self.rtol * self.param.abs()
        for _ in self.event_shape:
            is_near = is_near.all(-1)
        density = torch.where(is_near, math.inf, -math.inf)
        return density.to(value.dtype) if value.is_floating_point() else density

    def rsample(self, sample_shape: Shape = None) -> Tensor:
        return self.param.expand((*(sample_shape or ()), *self.param.shape))

    def sample(self, sample_shape: Shape = None) -> Tensor:
        return self.rsample(sample_shape).detach()

    @property
    def mean(self) -> Tensor:
        return self.param

    @property
    def mode(self) -> Tensor:
        return self.param

    @property
    def deterministic_sample(self) -> Tensor:
        """The one value."""
        return self.param


class IndependentNormal(distributions.Independent):  # type: ignore[type-arg]
    """A `Normal` whose `log_prob` and `entropy` sum over the last `event_dim` dimensions."""

    def __init__(
        self,
        loc: Tensor,
        scale: float | Tensor,
        *,
        event_dim: int = 1,
        validate_args: bool | None = None,
    ) -> None:
        validates = self._validate_args if validate_args is None else validate_args
        normal = distributions.Normal(loc, scale, validates and not is_surely_normal(loc, scale))
        normal._validate_args = validates
        super().__init__(normal, event_dim, validate_args)

    @property
    def deterministic_sample(self) -> Tensor:
        """The mean."""
        return self.mean

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        return super().expand(batch_shape, self._get_checked_instance(IndependentNormal, _instance))


def rand_one_hot(values: Tensor, do_softmax: bool = True) -> Tensor:
    """A one-hot draw along the last dimension, from logits or else from probabilities."""
    probs = values.softmax(-1) if do_softmax else values
    passed = (probs.cumsum(-1) <= torch.rand_like(probs[..., :1])).sum(-1)
    # Rounding can leave the total just under the random number.
    return one_hot(passed.clamp_max(probs.shape[-1] - 1), probs.shape[-1])


def _squeezed(values: Tensor | None) -> Tensor | None:
    return None if values is None else values.squeeze(-1)


class OneHotCategorical(distributions.Categorical):
    """A `Categorical` whose values are one-hot vectors of integers.

    A last dimension of size 1 in `logits` or `probs` is dropped.
    """

    num_params = 1

    def __init__(
        self, logits: Tensor | None = None, probs: Tensor | None = None, **kwargs: Any
    ) -> None:
        super().__init__(probs=_squeezed(probs), logits=_squeezed(logits), **kwargs)

    def _encoded(self, index: Tensor) -> Tensor:
        return one_hot(index, self.param_shape[-1])

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape == self.param_shape:  # so the index needs no check
            return self.logits.gather(-1, value.argmax(-1, keepdim=True)).squeeze(-1)
        return super().log_prob(value.argmax(-1))  # type: ignore[no-any-return]

    def sample(self, sample_shape: Shape = None) -> Tensor:
        return self._encoded(super().sample(torch.Size(sample_shape or ())))

    def rsample(self, sample_shape: Shape = None) -> Tensor:
        """One-hot floats, with the gradient of a Gumbel-softmax sample."""
        logits = self.logits
        shape = (*(sample_shape or ()), *logits.shape)
        uniform = clamp_probs(torch.rand(shape, dtype=logits.dtype, device=logits.device))
        soft = (logits - (-uniform.log()).log()).softmax(-1)
        return self._encoded(soft.argmax(-1)) + (soft - soft.detach())

    @property
    def mode(self) -> Tensor:
        return self._encoded(self.logits.argmax(-1))

    @property
    def deterministic_sample(self) -> Tensor:
        """The mode."""
        return self.mode
