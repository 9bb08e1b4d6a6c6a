"""IsaacGym's driver. It imports torch late, since IsaacGym must come first."""

from __future__ import annotations

import importlib
import inspect
import math
import random
import re
from pathlib import Path
from typing import Any

import numpy

from .driver import Driver, bounds_of
from .isaac_rows import announcing, preserving

# Configurations that others build on, and that name no task.
_PARTS = re.compile("(Factory|IndustReal)(Base|Env)")
# A task with one of these methods runs the physics of all rows in `reset_idx`.
_SIMULATING_RESETS = ("_randomize_gripper_pose", "simulate_and_refresh")


def _configurations() -> list[str]:
    """`make` takes the name of a configuration, which need not be that of its task's class."""
    folders = getattr(_load("isaacgymenvs"), "__path__", ())
    paths = (path for folder in folders for path in Path(folder).glob("cfg/task/*.yaml"))
    return sorted(path.stem for path in paths if not _PARTS.match(path.stem))


def _load(module: str) -> Any:
    importlib.import_module("isaacgym")
    return importlib.import_module(module)


class IsaacGymDriver(Driver):
    library = "IsaacGym"
    modules = ("isaacgym", "isaacgymenvs")
    package = "-e isaacgym/python -e IsaacGymEnvs (both from NVIDIA, for Python 3.8)"
    variable = "TENSORGROVE_ISAACGYM_PYTHON"

    _has_stepped = False
    # The rows that the task has reset within the step that ended their episodes.
    _fresh: Any = None

    def names(self) -> list[str]:
        return _configurations() or list(_load("isaacgymenvs.tasks").isaacgym_task_map)

    def may_have(self, name: str) -> bool:
        names = _configurations()
        return not names or name in names

    def make(self, name: str, options: dict[str, Any]) -> None:
        library = _load("isaacgymenvs")
        if options["seed"] is not None:
            self.seed(options["seed"])
        self.env = library.make(task=name, **options)

    def describe(self) -> tuple[int, Any, dict[str, tuple[int, ...]]]:
        """The number of rows, the bounds of one's action, and the shapes of the observations."""
        # Its own `reset` resets nothing. In some tasks it takes a step, which adds observations.
        shapes = {name: tuple(value.shape) for name, value in self.env.reset().items()}
        return self.env.num_envs, bounds_of(self.env.action_space), shapes

    def seed(self, seed: int) -> None:
        """Tasks draw from the global generators."""
        random.seed(seed)
        numpy.random.seed(seed % 2**32)
        _load("torch").manual_seed(seed)
        self._fresh = None

    def reset(self, rows: Any) -> tuple[Any, ...]:
        torch, env = _load("torch"), self.env
        if not self._has_stepped:
            # A task makes some of what it observes in its first step, drawing as it goes.
            with torch.random.fork_rng(devices=self._gpus()):
                self.step(torch.zeros(env.num_envs, *env.action_space.shape))
            self._fresh = None
        asked = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        if rows is not None:
            asked = torch.as_tensor(rows, device=env.device).flatten()
        fresh = torch.zeros_like(asked) if self._fresh is None else self._fresh
        if len(ids := (asked & ~fresh).nonzero().flatten()):
            self._reset_rows(ids)
        self._fresh = fresh & ~asked
        never = torch.zeros(env.num_envs, dtype=torch.bool)
        return self._observations(), None, never, never

    def _reset_rows(self, ids: Any) -> None:
        env = self.env
        is_partial = len(ids) < env.num_envs
        if is_partial and any(hasattr(env, name) for name in _SIMULATING_RESETS):
            raise RuntimeError(
                f"{type(env).__name__} moves all rows while it resets, so it cannot reset just "
                f"{len(ids)} of {env.num_envs}. End the episodes of all rows together."
            )
        # The hand tasks take the rows twice: those to reset, and those that get a new goal.
        parameters = inspect.signature(env.reset_idx).parameters.values()
        env.reset_idx(*(ids for parameter in parameters if parameter.default is parameter.empty))
        # Or the next step would reset them again.
        env.reset_buf[ids] = 0
        with preserving([env] if is_partial else [], env.num_envs, but=ids):
            self._compute_observations()

    def _compute_observations(self) -> None:
        # HumanoidAMP has no such method, and observes in `reset_idx`.
        if hasattr(self.env, "compute_observations"):
            self.env.compute_observations()

    def _observations(self) -> dict[str, Any]:
        """What the task has computed last. A task's own `reset` may step all rows first."""
        env = self.env
        if getattr(env, "use_dict_obs", False):
            limit = env.clip_obs
            return {k: v.clamp(-limit, limit).to(env.rl_device) for k, v in env.obs_dict.items()}
        resets = (vars(cls)["reset"] for cls in reversed(type(env).__mro__) if "reset" in vars(cls))
        plain = next(it for it in resets if not getattr(it, "__isabstractmethod__", False))
        return dict(plain(env))

    def step(self, action: Any) -> tuple[Any, ...]:
        """The observations, the reward and both flags. The task will reuse their memory."""
        torch, env = _load("torch"), self.env
        is_overdue, endings = env.reset_buf != 0, []

        def note_ending(env_ids: Any, *others: Any) -> None:
            # Most tasks reset a row in the step after its last, but AnymalTerrain in that one.
            if len(ids := env_ids[~is_overdue[env_ids]]):
                endings.append(self._ending(ids))

        with announcing(env, "reset_idx", note_ending):
            observations, reward, ended, extras = env.step(
                torch.as_tensor(action, device=env.rl_device)
            )
        self._has_stepped, self._fresh = True, torch.zeros_like(is_overdue)
        observations, done = dict(observations), ended != 0
        truncated = done & (extras.get("time_outs", 0) != 0)
        for rows, last, is_late in endings:
            self._fresh |= rows & done.to(rows.device)
            ids = (rows & self._fresh).nonzero().flatten().to(done.device)
            for name, value in observations.items():
                observations[name] = value.index_copy(0, ids, last[name][ids])
            truncated[ids] |= is_late.to(done.device)[ids]
            env.reset_buf[self._fresh] = 0
        return observations, reward, done & ~truncated, truncated

    def _ending(self, ids: Any) -> tuple[Any, dict[str, Any], Any]:
        """The mask of rows about to be reset, the observations, and which rows are out of time."""
        torch, env = _load("torch"), self.env
        with preserving([env], env.num_envs):
            self._compute_observations()
            last = {name: value.clone() for name, value in self._observations().items()}
        rows = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        rows[ids] = True
        return rows, last, env.progress_buf >= getattr(env, "max_episode_length", math.inf) - 1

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
