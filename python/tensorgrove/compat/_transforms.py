"""The private names of TorchRL that its users' own transforms import."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import NestedKey, TensorDictBase
from tensorgrove.envs.transforms import Transform
from tensorgrove.envs.transforms._base import tolerating as _set_missing_tolerance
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
