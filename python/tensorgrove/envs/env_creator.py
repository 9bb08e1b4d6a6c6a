"""A maker of environments that share their state."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from typing_extensions import Self

from tensorgrove.envs._serialization import ByValue
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.transforms._vec_norm import RunningNorm


def running_norms(env: EnvBase) -> Iterator[RunningNorm]:
    return (module for module in env.modules() if isinstance(module, RunningNorm))


class EnvCreator:
    """Calls `create_env_fn`, in any process, and gives each environment the state of the first.

    That one is made, reset and stepped at once, and then closed.

    Args:
        create_env_kwargs: its keyword arguments, which may also be given directly.
        share_memory: let all of them update the same running statistics, such as VecNorm's.
    """

    initialized = True
    """Always true, since the constructor calls `init_`."""
    _shares_memory = True

    def __init__(
        self,
        create_env_fn: Callable[..., EnvBase],
        create_env_kwargs: Mapping[str, Any] | None = None,
        share_memory: bool = True,
        **kwargs: Any,
    ) -> None:
        self.create_env_fn = ByValue(create_env_fn)
        self.create_env_kwargs = {**kwargs, **(create_env_kwargs or {})}
        self._shares_memory = share_memory
        self.init_()

    def init_(self) -> Self:
        """Makes a first environment anew, and takes its state in place of the present one."""
        with contextlib.closing(self.create_env_fn(**self.create_env_kwargs)) as env:
            env.rand_step(env.reset())
            self.env_type = type(env)
            norms = running_norms(env) if self._shares_memory else ()
            self._shared = [norm._share() for norm in norms]
            self._state_dict = env.state_dict()
        return self

    def __call__(self, **kwargs: Any) -> EnvBase:
        env: EnvBase = self.create_env_fn(**{**self.create_env_kwargs, **kwargs})
        if self._state_dict:
            env.load_state_dict(self._state_dict, strict=False)
        for norm, shared in zip(running_norms(env), self._shared, strict=False):
            norm._join(*shared)
        return env

    def make_variant(self, **kwargs: Any) -> Self:
        """A creator with other arguments, and the same state."""
        variant = copy.copy(self)
        variant.create_env_kwargs = {**self.create_env_kwargs, **kwargs}
        return variant

    def state_dict(self) -> Any:
        """The state that new environments get. Shared statistics in it are live."""
        return self._state_dict

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies into that state."""
        if _has_places(self._state_dict, state_dict):
            _copy_into(self._state_dict, state_dict)
            return
        # Only a normaliser can read statistics that come as sums or averages.
        with contextlib.closing(self()) as env:
            if unknown := state_dict.keys() - self._state_dict.keys():
                raise KeyError(f"the environment's state has no {sorted(unknown)}")
            env.load_state_dict(state_dict, strict=False)
            self._state_dict.update(env.state_dict())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A copy has statistics of its own, which its environments share in turn.
        for statistics, turn in self._shared:
            if not turn.is_shared():
                turn.zero_().share_memory_()
                for leaf in statistics.values(True, True):
                    leaf.share_memory_()

    def __repr__(self) -> str:
        return f"EnvCreator({self.env_type.__name__})"


def _has_places(target: Any, source: Any) -> bool:
    return not isinstance(source, Mapping) or all(
        key in target and _has_places(target[key], value) for key, value in source.items()
    )


def _copy_into(target: Any, source: Any) -> None:
    if isinstance(source, Mapping):
        for key, value in source.items():
            _copy_into(target[key], value)
    else:
        target.copy_(source)


def env_creator(fun: Callable[[], EnvBase]) -> EnvCreator:
    """EnvCreator as a decorator."""
    return EnvCreator(fun)
