"""The private members of TorchRL's environments that its own code and real subclasses use."""

import contextlib
import importlib
import importlib.metadata
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tensorgrove import _C, envs
from tensorgrove.compat._extending import around, extends
from tensorgrove.envs import EnvBase, EnvCreator, GymEnv, OpenSpielWrapper, Transform
from tensorgrove.envs._hooks import allow_override, offer_uncalled
from tensorgrove.envs.common import _EnvMeta as _EnvPostInit
from tensorgrove.envs.transforms._base import _Function as _CallableTransform
from tensorgrove.envs.transforms._episodes import outermost

__all__ = ["_CallableTransform", "_EnvPostInit", "register_gym_spec_conversion"]

Method = Callable[..., Any]

_IS_0_14 = any(
    it.version.startswith("0.14.") for it in importlib.metadata.distributions(name="torchrl")
)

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


class _Helpers:
    """What a subclass with a `step` or a `reset` of its own calls. It may not override them."""

    def _assert_tensordict_shape(self: Any, tensordict: Any) -> None:
        if (self.batch_locked or self.batch_size) and tensordict.batch_size != self.batch_size:
            raise RuntimeError(
                f"the tensordict has batch size {list(tensordict.batch_size)}, but the "
                f"environment's is {list(self.batch_size)}"
            )

    @staticmethod
    def _complete_done(done_spec: Any, data: Any) -> Any:
        return _C.complete_done(done_spec, data)

    def _step_proc_data(self: Any, next_tensordict_out: Any) -> Any:
        outcome = next_tensordict_out
        lead = outcome.batch_size[: outcome.ndim - self.ndim]
        for key, spec in self.full_reward_spec.items(True, True):
            if -1 not in spec.shape and (key in outcome or not self._has_default_reward):
                outcome[key] = outcome[key].reshape((*lead, *spec.shape))
        _C.complete_done(self.full_done_spec, outcome)
        if self.run_type_checks:
            for specs in self.output_spec.values():
                specs.type_check(outcome)
        return outcome

    def _reset_proc_data(self: Any, tensordict: Any, tensordict_reset: Any) -> Any:
        return self._after_reset(
            tensordict, _C.complete_done(self.full_done_spec, tensordict_reset)
        )

    def _skip_tensordict(self: Any, tensordict: Any) -> Any:
        skipped = tensordict.select(*self.observation_keys, *self.done_keys, strict=False)
        lead = tensordict.batch_size[: tensordict.ndim - self.ndim]
        outcome = self.full_reward_spec.zero(lead)
        for specs in (self.full_done_spec, self.full_observation_spec):
            outcome.update(specs.zero(lead))
        return outcome.update(skipped.clone())

    def _step_mdp(self: Any, tensordict: Any) -> Any:
        # An override of `step_mdp` may call this.
        return _C.Env.step_mdp(self, tensordict)


for _name, _member in vars(_Helpers).items():
    if not _name.startswith("__"):
        offer_uncalled(EnvBase, _name, _member)

# TorchRL's AsyncEnvPool overrides this one.
allow_override(EnvBase, "_make_single_env_spec")
_base: Any = EnvBase
_base._make_single_env_spec = _base._spec_of_one_row
_base._spec_of_one_row = lambda env, spec: env._make_single_env_spec(spec)


@around(OpenSpielWrapper, "_restart")
def _restore_only_if_asked(method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """TorchRL 0.15 ignores a state in the input of `reset`, unless `set_state` is true."""
    if not _IS_0_14:
        kwargs.setdefault("set_state", False)
    return method(*args, **kwargs)


@around(GymEnv, "__init__")
def _read_infos_of_vectors(method: Method, /, *args: Any, **kwargs: Any) -> None:
    """TorchRL's own vector environments reset in the same step, and so show their infos."""
    if kwargs.get("num_envs"):
        kwargs.setdefault("read_info", True)
    method(*args, **kwargs)


class _PerRow:
    """A spec whose `expand` takes a batch size, and keeps the dimensions of one row."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec

    def expand(self, batch_size: Any) -> Any:
        return self._spec.expand(*batch_size, *self._spec.shape)


def _with_whole_shapes(
    method: Method, env: Any, world_model: Any, base_env: Any, **options: Any
) -> None:
    names = [f"{role}_spec" for role in ("observation", "action", "reward", "done")]
    specs = {name: _PerRow(getattr(base_env, f"{name}_unbatched")) for name in names}
    base = SimpleNamespace(batch_size=base_env.batch_size, device=base_env.device, **specs)
    method(env, world_model, base, **options)


@around(_EnvPostInit, "__init__")
def _adapt_world_model_env(method: Method, cls: type, /, *args: Any, **kwargs: Any) -> None:
    """It expands its base's specs to the bare batch size, which TorchRL's specs let pass."""
    method(cls, *args, **kwargs)
    if cls.__name__ == "WorldModelEnv" and cls.__module__.startswith("torchrl."):
        around(cls, "__init__")(_with_whole_shapes)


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
def _skip_frames(method: Method, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """TorchRL skips frames for an environment that has a `frame_skip` and does not do it itself."""
    env = method(cls, *args, **kwargs)
    count = vars(env).get("frame_skip") or 1
    if isinstance(env, _C.AdapterBase) or getattr(cls, "_has_frame_skip", False) or count <= 1:
        return env
    env.wrapper_frame_skip = 1
    return envs.TransformedEnv(env, envs.FrameSkipTransform(count))


@around(_EnvPostInit, "__call__")
def _fit_to_policy(method: Method, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """The keyword `policy` adds the transforms that TorchRL's recurrent modules need."""
    policy = kwargs.pop("policy", None)
    if policy is None:
        return method(cls, *args, **kwargs)
    modules = importlib.import_module("torchrl.modules.utils.utils")
    return modules._maybe_append_env_transforms_from_module(method(cls, *args, **kwargs), policy)


def register_gym_spec_conversion(spec_type: Any) -> Method:
    """Registers a conversion for our adapters, and for those that come from TorchRL."""

    def register(function: Method) -> Method:
        theirs = vars(importlib.import_module("torchrl.envs.libs.gym"))
        theirs.get("_conversion_registry", {})[spec_type] = function
        return envs.register_gym_spec_conversion(spec_type)(function)

    return register


@extends(envs.BatchedEnvBase)
class _Batch:
    _single_task = property(lambda env: len(set(map(id, env.create_env_fn))) == 1)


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
