"""Independent distributions as one, whose samples are tensordicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from tensorgrove import NestedKey, TensorDict, TensorDictBase, is_tensor_collection
from tensorgrove._base._settings import environment_flag
from tensorgrove.nn._distributions import Shape
from tensorgrove.nn._keys import plain_key
from tensorgrove.nn._sampling import deterministic_sample, draw, draw_with_log_prob
from tensorgrove.nn._scopes import Scope, Setting

ByKey = dict[NestedKey, Any]

_aggregation = Setting(bool(environment_flag("COMPOSITE_LP_AGGREGATE")))


def composite_lp_aggregate(nowarn: bool = False) -> bool:
    """The setting of `set_composite_lp_aggregate`. The argument is ignored."""
    return bool(_aggregation.get())


class set_composite_lp_aggregate(Scope):
    """Whether a composite's log-probability and entropy are one sum, and not an entry a part.

    A probabilistic module must run under the setting that it was made under.
    """

    _setting = _aggregation

    def __init__(self, mode: bool = True, *, thread_local: bool = False) -> None:
        super().__init__(mode, thread_local=thread_local)

    def set(self) -> None:
        """Makes the change until `unset`."""
        self.__enter__()

    def unset(self) -> None:
        """Undoes `set`."""
        self.__exit__()


def sample_keys(names: Iterable[NestedKey], name_map: Mapping[Any, Any] | None) -> list[NestedKey]:
    """Where the samples of the parts called `names` go."""
    renamed = {plain_key(old): plain_key(new) for old, new in (name_map or {}).items()}
    return [renamed.get(plain_key(name), plain_key(name)) for name in names]


def total(terms: Iterable[Tensor], batch_dims: int) -> Any:
    """The sum of `terms`, and over all but their batch dimensions."""
    return sum(
        term.flatten(batch_dims).sum(-1) if term.ndim > batch_dims else term for term in terms
    )


def _suffixed(values: ByKey, suffix: str) -> ByKey:
    return {plain_key(key, suffix): value for key, value in values.items()}


def _entropy(dist: Any, draws: int) -> Any:
    try:
        return dist.entropy()
    except NotImplementedError:
        return -dist.log_prob(draw(dist, (draws,))).mean(0)


class CompositeDistribution(Distribution, Mapping[NestedKey, Any]):
    """A distribution for each of some keys. It is also a mapping from those keys to them.

    Args:
        params: under each name, a tensordict with the arguments of that distribution.
        distribution_map: the class for each name.
        name_map: keys for the samples, where they are not the names.
        extra_kwargs: more arguments, by name.
        log_prob_key, entropy_key: where the sums go, if they are asked for.
    """

    log_prob_key: NestedKey = "sample_log_prob"
    entropy_key: NestedKey = "entropy"

    def __init__(
        self,
        params: TensorDictBase,
        distribution_map: Mapping[Any, Callable[..., Any]],
        *,
        name_map: Mapping[Any, NestedKey] | None = None,
        extra_kwargs: Mapping[Any, Mapping[str, Any]] | None = None,
        log_prob_key: NestedKey | None = None,
        entropy_key: NestedKey | None = None,
    ) -> None:
        extras = {plain_key(name): extra for name, extra in (extra_kwargs or {}).items()}
        dists = {}
        for name, make in distribution_map.items():
            given = params[name]
            if not is_tensor_collection(given):
                raise TypeError(
                    f"CompositeDistribution: entry {name!r} must be a tensordict of arguments, "
                    f"got {type(given).__name__}"
                )
            arguments = {keyword: given[keyword] for keyword in list(given.keys())}
            dists[name] = make(**arguments, **extras.get(plain_key(name), {}))
        self._assemble(params, dists, name_map, log_prob_key, entropy_key)

    @classmethod
    def from_distributions(
        cls,
        params: TensorDictBase,
        distributions: Mapping[Any, Any],
        *,
        name_map: Mapping[Any, NestedKey] | None = None,
        log_prob_key: NestedKey | None = None,
        entropy_key: NestedKey | None = None,
    ) -> CompositeDistribution:
        """One of distributions that exist already. `params` gives only the batch shape."""
        self = cls.__new__(cls)
        self._assemble(params, distributions, name_map, log_prob_key, entropy_key)
        return self

    def _assemble(
        self,
        params: TensorDictBase,
        dists: Mapping[Any, Any],
        name_map: Mapping[Any, NestedKey] | None,
        log_prob_key: NestedKey | None,
        entropy_key: NestedKey | None,
    ) -> None:
        Distribution.__init__(self, params.batch_size, validate_args=False)
        self.dists = dict(zip(sample_keys(dists, name_map), dists.values(), strict=True))
        self.log_prob_key = log_prob_key or self.log_prob_key
        self.entropy_key = entropy_key or self.entropy_key

    def __getitem__(self, item: NestedKey) -> Any:
        return self.dists[item]

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self.dists)

    def __len__(self) -> int:
        return len(self.dists)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dists})"

    def _of_each(self, function: Callable[[Any], Any]) -> ByKey:
        return {key: function(dist) for key, dist in self.dists.items()}

    def _batched(self, values: ByKey, shape: Shape = None) -> Any:
        return TensorDict(values, (*(shape or ()), *self.batch_shape))

    def sample(self, shape: Shape = None) -> Any:
        return self._batched(self._of_each(lambda it: it.sample(torch.Size(shape or ()))), shape)

    def rsample(self, shape: Shape = None) -> Any:
        return self._batched(self._of_each(lambda it: it.rsample(torch.Size(shape or ()))), shape)

    @property
    def mode(self) -> Any:
        return self._batched(self._of_each(lambda dist: dist.mode))

    @property
    def mean(self) -> Any:
        return self._batched(self._of_each(lambda dist: dist.mean))

    @property
    def deterministic_sample(self) -> Any:
        """For each part its own `deterministic_sample`, or else its mode or its mean."""
        return self._batched(self._of_each(deterministic_sample))

    def sample_and_log_prob(self, shape: Shape = None) -> tuple[Any, Any]:
        """A `sample` and its `log_prob`."""
        return self._draw_pair(torch.Size(shape or ()), reparameterize=False)

    def rsample_and_log_prob(self, shape: Shape = None) -> tuple[Any, Any]:
        """An `rsample` and its `log_prob`."""
        return self._draw_pair(torch.Size(shape or ()), reparameterize=True)

    def _draw_pair(self, shape: torch.Size, reparameterize: bool) -> tuple[Any, Any]:
        pairs = self._of_each(lambda dist: draw_with_log_prob(dist, shape, reparameterize))
        sample = self._batched({key: pair[0] for key, pair in pairs.items()}, shape)
        terms = {key: pair[1] for key, pair in pairs.items()}
        if composite_lp_aggregate():
            return sample, total(terms.values(), sample.ndim)
        return sample, self._batched(_suffixed(terms, "_log_prob"), shape)

    def _log_probs(self, sample: Any) -> ByKey:
        if not is_tensor_collection(sample):
            raise RuntimeError(f"log_prob: expected a tensordict, got {type(sample).__name__}")
        terms = {key: dist.log_prob(sample[key]) for key, dist in self.dists.items()}
        return _suffixed(terms, "_log_prob")

    def log_prob(self, sample: Any) -> Any:
        """A tensordict with `{key}_log_prob` for each part, or their sum if that is the setting."""
        if composite_lp_aggregate():
            return total(self._log_probs(sample).values(), sample.ndim)
        return self.log_prob_composite(sample)

    def log_prob_composite(self, sample: Any, *, include_sum: bool | None = None) -> Any:
        """A tensordict with `{key}_log_prob` for each part, and with `include_sum` their sum.

        Under `set_composite_lp_aggregate`, the sum is the default, and all go into `sample`.
        """
        terms = self._log_probs(sample)
        if composite_lp_aggregate() if include_sum is None else include_sum:
            terms[self.log_prob_key] = total(terms.values(), sample.ndim)
        if composite_lp_aggregate():
            return sample.update(terms)
        result = TensorDict(terms, sample.batch_size, sample.device)
        return result.refine_names(*sample.names) if any(sample.names) else result

    def entropy(
        self,
        samples_mc: int = 1,
        *,
        aggregate_probabilities: bool | None = None,
        include_sum: bool | None = None,
    ) -> Any:
        """`entropy_composite`, or just the sum if that is the setting, which alone decides."""
        if composite_lp_aggregate():
            terms = self._of_each(lambda dist: _entropy(dist, samples_mc))
            return total(terms.values(), len(self.batch_shape))
        return self.entropy_composite(samples_mc, include_sum=include_sum)

    def entropy_composite(self, samples_mc: int = 1, *, include_sum: bool | None = None) -> Any:
        """A tensordict with `{key}_entropy` for each part, and with `include_sum` their sum.

        An entropy with no formula is estimated from `samples_mc` samples.
        """
        terms = _suffixed(self._of_each(lambda dist: _entropy(dist, samples_mc)), "_entropy")
        if composite_lp_aggregate() if include_sum is None else include_sum:
            terms[self.entropy_key] = total(terms.values(), len(self.batch_shape))
        return self._batched(terms)

    def cdf(self, sample: Any) -> Any:
        """Adds `{key}_cdf` for each part to `sample`, and returns that."""
        levels = {key: dist.cdf(sample[key]) for key, dist in self.dists.items()}
        return sample.update(_suffixed(levels, "_cdf"))

    def icdf(self, sample: Any) -> Any:
        """Adds `{key}_icdf` to `sample`, from its `{key}_cdf` or else its `{key}`."""
        values = {}
        for key, dist in self.dists.items():
            level = sample.get(plain_key(key, "_cdf"), None)
            values[key] = dist.icdf(dist.cdf(sample[key]) if level is None else level)
        return sample.update(_suffixed(values, "_icdf"))
