"""How containers are pickled and copied."""

import copy
from typing import Any

_VERSION = 1
# In the order in which they are restored: a payload needs its batch size, and a lock its children.
_RAW = ("entries", "stack_state", "batch", "names", "device", "payload", "locked", "shared")
_OPTIONAL = {"stack_state": None, "shared": False, "buffer": None}


def get_state(td: Any) -> dict[str, Any]:
    # Each view of a buffer would be pickled with all of it, so it goes once, beside an outline.
    buffer, source = td._buffer_and_outline()
    state = {name: getattr(source, f"_{name}") for name in _RAW}
    state["shared"] = td._shared
    return {"version": _VERSION, **state, "buffer": buffer, "attributes": vars(td)}


def set_state(td: Any, state: dict[str, Any]) -> None:
    if state.get("version") != _VERSION:
        raise ValueError(
            f"this {type(td).__name__} was pickled in format {state.get('version')}, but this "
            f"release of tensorgrove reads format {_VERSION}"
        )
    state = {**_OPTIONAL, **state}
    for name in _RAW:
        object.__setattr__(td, f"_{name}", state[name])
    if state["buffer"] is not None:
        td._view_buffer(state["buffer"])
    vars(td).update(state["attributes"])


def shallow_copy(td: Any) -> Any:
    """New containers at every level, with the same leaves, lock and attributes."""
    twin = td._twin()
    vars(twin).update(vars(td))
    return twin


def deep_copy(td: Any, memo: dict[int, Any]) -> Any:
    # torch refuses to deep-copy a tensor inside a graph. The memo keeps the original alive.
    for tensor in td._entries.values():
        if not getattr(tensor, "is_leaf", True) and id(tensor) not in memo:
            memo[id(tensor)] = tensor.clone()
            memo.setdefault(id(memo), []).append(tensor)
    twin = memo[id(td)] = object.__new__(type(td))
    twin.__setstate__(copy.deepcopy(td.__getstate__(), memo))
    return twin
