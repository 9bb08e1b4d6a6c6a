"""The choice between Gymnasium and legacy gym, and making their environments by name."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import multiprocessing
import os
from collections.abc import Callable, Container, Iterator
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy

from tensorgrove._base._optional import require
from tensorgrove._base._settings import _Setting
from tensorgrove.envs._libraries import has_module
from tensorgrove.envs.libs._gym_rendering import prepare_rendering

Backend = str | ModuleType | Callable[[], ModuleType]

# The setting is kept in the environment, where child processes find it.
_VARIABLE = "TENSORGROVE_GYM_BACKEND"


def load_backend(backend: Backend | None) -> ModuleType:
    """The module that `backend` stands for. None stands for the current setting."""
    if backend is None:
        only_gym = find_spec("gymnasium") is None and find_spec("gym") is not None
        backend = os.environ.get(_VARIABLE, "gym" if only_gym else "gymnasium")
    if isinstance(backend, str):
        backend = require(
            backend,
            feature="GymEnv",
            package='"tensorgrove[gym]"' if backend == "gymnasium" else None,
        )
    module = backend() if callable(backend) else backend
    if not isinstance(module, ModuleType) or not hasattr(module, "make"):
        raise TypeError(f'a backend is a module such as "gymnasium" or "gym", got {module!r}')
    return module


class set_gym_backend(_Setting):
    """The package from which GymEnv makes environments: a module, its name or a function for it.

    A context manager and a decorator, or `.set()` for good.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)

    @property
    def backend(self) -> ModuleType:
        """The package."""
        return load_backend(self.mode)

    def clone(self) -> set_gym_backend:
        """Another setter for the same package."""
        return type(self)(self.mode)

    def _read(self) -> str | None:
        return os.environ.get(_VARIABLE)

    def _write(self, value: Backend | None) -> None:
        if value is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = load_backend(value).__name__


def gym_backend(submodule: str | None = None) -> ModuleType:
    """The package that GymEnv uses, or a submodule of it. By default Gymnasium, if installed."""
    backend = load_backend(None)
    if submodule is None:
        return backend
    return importlib.import_module(f"{backend.__name__}.{submodule.lstrip('.')}")


def is_legacy(env: Any) -> bool:
    """Whether `env` is one of gym's. By name, so that gym is not imported."""
    return any(cls.__module__.partition(".")[0] == "gym" for cls in type(env).__mro__)


def skip_broken_checker(env: Any) -> None:
    """Gym's check of the first step uses a name that NumPy 2 lacks, so it would always raise."""
    while is_legacy(env) and not hasattr(numpy, "bool8"):
        if "checked_step" in vars(env):
            env.checked_step = True
        env = vars(env).get("env")


class _MemberWrapper:
    """Wraps one member of a vector environment, of either backend."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)


class CopyEnding(_MemberWrapper):
    """Copies an episode's last observation and info, which a same-step reset may overwrite."""

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, info = copy.deepcopy(observation), _copy_info(info)
        return observation, reward, terminated, truncated, info


def _copy_info(info: Any) -> Any:
    """Copies dicts, lists and arrays. Other objects may not allow it."""
    if isinstance(info, dict):
        return {key: _copy_info(value) for key, value in info.items()}
    return info.copy() if isinstance(info, (numpy.ndarray, list)) else info


class _RepeatAction(_MemberWrapper):
    """Frame skipping, since a vector environment cannot stop a row by itself."""

    def __init__(self, env: Any, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, ...]:
        total = 0.0
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _register_atari(name: str, registry: Container[str]) -> None:
    """Importing ale_py registers its games, under older names such as "Pong-v4" too."""
    is_atari = name.startswith("ALE/") or "NoFrameskip-" in name
    if is_atari or (name not in registry and ":" not in name and has_module("ale_py")):
        require("ale_py", feature=name, package='"tensorgrove[atari]"')


def _is_mujoco(library: ModuleType, name: str) -> bool:
    registered = library.envs.registry.get(name)
    return "gymnasium.envs.mujoco" in str(getattr(registered, "entry_point", ""))


@contextlib.contextmanager
def explaining_missing_packages(backend: str, name: str) -> Iterator[None]:
    """Gymnasium's message has the install command, but its class is no ImportError."""
    library = load_backend(backend)
    try:
        yield
    except library.error.DependencyNotInstalled as error:
        is_mujoco = _is_mujoco(library, name)
        advice = 'Install it with: pip install "tensorgrove[mujoco]"' if is_mujoco else error
        raise ImportError(f"{name} needs a package that is missing. {advice}") from error


def make_simulator(
    *,
    backend: str,
    name: str,
    num_envs: int,
    mode: str,
    frame_skip: int,
    renders: bool,
    options: dict[str, Any],
) -> tuple[Any, int]:
    """An environment or a vector of them, and how often its adapter must repeat each action."""
    library = load_backend(backend)
    _register_atari(name, library.envs.registry)
    options = {"disable_env_checker": True, **options}
    is_mujoco = _is_mujoco(library, name)
    if renders:
        options.setdefault("render_mode", "rgb_array")
        prepare_rendering(is_mujoco=is_mujoco)
    # Atari skips frames itself. MuJoCo's `frame_skip` is something else: its time step.
    own = getattr(library.envs.registry.get(name), "kwargs", ())
    if "frameskip" in own and "frameskip" not in options:
        options["frameskip"], frame_skip = frame_skip, 1
    if not num_envs:
        return library.make(name, **options), frame_skip
    opengl = is_mujoco and renders
    return _make_vector(library, name, num_envs, mode, frame_skip, options, uses_opengl=opengl), 1


def _make_vector(
    backend: ModuleType,
    name: str,
    size: int,
    mode: str,
    frame_skip: int,
    options: dict[str, Any],
    *,
    uses_opengl: bool,
) -> Any:
    """A vector environment of `size` members, each made with `options`."""
    if mode not in ("async", "sync"):
        raise ValueError(f'vectorization_mode must be "async" or "sync", got {mode!r}')
    if multiprocessing.current_process().daemon:
        mode = "sync"  # A daemon may have no children.
    wrappers = [functools.partial(_RepeatAction, times=frame_skip)] if frame_skip > 1 else []
    if not hasattr(backend, "make_vec"):
        # From Python 3.14 workers are not forks, so they lack what this process has registered.
        task = backend.envs.registry.get(name, name)
        # Gym always resets in the same step.
        return backend.vector.make(task, size, mode == "async", [*wrappers, CopyEnding], **options)
    vector_options: dict[str, Any] = {"autoreset_mode": "Disabled"}
    if mode == "async":
        # Shared memory does not hold every kind of space.
        vector_options["shared_memory"] = False
        if uses_opengl:
            # The fork of a process that has rendered hangs on its first frame.
            vector_options["context"] = "spawn"
    return backend.make_vec(name, size, mode, vector_options, wrappers, **options)
