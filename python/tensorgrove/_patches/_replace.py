"""Replaces private functions of torch by wrappers of the same name."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from tensorgrove._base._torch_private import Moved, find

originals: dict[str, Any] = {}
"""The functions that were replaced, by name."""


def warn_moved(name: str, feature: str) -> None:
    warnings.warn(Moved(name, feature).message, RuntimeWarning, stacklevel=2)


def _can_replace(original: Any, wrapper: Callable[..., Any]) -> bool:
    code, original = wrapper.__code__, inspect.unwrap(original)
    return inspect.isfunction(original) and bool(
        code.co_flags & inspect.CO_VARARGS or original.__code__.co_argcount == code.co_argcount
    )


def replace(owner: str, feature: str, *wrappers: Callable[..., Any], needed: bool = True) -> bool:
    """Replaces all of these functions of the module or class `owner`, or none, and says which.

    It warns of one that is missing or takes other arguments, if this release of torch `needed` it.
    """
    target = find(owner)
    for wrapper in wrappers:
        if not _can_replace(getattr(target, wrapper.__name__, None), wrapper):
            if needed:
                warn_moved(f"{owner}.{wrapper.__name__}", feature)
            return False
    for wrapper in wrappers:
        # A second call, as from another thread, must not take the wrapper for the original.
        originals.setdefault(wrapper.__name__, getattr(target, wrapper.__name__))
        setattr(target, wrapper.__name__, wrapper)
    return True
