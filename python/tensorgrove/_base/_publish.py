"""Gives classes and functions the name of the public module that exports them.

A pickle names them by their `__module__`, which must not depend on how we split files.
"""

import sys
from types import FunctionType, ModuleType
from typing import Any

from tensorgrove import _docs
from tensorgrove._base._pickled_functions import note_public_name


def _is_private(value: Any) -> bool:
    module = value.__module__ if isinstance(value, (type, FunctionType)) else ""
    return module.startswith("tensorgrove.") and "._" in module and module != "tensorgrove._C"


def publish(module: str, *values: Any) -> None:
    """Renames those of `values` that are defined in a private module, and their public methods.

    Their docstrings are completed too.
    """
    subclass_of: dict[type, type] = {}
    for value in sorted(
        filter(_is_private, values), key=lambda it: len(getattr(it, "__mro__", ()))
    ):
        value.__module__ = module
        if "__firstlineno__" in vars(value):
            # `inspect.getsource` would show whatever is on that line of the public module.
            del value.__firstlineno__
        for base in getattr(value, "__mro__", ()):
            if base is value or _is_private(base):
                subclass_of.setdefault(base, value)
    for base, cls in subclass_of.items():
        for name, method in vars(base).items():
            is_method = type(method) is FunctionType and name[0] != "_"
            if is_method and _is_private(method) and getattr(cls, name) is method:
                method.__module__, method.__qualname__ = module, f"{cls.__name__}.{name}"
    _docs.complete(module, values)


def publish_all(module: str, *helpers: Any) -> None:
    """`publish` for all that `module` exports, and for `helpers` of it that only pickles name.

    A module that only imports its exports, as `x as x` or by `*`, gets its `__all__` here. Type
    checkers would see no exports if it computed that list itself.
    """
    names = vars(sys.modules[module])
    if "__all__" not in names:
        names["__all__"] = [
            name
            for name in dir(sys.modules[module])
            if name[0] != "_" and not isinstance(names.get(name), ModuleType)
            if names.get(name) not in (publish_all, *helpers)
        ]
    exports = {name: names[name] for name in names["__all__"] if name in names}
    for name, value in exports.items():
        note_public_name(module, name, value)
    publish(module, *exports.values(), *helpers)
