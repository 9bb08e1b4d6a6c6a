"""Transforms that follow the course of an episode."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensorgrove import _C, NestedKey, TensorDict, TensorDictBase, is_tensor_collection, unravel_key
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.transforms._base import (
    Keys,
    ObservationTransform,
    Transform,
    as_keys,
    inferred,
)
from tensorgrove.envs.transforms._compiled import Compiled, Episodic, Stateful
from tensorgrove.envs.transforms._frame_slices import _StackSlices
from tensorgrove.envs.transforms._shapes import pixels_or
from tensorgrove.specs import Composite, TensorSpec


def _check_names(owner: str, **names: Any) -> None:
    for argument, name in names.items():
        if not isinstance(name, str):
            raise ValueError(
                f"{owner}: {argument} must be a string, since it stands beside each done flag"
            )


def _beside(key: NestedKey, name: str) -> NestedKey:
    return name if isinstance(key, str) else (*key[:-1], name)


def _encloses(neighbour: NestedKey, key: NestedKey) -> bool:
    """Whether `key` lies in the container of `neighbour`, at any depth."""
    return isinstance(neighbour, str) or key[: len(neighbour) - 1] == neighbour[:-1]


def outermost(keys: Sequence[NestedKey]) -> list[NestedKey]:
    """Those of `keys` that have no other at a level above theirs."""
    levels = {() if isinstance(key, str) else key[:-1]: key for key in keys}
    return [key for at, key in levels.items() if not any(at[:n] in levels for n in range(len(at)))]


def _reset_keys(transform: Transform) -> list[NestedKey]:
    return ["_reset"] if transform.parent is None else transform.parent.reset_keys


def _at_each_level(transform: Transform, name: str) -> list[NestedKey]:
    """The key `name` beside each outermost group of done flags."""
    return [_beside(key, name) for key in outermost(_reset_keys(transform))]


def _in_each_group(transform: Transform, name: str) -> list[NestedKey]:
    return [_beside(key, name) for key in _reset_keys(transform)]


def _only_reset_key(transform: Transform) -> NestedKey:
    keys = outermost(_reset_keys(transform))
    if len(keys) != 1:
        raise RuntimeError(f"{type(transform).__name__}: give one of {keys} as the reset_key")
    return keys[0]


class _OfTransitions(Episodic):
    """One that, on stored data, needs both ends of each step."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not is_tensor_collection(tensordict) or "next" not in tensordict:
            raise NotImplementedError(
                f'{type(self).__name__} works in an environment, or on a rollout with its "next"'
            )
        return super().forward(tensordict)


class StepCounter(_OfTransitions):
    """Counts the steps of each episode, and truncates it at `max_steps` if that is given.

    With `update_done=False`, truncating leaves "done" as it is.
    """

    step_count_keys = property(
        lambda self: _at_each_level(self, self.step_count_key), doc="The keys of its counts."
    )
    truncated_keys = property(
        lambda self: _at_each_level(self, self.truncated_key),
        doc="The truncation flags beside its counts.",
    )
    done_keys = property(
        lambda self: _at_each_level(self, "done"), doc="The done flags beside its counts."
    )
    terminated_keys = property(
        lambda self: _at_each_level(self, "terminated"),
        doc="The termination flags beside its counts.",
    )
    reset_keys = property(
        lambda self: _at_each_level(self, "_reset"), doc="The reset masks beside its counts."
    )
    all_truncated_keys = property(
        lambda self: _in_each_group(self, self.truncated_key),
        doc="`truncated_keys`, and those of nested groups, which a truncation ends too.",
    )
    all_done_keys = property(
        lambda self: _in_each_group(self, "done"), doc="`done_keys`, and those of nested groups."
    )
    full_done_spec = property(
        lambda self: None if self.parent is None else self.parent.full_done_spec,
        doc="The specs of its parent's done flags.",
    )

    def __init__(
        self,
        max_steps: int | None = None,
        truncated_key: str = "truncated",
        step_count_key: str = "step_count",
        update_done: bool = True,
    ) -> None:
        _check_names("StepCounter", truncated_key=truncated_key, step_count_key=step_count_key)
        self._configure(
            max_steps=max_steps,
            truncated_key=truncated_key,
            step_count_key=step_count_key,
            update_done=update_done,
        )


