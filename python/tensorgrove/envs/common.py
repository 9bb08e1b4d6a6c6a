"""The base class of environments. The loop is compiled; this makes it a torch.nn.Module."""

from __future__ import annotations

import abc
import functools
import inspect
import operator
import types
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

import torch
from typing_extensions import Self

from tensorgrove import _C, LazyStackedTensorDict, NestedKey, TensorDict, TensorDictBase
from tensorgrove._base import _calls, _late
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs._agent_views import AgentViews, restore_views
from tensorgrove.envs._hooks import (
    check_hooks,
    check_properties,
    declare_uncalled,
    guard_hidden_overrides,
    is_ours,
    reads_step_mask,
)
from tensorgrove.envs._inference import Keys, infer_specs
from tensorgrove.envs._policies import adapt_policy, device_of
from tensorgrove.specs import Composite

# The state of the compiled base, in the order in which it is restored.
_COMPILED_STATE = (
    *("batch_size", "device", "input_spec", "output_spec"),
    *("run_type_checks", "_allow_done_after_reset", "_has_default_reward", "is_closed"),
)


class _EnvMeta(abc.ABCMeta):
    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        declare_uncalled(cls)
        if not is_ours(cls) and "_skips_rows" not in vars(cls) and reads_step_mask(cls):
            cls._skips_rows = True

    @property
    def __signature__(cls) -> inspect.Signature:
        """That of `__init__`, which `__call__` would hide from `inspect`."""
        return inspect.signature(types.MethodType(cls.__init__, cls))  # type: ignore[misc]

    def _construct(cls, *args: Any, **kwargs: Any) -> Any:
        check_hooks(cls)
        if (
            getattr(cls, "_takes_num_workers", False)
            and (count := kwargs.pop("num_workers", 1)) != 1
        ):
            return _late.ParallelEnv(count, functools.partial(cls, *args, **kwargs))
        # Any environment takes these keywords, even if its class does not pass them on.
        is_locked = kwargs.pop("spec_locked", None)
        resets_itself = kwargs.pop("auto_reset", False)
        replaces = kwargs.pop("auto_reset_replace", True)
        if not isinstance(options := kwargs.pop("compile", None), (bool, dict, type(None))):
            raise TypeError(f"compile must be a bool, a dict or None, got {type(options).__name__}")
        try:
            env = super().__call__(*args, **kwargs)
        except TypeError as error:
            # Adapters pass the keywords that they do not know on to a simulator.
            _calls.note_misspelt(error, cls, kwargs)
            raise
        if is_locked is not None:
            env._spec_locked = is_locked
            env._finish_specs(is_locked)
        env._finish_construction()
        check_properties(env)
        if isinstance(env, _C.TransformedBase):
            guard_hidden_overrides(env)
        if resets_itself:
            return _late.AutoResetEnv(env, _late.AutoResetTransform(replace=replaces))
        return env

    if not TYPE_CHECKING:  # A checker would take its result, Any, for that of every constructor.
        __call__ = _construct


def _unbatched(name: str) -> property:
    def get(self: EnvBase) -> Any:
        return self._spec_of_one_row(getattr(self, name))

    def set(self: EnvBase, spec: Any) -> None:
        setattr(self, name, spec.expand(*self.batch_size, *spec.shape))

    return property(get, set, doc=f"`{name}` for one element of the batch.")


def _steps_differ_in_shape(data: TensorDictBase) -> bool:
    return (
        isinstance(data, LazyStackedTensorDict)
        and data.stack_dim == data.ndim - 1
        and any(-1 in data.get_item_shape(key) for key in data.keys(True, True))
    )


