"""Loads an installed TorchRL with our environments, specs and transforms in place of its own.

Its modules run as they are. Where one defines a name that we have, importers get ours. The module's
own code goes on seeing its own definition, so that what it builds on that, or patches into it,
stays consistent. The base classes are the exception: everything must derive from ours.
"""

import functools
import importlib.machinery
from collections.abc import Mapping
from types import CodeType, ModuleType
from typing import Any

from tensorgrove._base._after_import import after_import
from tensorgrove.compat._modules import exported_by
from tensorgrove.compat._releases import check_torchrl
from tensorgrove.compat._shortcuts import SHORTCUTS

WHOLLY_OURS = ("torchrl.envs.batched_envs",)
"""Modules that are not loaded at all, since we have all that they export."""

_SPECS = ("torchrl.data.tensor_specs", "torchrl.data.utils")
_ADAPTERS = "torchrl.envs.libs."
_BASES = (
    *("_EnvPostInit", "EnvBase", "TransformedEnv"),
    *("Transform", "ObservationTransform", "Compose"),
)

# Importing one of ours puts its loops behind the classes of TorchRL's package. They use its private
# state, so they are only for releases that we know.
_FAST_PATHS = {
    "torchrl.collectors": "tensorgrove.compat._collectors",
    "torchrl.data.replay_buffers": "tensorgrove.compat._buffers",
    "torchrl.objectives.value": "tensorgrove.compat._returns",
}

# TorchRL's adapters override each other's private hooks, which ours do not have. So among
# themselves they keep their own definitions.
_their_adapters: dict[str, Any] = {}


def _ours(module: str) -> dict[str, Any]:
    """What may replace a definition in one of TorchRL's modules."""
    if module in _SPECS:
        return {**exported_by("tensorgrove.specs"), **exported_by("tensorgrove.compat._specs")}
    sources = ("envs", "compat._environments", "compat._transforms")
    return {name: it for each in sources for name, it in exported_by(f"tensorgrove.{each}").items()}


class _Bindings(dict[str, Any]):
    """The local namespace of a module's body. It stays empty, so lookups go on to the globals.

    An assignment goes to those, `inside`, and to the namespace that importers see, `outside`.
    """

    def __init__(self, outside: dict[str, Any], ours: Mapping[str, Any]) -> None:
        self.inside = dict(outside)
        self._outside = outside
        self._ours = ours
        self._theirs = _their_adapters if outside["__name__"].startswith(_ADAPTERS) else {}

    def __setitem__(self, name: str, value: Any) -> None:
        self._outside[name] = self._ours.get(name, value)
        if name in self._ours:
            self._theirs[name] = self._ours[name] if name in _BASES else value
        self.inside[name] = self._theirs.get(name, value)

    def __delitem__(self, name: str) -> None:
        del self.inside[name], self._outside[name]


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(self.name)
        assert code is not None
        outside = vars(module)
        defined = {each.co_name for each in code.co_consts if isinstance(each, CodeType)}
        ours = {name: value for name, value in _ours(self.name).items() if name in defined}
        if ours or self.name.startswith(_ADAPTERS):
            bindings = _Bindings(outside, ours)
            exec(code, bindings.inside, bindings)
            # Names that are declared `global` bypass the local namespace.
            outside.update({**bindings.inside, **outside})
        else:
            exec(code, outside)
        for name in defined & SHORTCUTS.keys():
            outside[name] = functools.partial(SHORTCUTS[name], outside[name])


def overlaid(spec: importlib.machinery.ModuleSpec) -> importlib.machinery.ModuleSpec:
    """The spec of one of TorchRL's modules, with our loader if we may have parts of it."""
    if spec.name == "torchrl" and check_torchrl():
        for theirs, ours in _FAST_PATHS.items():
            after_import(theirs, functools.partial(importlib.import_module, ours))
    if spec.name in _SPECS or f"{spec.name}.".startswith("torchrl.envs."):
        spec.loader = _Loader(spec.name, str(spec.origin))
    return spec
