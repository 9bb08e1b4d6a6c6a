"""The simulators that have adapters, and how to find and to install each."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec


def has_module(name: str) -> bool:
    """Whether it could be imported. It is not."""
    return sys.modules[name] is not None if name in sys.modules else find_spec(name) is not None


@dataclass(frozen=True)
class Library:
    """A simulator.

    Args:
        key: its name in `get_available_libraries()`.
        module: the module that shows it is installed, if that is not `key`.
        extra: the extra that installs it. Without one, the manual has a recipe.
        pythons: the versions that the extra is for, if not all.
        variable: an environment variable that may name another interpreter that has it.
    """

    title: str
    adapter: str
    key: str
    module: str | None = None
    extra: str | None = None
    pythons: str | None = None
    variable: str | None = None

    @property
    def interpreter(self) -> str | None:
        """The other interpreter, if there is one. It is not run, so it is taken on trust."""
        return shutil.which(os.environ.get(self.variable, "")) if self.variable else None

    @property
    def is_installed(self) -> bool:
        return has_module(self.module or self.key) or self.interpreter is not None

    @property
    def instructions(self) -> str:
        recipe = "follow docs/simulators.md"
        if self.variable:
            recipe += f", and set {self.variable}"
        if not self.extra:
            return recipe
        command = f'pip install "tensorgrove[{self.extra}]"'
        if self.pythons:
            command += f" on Python {self.pythons}"
        return f"{command}, or {recipe}" if self.variable else command


LIBRARIES = (
    Library("Gymnasium", "GymEnv", "gymnasium", extra="gym"),
    Library("Gymnasium: MuJoCo", "GymEnv", "mujoco", extra="mujoco"),
    Library("Gymnasium: Atari", "GymEnv", "gym[atari]", module="ale_py", extra="atari"),
    Library("Brax", "BraxEnv", "brax", extra="brax", pythons="3.11 or later"),
    Library("DM Control", "DMControlEnv", "dm_control", extra="dm-control"),
    Library("EnvPool", "MultiThreadedEnv", "envpool", extra="envpool", pythons="3.11 or later"),
    Library("Genesis", "GenesisEnv", "genesis", extra="genesis", pythons="3.12 to 3.14"),
    Library("IsaacGym", "IsaacGymEnv", "isaacgym", variable="TENSORGROVE_ISAACGYM_PYTHON"),
    Library("IsaacLab", "IsaacLabWrapper", "isaaclab", extra="isaaclab", pythons="3.12"),
    Library("Jumanji", "JumanjiEnv", "jumanji", extra="jumanji"),
    Library("Melting Pot", "MeltingpotEnv", "meltingpot", extra="meltingpot"),
    Library("OpenSpiel", "OpenSpielEnv", "open_spiel", module="pyspiel", extra="open-spiel"),
    Library("PettingZoo", "PettingZooEnv", "pettingzoo", extra="pettingzoo"),
    Library(
        "Safety-Gymnasium",
        "SafetyGymnasiumEnv",
        "safety_gymnasium",
        extra="safety-gymnasium",
        pythons="3.10",
        variable="TENSORGROVE_SAFETY_GYMNASIUM_PYTHON",
    ),
    Library("SMACv2", "SMACv2Env", "smacv2", variable="TENSORGROVE_SMACV2_PYTHON"),
    Library("VMAS", "VmasEnv", "vmas", extra="vmas"),
)


def get_available_libraries() -> dict[str, bool | None]:
    """Whether each simulator is installed, or None if that is not known. Imports none of them."""
    return {
        **{library.key: library.is_installed for library in LIBRARIES},
        # TorchRL's other keys.
        "gym": has_module("gym"),
        "habitat": None,
        "gym-super-mario-bros": has_module("gym_super_mario_bros"),
    }
