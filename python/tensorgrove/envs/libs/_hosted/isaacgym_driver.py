"""IsaacGym's driver. It imports torch late, since IsaacGym must come first."""

from __future__ import annotations

import importlib
import inspect
import random
from typing import Any

import numpy

from .driver import Driver, bounds_of


def _load(module: str) -> Any:
    importlib.import_module("isaacgym")
    return importlib.import_module(module)


class IsaacGymDriver(Driver):
    library = "IsaacGym"
    modules = ("isaacgym", "isaacgymenvs")
    package = "-e isaacgym/python -e IsaacGymEnvs (both from NVIDIA, for Python 3.8)"
    variable = "TENSORGROVE_ISAACGYM_PYTHON"

    _has_stepped = False

    def names(self) -> list[str]:
        return list(_load("isaacgymenvs.tasks").isaacgym_task_map)

    def make(self, name: str, options: dict[str, Any]) -> None:
        library = _load("isaacgymenvs")
        if options["seed"] is not None:
            self.seed(options["seed"])
        self.env = library.make(task=name, **options)

    def describe(self) -> tuple[int, Any, dict[str, tuple[int, ...]]]:
        """The number of rows, the bounds of one's action, and the shapes of the observations."""
        # Its own `reset` resets nothing, and only hands out the buffers.
        shapes = {name: tuple(value.shape) for name, value in self.env.reset().items()}
        return self.env.num_envs, bounds_of(self.env.action_space), shapes

    def seed(self, seed: int) -> None:
        """Tasks draw from the global generators."""
        random.seed(seed)
        numpy.random.seed(seed % 2**32)
        _load("torch").manual_seed(seed)

    def reset(self, rows: Any) -> tuple[Any, ...]:
        torch, env = _load("torch"), self.env
        if not self._has_stepped:
            # A task makes some of what it observes in its first step, drawing as it goes.
            with torch.random.fork_rng(devices=self._gpus()):
                self.step(torch.zeros(env.num_envs, *env.action_space.shape))
        ids = torch.arange(env.num_envs, device=env.device)
        if rows is not None:
            ids = ids[torch.as_tensor(rows, device=env.device).flatten()]
        # The hands take the rows twice: those to reset, and those that get a new goal.
        parameters = inspect.signature(env.reset_idx).parameters.values()
        env.reset_idx(*(ids for parameter in parameters if parameter.default is parameter.empty))
        # Or the next step would reset them again.
        env.reset_buf[ids] = 0
        if hasattr(env, "compute_observations"):
            env.compute_observations()
        never = torch.zeros(env.num_envs, dtype=torch.bool)
        return dict(env.reset()), None, never, never

    def step(self, action: Any) -> tuple[Any, ...]:
        """The observations, the reward and both flags. The task will reuse their memory."""
        action = _load("torch").as_tensor(action, device=self.env.rl_device)
        observations, reward, ended, extras = self.env.step(action)
        self._has_stepped = True
        done = ended != 0
        truncated = done & (extras.get("time_outs", 0) != 0)
        return dict(observations), reward, done & ~truncated, truncated

    def frame(self) -> Any:
        frame = self.env.render(mode="rgb_array")
        if frame is None:
            raise RuntimeError(
                "IsaacGym gave no pixels. They need a viewer and pyvirtualdisplay: make the task "
                "with headless=False and virtual_screen_capture=True."
            )
        return frame

    def _gpus(self) -> list[Any]:
        device = _load("torch").device(self.env.device)
        return [device] if device.type == "cuda" else []
