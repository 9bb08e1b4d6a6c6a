"""Lets the extension's functions and methods be pickled and copied by name, as Python's are.

A worker's environment may call `step_mdp`, and `env.rand_action` is a common policy.
"""

import copyreg
import pkgutil
from typing import Any

from tensorgrove import _C

_FUNCTION, _METHOD = _C.set_doc, vars(_C.Env)["step"]
_public_names: dict[Any, str] = {}


def note_public_name(module: str, name: str, value: Any) -> None:
    """If `value` is a compiled function, pickles will name it so."""
    if type(value) is type(_FUNCTION):
        _public_names.setdefault(value, f"{module}:{name}")


def _reduce(function: Any) -> tuple[Any, ...]:
    name = _public_names.get(function, f"{function.__module__}:{function.__qualname__}")
    return pkgutil.resolve_name, (name,)


def _reduce_bound(method: Any) -> tuple[Any, ...]:
    return getattr, (method.__self__, method.__name__)


copyreg.pickle(type(_FUNCTION), _reduce)
copyreg.pickle(type(_METHOD), _reduce)
copyreg.pickle(type(_METHOD.__get__(object())), _reduce_bound)
