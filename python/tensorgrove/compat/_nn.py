"""The private names of `tensordict.nn` that TorchRL's modules, losses and buffers use."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn import Buffer

from tensorgrove import nn
from tensorgrove.compat._extending import extends
from tensorgrove.nn._dispatch import dispatching
from tensorgrove.nn._keys import plain_key as _add_suffix
from tensorgrove.nn._probabilistic import rename_entries
from tensorgrove.nn._sampling import drawing_from, take
from tensorgrove.nn._scopes import Scope
from tensorgrove.nn._sequence import chain_keys

__all__ = [
    "Buffer",
    "_add_suffix",
    "_set_dispatch_td_nn_modules",
    "_set_skip_existing_None",
    "_use_generator",
]

_set_skip_existing_None = functools.partial(nn.set_skip_existing, None)


class _set_dispatch_td_nn_modules(Scope):
    """Replay buffers turn `dispatch` off while their transforms get data that is no tensordict."""

    _setting = dispatching

    def __init__(self, mode: bool) -> None:
        super().__init__(mode, thread_local=True)


def _use_generator(generator: torch.Generator | None) -> AbstractContextManager[None]:
    return contextlib.nullcontext() if generator is None else drawing_from(generator)


@extends(nn.TensorDictModule)
class _Module:
    @property
    def device(self: Any) -> torch.device:
        """That of its first parameter, or the CPU."""
        return next((each.device for each in self.parameters()), torch.device("cpu"))

    def _write_to_tensordict(self: Any, td: Any, values: Sequence[Any], out: Any = None) -> Any:
        if out is None:
            out = td if self.inplace is True else self._new_output(td)
        out._write_outputs(self.out_keys_source, tuple(values))
        return out


@extends(nn.TensorDictSequential)
class _Sequence:
    def _compute_in_and_out_keys(self, modules: Iterable[Any]) -> tuple[list[Any], list[Any]]:
        return chain_keys(modules)


@extends(nn.ProbabilisticTensorDictModule)
@extends(nn.ProbabilisticTensorDictSequential)
class _Sampler:
    def _dist_sample(self: Any, dist: Any, interaction_type: Any = None) -> Any:
        head = self[-1] if isinstance(self, nn.TensorDictSequential) else self
        interaction = nn.InteractionType(interaction_type or head.default_interaction_type)
        return take(dist, interaction, head.num_samples or (), head.n_empirical_estimate)


@extends(nn.ProbabilisticTensorDictModule)
class _Probabilistic:
    _CHANGE_IN_C_LP_A = "this {} was made under set_composite_lp_aggregate({}), which is now {}"

    @property
    def _composite_lp_aggreate_at_init(self: Any) -> Any:
        return self._aggregates

    def _update_td_lp(self: Any, log_probs: Any) -> None:
        rename_entries(log_probs, self._log_prob_renames())

    def _resolve_generator(self: Any, td: Any) -> tuple[Any, Callable[[Any], None] | None]:
        """The generator, and for a seed in `td` a function that stores the next one."""
        source = self._source_of_randomness(td)
        if source is None or isinstance(source, torch.Generator):
            return source, None
        return self._seeded(source, td), functools.partial(self._store_next_seed, source, td)
