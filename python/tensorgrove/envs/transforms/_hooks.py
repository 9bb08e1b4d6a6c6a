"""Which methods of a transform a subclass or an instance has replaced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorgrove.envs._hooks import check_hooks, is_ours

_SPECS = ("observation", "reward", "done", "action", "state", "input", "output")

HOOKS = (
    *("_apply_transform", "_inv_apply_transform", "_call", "_inv_call", "inv", "_step"),
    *("_reset", "_reset_env_preprocess", "transform_env_device", "transform_env_batch_size"),
    *(f"transform_{role}_spec" for role in _SPECS),
)
"""The methods that a compiled stage replaces."""

_NOTED = (*HOOKS, "_post_step_mdp_hooks", "apply_to_rollout")

# Parts of TorchRL's implementations that ours have no place to call, by the name of the class.
_UNCALLED = {
    "ActionMask": "action_spec",
    "AutoResetTransform": "_correct_auto_reset_vals _replace_auto_reset_vals",
    "CatFrames": "_apply_same_padding _make_missing_buffer",
    "CatTensors": "_find_in_keys",
    "DTypeCastTransform": "_transform_spec",
    "DeviceCastTransform": "_to _to_inv",
    "InitTracker": "init_keys reset_keys",
    "PermuteTransform": "_edit_space _edit_space_inv _invert_permute",
    "RewardSum": "_generate_episode_reward_spec reset_keys",
    "StepCounter": """
        _propagate_to_nested_keys all_done_keys all_truncated_keys done_keys reset_keys
        step_count_keys terminated_keys truncated_keys
    """,
    "TensorDictPrimer": "_expand_shape _reset_func _validate_value_tensor",
    "ToTensorImage": "_pixel_observation _should_unsqueeze",
    "UnsqueezeTransform": "_transform_spec",
    "VecNorm": "_get_loc_scale _init _update",
    "VecNormV2": """
        _get_loc_scale _make_prefix _maybe_cast_to_float _maybe_convert_bounded _maybe_make_float
        _maybe_stateful_init _maybe_stateless_init _norm _proc_count_spec _stateful_norm
        _stateful_update _stateless_norm _stateless_update _transform_spec prefix
    """,
}


def note_hooks(cls: Any) -> None:
    """Remembers the methods that one of our classes comes with."""
    if is_ours(cls):
        cls._original_hooks = {name: getattr(cls, name) for name in _NOTED}


def overrides(transform: Any, *names: str) -> bool:
    """Whether the class or the instance replaces any of those methods."""
    cls, own = type(transform), vars(transform)
    return any(name in own or getattr(cls, name) is not cls._original_hooks[name] for name in names)


def has_own_hooks(transform: Any) -> bool:
    """Whether it replaces any of what an environment calls."""
    return bool(transform.enable_inv_on_reset) or overrides(transform, *HOOKS)


def has_property(cls: type, names: Iterable[str]) -> bool:
    """Whether a subclass computes any of those attributes."""
    foreign = [vars(base) for base in cls.__mro__ if not is_ours(base)]
    return any(isinstance(own[name], property) for own in foreign for name in own.keys() & names)


def refuse_uncalled(cls: type) -> None:
    """Raises if `cls` overrides a method that would never run."""
    hooks = "_call, _step, _reset or a transform_..._spec method"
    check_hooks(cls, _UNCALLED, f"Override {hooks} instead, or give it another name.")
