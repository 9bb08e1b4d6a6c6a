"""Reads the state that tensordict 0.14 to 0.16 pickles for a container.

The containers inside a state are ours already, since an unpickler builds them first.
"""

from pathlib import PurePath
from typing import Any

from tensorgrove import _C
from tensorgrove._base import _late

# All that tensordict keeps in an instance. Whatever else is there, a program has put there.
_ITS_OWN = """
    _batch_size _cache _consolidated _device _empty_stack_names _has_cuda_val _has_mps_val _hook_in
    _hook_out _inplace_flatten_keys_exact _inplace_flatten_sizes _is_locked _is_memmap _is_shared
    _is_vmapped _last_op _last_op_queue _locked_schema _memmap_prefix _path_to_memmap _source
    _td_dim_name _td_dim_names _tensordict hook_in hook_out non_tensordict stack_dim tensordict
    tensordicts
""".split()  # noqa: SIM905

Restored = tuple[Any, dict[str, Any]]
"""A container with the same contents, and the fields of our state that it does not show."""


def is_peer_state(state: dict[str, Any]) -> bool:
    return not state.keys().isdisjoint(("_tensordict", "tensordicts", "tensordict", "_source"))


def _mapping(is_mapped: bool, folder: Any) -> dict[str, Any]:
    return {"mapped": is_mapped, "folder": folder if is_mapped else None}


def _dense(state: dict[str, Any]) -> Restored:
    # The device is given last, so that the tensors stay where `map_location` has put them.
    td = _late.TensorDict(state["_tensordict"], state["_batch_size"])
    td.names = state.get("_td_dim_names") or td.names
    mapping = _mapping(state.get("_is_memmap", False), state.get("_memmap_prefix"))
    return td, {"device": state.get("_device"), **mapping}


def _stack(cls: type, state: dict[str, Any]) -> Restored:
    members, dim = state["tensordicts"], state["stack_dim"]
    if issubclass(cls, _late.NonTensorStack):
        stack: Any = _late.NonTensorStack(*members, stack_dim=dim)
        folder = state.get("_path_to_memmap")
        fields = _mapping(folder is not None, folder)
    else:
        sizes = [size for at, size in enumerate(state["_batch_size"]) if at != dim]
        model: Any = {} if members else {"batch_size": sizes, "device": state.get("_device")}
        stack, fields = _late.LazyStackedTensorDict(*members, stack_dim=dim, **model), {}
    if (name := state.get("_td_dim_name")) is not None:
        stack.names = [*stack.names[:dim], name, *stack.names[dim + 1 :]]
    return stack, fields


def _instance(cls: Any, inner: Any, objects: dict[str, Any]) -> Restored:
    """tensordict's tensorclasses wrap a tensordict. Its non-tensor data is such a class too."""
    *_, is_mapped, folder = _C.placement_of(inner)
    if folder is not None and PurePath(folder).name == "_tensordict":
        folder = PurePath(folder).parent
    if hasattr(cls, "_linked_to"):
        td = cls._linked_to(inner, objects, False)
    elif hasattr(cls, "__expected_keys__"):
        td = inner
    else:
        td = _late.NonTensorData(None, batch_size=inner.batch_size, names=inner.names)
        td._payload = (objects["data"],)
    return td, {"device": inner._device, "locked": inner._locked, **_mapping(is_mapped, folder)}


def restored(cls: type, state: dict[str, Any]) -> Restored:
    if "_tensordict" in state:
        td, fields = _dense(state)
    elif "tensordicts" in state:
        td, fields = _stack(cls, state)
    else:
        inner = state["tensordict" if "tensordict" in state else "_source"]
        td, fields = _instance(cls, inner, state.get("non_tensordict") or {})
    attributes = {name: value for name, value in state.items() if name not in _ITS_OWN}
    return td, {"locked": bool(state.get("_is_locked")), "attributes": attributes, **fields}
