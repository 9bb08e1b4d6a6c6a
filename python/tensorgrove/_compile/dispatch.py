"""What Dynamo traces in place of a compiled method.

The commonest calls have a primitive, which works on the raw state. The others go to the bridge,
which runs the C++ on fake tensors. What neither can do as eager code would breaks the graph.
"""

from typing import Any

from tensorgrove._compile import blocks, bridge, callbacks, specs
from tensorgrove._compile.primitives import PRIMITIVES, UNHANDLED

# These read the values in tensors, act on their memory, or leave state that is not raw state.
_EAGER = (
    *("__repr__", "_html", "_summaries", "attrs", "numpy"),
    *("_group_by", "_remove_duplicates", "_unpad_sequence"),
    *("_consolidate", "is_consolidated", "data_ptr", "share_memory_", "is_shared"),
    *("pin_memory", "pin_memory_", "record_stream"),
    *("backward", "data=", "detach_", "grad", "grad=", "requires_grad_", "zero_grad"),
)

_SPECIAL = {**PRIMITIVES, **callbacks.METHODS, **blocks.METHODS, **specs.METHODS}


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in _EAGER:
        return bridge.run_eagerly(name, args, kwargs, "it works on real tensors only")
    result = _SPECIAL[name](*args, **kwargs) if name in _SPECIAL else UNHANDLED
    if result is not UNHANDLED:
        return result
    args, kwargs = callbacks.with_leaf_table(name, args, kwargs)
    return bridge.call(name, *args, **kwargs)
