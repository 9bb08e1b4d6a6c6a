"""All that compiled containers need of Dynamo's private parts.

Where one of these is absent, the code that needs it breaks the graph, and says why.
"""

from typing import Any

import torch._dynamo.side_effects
import torch._dynamo.variables
import torch._dynamo.variables.torch_function
import torch._guards
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tensorgrove import _C
from tensorgrove._values._keys_view import KeysView

_variables: Any = torch._dynamo.variables


def _allow_writes() -> None:
    """Lets Dynamo record writes to a container's raw state.

    Up to torch 2.14 it records a write to any compiled attribute, and replays it after the graph.
    By 2.16 it breaks the graph instead, unless it knows that the attribute accepts the write.
    """
    variable = getattr(_variables, "GetSetDescriptorVariable", None)
    original: Any = vars(variable).get("tp_descr_set_impl") if variable else None
    if variable is None or original is None:
        return

    def set_attribute(self: Any, tx: Any, owner: Any, value: Any) -> Any:
        name = self.descriptor.__name__
        if self.descriptor.__objclass__ is not _C.Container or name == "__dict__" or value is None:
            return original(self, tx, owner, value)
        tx.output.side_effects.store_attr(owner.realize(), name, value)
        return _variables.ConstantVariable.create(None)

    variable.tp_descr_set_impl = set_attribute


def _look_into_tuples() -> None:
    """Dynamo seeks `__torch_function__` in lists only, and `torch.cat(td.split(2))` has a tuple."""
    original: Any = getattr(_variables.torch_function, "_flatten_vts", None)
    if original is None:
        return

    def holds_containers(variable: Any) -> bool:
        if not variable.is_realized() or not isinstance(variable, _variables.TupleVariable):
            return False
        if not variable.items:
            return False
        first = variable.items[0]
        if not first.is_realized():
            return issubclass(first.peek_type(), _C.Container)
        return isinstance(getattr(first, "value", None), _C.Container)

    def flatten(variables: Any) -> list[Any]:
        flat = original(variables)
        return [item for v in flat for item in (v.items if holds_containers(v) else [v])]

    _variables.torch_function._flatten_vts = flatten


def _pass_text_through() -> None:
    """Dynamo builds a sequence of strings into its code, and so compiles anew for other strings.

    One that does not look constant is made from its sources at each call.
    """
    effects: Any = getattr(torch._dynamo.side_effects, "SideEffects", None)
    original: Any = getattr(effects, "codegen_update_mutated", None)
    if original is None:
        return

    def replay_writes(self: Any, *args: Any, **kwargs: Any) -> Any:
        for owner, writes in getattr(self, "store_attr_mutations", {}).items():
            payload = writes.get("_payload")
            is_sequence = type(payload) in (_variables.ListVariable, _variables.TupleVariable)
            if is_sequence and issubclass(owner.python_type(), _C.Container):
                payload.is_python_constant = lambda: False
        return original(self, *args, **kwargs)

    effects.codegen_update_mutated = replay_writes


def _unpack_into_lists() -> None:
    """On torch 2.11, Dynamo fails on `[*td]` and `[*td.keys()]`, though it can iterate both."""
    variable = getattr(_variables, "UserDefinedObjectVariable", None)
    original: Any = getattr(variable, "force_apply_to_var_sequence", None)
    if variable is None or original is None:
        return

    def apply(self: Any, tx: Any, function: Any) -> None:
        if not isinstance(self.value, (_C.Container, KeysView)):
            original(self, tx, function)
            return
        for item in self.force_unpack_var_sequence(tx):
            function(item)

    variable.force_apply_to_var_sequence = apply


def _new_sizes() -> Any:
    """The sizes that depend on data, which Dynamo demands among the outputs of their node."""
    context = torch._guards.TracingContext.try_get()
    sizes = getattr(getattr(context, "fake_mode", None), "shape_env", None)
    return getattr(sizes, "pending_fresh_unbacked_symbols", [])


def has_sizes_absent_from(outputs: list[Any]) -> bool:
    return bool(
        outputs and _new_sizes() and set(_new_sizes()) - set(free_unbacked_symbols(outputs))
    )


def forget_new_sizes() -> None:
    _new_sizes().clear()


def adapt() -> None:
    _allow_writes()
    _look_into_tuples()
    _pass_text_through()
    _unpack_into_lists()
