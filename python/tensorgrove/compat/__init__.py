"""Lets programs written for tensordict and TorchRL's environments run on tensorgrove unchanged.

Call `install()` before importing either, or use `tensorgrove run script.py`, or
`pytest -p tensorgrove.compat`. Importing this module alone changes nothing.
"""

import os
import sys
from pathlib import Path

from tensorgrove.compat._finder import AliasFinder

__all__ = ["install"]

_VARIABLE = "TENSORGROVE_ALIAS"
_finder = AliasFinder()


def install(*, envs: bool = True) -> None:
    """Makes `tensordict` resolve to tensorgrove, in this process and the Pythons that it starts.

    With `envs`, so do `torchrl.envs` and the specs of `torchrl.data`. Calling it again is harmless.

    Raises:
        ImportError: if the real package has been imported already. Its classes and ours would
            meet in one program, and neither would recognise the other.
    """
    wanted = {"tensordict", "torchrl"} if envs else {"tensordict"}
    for package in sorted(wanted - _finder.packages):
        if package in sys.modules:
            raise ImportError(
                f"{package} has been imported already. Call tensorgrove.compat.install() first, or "
                "start the program with `tensorgrove run`."
            )
    _finder.packages |= wanted
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _pass_to_children()


def _pass_to_children() -> None:
    os.environ[_VARIABLE] = ",".join(sorted(_finder.packages))
    startup = str(Path(__file__).with_name("_startup"))
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if startup not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([startup, *paths])


def pytest_addoption() -> None:
    """The earliest hook that pytest calls on a plugin, before any conftest.py is read."""
    install()
