"""The DeepMind Control Suite, and other environments made with dm_control."""

from __future__ import annotations

import functools
import importlib
import math
import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy
import torch
from typing_extensions import Self

from tensorgrove import NestedKey
from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import (
    Adapter,
    TaskNames,
    flag_specs,
    take_options,
    threaded_batch,
    unknown_task,
)
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import dtype_of
from tensorgrove.envs.libs._gl import choose_backend, load_triton_first
from tensorgrove.envs.libs._mujoco._dm_control import plan_dm_control
from tensorgrove.specs import Bounded, Categorical, Composite, OneHot, TensorSpec, Unbounded

__all__ = ["DMControlEnv", "DMControlWrapper"]

# What `_restart` and `_simulate` return, by position.
_SIMULATOR, _OBSERVATION, _REWARD, _TERMINATED, _TRUNCATED = range(5)
_ESCAPE = "quadruped escape"
_LAST = 2  # dm_env.StepType.LAST


def _import(name: str) -> Any:
    require("dm_control", feature="DM Control", package='"tensorgrove[dm-control]"')
    if "MUJOCO_GL" in os.environ:
        load_triton_first()
    with warnings.catch_warnings():
        # It looks for a display even if nothing is to be rendered.
        warnings.filterwarnings("ignore", module="glfw")
        return importlib.import_module(f"dm_control.{name}")


def _prepare_rendering(user: str = "from_pixels") -> None:
    backend = choose_backend(user)
    renderers = _import("_render")
    # It picks a backend when it is imported, which may have been before the choice.
    if backend in ("osmesa", "egl") and backend != renderers.BACKEND:
        importlib.reload(renderers)


def _claim_context(physics: Any) -> None:
    """dm_control remembers which OpenGL context is current, but another library may change that."""
    context = physics.contexts.gl
    with context.make_current() as thread:
        thread.call(context._platform_make_current)


def _render(env: Any, /, **options: Any) -> Any:
    _claim_context(env.physics)
    return env.physics.render(**options)


@functools.cache
def _rendering() -> weakref.WeakSet[Adapter]:
    """The environments that hold an OpenGL context, which are closed at exit.

    dm_control's own `atexit` hook runs after its rendering threads have gone, and so fails loudly.
    """
    envs = weakref.WeakSet[Adapter]()

    def close() -> None:
        for env in [*envs]:
            env.close()

    threading._register_atexit(close)  # type: ignore[attr-defined]
    return envs


def _tasks() -> dict[str, list[str]]:
    suite, tasks = _import("suite"), dict[str, list[str]]()
    for domain, task in (*suite.BENCHMARKING, *suite.EXTRA):
        tasks.setdefault(domain, []).append(task)
    return tasks


def _spec_of(array: Any) -> TensorSpec:
    if isinstance(array, Mapping):
        return Composite({name: _spec_of(item) for name, item in array.items()})
    shape, dtype = array.shape or (1,), dtype_of(array)
    if hasattr(array, "num_values"):
        return Categorical(array.num_values, dtype=dtype)
    if not hasattr(array, "minimum"):
        return Unbounded(shape, dtype=dtype)
    low, high = (numpy.broadcast_to(side, shape).copy() for side in (array.minimum, array.maximum))
    return Bounded(low, high, dtype=dtype)