class InitTracker(_OfTransitions):
    """Flags the first step of each episode."""

    init_keys = property(
        lambda self: _at_each_level(self, self.init_key), doc="The keys of the flags that it sets."
    )
    reset_keys = property(
        lambda self: _at_each_level(self, "_reset"), doc="The reset masks beside those flags."
    )

    def __init__(self, init_key: str = "is_init") -> None:
        _check_names("InitTracker", init_key=init_key)
        self._configure(init_key=init_key)

    @Episodic.out_keys.getter
    def out_keys(self) -> list[NestedKey]:
        return vars(self)["_out_keys"] or self.init_keys  # type: ignore[no-any-return]


class RewardSum(Episodic):
    """Adds up the rewards of each episode; by default all of them, under "episode_" and their name.

    The sums are observations, or with `reward_spec`, rewards. They restart with the rows that are
    reset, so `reset_keys` is not needed. If it is given, it has a key for each reward.
    """

    _in_keys: list[NestedKey]
    _out_keys: list[NestedKey]

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        reset_keys: Keys = None,
        *,
        reward_spec: bool = False,
    ) -> None:
        masks = None if reset_keys is None else as_keys(reset_keys)
        self._configure(in_keys, as_keys(out_keys), reset_keys=masks, reward_spec=reward_spec)

    @inferred
    def reset_keys(self) -> list[NestedKey]:
        """For each reward, the mask of the outermost group of done flags around it."""
        masks = outermost(_reset_keys(self))
        return [
            next((mask for mask in masks if _encloses(mask, key)), masks[0]) for key in self.in_keys
        ]

    def _has_unpaired_masks(self) -> bool:
        masks = vars(self)["reset_keys"]
        return masks is not None and len(as_keys(masks)) != len(self.in_keys)

    def _stages(self) -> list[_C.Stage | Transform]:
        # Through Python, the specs can be read and the reset reports the mistake.
        return [self] if self._has_unpaired_masks() else super()._stages()

    def _run(self, hook: str, *args: Any) -> TensorDictBase:
        if hook == "reset" and self._has_unpaired_masks():
            raise ValueError(
                f"RewardSum: the reset_keys {self.reset_keys} do not pair up with the in_keys "
                f"{self.in_keys}"
            )
        return super()._run(hook, *args)

    @Episodic.in_keys.getter
    def in_keys(self) -> list[NestedKey]:
        return self._in_keys or (["reward"] if self.parent is None else self.parent.reward_keys)

    @Episodic.out_keys.getter
    def out_keys(self) -> list[NestedKey]:
        return self._out_keys or [
            _beside(key, f"episode_{key if isinstance(key, str) else key[-1]}")
            for key in self.in_keys
        ]


