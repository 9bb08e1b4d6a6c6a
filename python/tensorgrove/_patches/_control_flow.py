"""Lets `torch.cond` and `torch.while_loop` take and return containers."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base._after_import import after_import
from tensorgrove._base._torch_private import find, pytree
from tensorgrove._patches._replace import originals, replace

_FEATURE = "torch.cond or torch.while_loop of a tensordict"


def _is_container(variable: Any) -> bool:
    return isinstance(getattr(variable, "value", None), _C.Container)


def track_runahead_tensor_and_symvar_side_effects(self: Any, other: Any) -> None:
    """Keeps the raw state of the containers that a branch or a loop's body has made.

    Dynamo forgets the attributes of new objects before it flattens what such a function returns.
    """
    originals["track_runahead_tensor_and_symvar_side_effects"](self, other)
    for variable in other.store_attr_mutations.keys() - self.store_attr_mutations.keys():
        if _is_container(variable) and variable.source is None:
            for table in ("store_attr_mutations", "attr_mutation_kinds"):
                if hasattr(self, table):
                    getattr(self, table)[variable] = getattr(other, table)[variable]


def only_consist_of(var: Any, types: Any, allow_none: Any = False) -> bool:
    """Admits containers as operands. A branch reads them as it reads what it closes over."""
    operators = sys.modules["torch._dynamo.variables.higher_order_ops"]
    others = operators.find_mismatched_vars(var, types, allow_none=allow_none)
    return all(_is_container(other.realize()) for other in others)


def _keeping_structure(body: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*carried: Any) -> Any:
        structure = pytree.tree_structure(carried)
        result = body(*carried)
        returned = tuple(result) if isinstance(result, (tuple, list)) else (result,)
        if not structure == pytree.tree_structure(returned):
            raise ValueError(
                "torch.while_loop: the body must return containers like those that it gets, with "
                "the same keys in the same order, and the same non-tensor data"
            )
        return result

    return checked


def _is_leaf(value: Any) -> bool:
    return isinstance(value, _C.Container)


def _check_loops() -> None:
    """torch pairs what a body returns with what it gets by position, and compares no keys."""
    original = torch.while_loop

    @functools.wraps(original)
    def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
        if any(_is_leaf(each) for each in pytree.tree_leaves(carried_inputs, _is_leaf)):
            body_fn = _keeping_structure(body_fn)
        return original(cond_fn, body_fn, carried_inputs)

    for name in ("torch", "torch._higher_order_ops", "torch._higher_order_ops.while_loop"):
        if getattr(module := find(name), "while_loop", None) is original:
            module.while_loop = while_loop


def _patch_dynamo() -> None:
    if replace(
        "torch._dynamo.side_effects:SideEffects",
        _FEATURE,
        track_runahead_tensor_and_symvar_side_effects,
    ):
        replace("torch._dynamo.variables.higher_order_ops", _FEATURE, only_consist_of)


def install() -> None:
    _check_loops()
    after_import("torch._dynamo", _patch_dynamo)
