"""A sequence that computes the parameters of distributions, and samples them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch.distributions import Distribution

from tensorgrove import NestedKey, TensorDictBase, is_tensor_collection
from tensorgrove.nn._composite import CompositeDistribution
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensorgrove.nn._module import members_of, plain_modules
from tensorgrove.nn._probabilistic import ProbabilisticTensorDictModule, rename_entries
from tensorgrove.nn._sequence import Steps, TensorDictSequential, chain_keys


def _is_probabilistic(module: Any) -> bool:
    return isinstance(module, (ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential))


class ProbabilisticTensorDictSequential(TensorDictSequential):
    """A `TensorDictSequential` with probabilistic modules, which also gives their distribution.

    If earlier modules write the last one's samples, it keeps them and only scores them.

    Args:
        return_composite: whether the distribution is a `CompositeDistribution` of all the
            probabilistic modules, and not that of the last module. By default it is, if there are
            several or the last module is not one.
    """

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        return_composite: bool | None = None,
        selected_out_keys: Iterable[NestedKey] | None = None,
        inplace: bool | str | None = None,
    ) -> None:
        super().__init__(*modules, partial_tolerant=partial_tolerant, inplace=inplace)
        steps = list(self)
        if return_composite is None:
            count = sum(isinstance(each, ProbabilisticTensorDictModule) for each in steps)
            return_composite = count > 1 or not any(map(_is_probabilistic, steps[-1:]))
        self.return_composite = return_composite
        self._adopt(steps)
        if selected_out_keys:
            self._select(selected_out_keys)

    def _adopt(self, modules: list[Any]) -> None:
        if not modules:
            raise ValueError(f"a {type(self).__name__} needs at least one module")
        if not self.return_composite and not _is_probabilistic(modules[-1]):
            raise TypeError(
                "without return_composite the last module must be probabilistic, "
                f"got {type(modules[-1]).__name__}"
            )
        super()._adopt(modules)
        written = chain_keys(modules[:-1])[1]
        samples = modules[-1].dist_sample_keys if _is_probabilistic(modules[-1]) else []
        self._requires_sample = any(key not in written for key in samples)

    def _make(self, arguments: list[Any], steps: Steps) -> TensorDictSequential:
        kinds = [_is_probabilistic(module) for _, module in steps]
        if not any(kinds):
            return TensorDictSequential(*arguments)
        if self.return_composite:
            return type(self)(*arguments, return_composite=True)
        return (type(self) if kinds[-1] else TensorDictSequential)(*arguments)

    def _gathered(self, name: str) -> list[NestedKey]:
        return [key for module in list(self)[::-1] for key in getattr(module, name, [])]

    @property
    def dist_params_keys(self) -> list[NestedKey]:
        """Those of all the modules, from the last to the first."""
        return self._gathered("dist_params_keys")

    @property
    def dist_sample_keys(self) -> list[NestedKey]:
        """Those of all the modules, from the last to the first."""
        return self._gathered("dist_sample_keys")

    @property
    def log_prob_keys(self) -> list[NestedKey]:
        """Those of all the modules, from the last to the first."""
        return self._gathered("log_prob_keys")

    @property
    def log_prob_key(self) -> NestedKey:
        """The one of `log_prob_keys`. The attribute is absent if there are several."""
        if len(self.log_prob_keys) != 1:
            raise AttributeError("log_prob_key")
        return self.log_prob_keys[0]

    @property
    def num_samples(self) -> tuple[int, ...]:
        """The leading dimensions that sampling adds."""
        return tuple(size for head in self._heads()[::-1] for size in head.num_samples or ())

    @property
    def default_interaction_type(self) -> InteractionType | None:
        """That of the last module which has one."""
        defaults = [getattr(module, "default_interaction_type", None) for module in self]
        return next((each for each in defaults[::-1] if each is not None), interaction_type())

    @property
    def det_part(self) -> TensorDictSequential:
        """A sequence of all the modules but the last."""
        return TensorDictSequential(*list(self)[:-1])

    def _heads(self) -> list[ProbabilisticTensorDictModule]:
        """The probabilistic modules, with those of nested sequences."""
        heads = []
        for module in self:
            if isinstance(module, ProbabilisticTensorDictSequential):
                heads += module._heads()
            elif isinstance(module, ProbabilisticTensorDictModule):
                heads.append(module)
        return heads

    def _run_steps(self, steps: Steps, td: Any, kwargs: dict[str, Any]) -> Any:
        """Keyword arguments are for the networks, and the probabilistic modules do not get them."""
        for step in steps:
            is_head = isinstance(step[1], ProbabilisticTensorDictModule)
            td = self._run([step], td, {} if is_head else kwargs)
        return td

    def get_dist_params(
        self, tensordict: Any, tensordict_out: TensorDictBase | None = None, **kwargs: Any
    ) -> Any:
        """Runs all the modules but the last."""
        steps = self._steps()[:-1]
        td = tensordict if tensordict_out is None else tensordict.copy()
        if interaction_type() is None:
            with set_interaction_type(self.default_interaction_type):
                td = self._run_steps(steps, td, kwargs)
        else:
            td = self._run_steps(steps, td, kwargs)
        if tensordict_out is None:
            return td
        written = [key for _, module in steps for key in module.out_keys]
        return tensordict_out.update(td, keys_to_update=written)

    def build_dist_from_params(self, tensordict: TensorDictBase) -> Any:
        """The distribution of the last probabilistic module, for parameters that are there."""
        return self._require_heads()[-1].get_dist(tensordict)

    def _require_heads(self) -> list[ProbabilisticTensorDictModule]:
        if heads := self._heads():
            return heads
        raise RuntimeError(f"this {type(self).__name__} has no probabilistic module")

    def get_dist(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs the modules, and returns the distribution.

        The parts of a composite are conditioned on a new sample of those before them.
        """
        if self.return_composite:
            return self._joint(tensordict, kwargs, keep_samples=False)
        td = self.get_dist_params(tensordict, tensordict_out, **kwargs)
        if isinstance(self[-1], ProbabilisticTensorDictSequential):
            return self[-1].get_dist(td, **kwargs)
        return self.build_dist_from_params(td)

    def _flattened(self) -> list[Any]:
        modules: list[Any] = []
        for module in self:
            is_open = getattr(type(module), "get_dist", None) is _GET_DIST
            modules += module._flattened() if is_open and module.return_composite else [module]
        return modules

    def _joint(self, given: Any, kwargs: dict[str, Any], keep_samples: bool) -> Any:
        self._require_heads()
        td, modules = given.copy(), self._flattened()
        dists: dict[NestedKey, Any] = {}
        for position, module in enumerate(modules):
            if not _is_probabilistic(module):
                td = module(td, **kwargs)
                continue
            is_head = isinstance(module, ProbabilisticTensorDictModule)
            head = module if is_head else module._require_heads()[-1]
            dist = module.get_dist(td) if is_head else module.get_dist(td, **kwargs)
            is_composite = isinstance(dist, CompositeDistribution)
            dists.update(dist.dists if is_composite else {head.dist_sample_keys[0]: dist})
            is_given = all(key in given for key in head.dist_sample_keys) and not head.num_samples
            if position < len(modules) - 1 and not (keep_samples and is_given):
                td = head._store_sample(dist, td, td, with_log_prob=False)
        return CompositeDistribution.from_distributions(td, dists)

    def log_prob(
        self,
        tensordict: Any,
        tensordict_out: TensorDictBase | None = None,
        *,
        dist: Distribution | None = None,
        **kwargs: Any,
    ) -> Any:
        """The log-probability of the samples in `tensordict`: a tensor, or a tensordict of parts.

        The parts of a composite are conditioned on the given samples of those before them.
        """
        td = tensordict if tensordict_out is None else tensordict.copy()
        if dist is None and self.return_composite and type(self).get_dist is _GET_DIST:
            dist = self._joint(td, kwargs, keep_samples=True)
        elif dist is None:
            dist = self.get_dist(td, **kwargs)
        if self.return_composite and isinstance(dist, CompositeDistribution):
            result = dist.log_prob(tensordict)
            if is_tensor_collection(result):
                renames = [pair for it in self._heads() for pair in it._log_prob_renames().items()]
                rename_entries(result, dict(renames))
        else:
            result = self[-1].log_prob(td, dist=dist)
        if tensordict_out is not None and is_tensor_collection(result):
            return tensordict_out.update(result)
        return result

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        _requires_sample: bool | None = None,
        **kwargs: Any,
    ) -> TensorDictBase:
        """Returns the tensordict that got the results. Keyword arguments go on to the networks."""
        steps = self._steps()
        last = steps[-1][1]
        options = {} if isinstance(last, ProbabilisticTensorDictModule) else dict(kwargs)
        if _is_probabilistic(last) and (_requires_sample is False or not self._requires_sample):
            options["_requires_sample"] = False

        def run(td: Any) -> Any:
            if self.return_composite:
                return self._run(steps[-1:], self._run_steps(steps[:-1], td, kwargs), options)
            return self._run(steps[-1:], self.get_dist_params(td, **kwargs), options)

        return self._deliver(run, tensordict, tensordict_out)  # type: ignore[no-any-return]


_GET_DIST = ProbabilisticTensorDictSequential.get_dist

plain_modules.add_probabilistic_sequence(
    members_of(ProbabilisticTensorDictSequential, "get_dist_params", "default_interaction_type")
)
