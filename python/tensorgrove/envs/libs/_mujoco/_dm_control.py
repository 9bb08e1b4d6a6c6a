"""The cartpole, cheetah, hopper and walker of the DeepMind Control Suite."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from tensorgrove.envs.libs._mujoco._guards import (
    Guards,
    UnsupportedError,
    checked_number,
    is_exactly,
)
from tensorgrove.envs.libs._mujoco._plan import Library, Plan, Simulation, make_plan, shallow_copy


class _Domain(NamedTuple):
    """The class of a domain's tasks, and the names that their steps read."""

    task: str
    attributes: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    joints: tuple[str, ...] = ()
    bodies: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()


_SPEED = "torso_subtreelinvel"
_DOMAINS = {
    "cartpole": _Domain(
        "Balance", ("_sparse", "_CART_RANGE", "_ANGLE_COSINE_RANGE"), joints=("slider",)
    ),
    "cheetah": _Domain("Cheetah", constants=("_RUN_SPEED",), sensors=(_SPEED,)),
    "hopper": _Domain(
        "Hopper",
        ("_hopping",),
        ("_STAND_HEIGHT", "_HOP_SPEED"),
        bodies=("torso", "foot"),
        sensors=(_SPEED, "touch_toe", "touch_heel"),
    ),
    "walker": _Domain(
        "PlanarWalker", ("_move_speed",), ("_STAND_HEIGHT",), bodies=("torso",), sensors=(_SPEED,)
    ),
}
# All that a step of any of the tasks calls.
_TASK_METHODS = (
    *("before_step", "after_step", "get_observation", "get_reward", "_get_reward"),
    "get_termination",
)
_PHYSICS_METHODS = (
    *("step", "_step_with_up_to_date_position_velocity", "check_invalid_state", "set_control"),
    *("model", "data", "named", "control", "velocity", "speed", "height", "touch", "orientations"),
    *("cart_position", "angular_vel", "pole_angle_cosine", "bounded_position"),
    *("torso_upright", "torso_height", "horizontal_velocity"),
)
_CONTROL = "dm_control.rl.control"


def _domain_of(task: Any) -> str | None:
    name = type(task).__module__.removeprefix("dm_control.suite.")
    is_known = name in _DOMAINS and is_exactly(
        task, f"dm_control.suite.{name}", _DOMAINS[name].task
    )
    return name if is_known else None


def _settings(domain: _Domain, task: Any, model: Any, guards: Guards) -> dict[str, Any]:
    module, settings = sys.modules[type(task).__module__], dict[str, Any]()
    for name in ("tolerance", "_sigmoids"):
        guards.function(guards.member(module, "rewards"), name)
    for name in domain.attributes:
        settings |= guards.setting(task, name)
    for name in domain.constants:
        settings[name.strip("_").lower()] = checked_number(name, guards.member(module, name))
    settings |= {name: int(model.joint(name).qposadr[0]) for name in domain.joints}
    settings |= {name: model.body(name).id for name in domain.bodies}
    return settings | {name: int(model.sensor(name).adr[0]) for name in domain.sensors}


def _observation_buffer(env: Any, guards: Guards) -> tuple[Any, dict[str, Any]]:
    """A flat array for the observation, and its parts by name."""
    sizes = {name: part.size for name, part in env.task.get_observation(env.physics).items()}
    flat = numpy.zeros(sum(sizes.values()))
    if guards.attribute(env, "_flat_observation"):
        guards.function(sys.modules[_CONTROL], "flatten_observation")
        return flat, {sys.modules[_CONTROL].FLAT_OBSERVATION_KEY: flat}
    parts = numpy.split(flat, numpy.cumsum([*sizes.values()])[:-1])
    return flat, dict(zip(sizes, parts, strict=True))


def _report_warnings(physics: Any, counts: Any, before: list[int]) -> None:
    """Shows dm_control the counts rising, so that it raises or logs as it would have."""
    after = counts.copy()
    counts[:] = before
    with physics.check_invalid_state():
        counts[:] = after


class _DMControl(Library):
    def describe(self, env: Any, guards: Guards) -> Simulation:
        guards.watch(env)
        if not is_exactly(env, _CONTROL, "Environment"):
            raise UnsupportedError(f"{type(env).__name__} is not dm_control's own Environment")
        task, physics = guards.attribute(env, "_task"), guards.attribute(env, "_physics")
        name = _domain_of(task)
        if name is None or not is_exactly(physics, type(task).__module__, "Physics"):
            raise UnsupportedError("its task or its physics is not the suite's own")
        guards.methods(env, ["step"])
        guards.methods(task, _TASK_METHODS)
        guards.methods(physics, _PHYSICS_METHODS)
        if guards.attribute(task, "_visualize_reward"):
            raise UnsupportedError("it shows the reward in the model's colours")
        model, data = physics.model.ptr, guards.attribute(physics, "_data").ptr
        flat, parts = _observation_buffer(env, guards)
        limit = checked_number("its limit", guards.attribute(env, "_step_limit"))
        counts = data.warning.number
        if counts.dtype != numpy.intc:
            raise UnsupportedError("MuJoCo's counts of warnings have an unknown type")
        return Simulation(
            name,
            model,
            data,
            _settings(_DOMAINS[name], task, model, guards),
            sequence="interleaved" if guards.attribute(physics, "legacy_step") else "plain",
            substeps=guards.attribute(env, "_n_sub_steps"),
            action_format="d",
            observation=flat,
            result=(env, parts, None, None, None),
            reward_position=2,
            counters=[(env, "_step_count", limit)],
            endings=[(env, "_reset_next_step")],
            warnings=[counts.ctypes.data + at * counts.strides[0] for at in range(len(counts))],
            report_warnings=functools.partial(_report_warnings, physics, counts),
        )

    def stand_in(self, env: Any) -> Any:
        physics = env.physics.copy(share_model=True)
        physics.legacy_step = env.physics.legacy_step
        return shallow_copy(env, _physics=physics, _task=shallow_copy(env.task))

    def step(self, env: Any, action: Any) -> Sequence[Any]:
        result = env.step(action)
        is_last, is_discounted = result.last(), result.discount != 1
        ends = is_last and is_discounted, is_last and not is_discounted
        return result.observation, result.reward, *ends


def plan_dm_control(env: Any) -> Plan | None:
    """None unless `env` has one of the tasks."""
    return make_plan(_DMControl(), env) if _domain_of(env.task) else None
