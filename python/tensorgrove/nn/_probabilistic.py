"""The module that turns the parameters of a distribution into a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.distributions import Categorical, Distribution, Normal

from tensorgrove import (
    NestedKey,
    NonTensorData,
    TensorDictBase,
    is_tensor_collection,
    unravel_key_to_tuple,
)
from tensorgrove._values import _raw
from tensorgrove.nn._composite import (
    CompositeDistribution,
    _aggregation,
    composite_lp_aggregate,
    sample_keys,
    set_composite_lp_aggregate,
    total,
)
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._distributions import Delta, IndependentNormal, OneHotCategorical
from tensorgrove.nn._failures import explain_distribution
from tensorgrove.nn._interaction import InteractionType, _interaction, interaction_type
from tensorgrove.nn._keys import as_keys, overlap, plain_key
from tensorgrove.nn._module import FastPathModule, Keys, members_of, plain_modules
from tensorgrove.nn._sampling import drawing_from, exportable, take_with_log_prob
from tensorgrove.nn._skipping import can_skip, skip_existing

_BY_NAME = {"delta": Delta, "onehotcategorical": OneHotCategorical}


def rename_entries(td: Any, renames: Mapping[NestedKey, NestedKey]) -> Any:
    """Moves those of the entries that `td` has, all at once, so that names may be swapped."""
    moved = {new: td.pop(old) for old, new in renames.items() if old in td}
    return td.update(moved).filter_empty_() if moved else td


def _default_out_keys(distribution_class: Any, kwargs: Any) -> list[NestedKey]:
    if distribution_class is not CompositeDistribution:
        return ["_"]
    if "distribution_map" not in kwargs:
        raise KeyError('a CompositeDistribution needs "distribution_map" in distribution_kwargs')
    return sample_keys(kwargs["distribution_map"], kwargs.get("name_map"))


def _choose_log_prob_keys(
    samples: list[NestedKey], keys: Sequence[NestedKey] | None, key: NestedKey | None
) -> list[NestedKey]:
    if composite_lp_aggregate():
        if keys is not None:
            raise RuntimeError("under composite_lp_aggregate there is one sum: give log_prob_key")
        return [plain_key(key or "sample_log_prob")]
    if key is not None and len(samples) > 1:
        raise RuntimeError(f"each of the out_keys {samples} needs its own key: give log_prob_keys")
    if keys is not None:
        return as_keys("log_prob_keys", list(keys))
    return [plain_key(each, "_log_prob") for each in samples] if key is None else [plain_key(key)]


class ProbabilisticTensorDictModule(FastPathModule):
    """Makes a distribution from the entries at `in_keys`, and stores a value of it at `out_keys`.

    Args:
        in_keys: their last parts name the distribution's arguments. Or a dict from those to keys.
        out_keys: for a `CompositeDistribution`, by default the keys of its samples.
        default_interaction_type: how the value is taken, outside of `set_interaction_type`.
        distribution_class, distribution_kwargs: what makes the distribution, and more arguments.
        return_log_prob: whether to store the value's log-probability too.
        log_prob_keys, log_prob_key: where. By default, "_log_prob" is added to each out_key.
        cache_dist: has no effect.
        n_empirical_estimate: how many samples estimate a mean that has no formula.
        num_samples: leading dimensions for several values. The result is then a new tensordict.
        generator: the source of randomness: a generator, a seed for one, or the key of an entry
            with either. A seed in an entry is replaced by the next one.
    """

    def __init__(
        self,
        in_keys: Keys | Mapping[str, NestedKey],
        out_keys: Keys | None = None,
        *,
        default_interaction_type: InteractionType | str = InteractionType.DETERMINISTIC,
        distribution_class: Callable[..., Any] | str = Delta,
        distribution_kwargs: Mapping[str, Any] | None = None,
        return_log_prob: bool = False,
        log_prob_keys: Sequence[NestedKey] | None = None,
        log_prob_key: NestedKey | None = None,
        cache_dist: bool = False,
        n_empirical_estimate: int = 1000,
        num_samples: int | Sequence[int] | None = None,
        generator: torch.Generator | int | NestedKey | None = None,
    ) -> None:
        super().__init__()
        if isinstance(distribution_class, str):
            if distribution_class.lower() not in _BY_NAME:
                raise ValueError(
                    f"{distribution_class!r} is none of {list(_BY_NAME)}: give a class"
                )
            distribution_class = _BY_NAME[distribution_class.lower()]
        self.distribution_class = distribution_class
        self.distribution_kwargs: Any = {} if distribution_kwargs is None else distribution_kwargs
        if isinstance(in_keys, Mapping):
            if not all(isinstance(keyword, str) for keyword in in_keys):
                raise ValueError(f"in_keys must map argument names to keys, got {in_keys}")
            self.in_keys = as_keys("in_keys", list(in_keys.values()))
        else:
            self.in_keys = as_keys("in_keys", in_keys)
        self.dist_keys = list(in_keys if isinstance(in_keys, Mapping) else self.in_keys)
        if out_keys is None:
            out_keys = _default_out_keys(distribution_class, self.distribution_kwargs)
        self.out_keys = as_keys("out_keys", out_keys)
        self._aggregates = composite_lp_aggregate()
        self._log_prob_keys = _choose_log_prob_keys(self._out_keys, log_prob_keys, log_prob_key)
        self.return_log_prob = return_log_prob
        if return_log_prob:
            self._refuse_clashes()
        self.default_interaction_type = InteractionType(default_interaction_type)
        self.cache_dist = cache_dist
        self.n_empirical_estimate = n_empirical_estimate
        sizes = [num_samples] if isinstance(num_samples, int) else num_samples
        self.num_samples = None if sizes is None else torch.Size(sizes)
        if type(generator) is int:
            generator = torch.Generator().manual_seed(generator)
        if not isinstance(generator, (torch.Generator, str, tuple, type(None))):
            raise TypeError(
                f"generator must be a Generator, a seed or a key, got {type(generator).__name__}"
            )
        self._generator = generator

    def _refuse_clashes(self) -> None:
        samples = self._out_keys
        if "distribution_map" in self.distribution_kwargs:
            samples = _default_out_keys(CompositeDistribution, self.distribution_kwargs)
        usual = [plain_key(key, "_log_prob") for key in self._out_keys]
        for key in self._log_prob_keys:
            if key not in usual and any(overlap(key, sample) for sample in samples):
                raise ValueError(
                    f"the log-probability key {key!r} would overwrite one of {samples}"
                )

    @property
    def out_keys_source(self) -> list[NestedKey]:
        """The keys of the samples, then those of their log-probabilities if they are stored."""
        extra = self.log_prob_keys if self.return_log_prob else []
        return [*self._out_keys, *(key for key in extra if key not in self._out_keys)]

    @property
    def dist_params_keys(self) -> list[NestedKey]:
        """The keys of the distribution's parameters."""
        return list(self.in_keys)

    @property
    def dist_sample_keys(self) -> list[NestedKey]:
        """The keys of its samples."""
        return list(self._out_keys)

    @property
    def log_prob_keys(self) -> list[NestedKey]:
        """The keys of their log-probabilities."""
        if composite_lp_aggregate() != self._aggregates:
            raise RuntimeError(
                f"this {type(self).__name__} was made under set_composite_lp_aggregate"
                f"({self._aggregates}), and needs the same setting now"
            )
        return self._log_prob_keys

    @property
    def log_prob_key(self) -> NestedKey:
        """The one of `log_prob_keys`."""
        if len(self.log_prob_keys) != 1:
            raise RuntimeError(f"there is no single log_prob_key among {self.log_prob_keys}")
        return self.log_prob_keys[0]

    def _log_prob_renames(self) -> dict[NestedKey, NestedKey]:
        """The keys that were chosen, by those that a composite distribution would use."""
        usual = [plain_key(key, "_log_prob") for key in self._out_keys]
        pairs = () if self._aggregates else zip(usual, self._log_prob_keys, strict=False)
        return {old: new for old, new in pairs if old != new}

    @exportable
    def get_dist(self, tensordict: TensorDictBase) -> Any:
        """The distribution for the parameters in `tensordict`. A missing one is passed as None."""
        keywords = [unravel_key_to_tuple(key)[-1] for key in self.dist_keys]
        inputs = tensordict._read_inputs(self.in_keys)
        extra = {name: self.distribution_kwargs[name] for name in self.distribution_kwargs.keys()}  # noqa: SIM118
        try:
            return self.distribution_class(**dict(zip(keywords, inputs, strict=True)), **extra)
        except (AttributeError, TypeError, ValueError) as error:
            if missing := [key for key in self.in_keys if key not in tensordict]:
                raise KeyError(
                    f"{type(self).__name__}(in_keys={self.in_keys}, out_keys={self._out_keys}) "
                    f"lacks the inputs {missing}"
                ) from error
            if not torch.compiler.is_dynamo_compiling():
                explain_distribution(error, self)
            raise

    def build_dist_from_params(self, tensordict: TensorDictBase) -> Any:
        """The same as `get_dist`."""
        return self.get_dist(tensordict)

    @exportable
    def log_prob(self, tensordict: Any, *, dist: Distribution | None = None) -> Any:
        """The log-probability of the sample in `tensordict`, under `dist` or else `get_dist`.

        That of a composite is a tensordict. Under `set_composite_lp_aggregate` it is the sum, and
        the parts go into `tensordict`.
        """
        dist = self.get_dist(tensordict) if dist is None else dist
        if not isinstance(dist, CompositeDistribution):
            return dist.log_prob(tensordict[self._out_keys[0]])
        with set_composite_lp_aggregate(False):
            parts = dist.log_prob(tensordict)
        entries = self._log_prob_entries(parts)
        if not self._aggregates:
            return entries
        summed = entries.pop(self.log_prob_key)
        tensordict.update(entries)
        return summed

    def _log_prob_entries(self, log_prob: Any) -> Any:
        """What to store for a log-probability, which is a tensor or a tensordict of parts."""
        if not is_tensor_collection(log_prob):
            return {self.log_prob_key: log_prob}
        keys = self.log_prob_keys
        if self._aggregates:
            return log_prob.set(keys[0], total(list(log_prob.values(True, True)), log_prob.ndim))
        return rename_entries(log_prob, self._log_prob_renames())

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        _requires_sample: bool = True,
    ) -> TensorDictBase:
        """Returns the tensordict that got the results."""
        if skip_existing() and can_skip(tensordict, self.in_keys, self.out_keys):
            return tensordict
        out = tensordict if tensordict_out is None else tensordict_out
        dist = self.get_dist(tensordict)
        if _requires_sample:
            return self._store_sample(dist, tensordict, out, self.return_log_prob)  # type: ignore[no-any-return]
        if self.return_log_prob:
            out.update(self._log_prob_entries(self.log_prob(tensordict, dist=dist)))
        return out

    def _store_sample(self, dist: Any, td: Any, out: Any, with_log_prob: bool) -> Any:
        if self._aggregates and isinstance(dist, CompositeDistribution):
            with set_composite_lp_aggregate(False):
                sample, log_prob = self._take_seeded(dist, td, with_log_prob)
        else:
            sample, log_prob = self._take_seeded(dist, td, with_log_prob)
        return self._store(sample, log_prob, out, with_log_prob)

    def _store(self, sample: Any, log_prob: Any, out: Any, with_log_prob: bool) -> Any:
        if self.num_samples:
            out = out.expand((*self.num_samples, *out.shape))
        entries = self._log_prob_entries(log_prob) if with_log_prob else {}
        if is_tensor_collection(sample):
            return out.update(sample).update(entries)
        values = sample if isinstance(sample, tuple) else (sample,)
        if len(values) != len(self._out_keys):
            raise ValueError(
                f"the distribution gave {len(values)} values for the out_keys {self._out_keys}, "
                f"expected {len(self._out_keys)}"
            )
        return out.update({**dict(zip(self._out_keys, values, strict=True)), **entries})

    @exportable
    def _take(self, dist: Any, with_log_prob: bool) -> tuple[Any, Any]:
        interaction = interaction_type() or self.default_interaction_type
        shape = self.num_samples or torch.Size()
        return take_with_log_prob(
            dist, interaction, self.n_empirical_estimate, with_log_prob, shape
        )

    def _source_of_randomness(self, td: Any) -> Any:
        source = self._generator
        return _raw.unwrapped(td.get(source, None)) if isinstance(source, (str, tuple)) else source

    def _take_seeded(self, dist: Any, td: Any, with_log_prob: bool) -> tuple[Any, Any]:
        source = self._source_of_randomness(td)
        if source is None:
            return self._take(dist, with_log_prob)
        generator = source if isinstance(source, torch.Generator) else self._seeded(source, td)
        with drawing_from(generator):
            result = self._take(dist, with_log_prob)
        if generator is not source:
            self._store_next_seed(source, td, generator)
        return result

    def _store_next_seed(self, old: Any, td: Any, generator: torch.Generator) -> None:
        seed = torch.randint(2**62, (), generator=generator, device=generator.device)
        is_tensor = isinstance(old, torch.Tensor)
        td[self._generator] = seed.view(old.shape) if is_tensor else NonTensorData(int(seed))

    def _seeded(self, seed: Any, td: Any) -> torch.Generator:
        """A generator on the device of the parameters."""
        if not (type(seed) is int or isinstance(seed, torch.Tensor)):
            raise TypeError(
                f"entry {self._generator!r} is no Generator or seed: {type(seed).__name__}"
            )
        if isinstance(seed, torch.Tensor) and seed.numel() != 1:
            raise ValueError(f"entry {self._generator!r} must be one seed, got {seed.numel()}")
        leaves = td.select(*self.in_keys, strict=False).values(True, True)
        device = next((leaf.device for leaf in leaves), "cpu")
        return torch.Generator(device).manual_seed(int(seed))

    def _shown(self) -> dict[str, Any]:
        names = ("distribution_class", "distribution_kwargs", "default_interaction_type")
        return {**super()._shown(), **{name: getattr(self, name) for name in names}}


plain_modules.add_probabilistic_module(
    members_of(
        ProbabilisticTensorDictModule, "get_dist", "in_keys", "log_prob_key", "log_prob_keys"
    ),
    take_with_log_prob,
    # torch's checks of these distributions pass if each parameter is finite and above its limit.
    lower_limits={
        Normal: {"loc": -math.inf, "scale": 0.0},
        IndependentNormal: {"loc": -math.inf, "scale": 0.0},
        Categorical: {"logits": -math.inf},
        OneHotCategorical: {"logits": -math.inf},
        torch.distributions.OneHotCategorical: {"logits": -math.inf},
    },
    interaction=_interaction,
    aggregation=_aggregation,
)
