"""Methods that take a function. Dynamo must trace that, so it cannot go into a graph node."""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._compile import bridge
from tensorgrove._compile.encoding import LeafTable, class_token
from tensorgrove._compile.registry import COMPILED
from tensorgrove._values import _raw

_LEAF_TEST_AT = {"_list_keys": 3, "_list_values": 3, "_list_items": 3, "_lists": 4}
_FOR_THE_RESULT = ("inplace", "out", "propagate_lock")


def _find_classes(value: Any, found: list[type]) -> None:
    if type(value) not in found:
        found.append(type(value))
    if isinstance(value, _C.Container):
        for part in _raw.children(value):
            _find_classes(part, found)


def _leaf_table(is_leaf: Any, operands: tuple[Any, ...]) -> Any:
    """`is_leaf` as a table; or as it is, if it tells tensors apart, which a graph cannot."""
    classes: list[type] = [_late.TensorDict, _late.LazyStackedTensorDict]
    classes += [_late.NonTensorData, _late.NonTensorStack]
    for operand in operands:
        if isinstance(operand, _C.Container):
            _find_classes(operand, classes)
    results = [(cls, bool(is_leaf(cls))) for cls in classes]
    tensors = [result for cls, result in results if issubclass(cls, torch.Tensor)]
    if any(tensors) and not all(tensors):
        return is_leaf
    others = [(class_token(cls), v) for cls, v in results if not issubclass(cls, torch.Tensor)]
    return LeafTable(any(tensors), tuple(others))


def with_leaf_table(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments, with a table in the place of an `is_leaf` function."""
    if name in _LEAF_TEST_AT and args[_LEAF_TEST_AT[name]] is not None:
        at = _LEAF_TEST_AT[name]
        args = (*args[:at], _leaf_table(args[at], args), *args[at + 1 :])
    if "is_leaf" in kwargs and kwargs["is_leaf"] is not None:
        kwargs = {**kwargs, "is_leaf": _leaf_table(kwargs["is_leaf"], args)}
    return args, kwargs


def _calls_of(name: str, td: Any, others: Any, options: Any) -> list[tuple[Any, ...]]:
    """The arguments that the method would call its function with."""
    calls: list[tuple[Any, ...]] = []
    options = {key: value for key, value in options.items() if key not in _FOR_THE_RESULT}
    COMPILED[name.rstrip("_")](td, lambda *arguments: calls.append(arguments), *others, **options)
    return calls


def _with_results(name: str, td: Any, others: Any, options: Any, results: list[Any]) -> Any:
    remaining = iter(results)
    return COMPILED[name](td, lambda *_: next(remaining), *others, **options)


COMPILED.update(_calls_of=_calls_of, _with_results=_with_results)


def _applying(name: str) -> Callable[..., Any]:
    def apply(td: Any, fn: Callable[..., Any], *others: Any, **options: Any) -> Any:
        _, options = with_leaf_table(name, (td, *others), options)
        calls = bridge.call("_calls_of", name, td, others, options)
        results = [fn(*arguments) for arguments in calls]
        return bridge.call("_with_results", name, td, others, options, results)

    return apply


METHODS = {name: _applying(name) for name in ("apply", "apply_", "named_apply")}
