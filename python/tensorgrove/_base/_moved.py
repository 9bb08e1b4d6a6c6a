"""Opens the pickles of release 0.1.0, which name private modules that have since moved."""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each such module, the one that has its classes and functions. Both are below `tensorgrove`.
_MOVED = {
    "_classes._from_dataclass": "_tensorclass._from_dataclass",
    "_classes._tensorclass": "_tensorclass._tensorclass",
    "_collate": "_containers._collate",
    "_collection": "_containers._collection",
    "_comparison": "_containers._comparison",
    "_constructors": "_containers._constructors",
    "_conversions": "_methods._conversions",
    "_describe": "_values._describe",
    "_functions": "_containers._functions",
    "_joining": "_values._joining",
    "_keys_view": "_values._keys_view",
    "_mapped_tensor": "_values._mapped_tensor",
    "_non_tensor": "_containers._non_tensor",
    "_packing": "_values._packing",
    "_parameters": "_methods._parameters",
    "_params_module": "_containers._params_module",
    "_pool": "_methods._map",
    "_repr_parser": "_containers._repr_parser",
    "_switches": "_base._settings",
    "io._files": "_methods._files",
    "io._stores": "_methods._stores",
    "io._table_functions": "_containers._constructors",
    "io._tables": "_tables._tables",
    "envs._adapter": "envs._adapters._ports",
    "envs._batch_codec": "envs._adapters._released",
    "envs._forwarding": "envs._batch._forwarding",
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


class _Finder:
    """Makes an old module, or a package above one, when a pickle asks for it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not any(f"tensorgrove.{old}.".startswith(f"{name}.") for old in _MOVED):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (new := _MOVED.get(module.__name__.partition(".")[2])) is not None:
            vars(module)["__getattr__"] = functools.partial(_find, new)


def install() -> None:
    # Last, so that it is asked only for modules that do not exist.
    sys.meta_path.append(_Finder())
