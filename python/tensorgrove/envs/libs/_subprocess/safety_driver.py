"""Safety-Gymnasium's driver."""

from __future__ import annotations

import ctypes.util
import importlib
import os
import sys
from typing import Any

from .driver import Driver, bounds_of


class SafetyDriver(Driver):
    library = "Safety-Gymnasium"
    modules = ("safety_gymnasium",)
    package = '"tensorgrove[safety-gymnasium]" (Python 3.10 only)'
    variable = "TENSORGROVE_SAFETY_GYMNASIUM_PYTHON"

    def __init__(self, *, renders: bool = False) -> None:
        # MuJoCo picks its GL when it is imported, and by default one that needs a display.
        if renders and "mujoco" not in sys.modules and not os.environ.get("DISPLAY"):
            for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
                if ctypes.util.find_library(library):
                    os.environ.setdefault("MUJOCO_GL", backend)

    def names(self) -> list[str]:
        return sorted(importlib.import_module("safety_gymnasium.utils.registration").safe_registry)

    def make(self, name: str, options: dict[str, Any]) -> None:
        self.env = importlib.import_module("safety_gymnasium").make(name, **options)

    def spaces(self) -> tuple[Any, Any]:
        return bounds_of(self.env.observation_space), bounds_of(self.env.action_space)

    def reset(self, options: dict[str, Any]) -> tuple[Any, ...]:
        return self.env.reset(**options)[0], 0.0, 0.0, False, False

    def step(self, action: Any) -> tuple[Any, ...]:
        """The observation, the reward, the cost and both flags."""
        outcome = self.env.step(action)
        if len(outcome) == 6:
            return tuple(outcome[:5])
        observation, reward, terminated, truncated, info = outcome
        if "cost" not in info:
            raise TypeError("the simulator's step gave no cost. Without one, use GymWrapper.")
        return observation, reward, info["cost"], terminated, truncated

    def frame(self) -> Any:
        if getattr(self.env, "render_mode", None) != "rgb_array":
            raise ValueError('from_pixels needs an environment made with render_mode="rgb_array"')
        try:
            return self.env.render()
        except Exception as error:
            raise RuntimeError(
                f"Safety-Gymnasium could not render ({error}). It needs OpenGL: with no display, "
                "install OSMesa (libosmesa6) and set MUJOCO_GL=osmesa."
            ) from error
