"""The members of TorchRL's environments that only its collectors, buffers and transforms use."""

import weakref
from typing import Any

from tensorgrove.compat._extending import extends
from tensorgrove.envs import EnvBase, Transform
from tensorgrove.envs.common import _EnvMeta as _EnvPostInit
from tensorgrove.envs.transforms._base import _Function as _CallableTransform

__all__ = ["_CallableTransform", "_EnvPostInit"]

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

    @property
    def _filtered_reset_keys(self: Any) -> list[Any]:
        """The reset keys that have no other above them."""
        levels = {() if isinstance(key, str) else key[:-1]: key for key in self.reset_keys}
        return [
            key
            for level, key in levels.items()
            if not any(level[:end] in levels for end in range(len(level)))
        ]

    @property
    def _observation_keys_step_mdp(self: Any) -> Any:
        return self.observation_keys

    @property
    def _state_keys_step_mdp(self: Any) -> Any:
        return self.state_keys


@extends(Transform)
class _Transform:
    @property
    def collector(self: Any) -> Any:
        """That of its environment."""
        return None if self.container is None else self.container.collector
