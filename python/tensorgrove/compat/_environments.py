"""The private names of TorchRL's environments that its collectors and transforms use."""

import weakref
from typing import Any

from tensorgrove.compat._extending import extends
from tensorgrove.envs import EnvBase, Transform
from tensorgrove.envs.common import _EnvMeta as _EnvPostInit
from tensorgrove.envs.transforms._base import _Function as _CallableTransform

__all__ = ["_CallableTransform", "_EnvPostInit"]


@extends(EnvBase)
class _Env:
    @property
    def _has_dynamic_specs(self: Any) -> bool:
        return any(-1 in spec.shape for spec in self.specs.values(True, True) if spec is not None)

    @property
    def _observation_keys_step_mdp(self: Any) -> Any:
        return self.observation_keys

    @property
    def _state_keys_step_mdp(self: Any) -> Any:
        return self.state_keys
