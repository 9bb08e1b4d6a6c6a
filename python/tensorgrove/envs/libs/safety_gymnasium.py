"""Safety-Gymnasium: Gymnasium's interface, with a cost beside the reward."""

from __future__ import annotations

from typing import Any

import torch

from tensorgrove import NestedKey
from tensorgrove.envs._adapters._adapter import flag_specs, take_options
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import box_spec
from tensorgrove.envs.libs._groups import leaves
from tensorgrove.envs.libs._subprocess.safety_driver import SafetyDriver
from tensorgrove.envs.libs._subprocess_adapter import (
    DriverAdapter,
    Interpreter,
    driver_of,
    launched,
    task_names,
)
from tensorgrove.specs import Bounded, Composite, Unbounded

__all__ = ["SafetyGymnasiumEnv", "SafetyGymnasiumWrapper"]


class SafetyGymnasiumWrapper(DriverAdapter):
    """An environment of Safety-Gymnasium. Each step's cost is the observation "cost".

    Args:
        env: what `safety_gymnasium.make` returns. Keyword arguments of `reset` are passed to it.
        categorical_action_encoding: accepted for compatibility. All its actions are continuous.
        from_pixels: add its rendering as "pixels". It must have `render_mode="rgb_array"`.
        pixels_only: with `from_pixels`, leave out its own observation.
        frame_skip: repeat each action this often, or until the episode ends. Rewards and costs
            are summed.
    """

    libname = "safety-gymnasium"
    git_url = "https://github.com/PKU-Alignment/safety-gymnasium"
    available_envs = task_names(SafetyDriver)

    def __init__(
        self,
        env: Any,
        categorical_action_encoding: bool = False,
        *,
        from_pixels: bool = False,
        pixels_only: bool = False,
        frame_skip: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._attach(driver_of(SafetyDriver, env, "step", "observation_space", "action_space"))
        self.from_pixels, self.pixels_only, self.frame_skip = from_pixels, pixels_only, frame_skip
        observed, action = self._driver.spaces()
        specs = Composite(cost=Unbounded((), dtype=torch.float64))
        outputs: dict[NestedKey, Output | Route] = {}
        if not (from_pixels and pixels_only):
            for path, bounds in leaves(observed):
                specs[path or "observation"] = box_spec(*bounds)
                outputs[path or "observation"] = (0, *path)
        if from_pixels:
            self._driver.reset({})
            specs["pixels"] = Bounded(0, 255, self._driver.frame().shape, dtype=torch.uint8)
            outputs["pixels"] = (self._frame,)
        self.observation_spec = specs
        self.action_spec = box_spec(*action)
        self.reward_spec = Unbounded((1,), dtype=torch.float32)
        self.full_done_spec = flag_specs((1,))
        outputs |= {"reward": (1,), "cost": Output((2,), summed=True)}
        outputs |= {"terminated": (3,), "truncated": (4,)}
        self._connect(outputs, {"action": Input()}, frame_skip=frame_skip)

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        return self._driver.reset(kwargs)

    def _frame(self, outcome: Any) -> Any:
        return self._driver.frame()

    def _set_seed(self, seed: int | None) -> None:
        # Like Gymnasium, it is seeded through a reset.
        self._driver.reset({"seed": seed})
        self._has_been_reset = True


class SafetyGymnasiumEnv(SafetyGymnasiumWrapper):
    """A task of Safety-Gymnasium made by name. See SafetyGymnasiumWrapper for the options.

    Other keyword arguments go to `safety_gymnasium.make`.

    Args:
        python: the interpreter to run the simulator in, which needs only Safety-Gymnasium. The
            default is `TENSORGROVE_SAFETY_GYMNASIUM_PYTHON`, and without that this process.
        num_workers: above 1, the result is a ParallelEnv of that many such environments.
    """

    _takes_num_workers = True

    def __init__(
        self,
        env_name: str,
        *,
        python: Interpreter = None,
        categorical_action_encoding: bool = False,
        from_pixels: bool = False,
        pixels_only: bool = True,
        **kwargs: Any,
    ) -> None:
        own = take_options(kwargs)
        if from_pixels:
            kwargs.setdefault("render_mode", "rgb_array")
        renders = kwargs.get("render_mode") is not None or "Vision" in str(env_name)
        with launched(SafetyDriver, python, env_name, kwargs, renders=renders) as driver:
            super().__init__(driver, from_pixels=from_pixels, pixels_only=pixels_only, **own)
        self._launch = (SafetyDriver, python, env_name, kwargs), {"renders": renders}
        self.env_name = env_name
