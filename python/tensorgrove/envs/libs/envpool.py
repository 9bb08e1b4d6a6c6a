"""EnvPool's batches of environments, which are stepped by its own threads."""

from __future__ import annotations

import functools
import operator
import secrets
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey
from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import Adapter, TaskNames, flag_specs, unknown_task
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import kind_of, spec_of
from tensorgrove.envs.libs._groups import leaves
from tensorgrove.specs import Composite, TensorSpec, Unbounded

__all__ = ["MultiThreadedEnv", "MultiThreadedEnvWrapper"]

_WORTH_SHARING = 16384  # numbers in a batch of observations


def _import() -> Any:
    return require("envpool", feature="MultiThreadedEnv", package='"tensorgrove[envpool]"')


def _spec_of(space: Any) -> TensorSpec:
    spec = spec_of(space)
    # For "no bound" EnvPool gives C++'s numeric_limits::min, the least positive number.
    is_real = kind_of(space) == "Box" and space.dtype.kind == "f"
    if is_real and (space.low == numpy.finfo(space.dtype).tiny).all():
        return Unbounded(spec.shape, dtype=spec.dtype)
    return spec


def _first_choice(space: Any) -> int:
    return int(space.start) if kind_of(space) == "Discrete" else 0


def _spread(values: Any, rows: Any, size: int) -> Any:
    """The values of some rows in arrays for all of them."""
    if isinstance(values, dict):
        return {name: _spread(item, rows, size) for name, item in values.items()}
    spread = numpy.zeros((size, *values.shape[1:]), values.dtype)
    spread[rows] = values
    return spread


def _check_pool(env: Any) -> None:
    if not all(hasattr(env, name) for name in ("all_env_ids", "single_action_space")):
        raise TypeError(
            'MultiThreadedEnvWrapper needs a pool from envpool.make(..., env_type="gymnasium"), '
            f"got {type(env).__name__}. To make one by name, use MultiThreadedEnv."
        )
    if env.is_async:
        raise ValueError(
            f"a pool of {len(env)} with batch_size={env.config['batch_size']} is asynchronous, and "
            "returns its rows in any order. Leave batch_size out."
        )
    if (players := env.config["max_num_players"]) != 1:
        raise ValueError(f"only pools for one player are supported, and this has up to {players}")
    if kind_of(env.action_space) == "Dict" or _first_choice(env.action_space):
        raise ValueError(f"a pool with the action space {env.action_space} is not supported")


class MultiThreadedEnvWrapper(Adapter):
    """A pool, with the batch size `[num_envs]`. Rewards and flags have that shape too.

    A pool's seed is fixed, so `set_seed` replaces the pool with a new one like it.

    Args:
        env: a synchronous pool from `envpool.make(..., env_type="gymnasium")`.
    """

    libname = "envpool"
    git_url = "https://github.com/sail-sg/envpool"
    available_envs = TaskNames(lambda: sorted(_import().list_all_envs()))

    def __init__(self, env: Any, *, frame_skip: int = 1, **options: Any) -> None:
        _check_pool(env)
        super().__init__(**options)
        self._take_batch_size(shape := (len(env),))
        if frame_skip != 1:
            raise ValueError(
                "a pool skips frames itself, if its task can: give frame_skip to envpool.make, or "
                "in create_env_kwargs"
            )
        self._env, self.num_workers = env, len(env)

        observations = Composite()
        outputs: dict[NestedKey, Output | Route] = {
            "reward": (1,),
            "terminated": Output((2,), optional=True),
            "truncated": Output((3,), optional=True),
        }
        for path, space in leaves(env.observation_space):
            key, start = path or "observation", _first_choice(space)
            observations[key] = _spec_of(space)
            shift = [functools.partial(operator.add, -start)] if start else []
            outputs[key] = (0, *path, *shift)
        self.observation_spec = observations.expand(shape)
        action = _spec_of(env.action_space)
        self.action_spec = action.expand(*shape, *action.shape)
        self.reward_spec = Unbounded(shape, dtype=torch.float32)
        self.full_done_spec = flag_specs(shape, batch_size=shape)
        # Each of a pool's results has a buffer of its own, but small ones are quicker to copy.
        size = len(env) * sum(spec.shape.numel() for spec in observations.values(True, True))
        copies = size < _WORTH_SHARING
        self._connect(
            outputs, {"action": Input()}, copies=copies, direct_step="_env.step", needs_resets=True
        )

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        if rows is None:
            return self._env.reset(**kwargs)[0], None, None, None
        # This replaces the pool's own reset, which would ignore the next action.
        observation, info = self._env.reset(rows.numpy(force=True).nonzero()[0], **kwargs)
        return _spread(observation, info["env_id"], self.num_workers), None, None, None

    def _set_seed(self, seed: int | None) -> None:
        if seed is None:
            return
        # Row i is seeded with seed + i, which must fit 32 signed bits.
        self._make_pool(*self._recipe(), seed=seed % (2**31 - self.num_workers), env_seed=[])

    def _recipe(self) -> tuple[type, Any, dict[str, Any]]:
        rendering = {k: v for k, v in vars(self._env).items() if k.startswith("_render_")}
        return type(self._env), self._env.spec, rendering

    def _make_pool(self, kind: type, spec: Any, rendering: dict[str, Any], **changes: Any) -> None:
        self._env = kind(type(spec)(spec.config._replace(**changes)))
        vars(self._env).update(rendering)
        self._has_been_reset = False

    def _release(self) -> None:
        self._closed_pool = self._recipe()
        super()._release()
        # Its threads end only when it is destroyed.
        del self._env

    def _acquire(self) -> bool:
        # With the old seed it would play the same episodes again.
        seed = secrets.randbelow(2**31 - self.num_workers)
        self._make_pool(*vars(self).pop("_closed_pool"), seed=seed, env_seed=[])
        return True


class MultiThreadedEnv(MultiThreadedEnvWrapper):
    """A pool made by name. See MultiThreadedEnvWrapper.

    Args:
        num_workers: the number of environments.
        env_name: one of `available_envs`. A leading "ALE/" is dropped.
        create_env_kwargs: more arguments of `envpool.make`, such as `num_threads`.
    """

    def __init__(
        self,
        num_workers: int,
        env_name: str,
        *,
        create_env_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if operator.index(num_workers) < 1:
            raise ValueError(f"num_workers must be at least 1, got {num_workers}")
        envpool, name = _import(), env_name.removeprefix("ALE/")
        if name not in (known := envpool.list_all_envs()):
            raise ValueError(unknown_task("EnvPool", name, known))
        options = dict(create_env_kwargs or {})
        super().__init__(envpool.make(name, "gymnasium", num_envs=num_workers, **options), **kwargs)
        self.env_name, self.create_env_kwargs = name, options

    def extra_repr(self) -> str:
        return f"env={self.env_name}, {super().extra_repr()}"
