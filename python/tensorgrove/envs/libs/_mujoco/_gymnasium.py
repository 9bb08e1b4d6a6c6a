"""Gymnasium's MuJoCo tasks."""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from typing import Any

import numpy

from tensorgrove.envs.libs._mujoco._guards import (
    Guards,
    UnsupportedError,
    checked_number,
    is_exactly,
)
from tensorgrove.envs.libs._mujoco._plan import Library, Plan, Simulation, make_plan, shallow_copy

_FILES = {
    "ant": "Ant",
    "half_cheetah": "HalfCheetah",
    "hopper": "Hopper",
    "humanoid": "Humanoid",
    "inverted_double_pendulum": "InvertedDoublePendulum",
    "inverted_pendulum": "InvertedPendulum",
    "swimmer": "Swimmer",
    "walker2d": "Walker2d",
}
# For each module, the task's name and version.
_TASKS = {
    f"gymnasium.envs.mujoco.{file}_{version}": (name, version)
    for file, name in _FILES.items()
    for version in ("v4", "v5")
}
# The wrappers that `gymnasium.make` adds, with the flags that show their one-time work is done.
_WRAPPERS = {
    "TimeLimit": (),
    "OrderEnforcing": ("_has_reset",),
    "PassiveEnvChecker": ("checked_step", "checked_data_reuse"),
}
# All that a step of any of the tasks calls or reads. Each task has some of them.
_METHODS = (
    *("step", "do_simulation", "_step_mujoco_simulation", "dt", "state_vector", "get_body_com"),
    *("_get_obs", "_get_rew", "control_cost", "contact_cost", "contact_forces", "healthy_reward"),
    *("is_healthy", "terminated"),
)
_SETTINGS = (
    *("_forward_reward_weight", "_ctrl_cost_weight", "_contact_cost_weight", "_healthy_reward"),
    *("_healthy_z_range", "_healthy_angle_range", "_healthy_state_range"),
    *("_contact_force_range", "_contact_cost_range"),
    *("_terminate_when_unhealthy", "_use_contact_forces"),
    "_exclude_current_positions_from_observation",
    *(
        f"_include_{name}_in_observation"
        for name in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    ),
)


def _task_of(env: Any) -> tuple[str, str] | None:
    module = type(env).__module__
    task = _TASKS.get(module)
    return task if task and is_exactly(env, module, f"{task[0]}Env") else None


def _settings(env: Any, guards: Guards) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in _SETTINGS:
        if hasattr(env, name):
            settings |= guards.setting(env, name)
            # Humanoid compares these with True by identity.
            if name.startswith("_include") and type(getattr(env, name)) is not bool:
                raise UnsupportedError(f"{name} is not a bool")
    if "ctrl_cost_weight" in settings:
        cost = settings["ctrl_cost_weight"] * numpy.float32(0.5)
        settings["ctrl_cost_is_float32"] = type(cost) is numpy.float32
    return settings


class _Gymnasium(Library):
    def describe(self, env: Any, guards: Guards) -> Simulation:
        counters, conditions = list[tuple[object, str, float]](), list[tuple[object, str]]()
        while (task := _task_of(env)) is None:
            kind = type(env).__name__
            guards.watch(env)
            if kind not in _WRAPPERS or not is_exactly(env, "gymnasium.wrappers.common", kind):
                raise UnsupportedError(f"{kind} is not a known wrapper")
            guards.methods(env, ["step"])
            conditions += [(env, flag) for flag in _WRAPPERS[kind] if flag in vars(env)]
            if kind == "TimeLimit":
                limit = checked_number("its limit", guards.attribute(env, "_max_episode_steps"))
                counters.append((env, "_elapsed_steps", limit))
            env = guards.attribute(env, "env")

        name, version = task
        guards.methods(env, _METHODS)
        if guards.attribute(env, "render_mode") == "human":
            raise UnsupportedError("it renders to a window at each step")
        model, data = guards.attribute(env, "model"), guards.attribute(env, "data")
        settings = _settings(env, guards)
        if name == "Ant":
            body = guards.attribute(env, "_main_body") if version == "v5" else "torso"
            settings["main_body"] = model.body(body).id
        if name == "Humanoid":
            guards.function(sys.modules[type(env).__module__], "mass_center")
        observation = numpy.zeros(guards.attribute(env, "observation_space").shape)
        return Simulation(
            f"{name}-{version}",
            model,
            data,
            settings,
            sequence="with_forces",
            substeps=guards.attribute(env, "frame_skip"),
            action_format="f",
            observation=observation,
            result=(observation, None, None, None, None),
            reward_position=1,
            counters=counters,
            conditions=conditions,
        )

    def stand_in(self, env: Any) -> Any:
        if _task_of(env):
            return shallow_copy(env, data=copy.copy(env.data))
        return shallow_copy(env, env=self.stand_in(env.env))

    def step(self, env: Any, action: Any) -> Sequence[Any]:
        result: Sequence[Any] = env.step(action)
        return result[:4]


def plan_gymnasium(env: Any) -> Plan | None:
    """None unless one of the tasks is under the wrappers of `env`."""
    return make_plan(_Gymnasium(), env) if _task_of(getattr(env, "unwrapped", None)) else None