class EnvBase(_C.Env, torch.nn.Module, metaclass=_EnvMeta):
    """An environment. A subclass sets its specs and supplies `_reset`, `_step` and `_set_seed`.

    Args:
        device: where outputs are put. By default they stay where the subclass made them.
        batch_size: the shape that all specs, inputs and outputs start with.
        run_type_checks: compare the dtypes of each step's outputs with the specs.
        allow_done_after_reset: accept an episode that is over as soon as it starts.
        spec_locked: once constructed, let specs be replaced only through the environment.
        auto_reset: say that `_step` starts the next episode itself, and get an AutoResetEnv.
        auto_reset_replace: with that, put placeholders for the last observations of an episode.
        compile: accepted for compatibility, as the method is.
    """

    auto_complete_done_specs = True
    """A subclass that sets it to false gets no flags and no reward but those that it declares."""

    _batch_locked = True
    # Whether `_step` leaves alone the state of the rows that a "_step" mask leaves out. It is
    # set for a class that reads the mask.
    _skips_rows = False
    _spec_locked = True
    _supports_set_state = False
    # Whether the keyword `num_workers` gives a ParallelEnv of that many.
    _takes_num_workers = False
    # Whether compiled code translates a simulator's values, with no call to the specs.
    _translates_values = False

    observation_spec_unbatched = _unbatched("observation_spec")
    action_spec_unbatched = _unbatched("action_spec")
    reward_spec_unbatched = _unbatched("reward_spec")
    done_spec_unbatched = _unbatched("done_spec")
    state_spec_unbatched = _unbatched("state_spec")
    full_observation_spec_unbatched = _unbatched("full_observation_spec")
    full_action_spec_unbatched = _unbatched("full_action_spec")
    full_reward_spec_unbatched = _unbatched("full_reward_spec")
    full_done_spec_unbatched = _unbatched("full_done_spec")
    full_state_spec_unbatched = _unbatched("full_state_spec")
    input_spec_unbatched = _unbatched("input_spec")
    output_spec_unbatched = _unbatched("output_spec")

    def __new__(cls, *args: Any, _batch_locked: bool | None = None, **kwargs: Any) -> Self:
        # Subclasses written for TorchRL hand their arguments on to here.
        env = super().__new__(cls)
        if not cls.auto_complete_done_specs:
            env._keep_specs_exact()
        if _batch_locked is not None:
            vars(env)["_batch_locked"] = _batch_locked
        return env

    def __init__(
        self,
        *,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        run_type_checks: bool = False,
        allow_done_after_reset: bool = False,
        spec_locked: bool = True,
    ) -> None:
        super().__init__()
        if batch_size is not None:
            self.batch_size = batch_size
        if device is not None:
            self.device = device
        # TorchRL's own test environments leave their specs in the class.
        for name in ("input_spec", "output_spec"):
            if isinstance(specs := getattr(type(self), f"_{name}", None), Composite):
                setattr(self, name, specs.clone())
        self.run_type_checks = run_type_checks
        self._allow_done_after_reset = allow_done_after_reset
        self._spec_locked = spec_locked

    def _finish_construction(self) -> None:
        """Runs after `__init__`, when the subclass has set all its specs."""
        self._finish_specs(self._spec_locked)

    @abc.abstractmethod
    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        """A new tensordict of first observations. Flags that it lacks are false."""

    @abc.abstractmethod
    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        """A new tensordict of observations, reward and flags, for the action in `tensordict`."""

    @abc.abstractmethod
    def _set_seed(self, seed: int | None) -> None:
        """Seeds the dynamics."""

    @property
    def batch_locked(self) -> bool:
        """Whether inputs must have exactly this batch size. A stateless subclass may say no."""
        return self._batch_locked

    @batch_locked.setter
    def batch_locked(self, value: bool) -> None:
        raise RuntimeError(
            "batch_locked is a read-only property: give the class `_batch_locked = False`"
        )

    @property
    def shape(self) -> torch.Size:
        """The batch size."""
        return self.batch_size

    @property
    def ndim(self) -> int:
        """The number of batch dimensions."""
        return len(self.batch_size)

    batch_dims = ndim

    def ndimension(self) -> int:
        """The number of batch dimensions."""
        return self.ndim

    def numel(self) -> int:
        """The number of elements in the batch."""
        return self.batch_size.numel()

    @property
    def specs(self) -> Composite:
        """`output_spec` and `input_spec` together."""
        return Composite(
            output_spec=self.output_spec, input_spec=self.input_spec, shape=self.batch_size
        )

    def _spec_of_one_row(self, spec: Any) -> Any:
        # A clone, since a member of a stack passes changes on to that.
        return spec[(0,) * self.ndim].clone() if self.ndim else spec

    def set_spec_lock_(self, mode: bool = True) -> Self:
        """Locks or unlocks the specs."""
        self._finish_specs(mode)
        return self

    def add_truncated_keys(self) -> Self:
        """Gives each level of done flags a "truncated" one, as `set_truncated` needs."""
        specs = self.full_done_spec.clone()
        for key in self.done_keys:
            truncated = "truncated" if isinstance(key, str) else (*key[:-1], "truncated")
            if truncated not in specs:
                specs[truncated] = specs[key].clone()
        self.full_done_spec = specs
        return self

    def auto_specs_(
        self,
        policy: Callable[[TensorDictBase], TensorDictBase],
        *,
        tensordict: TensorDictBase | None = None,
        action_key: Keys = "action",
        done_key: Keys | None = None,
        observation_key: Keys = "observation",
        reward_key: Keys = "reward",
    ) -> Self:
        """Sets unbounded specs from two steps of `policy`, which start at `tensordict` or a reset.

        The keys say which entries play which role. All other inputs are state, and a size that
        differs between the steps is -1.
        """
        flags: Keys = ["done", "terminated", "truncated"] if done_key is None else done_key
        outputs = {"done": flags, "reward": reward_key, "observation": observation_key}
        infer_specs(self, policy, tensordict, action_key, outputs)
        return self

    def cardinality(self, tensordict: TensorDictBase | None = None) -> int | float:
        """The number of actions, masks aside."""
        count: int | float = self.full_action_spec.cardinality()
        return count

    def all_actions(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Every action that the masks allow. With a `tensordict`, it first resets to that."""
        if tensordict is not None:
            self.reset(tensordict, set_state=True if self._supports_set_state else None)
        actions: TensorDictBase = self.full_action_spec.enumerate(use_mask=True)
        return actions

    def append_transform(self, transform: Any) -> _late.TransformedEnv:
        """This environment seen through a transform."""
        return _late.TransformedEnv(self, transform)

    @classmethod
    def make_parallel(
        cls, create_env_fn: Callable[..., EnvBase], *, num_envs: int = 1, **options: Any
    ) -> _late.ParallelEnv:
        """`ParallelEnv(num_envs, create_env_fn, **options)`."""
        batch: _late.ParallelEnv = _late.ParallelEnv(num_envs, create_env_fn, **options)
        return batch

    def configure_parallel(self, **options: Any) -> Self:
        """Changes the options of a batch, also through transforms. Others have none, and raise."""
        if not isinstance(self, _C.TransformedBase):
            raise NotImplementedError(
                f"{type(self).__name__} does not support configure_parallel: it is no batch"
            )
        self.base_env.configure_parallel(**options)
        return self

    @classmethod
    def register_gym(
        cls,
        id: str,
        *,
        entry_point: Callable[..., EnvBase] | None = None,
        transform: Any = None,
        info_keys: Iterable[NestedKey] | None = None,
        backend: Any = None,
        to_numpy: bool = False,
        reward_threshold: float | None = None,
        nondeterministic: bool = False,
        max_episode_steps: int | None = None,
        order_enforce: bool = True,
        autoreset: bool | None = None,
        disable_env_checker: bool = False,
        apply_api_compatibility: bool = False,
        **kwargs: Any,
    ) -> None:
        """Makes `gymnasium.make(id)` give this environment behind Gymnasium's interface.

        Other keyword arguments go to the constructor. `make` can replace them, and also
        `transform`, `info_keys` and `to_numpy`.

        Args:
            entry_point: a function that makes the environment, in place of this class.
            transform: each environment is seen through a copy of it.
            info_keys: the observations that go into the info dict instead.
            backend: "gymnasium" or "gym". The default is `gym_backend()`.
            to_numpy: give arrays, floats and bools, as most trainers need, and not tensors.
            reward_threshold: the return at which the task counts as solved.
            nondeterministic: say that a seed does not fix the episodes.
            max_episode_steps: truncate each episode after this many.
            order_enforce: add the backend's wrapper that refuses a step before a reset.
            autoreset: for gym alone, whose `register` gets it.
            disable_env_checker: leave out the backend's check of the first reset and step.
            apply_api_compatibility: accepted for gym alone, where it is not needed.
        """
        if entry_point is None and inspect.isabstract(cls):
            raise TypeError(f"register_gym: {cls.__name__} is abstract, so give an entry_point")
        settings = {
            "reward_threshold": reward_threshold,
            "nondeterministic": nondeterministic,
            "max_episode_steps": max_episode_steps,
            "order_enforce": order_enforce,
            "disable_env_checker": disable_env_checker,
        }
        own = {"transform": transform, "info_keys": info_keys, "to_numpy": to_numpy}
        _late.register_gym(
            id,
            backend,
            settings,
            {"entry_point": cls if entry_point is None else entry_point, **own, **kwargs},
            autoreset=autoreset,
            apply_api_compatibility=apply_api_compatibility,
        )

    def compile(self, *, warmup: int | None = None, **kwargs: Any) -> Self:  # type: ignore[override]
        """Accepted for compatibility: the loop is compiled already. `_step` stays as it is."""
        return self

    def eager(self) -> Self:
        """Accepted, as `compile` is."""
        return self

    def empty_cache(self) -> None:
        """Discards the specs that are derived from others, so that they are recomputed."""

    def rollout(
        self,
        max_steps: int,
        policy: Callable[..., Any] | None = None,
        callback: Callable[[Self, TensorDict], Any] | None = None,
        *,
        actions: Iterable[Any] | None = None,
        auto_reset: bool = True,
        auto_cast_to_device: bool = False,
        break_when_any_done: bool | None = None,
        break_when_all_done: bool | None = None,
        return_contiguous: bool | None = False,
        tensordict: TensorDictBase | None = None,
        set_truncated: bool = False,
        out: TensorDictBase | None = None,
        trust_policy: bool = False,
        storing_device: DeviceLike | None = None,
        set_state: bool | None = None,
    ) -> TensorDict:
        """Runs up to `max_steps` steps, and returns them with batch size `[*batch_size, time]`.

        Args:
            policy: a function of a tensordict, or of the observations. The default is random.
            callback: gets the environment and a tensordict between steps.
            actions: actions to play in turn, in place of a policy.
            auto_reset: begin with a reset. If false, `tensordict` is the first input.
            auto_cast_to_device: move each input to the device of the policy's parameters.
            break_when_any_done: stop at the first done, which is the default. If false, reset
                what is done and go on.
            break_when_all_done: stop once every row has been done. Finished rows repeat their
                last step.
            return_contiguous: raise if the steps differ in shape. The result is dense if it can be.
            set_truncated: flag the last step as truncated and done.
            out: a tensordict of the result's batch size to write it into.
            trust_policy: pass the tensordict to `policy` without looking at its signature.
            storing_device: where the result is kept.
            set_state: passed to the first reset.
        """
        function, routing = (policy, None) if trust_policy else adapt_policy(policy, self)
        passes_state = set_state is not None and self._accepts_set_state(set_state)
        plays_on = break_when_any_done is None and break_when_all_done is None and self._plays_on
        data = self._rollout(
            operator.index(max_steps),
            function,
            routing,
            callback,
            actions,
            False if plays_on else break_when_any_done,
            break_when_all_done,
            auto_reset,
            tensordict,
            {"set_state": set_state} if passes_state else None,
            set_truncated,
            device_of(policy) if auto_cast_to_device else None,
            storing_device,
            out,
        )
        if return_contiguous and _steps_differ_in_shape(data):
            raise RuntimeError(
                "rollout: the steps differ in shape, so return_contiguous must be false"
            )
        if out is None:
            restore_views(data, self._agent_views)
        if plays_on and "_has_warned" not in vars(self) and self.any_done(data["next"][..., :-1]):
            self._has_warned = True
            warnings.warn(
                f"{type(self).__name__}.rollout went on past the end of an episode, where TorchRL "
                "would stop. Pass break_when_any_done to choose.",
                stacklevel=2,
            )
        return data

    @property
    def _plays_on(self) -> bool:
        """Whether a rollout that is given neither break flag resets what is done and goes on."""
        return False

    @property
    def _agent_views(self) -> AgentViews:
        """The groups whose agents also have entries under their own names."""
        return {}

    def _become_member(self) -> None:
        """Called when it is made for a batch. Raises if it cannot work inside one."""

    def check_env_specs(
        self,
        return_contiguous: bool | None = None,
        check_dtype: bool = True,
        seed: int | None = None,
        tensordict: TensorDictBase | None = None,
        break_when_any_done: bool | Literal["both"] | None = None,
    ) -> None:
        """Takes a few random steps, and raises an AssertionError if they disagree with the specs.

        With a `seed`, the environment is seeded and torch's generator is left as it was.
        """
        with torch.random.fork_rng(devices=[], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
                self.set_seed(seed)
            modes = (True, False) if break_when_any_done == "both" else (bool(break_when_any_done),)
            for stops in modes:
                self._check_specs(check_dtype, stops, tensordict)

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Releases what the environment holds. Closing twice is harmless."""
        self.is_closed = True

    def to(self, device: DeviceLike | None) -> Self:  # type: ignore[override]
        """Moves the specs, the outputs and the module's own tensors to `device`."""
        if device is not None:
            self.device = device
            super().to(device)
        return self

    def _accepts_set_state(self, set_state: bool) -> bool:
        if set_state and not self._supports_set_state:
            raise NotImplementedError(
                f"set_state: {type(self).__name__} cannot restore a state on reset"
            )
        return self._supports_set_state

    def __getstate__(self) -> dict[str, Any]:
        compiled = {name: getattr(self, name) for name in _COMPILED_STATE}
        return {**vars(self), "_engine": compiled, "_spec_locked": self.is_spec_locked}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        compiled = attributes.pop("_engine")
        super().__setstate__(attributes)
        for name in _COMPILED_STATE:
            setattr(self, name, compiled[name])
        self._finish_construction()

    def extra_repr(self) -> str:
        return f"batch_size={self.batch_size}, device={self.device}"
