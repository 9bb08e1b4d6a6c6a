"""The values that specs make, in a program that is exported strictly."""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove._compile import bridge
from tensorgrove._compile.registry import SPEC_METHODS


def _traced(name: str) -> Callable[..., Any]:
    def method(spec: Any, shape: Any = None) -> Any:
        # A graph holds the spec's bounds and mask as constants, and nothing guards on them.
        if not torch.compiler.is_exporting():
            return bridge.run_eagerly(name, (spec, shape), {}, "the spec may change between calls")
        return bridge.call("call_exported_spec", name, spec._number_for_export(), shape)

    return method


METHODS = {f"spec.{name}": _traced(f"spec.{name}") for name in SPEC_METHODS}
