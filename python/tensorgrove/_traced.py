"""What Dynamo traces in place of a compiled container method.

Most calls cross the bridge, where the real C++ runs. The few here read the raw state directly:
either they are so common that a graph node for each would slow compilation, or they take a
callback, which cannot cross. Each handles the plain case, and leaves conversions and errors to C++.
"""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C, _bridge, _dynamo_state
from tensorgrove._two_faced import COMPILED

_dynamo_state.allow_writes()

# A constant that no method returns. torch 2.11 cannot compare a plain object with a symbolic size.
_UNHANDLED = NotImplemented

# These read the values in tensors, act on their memory, or leave state that is not raw state.
_EAGER = (
    *(
        "_columns",
        "_summaries",
        "_consolidate",
        "_group_by",
        "_remove_duplicates",
        "_unpad_sequence",
    ),
    *("__enter__", "__exit__", "backward", "data_ptr", "is_consolidated", "is_shared", "numpy"),
    *("grad", "grad=", "record_stream", "requires_grad_", "share_memory_", "zero_grad"),
)

_DATA = (dict, list, tuple, slice, int, torch.SymInt, torch.Tensor, _C.Container)


def _parts(key: Any) -> tuple[str, ...]:
    """The parts of a flat key; empty for anything else."""
    if isinstance(key, str):
        return (key,)
    is_flat = isinstance(key, tuple) and all(isinstance(part, str) for part in key)
    return key if is_flat else ()


def _is_nested(value: Any) -> bool:
    """Whether it is a container with entries of its own, which a lazy stack has not."""
    if not isinstance(value, _C.Container):
        return False
    return value._payload is None and value._stack_state is None


def _find(td: Any, parts: tuple[str, ...]) -> Any:
    for part in parts:
        if not _is_nested(td) or part not in td._entries:
            return None
        td = td._entries[part]
    return td


def _get(td: Any, key: Any, *_: Any, **__: Any) -> Any:
    found = _find(td, _parts(key)) if _parts(key) else None
    return found if isinstance(found, torch.Tensor) or _is_nested(found) else _UNHANDLED


def _contains(td: Any, key: Any) -> Any:
    parts = _parts(key)
    parent = _find(td, parts[:-1])
    return parts[-1] in parent._entries if parts and _is_nested(parent) else _UNHANDLED


def _set(td: Any, key: Any, item: Any, inplace: bool = False, **_: Any) -> Any:
    parts = _parts(key)
    parent = _find(td, parts[:-1])
    if inplace or not parts or not isinstance(item, torch.Tensor) or not _is_nested(parent):
        return _UNHANDLED
    fits = tuple(item.shape[: len(parent._batch)]) == parent._batch
    if hasattr(type(parent), "__tensorgrove_schema__"):
        return _UNHANDLED
    if parent._locked or not fits or parent._device not in (None, item.device):
        return _UNHANDLED
    parent._entries = {**parent._entries, parts[-1]: item}
    return td


def _setitem(td: Any, key: Any, value: Any) -> Any:
    return _UNHANDLED if _set(td, key, value) is _UNHANDLED else None


def _blank(td: Any, payload: Any) -> None:
    """Gives a new object its state, without which Dynamo would read the stale real one."""
    td._entries = {}
    td._batch = ()
    td._names = None
    td._device = None
    td._locked = False
    td._payload = payload
    td._stack_state = None


def _initialise(td: Any, *_: Any) -> Any:
    _blank(td, None)
    return _UNHANDLED


def _initialise_non_tensor(td: Any, *_: Any) -> Any:
    _blank(td, (None,))
    return _UNHANDLED


def _holds_lazy(td: Any) -> bool:
    nodes = [value for value in td._entries.values() if isinstance(value, _C.Container)]
    return td._stack_state is not None or any(_holds_lazy(node) for node in nodes)


def _apply(td: Any, fn: Callable[..., Any], *others: Any, **options: Any) -> Any:
    """Calls `fn` on each leaf here, and has C++ put the results together."""
    if "is_leaf" in options or options.get("call_on_nested") or "default" in options:
        return _UNHANDLED
    if _holds_lazy(td):
        return _UNHANDLED
    keys = td._list_keys(True, True, None, False)
    results = [fn(td.get(key), *[other.get(key) for other in others]) for key in keys]
    return _bridge.call("_apply_results", td, results, **options)


def _apply_in_place(td: Any, fn: Callable[..., Any], *others: Any, **options: Any) -> Any:
    return _apply(td, fn, *others, inplace=True, **options)


def _read_inputs(td: Any, keys: Any) -> Any:
    inputs = [_get(td, key) for key in keys]
    return _UNHANDLED if any(value is _UNHANDLED for value in inputs) else inputs


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "__getitem__": _get,
    "__setitem__": _setitem,
    "__contains__": _contains,
    # The slot would turn a symbolic size into a plain integer.
    "__len__": lambda td: td._batch[0] if td._batch else 0,
    "get": _get,
    "_get_field": _get,
    "set": _set,
    "apply": _apply,
    "apply_": _apply_in_place,
    "batch_size": lambda td: torch.Size(td._batch),
    "shape": lambda td: torch.Size(td._batch),
    "batch_dims": lambda td: len(td._batch),
    "ndim": lambda td: len(td._batch),
    "dim": lambda td: len(td._batch),
    "device": lambda td: td._device,
    "_initialise": _initialise,
    "_initialise_fields": _initialise,
    "_initialise_lazy": _initialise,
    "_initialise_non_tensor": _initialise_non_tensor,
    "_read_inputs": _read_inputs,
}


def _needs_eager(name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether the call reads the values in tensors, or has an argument that cannot cross."""
    if name in _EAGER or (name in ("all", "any") and all(arg is None for arg in arguments)):
        return True
    # The containers are ruled out first: torch 2.11 cannot trace `callable` of one.
    others = [arg for arg in arguments if not isinstance(arg, _DATA)]
    return any(isinstance(arg, range) or callable(arg) for arg in others)


def call(name: str, td: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = _PRIMITIVES[name](td, *args, **kwargs) if name in _PRIMITIVES else _UNHANDLED
    if result is not _UNHANDLED:
        return result
    if _needs_eager(name, (*args, *kwargs.values())):
        # Dynamo cannot trace this call, so it breaks the graph and runs it eagerly.
        return COMPILED[name](td, *args, **kwargs)
    return _bridge.call(name, td, *args, **kwargs)
