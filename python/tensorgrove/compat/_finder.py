"""The import hook behind the alias."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorgrove.compat._modules import SOURCES, VERSIONS, contents


class _AliasDistribution(importlib.metadata.Distribution):
    """What `importlib.metadata` reports for an aliased package."""

    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        metadata = (
            f"Metadata-Version: 2.1\nName: {self._package}\nVersion: {VERSIONS[self._package]}\n"
        )
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)


class AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves the modules of `packages` from tensorgrove."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in SOURCES or name.partition(".")[0] not in self.packages:
            return None
        spec = importlib.machinery.ModuleSpec(name, self, origin="tensorgrove", is_package=True)
        if name.startswith("torchrl"):
            # An installed TorchRL supplies the submodules that we do not.
            real = importlib.machinery.PathFinder.find_spec(name, path)
            spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def missing(attribute: str) -> ModuleType:
            if f"{name}.{attribute}" in SOURCES:
                return importlib.import_module(f"{name}.{attribute}")
            raise AttributeError(f"{name} is tensorgrove here, which has no {attribute!r}")

        names = contents(name)
        # Importing a submodule binds its name in the package, which would hide a function of that
        # name. It happens only on the first import, so that comes first.
        for hidden in [own for own in names if f"{name}.{own}" in SOURCES]:
            importlib.import_module(f"{name}.{hidden}")
        vars(module).update(names, __getattr__=missing)

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        name = getattr(context, "name", None)
        return [_AliasDistribution(name)] if name in self.packages else []
