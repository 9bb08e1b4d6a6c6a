"""Finds PettingZoo's tasks by name, importing no family but the one that is asked for."""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
import re
import warnings
from pathlib import Path
from typing import Any

from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import unknown_task

_EXTRA = '"tensorgrove[pettingzoo]"'


def library() -> Any:
    return require("pettingzoo", feature="PettingZooEnv", package=_EXTRA)


def tasks() -> dict[str, str]:
    """For each `family/task_vN`, its id in the registry, or before PettingZoo 1.27 its module."""
    zoo = library()
    folders = {}
    # The particle tasks are a package of their own, which registers them on import.
    with contextlib.suppress(ImportError):
        folders["mpe"] = ("mpe2", importlib.import_module("mpe2").__path__[0])
    if hasattr(zoo, "make"):
        ids = [*zoo.aec_registry, *zoo.parallel_registry]
        return {re.sub(r"-(v\d+)$", r"_\1", name): name for name in ids}
    for family in ("atari", "butterfly", "classic", "mpe", "sisl"):
        folders.setdefault(family, (f"pettingzoo.{family}", str(Path(zoo.__path__[0], family))))
    return {
        f"{family}/{module.name}": f"{package}.{module.name}"
        for family, (package, folder) in folders.items()
        for module in pkgutil.iter_modules([folder])
        if re.search(r"_v\d+$", module.name)
    }


def make(task: str, parallel: bool, options: dict[str, Any]) -> Any:
    """The simulator of a task, whose name may lack its family."""
    zoo, known = library(), tasks()
    source = known[_full_name(task, list(known))]
    if not hasattr(zoo, "make"):
        module = importlib.import_module(source)
        if hasattr(module, name := "parallel_env" if parallel else "env"):
            return getattr(module, name)(**options)
    elif source in (zoo.parallel_registry if parallel else zoo.aec_registry):
        try:
            return zoo.make("parallel" if parallel else "aec", source, **options)
        except zoo.env_registry.exceptions.FailedToImport as error:
            raise ImportError(str(error)) from error.__cause__
    raise ValueError(f"PettingZoo's {task!r} has no form with parallel={parallel}")


def _full_name(task: str, known: list[str]) -> str:
    names = {name.rpartition("/")[2]: name for name in known} | {name: name for name in known}
    if task in names:
        return names[task]
    # mpe2 drops a task's name when it raises the version.
    if wanted := re.fullmatch(r"(?:mpe/)?(\w+)_v(\d+)", task):
        for name in known:
            own = re.fullmatch(rf"mpe/{wanted[1]}_v(\d+)", name)
            if own and int(own[1]) > int(wanted[2]):
                warnings.warn(f"mpe2 no longer has {task}, so {name} is used.", stacklevel=5)
                return name
    message = unknown_task("PettingZoo", task, names)
    if not any(name.startswith("mpe/") for name in known):
        message += f" The particle tasks need mpe2: pip install {_EXTRA}"
    raise RuntimeError(message)
