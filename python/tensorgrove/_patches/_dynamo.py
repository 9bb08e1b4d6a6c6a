"""Lets Dynamo trace containers. Each function wraps Dynamo's of the same name."""

import sys
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._patches._replace import originals, replace
from tensorgrove._values._keys_view import KeysView

_VARIABLES = "torch._dynamo.variables"
# Dynamo's name for the modules of `_compile`, where it has traced into one.
_TRACED_MODULES = "__import_tensorgrove_dot__compile_dot_"


def tp_descr_set_impl(self: Any, tx: Any, owner: Any, value: Any) -> Any:
    """Records a write to a container's raw state, to be replayed after the graph.

    Up to torch 2.14 Dynamo does so for any compiled attribute. By 2.16 it breaks the graph instead.
    """
    name = self.descriptor.__name__
    if self.descriptor.__objclass__ is not _C.Container or name == "__dict__" or value is None:
        return originals["tp_descr_set_impl"](self, tx, owner, value)
    tx.output.side_effects.store_attr(owner.realize(), name, value)
    return sys.modules[_VARIABLES].ConstantVariable.create(None)


def _is_tuple_of_containers(variable: Any) -> bool:
    is_tuple = variable.is_realized() and isinstance(
        variable, sys.modules[_VARIABLES].TupleVariable
    )
    if not is_tuple or not variable.items:
        return False
    first = variable.items[0]
    if not first.is_realized():
        return issubclass(first.peek_type(), _C.Container)
    return isinstance(getattr(first, "value", None), _C.Container)


def _flatten_vts(variables: Any) -> list[Any]:
    """Dynamo seeks `__torch_function__` in lists only, and `torch.cat(td.split(2))` has a tuple."""
    flat = originals["_flatten_vts"](variables)
    return [item for v in flat for item in (v.items if _is_tuple_of_containers(v) else [v])]


def codegen_update_mutated(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Keeps non-tensor data out of the generated code, which would be compiled anew for other text.

    A sequence that does not look constant is rebuilt from its sources at each call.
    """
    variables = sys.modules[_VARIABLES]
    for owner, writes in getattr(self, "store_attr_mutations", {}).items():
        payload = writes.get("_payload")
        is_sequence = type(payload) in (variables.ListVariable, variables.TupleVariable)
        if is_sequence and issubclass(owner.python_type(), _C.Container):
            payload.is_python_constant = lambda: False
    return originals["codegen_update_mutated"](self, *args, **kwargs)


def force_apply_to_var_sequence(self: Any, tx: Any, function: Any) -> None:
    """On torch 2.11, Dynamo fails on `[*td]` and `[*td.keys()]`, though it can iterate both."""
    if not isinstance(self.value, (_C.Container, KeysView)):
        originals["force_apply_to_var_sequence"](self, tx, function)
        return
    for item in self.force_unpack_var_sequence(tx):
        function(item)


def add(self: Any, guard: Any, *args: Any, **kwargs: Any) -> None:
    """Leaves out the guards on our own traced helpers, which never change.

    They would be nine in ten of a small graph's guards. Settings are in `_base`, and stay guarded.
    """
    source = guard.originating_source
    while hasattr(source, "base"):
        source = source.base
    if not getattr(source, "global_name", "").startswith(_TRACED_MODULES):
        originals["add"](self, guard, *args, **kwargs)


def __torch_dispatch__(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Lets a compiled function take a mapped tensor, or any subclass with no dispatch of its own.

    Before torch 2.16, the mode that watches a first call defers to the dispatch of every subclass.
    """
    result = originals["__torch_dispatch__"](self, func, types, args, kwargs)
    return func(*args, **(kwargs or {})) if result is NotImplemented and not types else result


def install() -> None:
    release = tuple(map(int, torch.__version__.split(".")[:2]))
    replace(
        f"{_VARIABLES}.torch_function", "compiling a join of a tuple of tensordicts", _flatten_vts
    )
    if release < (2, 16):
        replace(
            "torch._functorch._aot_autograd.runtime_wrappers:_AnalyzeCustomOpInputOutputMode",
            "compiling a function of mapped tensors",
            __torch_dispatch__,
        )
    replace("torch._guards:GuardsSet", "compiling with few guards", add, needed=False)
    replace(
        "torch._dynamo.side_effects:SideEffects",
        "compiling once for any text",
        codegen_update_mutated,
    )
    replace(
        f"{_VARIABLES}:GetSetDescriptorVariable",
        "compiling a write to a tensordict",
        tp_descr_set_impl,
        needed=release >= (2, 16),
    )
    replace(
        f"{_VARIABLES}:UserDefinedObjectVariable",
        "compiling [*td]",
        force_apply_to_var_sequence,
        needed=release <= (2, 11),
    )
