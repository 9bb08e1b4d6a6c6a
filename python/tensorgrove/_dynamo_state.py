"""Lets Dynamo record writes to a container's raw state.

Up to torch 2.14 it records a write to any compiled attribute, and replays it after the graph. By
2.16 it breaks the graph instead, unless it knows that the attribute accepts the write. Ours do.
"""

from typing import Any

import torch._dynamo.variables

from tensorgrove import _C


def allow_writes() -> None:
    variable: Any = getattr(torch._dynamo.variables, "GetSetDescriptorVariable", None)
    original: Any = vars(variable).get("tp_descr_set_impl") if variable else None
    if original is None:
        return

    def set_attribute(self: Any, tx: Any, owner: Any, value: Any) -> Any:
        name = self.descriptor.__name__
        if self.descriptor.__objclass__ is not _C.Container or name == "__dict__" or value is None:
            return original(self, tx, owner, value)
        tx.output.side_effects.store_attr(owner.realize(), name, value)
        return torch._dynamo.variables.ConstantVariable.create(None)

    variable.tp_descr_set_impl = set_attribute
