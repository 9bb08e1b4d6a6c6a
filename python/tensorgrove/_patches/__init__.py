"""Every change that tensorgrove makes to torch, where torch has no hook for containers.

A patch whose target has moved warns, and names the feature that is lost. Where that feature would
then give wrong results, using it raises.

Two more changes are made where their state is, and replace no private function:
- `bindings/runtime/collector.cpp` wraps the `tp_clear` of tensors, which aborts on one that C++
  holds. Without it, cycles through tensors are not collected.
- `_values/_pickling.py` enters `torch.Tensor` in `copyreg` on the first out-of-band pickle.
"""

from tensorgrove._base._after_import import after_import
from tensorgrove._patches import _control_flow, _data_parallel, _dynamo, _vmap


def install() -> None:
    """Applies the patches. `_row_order` applies its own on first need, as it slows `tree_map`."""
    _control_flow.install()
    _data_parallel.install()
    _vmap.install()
    after_import("torch._dynamo", _dynamo.install)
