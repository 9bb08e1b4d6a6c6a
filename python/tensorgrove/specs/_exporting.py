"""Lets Dynamo, which cannot look into compiled methods, export the values that specs make."""

from typing import Any

from tensorgrove import _C
from tensorgrove._base._torch_private import constant_result
from tensorgrove._compile import traceable
from tensorgrove._compile.registry import COMPILED, SPEC_METHODS

# A graph takes only constants and tensors, so it knows a spec by its position here.
_exported: list[Any] = []


@constant_result
def _number_for_export(spec: Any) -> int:
    if not any(spec is each for each in _exported):
        _exported.append(spec)
    return next(at for at, each in enumerate(_exported) if spec is each)


def install() -> None:
    _C.TensorSpec._number_for_export = _number_for_export  # type: ignore[attr-defined]
    COMPILED["call_exported_spec"] = lambda name, at, shape: COMPILED[name](_exported[at], shape)
    traceable.methods(_C.TensorSpec, "spec", SPEC_METHODS)
