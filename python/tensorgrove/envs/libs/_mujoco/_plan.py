"""The description of a task for C++, and the check of it against the installed simulator."""

from __future__ import annotations

import abc
import ctypes
import functools
import importlib
import math
from _ctypes import CFuncPtr
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy

from tensorgrove import _C
from tensorgrove.envs.libs._mujoco._guards import Guards, UnsupportedError

_DATA_ARRAYS = (
    *("qpos", "qvel", "ctrl", "xpos", "xipos", "xmat", "site_xpos", "cinert", "cvel"),
    *("cfrc_ext", "qfrc_actuator", "qfrc_constraint", "sensordata"),
)
_FUNCTIONS = {name: getattr(numpy, name) for name in ("exp", "log", "log1p", "sin", "cos")}
# How far each trial of the check starts from the model's first pose. The later ones have fallen.
_SPREADS = (0.01, 0.1, 0.2, 0.3, 0.3)
# Whether C++ agreed with the simulator, for each configuration that has been checked.
_agrees: dict[tuple[Any, ...], bool] = {}


def _mujoco() -> Any:
    return importlib.import_module("mujoco")


@functools.cache
def _find_symbol(name: str) -> int:
    """Its address in the library that MuJoCo's bindings have loaded, or 0."""
    library = ctypes.CDLL(_mujoco()._functions.__file__)
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


@functools.cache
def _callback_names() -> list[str]:
    return [name.removeprefix("get_") for name in dir(_mujoco()) if name.startswith("get_mjcb_")]


@dataclass
class Simulation:
    """What the compiled step needs to know of a task.

    Args:
        name: the task, as C++ knows it.
        model: an MjModel, and `data` is its MjData.
        settings: the task's weights, ranges and options, and positions in the model.
        sequence: the calls of MuJoCo that make a step, in which there are `substeps` time steps.
        action_format: the dtype of an action, as a character. Other actions go to Python.
        observation: a flat array that each step fills.
        result: what a step returns. C++ puts the reward, `terminated` and `truncated` in it, from
            `reward_position` on.
        counters: an object, its attribute that counts steps, and the count that truncates.
        conditions: objects and their attributes. A step goes to Python unless all are true.
        endings: the same, but all must be false, and a truncation makes them true.
        warnings: the addresses of MuJoCo's counts of warnings. If a step raises any of those,
            `report_warnings` is called with the counts from before it.
    """

    name: str
    model: Any
    data: Any
    settings: dict[str, Any]
    sequence: Literal["plain", "with_forces", "interleaved"]
    substeps: int
    action_format: Literal["f", "d"]
    observation: Any
    result: tuple[Any, ...]
    reward_position: int
    counters: Sequence[tuple[object, str, float]]
    conditions: Sequence[tuple[object, str]] = ()
    endings: Sequence[tuple[object, str]] = ()
    warnings: Sequence[int] = ()
    report_warnings: Callable[[list[int]], None] | None = None
    arrays: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        mujoco = _mujoco()
        if type(self.substeps) not in (int, numpy.int64):
            raise UnsupportedError("the number of time steps in a step is not an integer")
        if type(self.data) is not mujoco.MjData or self.data.model is not self.model:
            raise UnsupportedError("its data were not made from its model")
        self.arrays = {name: getattr(self.data, name) for name in _DATA_ARRAYS}
        self.arrays["body_mass"] = self.model.body_mass
        self.options = self.model.opt
        self.functions, self.find_symbol, self.error = _FUNCTIONS, _find_symbol, mujoco.FatalError
        self.runge_kutta = int(mujoco.mjtIntegrator.mjINT_RK4)

    def configuration(self) -> tuple[Any, ...]:
        """What decides which formulas run. The exact weights do not."""
        signs = tuple((name, (x > 0, x < 0)) for name, x in self.settings.items())
        sizes = tuple(array.size for array in (self.observation, *self.arrays.values()))
        owners = tuple(type(entry[0]) for entry in (*self.counters, *self.conditions))
        return self.name, self.sequence, self.options.integrator, signs, sizes, owners


class Library(abc.ABC):
    """The tasks of Gymnasium, or of DM Control."""

    @abc.abstractmethod
    def describe(self, env: Any, guards: Guards) -> Simulation:
        """Raises UnsupportedError unless C++ can do what `env.step` does."""

    @abc.abstractmethod
    def stand_in(self, env: Any) -> Any:
        """A copy that shares the model, and can be stepped with no effect on `env`."""

    @abc.abstractmethod
    def step(self, env: Any, action: Any) -> Sequence[Any]:
        """The simulator's own observation, reward, `terminated` and `truncated`."""


