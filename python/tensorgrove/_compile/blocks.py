"""Containers as context managers, in traced code.

`with td.view(-1) as flat:` writes `flat` back at its end. So a result keeps the call that made it
in `_pending`. Dynamo replays that write too, so the block may also begin after the graph.
"""

from collections.abc import Callable
from typing import Any

from tensorgrove._compile import bridge
from tensorgrove._compile.primitives import UNHANDLED
from tensorgrove._compile.registry import COMPILED


def _finish_block(td: Any, pending: Any) -> None:
    td._pending = pending
    COMPILED["__enter__"](td)
    COMPILED["__exit__"](td, None, None, None)


COMPILED["_finish_block"] = _finish_block


def _enter(td: Any) -> Any:
    if td._pending is True:
        return bridge.run_eagerly("__enter__", (td,), {}, "eager code made this tensordict")
    td._blocks = (*td._blocks, td._pending)
    td._pending = None
    return td


def _exit(td: Any, error_type: Any, error: Any, traceback: Any) -> Any:
    if not td._blocks:
        arguments = (td, error_type, error, traceback)
        return bridge.run_eagerly("__exit__", arguments, {}, "eager code began this block")
    pending = td._blocks[-1]
    td._blocks = td._blocks[:-1]
    if pending is not None and (error_type is None or pending[0] is None):
        bridge.call("_finish_block", td, pending)
    td._pending = None
    return None


def _lock(td: Any) -> Any:
    was_locked = td.is_locked
    bridge.call("lock_", td)
    td._pending = None if was_locked else (None, "unlock_", (), {})
    return td


def _unlock(td: Any) -> Any:
    if td._held:
        return bridge.run_eagerly("unlock_", (td,), {}, "a locked tensordict holds this one")
    was_locked = td.is_locked
    bridge.call("unlock_", td)
    td._pending = (None, "lock_", (), {}) if was_locked else None
    return td


def _assign_lock(td: Any, locked: Any) -> Any:
    if td._held and not locked:
        return bridge.run_eagerly("is_locked=", (td, locked), {}, "a locked tensordict holds this")
    return UNHANDLED


def _forget_source(td: Any) -> Any:
    td._pending = None
    return td


METHODS: dict[str, Callable[..., Any]] = {
    "__enter__": _enter,
    "__exit__": _exit,
    "lock_": _lock,
    "unlock_": _unlock,
    "is_locked=": _assign_lock,
    "clear_refs_for_compile_": _forget_source,
}
