"""Carries the alias into child processes, which find this file through PYTHONPATH.

It imports nothing heavy: tensorgrove is loaded only if the child asks for an aliased package.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any


class _InstallOnDemand:
    def __init__(self, packages: list[str]) -> None:
        self._packages = packages

    def _alias(self, name: str | None) -> Any:
        """The real finder, if `name` is aliased and that is not in place yet.

        The child may be a Python without tensorgrove.
        """
        if name not in self._packages or importlib.util.find_spec("tensorgrove") is None:
            return None
        from tensorgrove import compat

        if compat._finder in sys.meta_path:
            return None
        compat.install(envs="torchrl" in self._packages)
        return compat._finder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finder = self._alias(name)
        return finder and finder.find_spec(name, path, target)

    def find_distributions(self, context: Any = None) -> Iterable[Any]:
        finder = self._alias(getattr(context, "name", None))
        return finder.find_distributions(context) if finder else ()


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = [path for path in sys.path if os.path.abspath(path) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "TENSORGROVE_ALIAS" in os.environ:
    sys.meta_path.insert(0, _InstallOnDemand(os.environ["TENSORGROVE_ALIAS"].split(",")))
_run_the_hidden_sitecustomize()