@dataclass(frozen=True)
class Plan:
    """How `simulator` is stepped while `guards` hold: by `simulation`, or else in Python."""

    simulator: Any
    guards: Guards
    simulation: Simulation | None = None
    obstacle: str = ""


def shallow_copy(instance: Any, **changes: Any) -> Any:
    """Unlike `copy.copy`, it runs none of the class's code."""
    other = object.__new__(type(instance))
    vars(other).update(vars(instance), **changes)
    return other


def _guard_engine(guards: Guards) -> None:
    mujoco = _mujoco()
    for name in ("mj_step", "mj_step1", "mj_step2", "mj_rnePostConstraint"):
        guards.function(mujoco, name, mujoco._functions)
    for name in _callback_names():
        is_set = not _find_symbol(name) or guards.pointer(_find_symbol(name))
        # The bindings install a clock of their own, which is safe on any thread.
        if mujoco.get_mjcb_time() is not None if name == "mjcb_time" else is_set:
            raise UnsupportedError(f"MuJoCo's callback {name} is set")
    # The exception of a Python handler can end the process unless MuJoCo's bindings made the call.
    # One made with ctypes, as dm_control's is, never lets an exception out.
    for name in ("mju_user_warning", "mju_user_malloc", "mju_user_free"):
        if _find_symbol(name):
            guards.pointer(_find_symbol(name))
        handler = getattr(mujoco, f"get_{name}", lambda: None)()
        if handler is not None and not isinstance(handler, CFuncPtr):
            raise UnsupportedError(f"MuJoCo's handler {name} is a Python function")


def _as_bytes(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {name: _as_bytes(value) for name, value in values.items()}
    return numpy.asarray(values, dtype=numpy.float64).tobytes()


def _play_trials(simulation: Simulation, step: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """Two steps from each of some states. In the last trial they reach the time limit."""
    mujoco, model, data = _mujoco(), simulation.model, simulation.data
    random, record = numpy.random.default_rng(0), list[Any]()
    for trial, spread in enumerate(_SPREADS, 1):
        mujoco.mj_resetData(model, data)
        data.qpos += random.uniform(-spread, spread, model.nq)
        data.qvel = random.uniform(-spread, spread, model.nv) * 40
        mujoco.mj_forward(model, data)
        for owner, name in simulation.conditions:
            setattr(owner, name, True)
        for steps_left in (2, 1):
            for owner, name in simulation.endings:
                setattr(owner, name, False)
            for owner, name, limit in simulation.counters:
                is_near_limit = trial == len(_SPREADS) and math.isfinite(limit)
                setattr(owner, name, math.ceil(limit) - steps_left if is_near_limit else 0)
            action = random.uniform(-1, 1, model.nu).astype(simulation.action_format)
            record += map(_as_bytes, (*step(action), *simulation.arrays.values()))
            record += (getattr(owner, name) for owner, name, _ in simulation.counters)
            record += (getattr(owner, name) for owner, name in simulation.endings)
    return record


def _check(library: Library, env: Any, simulation: Simulation) -> None:
    """Compares C++ with the simulator, bit for bit, on a copy of `env`."""
    key = simulation.configuration()
    if key not in _agrees:
        stand_in = library.stand_in(env)
        copied = library.describe(stand_in, Guards())
        at = copied.reward_position
        ours = _play_trials(copied, lambda it: _C.step_mujoco_task(copied, it)[at - 1 : at + 3])
        _agrees[key] = ours == _play_trials(copied, functools.partial(library.step, stand_in))
    if not _agrees[key]:
        raise UnsupportedError("the installed simulator gives other results than the compiled step")


def make_plan(library: Library, env: Any) -> Plan:
    guards = Guards()
    try:
        _guard_engine(guards)
        simulation = library.describe(env, guards)
        _check(library, env, simulation)
    except UnsupportedError as error:
        return Plan(env, guards, obstacle=str(error))
    except Exception as error:
        # The simulator's own step then works, or raises its own error.
        return Plan(env, guards, obstacle=f"the check of the compiled step raised {error!r}")
    return Plan(env, guards, simulation)
