"""Takes a value from a distribution, as an interaction type asks."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import distributions

from tensorgrove._base._torch_private import validates_distributions
from tensorgrove.nn._interaction import InteractionType

Function = TypeVar("Function", bound=Callable[..., Any])

_ONE_SAMPLE = torch.Size()


def exportable(function: Function) -> Function:
    """Turns off torch's checks of a distribution's values during an export, which has none.

    Dynamo does so by itself, but an export that is not strict does not.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not torch.compiler.is_exporting():
            return function(*args, **kwargs)
        before = validates_distributions()
        distributions.Distribution.set_default_validate_args(False)
        try:
            return function(*args, **kwargs)
        finally:
            distributions.Distribution.set_default_validate_args(before)

    return cast(Function, wrapper)


def draw(dist: Any, shape: Sequence[int]) -> Any:
    """A random sample, with a gradient if the distribution can give one."""
    return dist.rsample(shape) if dist.has_rsample else dist.sample(shape)


def draw_with_log_prob(dist: Any, shape: Sequence[int], reparameterize: bool) -> tuple[Any, Any]:
    """Uses the distribution's own method for the pair if it has one, which may be more precise."""
    method = "rsample" if reparameterize else "sample"
    if hasattr(type(dist), f"{method}_and_log_prob"):
        return getattr(dist, f"{method}_and_log_prob")(shape)  # type: ignore[no-any-return]
    sample = getattr(dist, method)(shape)
    return sample, dist.log_prob(sample)


def _statistic(dist: Any, name: str) -> Any:
    try:
        return getattr(dist, name)
    except (AttributeError, NotImplementedError) as error:
        raise NotImplementedError(
            f"{type(dist).__name__} has no {name}. Use another interaction type, or give it a "
            "deterministic_sample and use that."
        ) from error


def _mean(dist: Any, draws: int) -> Any:
    # The mean of Cholesky factors is none itself, so no estimate will do.
    if isinstance(dist, distributions.LKJCholesky):
        return _statistic(dist, "mean")
    try:
        return dist.mean
    except (AttributeError, NotImplementedError):
        return draw(dist, (draws,)).mean(0)


def _prefers_mode(dist: Any) -> bool:
    if type(dist).__module__.startswith("torch.distributions."):
        return bool(dist.has_enumerate_support)
    try:
        return not isinstance(dist.support, type(distributions.constraints.real))
    except NotImplementedError:
        return False


def deterministic_sample(dist: Any, draws: int = 1000) -> Any:
    """The distribution's own `deterministic_sample`, or else its mode or its mean."""
    own = getattr(dist, "deterministic_sample", None)
    if own is not None:
        return own
    if isinstance(dist, distributions.Independent):
        return deterministic_sample(dist.base_dist, draws)
    if isinstance(dist, distributions.LogisticNormal):
        return dist.transforms[0](dist.loc)
    if isinstance(dist, distributions.RelaxedBernoulli):
        return (dist.probs >= 0.5).to(dist.probs)
    if isinstance(dist, distributions.RelaxedOneHotCategorical):
        return distributions.OneHotCategorical(dist.probs).mode.to(dist.probs)
    return _statistic(dist, "mode") if _prefers_mode(dist) else _mean(dist, draws)


def take(dist: Any, interaction: InteractionType, shape: Sequence[int], draws: int) -> Any:
    """A value for each position of `shape`. An unknown mean is estimated from `draws` samples."""
    if interaction is InteractionType.RANDOM:
        return draw(dist, shape)
    if interaction is InteractionType.DETERMINISTIC:
        value = deterministic_sample(dist, draws)
    elif interaction is InteractionType.MEAN:
        value = _mean(dist, draws)
    else:
        value = _statistic(dist, interaction.value)
    if not shape:
        return value
    if isinstance(value, tuple):
        return tuple(part.expand((*shape, *part.shape)) for part in value)
    return value.expand((*shape, *value.shape))


def take_with_log_prob(
    dist: Any,
    interaction: InteractionType | str,
    draws: int,
    with_log_prob: bool,
    shape: Sequence[int] = _ONE_SAMPLE,
) -> tuple[Any, Any]:
    """What `take` gives, and its log-probability, or None if that is not asked for."""
    if not isinstance(dist, distributions.Distribution):
        raise TypeError(f"distribution_class must make a Distribution, got {type(dist).__name__}")
    if interaction is not InteractionType.RANDOM:
        sample = take(dist, InteractionType(interaction), shape, draws)
        values = sample if isinstance(sample, tuple) else (sample,)
        return sample, dist.log_prob(*values) if with_log_prob else None
    if with_log_prob:
        return draw_with_log_prob(dist, shape, dist.has_rsample)
    return draw(dist, shape), None


@contextlib.contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Distributions take no generator, so its state is swapped into the default one."""
    device = generator.device
    owner: Any = torch if device.type == "cpu" else torch.get_device_module(device)
    where = () if device.type == "cpu" else (device,)
    outer = owner.get_rng_state(*where)
    owner.set_rng_state(generator.get_state(), *where)
    try:
        yield
    finally:
        generator.set_state(owner.get_rng_state(*where))
        owner.set_rng_state(outer, *where)
