"""The commonest calls, done on the raw state, so that they add no node to the graph.

Each handles the plain case, and leaves conversions and errors to C++.
"""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._compile.aliases import owner_of, sync_aliases
from tensorgrove._compile.encoding import is_plain
from tensorgrove._compile.registry import COMPILED

# A constant that no method returns. torch 2.11 cannot compare a plain object with a symbolic size.
UNHANDLED = NotImplemented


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
        if not _is_nested(td) or part not in owner_of(td)._entries:
            return None
        td = owner_of(td)._entries[part]
    return td


def _get(td: Any, key: Any, *_: Any, **__: Any) -> Any:
    found = _find(td, _parts(key)) if _parts(key) else None
    return found if isinstance(found, torch.Tensor) or _is_nested(found) else UNHANDLED


def _contains(td: Any, key: Any) -> Any:
    parts = _parts(key)
    parent = _find(td, parts[:-1])
    return parts[-1] in owner_of(parent)._entries if parts and _is_nested(parent) else UNHANDLED


def _takes(parent: Any, key: str, item: Any) -> bool:
    """Whether `item` can be stored as it is."""
    if not _is_nested(parent) or not isinstance(item, torch.Tensor) or not is_plain(item):
        return False
    owner = owner_of(parent)
    # A class may convert values, and keeps its fields in order.
    has_fields = hasattr(type(parent), "__tensorgrove_schema__")
    if has_fields and (getattr(parent, "_autocast", True) or key not in owner._entries):
        return False
    fits = tuple(item.shape[: len(owner._batch)]) == owner._batch
    return fits and not owner._locked and owner._device in (None, item.device)


def _store(td: Any, keys: Any, items: Any) -> Any:
    paths = [_parts(key) for key in keys]
    parents = [_find(td, path[:-1]) for path in paths]
    for path, parent, item in zip(paths, parents, items, strict=True):
        if not path or not _takes(parent, path[-1], item) or _is_nested(_find(td, path)):
            return UNHANDLED
    for path, parent, item in zip(paths, parents, items, strict=True):
        owner_of(parent)._entries = {**owner_of(parent)._entries, path[-1]: item}
        sync_aliases(parent)
    return None


def _setitem(td: Any, key: Any, value: Any) -> Any:
    return _store(td, [key], [value])


def _set(td: Any, key: Any, item: Any, inplace: bool = False, **_: Any) -> Any:
    return UNHANDLED if inplace or _setitem(td, key, item) is UNHANDLED else td


def _read_inputs(td: Any, keys: Any) -> Any:
    inputs = [_get(td, key) for key in keys]
    return UNHANDLED if any(value is UNHANDLED for value in inputs) else inputs


def _write_outputs(td: Any, keys: Any, result: Any) -> Any:
    outputs = result if isinstance(result, tuple) else (result,)
    return UNHANDLED if len(outputs) != len(keys) or "_" in keys else _store(td, keys, outputs)


def _entry_class(td: Any, key: Any) -> Any:
    """The bridge would give the class of a fake tensor."""
    found = _find(td, _parts(key)) if _parts(key) else None
    return type(found) if isinstance(found, torch.Tensor) else UNHANDLED


@torch.compiler.assume_constant_result
def _unravel_key(key: Any) -> Any:
    return COMPILED["unravel_key"](key)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "__getitem__": _get,
    "get": _get,
    "_get_field": _get,
    "__setitem__": _setitem,
    "set": _set,
    "_set_field": _setitem,
    "__contains__": _contains,
    "_read_inputs": _read_inputs,
    "_write_outputs": _write_outputs,
    "entry_class": _entry_class,
    "unravel_key": _unravel_key,
    # The slot would turn a symbolic size into a plain integer.
    "__len__": lambda td: owner_of(td)._batch[0] if owner_of(td)._batch else 0,
    "batch_size": lambda td: torch.Size(owner_of(td)._batch),
    "shape": lambda td: torch.Size(owner_of(td)._batch),
    "batch_dims": lambda td: len(owner_of(td)._batch),
    "ndim": lambda td: len(owner_of(td)._batch),
    "dim": lambda td: len(owner_of(td)._batch),
    "_stack_dim": lambda td: 0 if td._stack_state is None else td._stack_state[0],
    "device": lambda td: owner_of(td)._device,
    "is_locked": lambda td: owner_of(td)._locked if td._stack_state is None else UNHANDLED,
}
