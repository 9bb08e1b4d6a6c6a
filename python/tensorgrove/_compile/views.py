"""Finds which view of its source a result's non-tensor data is, if the batch size is symbolic.

Such data has no strides then, so the node cannot tell. The call is repeated with an empty tensor, a
probe, in place of each non-tensor leaf, and the strides are read from the probes.
"""

from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._base._torch_private import is_alias_of
from tensorgrove._compile.aliases import owner_of
from tensorgrove._compile.registry import COMPILED
from tensorgrove._values import _raw

# Methods that change nothing, and whose results may be views.
_VIEWING = (
    *("__getitem__", "get_at", "narrow", "unbind", "split", "chunk", "tensor_split"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "to_lazystack"),
    *("atleast_1d", "atleast_2d", "atleast_3d"),
    *("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis"),
    *("copy", "_twin", "detach", "data", "rename", "refine_names", "replace"),
    *("select", "exclude", "flatten_keys", "unflatten_keys", "rename_keys", "split_keys"),
)


def _is_basic(index: Any) -> bool:
    if isinstance(index, tuple):
        return all(_is_basic(part) for part in index)
    return not isinstance(index, (torch.Tensor, list, range))


def makes_views(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "clone":
        return not (args[1] if len(args) > 1 else kwargs.get("recurse", True))
    if name in ("__getitem__", "get_at"):
        return _is_basic((*args[1:], *kwargs.values()))
    return name in _VIEWING and not kwargs.get("inplace", False)


def leaves_of(value: Any) -> list[Any]:
    """The tensors and the non-tensor data in a result."""
    if isinstance(value, (tuple, list)):
        return [leaf for part in value for leaf in leaves_of(part)]
    if not isinstance(value, _C.Container) or value._payload is not None:
        return [value]
    if value._stack_state is not None:
        return leaves_of(value._stack_state[1])
    return leaves_of(list(owner_of(value)._entries.values()))


def _with_probes(value: Any) -> Any:
    if not isinstance(value, _C.Container):
        return value
    if value._payload is not None:
        return torch.empty(value._batch, dtype=torch.bool, device=value._device)
    header = {"names": value._names, "device": value._device}
    if value._stack_state is not None:
        dim, members = value._stack_state
        stack = (dim, [_with_probes(member) for member in members])
        return _raw.make(_late.LazyStackedTensorDict, value._batch, stack_state=stack, **header)
    entries = {key: _with_probes(entry) for key, entry in value._entries.items()}
    return _raw.make(_late.TensorDict, value._batch, entries=entries, **header)


def _places(name: str, args: Any, kwargs: Any) -> list[tuple[Any, ...]]:
    """For each leaf of the result: which of the source's it is a view of, or -1, and where."""
    probed = _with_probes(args[0])
    if not isinstance(probed, _C.Container):
        probed = _raw.make(
            _late.TensorDict, args[0]._batch, entries={"": probed}, names=args[0]._names
        )
    pairs = enumerate(zip(leaves_of(args[0]), leaves_of(probed), strict=True))
    probes = [(at, probe) for at, (leaf, probe) in pairs if leaf is not probe]
    places: list[tuple[Any, ...]] = []
    for leaf in leaves_of(COMPILED[name](probed, *args[1:], **kwargs)):
        if not isinstance(leaf, torch.Tensor) or leaf.dtype != torch.bool or leaf.is_nested:
            places.append((-1,))
            continue
        source = next((at for at, probe in probes if is_alias_of(leaf, probe)), -1)
        places.append((source, leaf.storage_offset(), leaf.stride()))
    return places


COMPILED["_places"] = _places
