"""What eager code and traced code share. It loads no Dynamo."""

import threading
from collections.abc import Callable
from typing import Any

import torch

COMPILED: dict[str, Callable[..., Any]] = {}
"""The compiled methods by name. A property's setter is under its name followed by "="."""

SPEC_METHODS = ("rand", "sample", "zero", "zeros", "one", "ones")
"""The methods of specs that are there too, each after "spec."."""


class _Rebuilt(threading.local):
    """While a graph node runs a method: the tensorclasses whose `__post_init__` is to be traced."""

    waiting: list[Any] | None = None


rebuilt = _Rebuilt()


def defer_post_init(instance: Any) -> bool:
    """Inside a graph node, leaves `__post_init__` of `instance` to traced code and returns True."""
    if torch.compiler.is_dynamo_compiling() or rebuilt.waiting is None:
        return False
    rebuilt.waiting.append(instance)
    return True
