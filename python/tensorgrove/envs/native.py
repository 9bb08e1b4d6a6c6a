"""Environments that are compiled in, and need no simulator."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from tensorgrove import _C
from tensorgrove._typing import DeviceLike
from tensorgrove._values._devices import or_default
from tensorgrove.envs.common import EnvBase


class NativeEnv(_C.NativeBase, EnvBase):
    """One of Gymnasium's classic control tasks, with the keys and specs that GymEnv gives it.

    `set_seed` seeds the starts, and `torch.manual_seed` random actions.

    Args:
        env_name: one of `available_envs`.
        num_envs: the batch size. By default there is none.
        num_threads: how many share a large batch or a long rollout. Results do not depend on it.
        categorical_action_encoding: discrete actions as positions, where the default is one-hot.
        max_episode_steps: when to truncate an episode. By default, when Gymnasium does.
    """

    available_envs: ClassVar[list[str]] = _C.native_names()

    def __init__(
        self,
        env_name: str,
        num_envs: int | None = None,
        num_threads: int = 1,
        *,
        categorical_action_encoding: bool = False,
        max_episode_steps: int | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__()
        self._arguments = (
            env_name,
            num_envs,
            num_threads,
            bool(categorical_action_encoding),
            max_episode_steps,
        )
        self._open(*self._arguments, or_default(device))
        self.env_name, self.num_envs, self.num_threads = env_name, num_envs, num_threads

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_checkpoint": self._checkpoint}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        engine, checkpoint = attributes.pop("_engine"), attributes.pop("_checkpoint")
        torch.nn.Module.__setstate__(self, attributes)
        self._open(*self._arguments, engine["device"])
        self._checkpoint = checkpoint
        # Only what was changed is set, since its own specs are what keep it on its fast path.
        for name, value in engine.items():
            if getattr(self, name) != value:
                setattr(self, name, value)
        self._finish_construction()

    def extra_repr(self) -> str:
        return f"env={self.env_name}, {super().extra_repr()}"
