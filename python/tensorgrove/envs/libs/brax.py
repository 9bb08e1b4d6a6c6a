"""Brax: rigid bodies in JAX, with gradients."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import TaskNames, take_options, unknown_task
from tensorgrove.envs._adapters._spaces import Path
from tensorgrove.envs.libs._jax import JaxAdapter, import_jax
from tensorgrove.specs import Bounded, TensorSpec


def _brax_envs() -> Any:
    require("brax", feature="Brax's adapter", package='"tensorgrove[brax]"')
    return importlib.import_module("brax.envs")


def _for_one_row(env: Any) -> Any:
    """`env` without Brax's own resets, which lose the last observation and always start alike."""
    envs = _brax_envs()
    if not isinstance(env, envs.Env):
        raise TypeError(f"BraxWrapper needs a brax.envs.Env, got {type(env).__name__}")
    if isinstance(env, envs.training.AutoResetWrapper):
        env = env.env
    layer = env
    while isinstance(layer, envs.Wrapper):
        if isinstance(layer, envs.training.VmapWrapper):
            raise ValueError(
                "this Brax environment is batched: give batch_size to BraxWrapper only"
            )
        layer = layer.env
    return env


class BraxWrapper(JaxAdapter):
    """A Brax environment, batched by vmap. Its state lies under `"state"` and feeds the next step.

    A rollout of a batch resets finished rows and goes on, unless a break flag says otherwise.

    Args:
        requires_grad: gradients flow from each step's outputs to its action and state.
        frame_skip: repeat each action this often and sum the rewards. A row stops at its end.
        cache_clear_frequency: call `clear_cache` after every so many steps. The default is never.
        from_pixels: not supported. It and the options after it are accepted for compatibility.
    """

    libname = "brax"
    git_url = "https://github.com/google/brax"
    available_envs = TaskNames(lambda: _brax_envs()._envs)
    _batches_play_on = True

    def __init__(
        self,
        env: Any,
        categorical_action_encoding: bool = False,
        cache_clear_frequency: int | None = None,
        *,
        requires_grad: bool = False,
        frame_skip: int = 1,
        from_pixels: bool = False,
        pixels_only: bool = False,
        camera_id: int | str = 0,
        render_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if from_pixels:
            raise NotImplementedError("Brax's adapter has no pixels; use Brax's own render()")
        super().__init__(**options)
        env = _for_one_row(env)
        self._clears_every = 20 if cache_clear_frequency is True else cache_clear_frequency
        self._steps = 0
        spec = Bounded(-1, 1, (env.action_size,), dtype=torch.float32)
        action = (env.action_size,), import_jax().numpy.result_type(float)
        self._attach(env, spec, action, frame_skip=frame_skip, requires_grad=requires_grad)
        self._connect_leaves()

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow through steps."""
        return self._differentiates

    def clear_cache(self) -> None:
        """Frees all that JAX has compiled in this process. The next step compiles again."""
        import_jax().clear_caches()

    def _entries(self, result: Any) -> dict[str, Any]:
        entries = {"observation": result.obs, "state": result, "reward": result.reward}
        is_done = result.done != 0
        if "truncation" not in result.info:
            return {**entries, "terminated": is_done}
        is_cut = result.info["truncation"] != 0
        return {**entries, "terminated": is_done & ~is_cut, "truncated": is_cut}

    def _leaf_spec(self, path: Path, shape: tuple[int, ...], dtype: torch.dtype) -> TensorSpec:
        has_unit = path in (("state", "reward"), ("state", "done"))
        return super()._leaf_spec(path, (*shape, 1) if has_unit else shape, dtype)

    def _simulate(self, *inputs: Any) -> Any:
        arrays = super()._simulate(*inputs)
        if self._clears_every:
            self._steps += 1
            if self._steps % self._clears_every == 0:
                self.clear_cache()
        return arrays


_OWN_OPTIONS = (
    *("requires_grad", "categorical_action_encoding", "cache_clear_frequency"),
    *("from_pixels", "pixels_only", "camera_id", "render_kwargs"),
)


class BraxEnv(BraxWrapper):
    """A Brax environment made by name. See BraxWrapper for the options.

    Other keyword arguments, such as `backend`, go to Brax. With `num_workers` above 1, the result
    is a ParallelEnv of that many batches.
    """

    _takes_num_workers = True

    def __init__(self, env_name: str, **kwargs: Any) -> None:
        envs = _brax_envs()
        if env_name not in self.available_envs:
            raise KeyError(unknown_task("Brax", env_name, self.available_envs))
        options = take_options(kwargs, *_OWN_OPTIONS)
        super().__init__(envs.get_environment(env_name, **kwargs), **options)
        self.env_name = env_name
