"""The members of TorchRL's environments that only its collectors, buffers and transforms use."""

import contextlib
import importlib
import weakref
from collections.abc import Callable
from typing import Any

from tensorgrove.compat._extending import around, extends
from tensorgrove.envs import EnvBase, EnvCreator, Transform
from tensorgrove.envs.common import _EnvMeta as _EnvPostInit
from tensorgrove.envs.transforms._base import _Function as _CallableTransform
from tensorgrove.envs.transforms._episodes import outermost

__all__ = ["_CallableTransform", "_EnvPostInit"]

Method = Callable[..., Any]

# Kept outside the environments, whose attributes are pickled.
_collectors: weakref.WeakKeyDictionary[EnvBase, weakref.ref[Any]] = weakref.WeakKeyDictionary()


@extends(EnvBase)
class _Env:
    def register_collector(self: Any, collector: Any) -> None:
        """Notes which collector runs this environment."""
        _collectors[self] = weakref.ref(collector)

    @property
    def collector(self: Any) -> Any:
        """The collector that runs this environment, or None."""
        return _collectors[self]() if self in _collectors else None

    @property
    def _has_dynamic_specs(self: Any) -> bool:
        return any(-1 in spec.shape for spec in self.specs.values(True, True) if spec is not None)

    @property
    def _simple_done(self: Any) -> bool:
        return "done" in self.full_done_spec and "terminated" in self.full_done_spec

    _filtered_reset_keys = property(lambda env: outermost(env.reset_keys))
    _action_keys_step_mdp = property(lambda env: env.action_keys)
    _done_keys_step_mdp = property(lambda env: env.done_keys)
    _observation_keys_step_mdp = property(lambda env: env.observation_keys)
    _reward_keys_step_mdp = property(lambda env: env.reward_keys)
    _state_keys_step_mdp = property(lambda env: env.state_keys)


@around(EnvBase, "__init__")
def _take_specs_left_early(method: Method, env: EnvBase, *args: Any, **kwargs: Any) -> None:
    method(env, *args, **kwargs)
    _take_specs(env)


@around(EnvBase, "empty_cache")
def _take_specs_left_later(method: Method, env: EnvBase) -> None:
    _take_specs(env)
    method(env)


def _take_specs(env: EnvBase) -> None:
    """TorchRL's world models and pools leave their specs in `__dict__`."""
    for name in ("input_spec", "output_spec"):
        if (specs := vars(env).pop(f"_{name}", None)) is not None:
            setattr(env, name, specs)


@around(_EnvPostInit, "__call__")
def _fit_to_policy(method: Method, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """The keyword `policy` adds the transforms that TorchRL's recurrent modules need."""
    policy = kwargs.pop("policy", None)
    if policy is None:
        return method(cls, *args, **kwargs)
    modules = importlib.import_module("torchrl.modules.utils.utils")
    return modules._maybe_append_env_transforms_from_module(method(cls, *args, **kwargs), policy)


@extends(EnvCreator)
class _Creator:
    @property
    def meta_data(self: Any) -> Any:
        """TorchRL's description of its environments, from which collectors lay out a buffer."""
        if "_meta_data" not in vars(self):
            with contextlib.closing(self()) as env:
                described = importlib.import_module("torchrl.envs.common").EnvMetaData
                self._meta_data = described.metadata_from_env(env)
        return self._meta_data


@extends(Transform)
class _Transform:
    @property
    def collector(self: Any) -> Any:
        """That of its environment."""
        return None if self.container is None else self.container.collector
