"""Opens the pickles of format version 1, which name private modules that have since moved."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from typing import Any

_MOVED = {
    "_collate": "_patches._collate",
    "_describe": "_values._describe",
    "_keys_view": "_values._keys_view",
    "envs._adapter": "envs._adapters._ports",
    "envs._batch_codec": "envs._adapters._released",
    "envs._mail": "envs._serialization",
    "envs._pools": "envs._batch._pools",
    "envs._spaces": "envs._adapters._released",
    "envs.libs._hosted.isaacgym_driver": "envs.libs._subprocess.isaacgym_driver",
    "envs.libs._hosted.safety_driver": "envs.libs._subprocess.safety_driver",
    "envs.libs._hosted.smac_driver": "envs.libs._subprocess.smac_driver",
    "io._backend": "_stores._backend",
    "io._catalog": "_stores._catalog",
    "io._hdf5": "_stores._hdf5",
    "io._redis": "_stores.redis._backend",
    "io._redis_catalog": "_stores.redis._catalog",
    "io._redis_layout": "_stores.redis._layout",
    "io._redis_server": "_stores.redis._server",
    "io._rows": "_stores._rows",
    "io._zarr": "_stores._zarr",
}


def _find(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"tensorgrove.{module}"), name)


def install() -> None:
    for old, new in _MOVED.items():
        module = sys.modules[f"tensorgrove.{old}"] = types.ModuleType(f"tensorgrove.{old}")
        vars(module)["__getattr__"] = functools.partial(_find, new)