class DMControlWrapper(Adapter):
    """An environment of dm_control. Its observations keep their names, and a scalar has shape [1].

    Args:
        env: one from `dm_control.suite` or `dm_control.composer`, which may be wrapped.
        from_pixels: add a rendering as "pixels". No display is needed.
        pixels_only: with `from_pixels`, leave out its own observations.
        camera_id: the number or the name of the camera.
        render_kwargs: more arguments of `physics.render`, such as `height` and `width`.
        frame_skip: repeat each action this often, or until the episode ends, and sum the rewards.
    """

    libname = "dm_control"
    git_url = "https://github.com/google-deepmind/dm_control"
    available_envs = TaskNames(lambda: _tasks().items())

    def __init__(
        self,
        env: Any,
        *,
        from_pixels: bool = False,
        pixels_only: bool = False,
        camera_id: int | str = 0,
        render_kwargs: Mapping[str, Any] | None = None,
        frame_skip: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not all(hasattr(env, name) for name in ("physics", "task", "observation_spec")):
            raise TypeError(
                f"DMControlWrapper needs an environment of dm_control, got {type(env).__name__}. "
                "To make one by name, use DMControlEnv."
            )
        if self.batch_size:
            raise ValueError(
                f"DM Control has no batch size, got {list(self.batch_size)}. Try num_workers."
            )
        self._env = env
        if self._uploads_terrain:
            _prepare_rendering(_ESCAPE)
            _rendering().add(self)
        self.from_pixels, self.pixels_only, self.frame_skip = from_pixels, pixels_only, frame_skip
        self.render_kwargs = {"camera_id": camera_id, **(render_kwargs or {})}

        action = env.action_spec()
        is_choice = hasattr(action, "num_values")
        self._is_scalar = not is_choice and not action.shape
        self.action_spec = (
            OneHot(action.num_values, dtype=torch.int64) if is_choice else _spec_of(action)
        )
        self.reward_spec = _spec_of(env.reward_spec())
        self.full_done_spec = flag_specs((1,))
        self.observation_spec, observations = self._observations()
        outputs: dict[NestedKey, Output | Route] = {
            **observations,
            # A step after the last one starts a new episode, and has no reward.
            "reward": Output((_REWARD,), optional=True),
            "terminated": (_TERMINATED,),
            "truncated": (_TRUNCATED,),
        }
        self._connect(outputs, {"action": Input()}, frame_skip=frame_skip)

    @property
    def _uploads_terrain(self) -> bool:
        """Whether each reset needs OpenGL, as that of quadruped escape does."""
        return any(base.__name__ == "Escape" for base in type(self._env.task).__mro__)

    def _observations(self) -> tuple[Composite, dict[NestedKey, Route]]:
        own = _spec_of(self._env.observation_spec())
        routes: dict[NestedKey, Route]
        if isinstance(own, Composite):
            spec, keys = own, own.keys(True, True)
            routes = {k: (_OBSERVATION, *((k,) if isinstance(k, str) else k)) for k in keys}
        else:
            spec, routes = Composite(observation=own), {"observation": (_OBSERVATION,)}
        if not self.from_pixels:
            return spec, routes
        if "pixels" not in routes:
            _prepare_rendering()
            render = functools.partial(_render, **self.render_kwargs)
            spec["pixels"] = _spec_of(render(self._env))
            routes["pixels"] = (_SIMULATOR, render)
        _rendering().add(self)
        if self.pixels_only:
            return Composite(pixels=spec["pixels"]), {"pixels": routes["pixels"]}
        return spec, routes

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        if self._uploads_terrain:
            _claim_context(self._env.physics)
        return self._env, self._env.reset(**kwargs).observation, None, False, False

    def _simulate(self, *inputs: Any) -> Any:
        env, (action,) = self._env, inputs
        kind, reward, discount, observation = env.step(action[0] if self._is_scalar else action)
        if kind != _LAST:
            return env, observation, reward, False, False
        # The time limit is the one ending that leaves the future undiscounted.
        is_cut_short = math.isclose(discount, 1)
        return env, observation, reward, not is_cut_short, is_cut_short

    def _plan_steps(self) -> object:
        is_own = getattr(self._simulate, "__func__", None) is DMControlWrapper._simulate
        return plan_dm_control(self._env) if is_own else None

    def _set_seed(self, seed: int | None) -> None:
        if seed is None:
            return
        env = self._env
        (env.random_state if hasattr(env, "random_state") else env.task.random).seed(seed)
        # TorchRL resets too, so a seed gives the same episodes in both.
        env.reset()
        self._has_been_reset = True

    def _release(self) -> None:
        super()._release()
        if self.from_pixels or self._uploads_terrain:
            _claim_context(physics := self._env.physics)
            # `free` would drop the simulation's data too. The contexts come back on their next use.
            with physics._contexts_lock:
                physics._free_rendering_contexts()


class DMControlEnv(DMControlWrapper):
    """A task of the suite by name, such as `("cheetah", "run")`. See DMControlWrapper.

    Other keyword arguments, such as `time_limit`, go to the task.

    Args:
        num_envs: the result is a ThreadedEnv of that many such environments.
        num_threads: with `num_envs`, the threads of that batch. The default is 1.
        num_workers: above 1, the result is a ParallelEnv of that many such environments.
    """

    _takes_num_workers = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "num_envs" in kwargs:
            return threaded_batch(cls, *args, **kwargs)  # type: ignore[return-value]
        return super().__new__(cls, *args, **kwargs)

    def __init__(self, env_name: str, task_name: str, **kwargs: Any) -> None:
        options = take_options(kwargs, "from_pixels", "pixels_only", "camera_id", "render_kwargs")
        if options.get("from_pixels"):
            _prepare_rendering()
        elif (env_name, task_name) == ("quadruped", "escape"):
            _prepare_rendering(_ESCAPE)
        tasks = _tasks()
        if env_name not in tasks:
            raise RuntimeError(unknown_task("DM Control", env_name, tasks))
        if task_name not in tasks[env_name]:
            raise RuntimeError(unknown_task(f"DM Control's {env_name}", task_name, tasks[env_name]))
        super().__init__(_import("suite").load(env_name, task_name, task_kwargs=kwargs), **options)
        self.env_name, self.task_name = env_name, task_name

    def extra_repr(self) -> str:
        return f"env={self.env_name}, task={self.task_name}, {super().extra_repr()}"
