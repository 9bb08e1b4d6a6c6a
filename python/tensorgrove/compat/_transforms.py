"""What TorchRL's own code and its users' transforms need of transforms, beside their API."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import NestedKey, TensorDictBase, unravel_key_to_tuple
from tensorgrove.compat._extending import around, extends
from tensorgrove.compat._shared_counts import SharingCounts
from tensorgrove.envs import EnvCreator, Transform, VecNorm
from tensorgrove.envs.transforms._base import tolerating as _set_missing_tolerance
from tensorgrove.envs.transforms._frame_slices import _StackSlices
from tensorgrove.specs import Composite

__all__ = ["_apply_to_composite", "_apply_to_composite_inv", "_get_reset", "_set_missing_tolerance"]

SpecMethod = Callable[[Any, Any], Any]


def _apply_to_composite(method: SpecMethod) -> SpecMethod:
    """Turns a method of one leaf spec into one that treats those at `in_keys`."""

    @functools.wraps(method)
    def on_all(self: Transform, specs: Any) -> Any:
        if not isinstance(specs, Composite):
            return method(self, specs)
        for source, target in zip(self.in_keys, self.out_keys, strict=True):
            if source in specs:
                specs[target] = method(self, specs[source].clone())
        return specs

    return on_all


def _apply_to_composite_inv(method: SpecMethod) -> SpecMethod:
    """The same for `in_keys_inv`, which move to `out_keys_inv`."""

    @functools.wraps(method)
    def on_all(self: Transform, specs: Composite) -> Any:
        specs = specs.clone()
        for role in specs.values() if "full_action_spec" in specs else [specs]:
            for source, target in zip(self.in_keys_inv, self.out_keys_inv, strict=True):
                if source in role:
                    role[target] = method(self, role.pop(source))
        return specs

    return on_all


def _get_reset(reset_key: NestedKey, tensordict: TensorDictBase) -> torch.Tensor:
    """A reset mask with the batch size of its container. If there is none, all rows are reset."""
    level = tensordict if isinstance(reset_key, str) else tensordict.get(reset_key[:-1], tensordict)
    mask: torch.Tensor | None = tensordict.get(reset_key)
    if mask is None:
        return torch.ones(level.batch_size, dtype=torch.bool, device=level.device)
    return mask.reshape(*level.batch_size, -1).any(-1)


@extends(Transform)
class _Remote:
    """What a RayTransform calls on its actor."""

    def _ready(self) -> bool:
        return True

    def _getattr(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name, *args, *kwargs.values())

    def _set_attr(self, name: str, value: Any) -> None:
        setattr(self, name, value)


@around(_StackSlices, "_sampler")
def _suit_their_buffer(method: Callable[..., Any], self: Any, **options: Any) -> Any:
    kind: Any = getattr(importlib.import_module("torchrl.data"), "SliceSampler", None)
    if kind is None or not kind.__module__.startswith("torchrl."):
        return method(self, **options)
    # A TensorDictReplayBuffer adds the indices afterwards, so they need a row for each stack.
    if hasattr(kind, "output_layout"):
        options.setdefault("output_layout", "batch_time")
    sampler = kind(**options)
    sampler._batch_size_multiplier = self.count
    return sampler


@around(VecNorm, "get_extra_state")
def _add_counts(method: Callable[[VecNorm], Any], self: VecNorm) -> Any:
    """Programs read how many values an entry has had from its "_count" in the state dict."""
    state = method(self)
    for key in map(unravel_key_to_tuple, self.in_keys):
        if (weight := self._state.get(("weight", *key))) is not None:
            # A view, so that it stays current in the state dict that an EnvCreator keeps.
            state[f"{self.SEP.join(key)}_count"] = weight.view(-1)[:1]
    return state


@around(VecNorm, "frozen_copy")
def _follow_statistics(method: Callable[[VecNorm], VecNorm], self: VecNorm) -> VecNorm:
    """TorchRL's goes on reading the original's statistics, which an evaluation relies on."""
    frozen = method(self)
    frozen._state, frozen._turn = self._state.copy(), self._turn
    return frozen


@around(EnvCreator, "__init__")
def _share_counts(
    method: Callable[..., Any], self: EnvCreator, create_env_fn: Any, *args: Any, **kwargs: Any
) -> None:
    maker = SharingCounts(create_env_fn) if callable(create_env_fn) else create_env_fn
    method(self, maker, *args, **kwargs)
