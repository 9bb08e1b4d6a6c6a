"""The tasks of IsaacGymEnvs, each a batch in one simulation."""

from __future__ import annotations

import operator
from typing import Any

import torch

from tensorgrove import NestedKey
from tensorgrove._typing import DeviceLike
from tensorgrove.envs._adapters._adapter import flag_specs, take_options, usable_device
from tensorgrove.envs._adapters._ports import Input, Route
from tensorgrove.envs._adapters._spaces import box_spec
from tensorgrove.envs.libs._subprocess.isaacgym_driver import IsaacGymDriver
from tensorgrove.envs.libs._subprocess_adapter import (
    DriverAdapter,
    Interpreter,
    driver_of,
    launched,
    task_names,
)
from tensorgrove.specs import Bounded, Composite, Unbounded

__all__ = ["IsaacGymEnv", "IsaacGymWrapper"]


class IsaacGymWrapper(DriverAdapter):
    """A task of IsaacGymEnvs, with the batch size `[num_envs]`. Its flags have that shape too.

    Args:
        env: what `isaacgymenvs.make` returns.
        from_pixels: add the viewer's picture as "pixels", the same for every row.
        frame_skip: repeat each action this often, or until a row is done, and sum the rewards.
        device: where outputs are put. The default is the task's `rl_device`.
    """

    libname = "isaacgym"
    git_url = "https://github.com/isaac-sim/IsaacGymEnvs"
    available_envs = task_names(IsaacGymDriver)

    def __init__(
        self,
        env: Any,
        *,
        from_pixels: bool = False,
        frame_skip: int = 1,
        device: DeviceLike | None = None,
        **options: Any,
    ) -> None:
        driver = driver_of(IsaacGymDriver, env, "reset_idx", "num_envs", "rl_device")
        super().__init__(device=driver.env.rl_device if device is None else device, **options)
        count, action, shapes = driver.describe()
        self._attach(driver, (count,))
        self.from_pixels, self.frame_skip = from_pixels, frame_skip
        specs = Composite(shape=(count,))
        outputs: dict[NestedKey, Route] = {}
        for name, shape in shapes.items():
            specs[name] = Unbounded(shape, dtype=torch.float32)
            outputs[name] = (0, name)
        if from_pixels:
            specs["pixels"] = Bounded(0, 255, (count, *driver.frame().shape), dtype=torch.uint8)
            outputs["pixels"] = (self._frames,)
        self.observation_spec = specs
        self.action_spec_unbatched = box_spec(*action)
        self.reward_spec = Unbounded((count, 1), dtype=torch.float32)
        self.full_done_spec = flag_specs((count,), batch_size=(count,))
        outputs |= {"reward": (1,), "terminated": (2,), "truncated": (3,)}
        self._connect(outputs, {"action": Input(as_tensor=True)}, frame_skip=frame_skip)

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        return self._driver.reset(rows, **kwargs)

    def _simulate(self, *inputs: Any) -> Any:
        return self._driver.step(inputs[0].detach())

    def _frames(self, outcome: Any) -> torch.Tensor:
        frame = torch.as_tensor(self._driver.frame())
        return frame.expand(*self.batch_size, *frame.shape)

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._driver.seed(seed)


class IsaacGymEnv(IsaacGymWrapper):
    """A task of IsaacGymEnvs made by name. See IsaacGymWrapper for the options.

    Other keyword arguments go to `isaacgymenvs.make`. Unless it is given a break flag, `rollout`
    resets the rows that are done and goes on.

    Args:
        task: its name. `env` is another word for it.
        device: of the simulation and of the outputs.
        headless: open no viewer. That is the default, unless `from_pixels` needs one.
        python: the interpreter to run the simulator in, which has IsaacGym and a torch of its own.
            The default is `TENSORGROVE_ISAACGYM_PYTHON`, and without that this process.
    """

    _batches_play_on = True

    def __init__(
        self,
        task: str | None = None,
        *,
        env: str | None = None,
        num_envs: int,
        device: DeviceLike,
        seed: int | None = None,
        headless: bool | None = None,
        from_pixels: bool = False,
        python: Interpreter = None,
        **kwargs: Any,
    ) -> None:
        if task is not None and env is not None:
            raise RuntimeError("`task` and `env` mean the same: give only one")
        if (name := env if task is None else task) is None:
            raise TypeError("IsaacGymEnv needs the name of a task")
        if operator.index(num_envs) < 1:
            raise ValueError(f"num_envs must be at least 1, got {num_envs}")
        own = take_options(kwargs)
        own["device"] = usable_device(device)
        place = str(torch.device(device))
        options = {
            "seed": seed,
            "num_envs": num_envs,
            "sim_device": place,
            "rl_device": place,
            "headless": not from_pixels if headless is None else headless,
        }
        if from_pixels:
            options |= {"virtual_screen_capture": True, "graphics_device_id": 0}
        with launched(IsaacGymDriver, python, name, options | kwargs) as driver:
            super().__init__(driver, from_pixels=from_pixels, **own)
        self.task = name
