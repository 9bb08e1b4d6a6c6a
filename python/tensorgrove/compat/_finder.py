"""The import hook behind the alias."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorgrove.compat._modules import SOURCES, contents, pickled_names, private_names
from tensorgrove.compat._overlay import WHOLLY_OURS, overlaid
from tensorgrove.compat._releases import reported_version


def _lacking(name: str) -> str:
    package = name.partition(".")[0]
    advice = " Install torchrl, whose own parts then run on ours." if package == "torchrl" else ""
    return f"{package} is tensorgrove here, which has no {name}.{advice}"


class _AliasDistribution(importlib.metadata.Distribution):
    """What `importlib.metadata` reports for an aliased package."""

    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        version = reported_version(self._package)
        return f"Metadata-Version: 2.1\nName: {self._package}\nVersion: {version}\n"

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)


class AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves the modules of `packages` from tensorgrove."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self.packages:
            return None
        if package == "torchrl" and name not in WHOLLY_OURS:
            if (real := self._installed(name, path)) is not None:
                return overlaid(real)
            if name not in SOURCES and self._installed(package, None) is None:
                # Under the missing module's own name, `from ... import` would drop the message.
                raise ModuleNotFoundError(_lacking(name), name=package)
        if name not in SOURCES:
            return None
        return importlib.machinery.ModuleSpec(name, self, origin="tensorgrove", is_package=True)

    def _installed(
        self, name: str, path: Sequence[str] | None
    ) -> importlib.machinery.ModuleSpec | None:
        """What the import would find without the alias, unless that is a mere folder."""
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        return spec if spec is not None and spec.origin is not None else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def missing(attribute: str) -> ModuleType:
            if f"{name}.{attribute}" in SOURCES:
                return importlib.import_module(f"{name}.{attribute}")
            raise AttributeError(_lacking(f"{name}.{attribute}"))

        names = {**contents(name), **pickled_names(name), **private_names(name)}
        # Importing a submodule binds its name in the package, which would hide a function of that
        # name. It happens only on the first import, so that comes first.
        for hidden in [own for own in names if f"{name}.{own}" in SOURCES]:
            importlib.import_module(f"{name}.{hidden}")
        vars(module).update(names, __getattr__=missing)

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        name = getattr(context, "name", None)
        if name not in self.packages or (name == "torchrl" and self._installed(name, None)):
            return []
        return [_AliasDistribution(name)]