class CatFrames(Stateful, ObservationTransform):
    """Concatenates the last `N` values of an entry along `dim`, within each episode.

    Args:
        padding: what comes before an episode: "same" for its first frame, or "constant" for
            `padding_value`.
        as_inverse: on stored data, act in `inv` and not in `forward`.
        reset_key: not needed. The history restarts with the rows that are reset.
        done_key: on stored data, the flag under "next" that ends episodes.
        future: on stored data, join each frame with those after it.
        mask_key: on stored data, where to flag the frames that are padding.
    """

    ACCEPTED_PADDING = frozenset({"same", "constant"})
    _RESETS_BY_CALL = True
    N: int
    dim: int
    as_inverse: bool
    done_key: NestedKey
    future: bool
    mask_key: NestedKey | None

    def __init__(
        self,
        N: int,
        dim: int,
        in_keys: Keys = None,
        out_keys: Keys = None,
        padding: str = "same",
        padding_value: float = 0,
        as_inverse: bool = False,
        reset_key: NestedKey | None = None,
        done_key: NestedKey | None = None,
        future: bool = False,
        mask_key: NestedKey | None = None,
    ) -> None:
        if padding not in self.ACCEPTED_PADDING:
            raise ValueError(f'CatFrames: padding must be "same" or "constant", got {padding!r}')
        self._configure(
            pixels_or(in_keys),
            out_keys,
            N=N,
            dim=dim,
            padding=padding,
            padding_value=padding_value,
            as_inverse=as_inverse,
            reset_key=reset_key,
            done_key=done_key or "done",
            future=future,
            mask_key=mask_key,
            _state=TensorDict(),
        )

    @inferred
    def reset_key(self) -> NestedKey:
        """The mask of the rows that are reset."""
        return _only_reset_key(self)

    def make_rb_transform_and_sampler(
        self, batch_size: int | None = None, **sampler_kwargs: Any
    ) -> tuple[Transform, Any]:
        """A transform and a sampler with which a replay buffer stores frames and returns stacks.

        Each sampled step is drawn with the `N - 1` before it. So the first `N - 1` steps of an
        episode appear only in the stacks of later ones.

        Args:
            batch_size: not needed. The buffer's own counts stacks.
            sampler_kwargs: for the SliceSampler.
        """
        if self.future or self.mask_key is not None:
            raise ValueError("CatFrames: for future or mask_key, put it in the buffer itself")
        transform = _StackSlices(
            self.N, self.dim, self.in_keys, self.out_keys, gets_stacks=self.container is not None
        )
        if self.done_key != "done" and "end_keys" not in sampler_kwargs:
            sampler_kwargs.setdefault("end_key", unravel_key(("next", self.done_key)))
        return transform, transform.make_sampler(**sampler_kwargs)

    def unfolding(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Joins the frames of stored data, whatever `as_inverse` says."""
        result = self._run("invert" if self.as_inverse else "forward", tensordict)
        if "time" not in tensordict.names:
            warnings.warn(
                'CatFrames: no batch dimension is named "time", so it has taken the last for time. '
                'If it is, say so with refine_names(..., "time").',
                stacklevel=2,
            )
        return result

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict if self.as_inverse else self.unfolding(tensordict)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.unfolding(tensordict) if self.as_inverse else tensordict

    def _call(self, next_tensordict: TensorDictBase, _reset: Any = None) -> TensorDictBase:
        """Overrides written for TorchRL pass `_reset` on. The rows are known without it."""
        return super()._call(next_tensordict)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # TorchRL saves the history. That of another batch size is of no use, and no obstacle.
        for key in self.in_keys:
            saved, own = state_dict.pop(f"{prefix}_cat_buffers_{key}", None), self._state.get(key)
            if saved is None or torch.nn.parameter.is_lazy(saved):
                continue
            if own is None or own.shape == saved.shape:
                self._state[key] = saved.detach().to(saved if own is None else own, copy=True)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    # The history is updated in place, so no copy of the transform and no other process may share
    # its memory. Sending a tensor to a process moves it to shared memory, as share_memory() does.

    def _converted(
        self, leaf: torch.Tensor, fn: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        converted = fn(leaf)
        return converted.clone() if converted.is_shared() else converted

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_state": self._state.detach().clone()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_state": state["_state"].clone()})


def _flattened(values: Mapping[Any, Any], prefix: tuple[Any, ...] = ()) -> dict[NestedKey, Any]:
    flat = {}
    for key, value in values.items():
        is_nested = isinstance(value, Mapping) or is_tensor_collection(value)
        flat.update(
            _flattened(value, (*prefix, key)) if is_nested else {unravel_key((*prefix, key)): value}
        )
    return flat


class TensorDictPrimer(Episodic):
    """Adds entries, such as a recurrent state, at each reset, and carries them through steps.

    Args:
        primers: their specs, which may also be given as keywords.
        random: sample first values from the specs.
        default_value: else a number or a function of no arguments, or a dict of those by key.
        reset_key: not needed. Entries restart with the rows that are reset.
        expand_specs: true if the specs describe one row of a batched environment, and false if
            their shapes include the batch size. It is needed only if all of them start with that.
        single_default_value: `default_value(reset=rows)` gives all entries for those rows.
        call_before_env_reset: put the entries in the input of the base's reset.
    """

    _MUTABLE = ("primers",)
    primers: Composite
    default_value: Any
    single_default_value: bool
    # For entries that are added to `primers` later.
    _common_default: Any = 0

    def __init__(
        self,
        primers: Mapping[Any, TensorSpec] | Composite | None = None,
        random: bool | None = None,
        default_value: Any = None,
        reset_key: NestedKey | None = None,
        expand_specs: bool | None = None,
        single_default_value: bool = False,
        call_before_env_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        header = {
            name: kwargs.pop(name) for name in ("device", "shape", "batch_size") if name in kwargs
        }
        if primers is not None and kwargs:
            raise RuntimeError(
                "TensorDictPrimer takes its specs as one mapping or as keywords, not both"
            )
        is_zero = isinstance(default_value, int | float) and default_value == 0
        if random and default_value is not None and not is_zero:
            raise ValueError("TensorDictPrimer: values cannot be random and have a default_value")
        if not isinstance(primers, Composite):
            try:
                primers = Composite(primers or kwargs, **header)
            except TypeError as error:
                raise ValueError(f"TensorDictPrimer: {error}") from None
        if isinstance(default_value, Mapping):
            default_value = _flattened(default_value)
            if set(default_value) != set(primers.keys(True, True)):
                raise ValueError(
                    f"default_value must have the keys {list(primers.keys(True, True))}"
                )
        common = 0 if default_value is None or isinstance(default_value, Mapping) else default_value
        if not isinstance(default_value, Mapping):
            by_key = dict.fromkeys(primers.keys(True, True), common)
            default_value = common if single_default_value else by_key
        self._configure(
            primers=primers,
            random=random,
            default_value=default_value,
            _common_default=common,
            reset_key=reset_key,
            expand_specs=expand_specs,
            single_default_value=single_default_value,
            call_before_env_reset=call_before_env_reset,
        )

    @inferred
    def reset_key(self) -> NestedKey:
        """The mask of the rows that are reset."""
        return _only_reset_key(self)

    @inferred
    def device(self) -> torch.device | None:
        """That of its entries: the environment's, or else that of `primers`."""
        device = None if self.parent is None else self.parent.device
        return self.primers.device if device is None else device

    @property
    def _has_one_function(self) -> bool:
        return self.single_default_value and callable(self.default_value)

    def _default_for(self, key: NestedKey) -> Any:
        defaults = self.default_value
        is_by_key = isinstance(defaults, Mapping)
        value = defaults.get(key, self._common_default) if is_by_key else defaults
        value = value() if callable(value) else value
        if isinstance(value, int | float):
            dtype = torch.float64 if isinstance(value, float) else None
            return torch.tensor(value, dtype=dtype, device="cpu")
        return value.clone() if isinstance(value, torch.Tensor) else value


class ActionMask(Compiled):
    """Limits random actions to the options that the observation at `mask_key` allows."""

    def __init__(
        self, action_key: NestedKey = "action", mask_key: NestedKey = "action_mask"
    ) -> None:
        if not all(isinstance(key, (str, tuple)) for key in (action_key, mask_key)):
            raise ValueError("ActionMask takes one key for the action and one for its mask")
        self._configure([action_key, mask_key], [])

    @property
    def action_spec(self) -> TensorSpec | None:
        """The spec whose mask it sets."""
        return None if (env := self.container) is None else env.full_action_spec[self.in_keys[0]]


class FrameSkipTransform(Episodic):
    """Takes each action `frame_skip` times, or until the episode ends, and adds up the rewards."""

    def __init__(self, frame_skip: int = 1) -> None:
        self._configure(frame_skip=frame_skip)


class NoopResetEnv(Episodic):
    """Starts each episode with `noops` random actions, or with `random`, any number below."""

    def __init__(self, noops: int = 30, random: bool = True) -> None:
        self._configure(noops=noops, random=random)

    @inferred
    def base_env(self) -> EnvBase | None:
        """The environment that takes those actions, which is its parent."""
        return self.parent


def _count_lives(env: EnvBase, path: Sequence[str]) -> Any:
    while (base := env._modules.get("base_env")) is not None:
        env = base  # type: ignore[assignment]
    if hasattr(type(env), "_map_members"):
        return env._map_members(functools.partial(_count_lives, path=path))  # type: ignore[operator]
    lives = functools.reduce(getattr, path, env)
    return torch.as_tensor(lives() if callable(lives) else lives).tolist()


class EndOfLifeTransform(_OfTransitions):
    """Flags the steps that cost a life or end the episode. `eol_attribute` has the lives."""

    eol_key: NestedKey
    eol_attribute: list[str]

    def __init__(
        self,
        eol_key: NestedKey = "end-of-life",
        lives_key: NestedKey = "lives",
        done_key: NestedKey = "done",
        eol_attribute: str = "unwrapped.ale.lives",
    ) -> None:
        self._configure(
            [done_key],
            [eol_key, lives_key],
            eol_key=eol_key,
            lives_key=lives_key,
            done_key=done_key,
            eol_attribute=eol_attribute.split("."),
        )

    def _get_lives(self) -> Any:
        """How many lives each row has now."""
        env: Any = self.container
        return _count_lives(env, self.eol_attribute)

    def _count_lives(self) -> torch.Tensor:
        return torch.as_tensor(self._get_lives())

    def register_keys(self, loss_or_advantage: Any) -> None:
        """Has a loss treat the loss of a life as the end of an episode."""
        loss_or_advantage.set_keys(done=self.eol_key, terminated=self.eol_key)
