"""Observing some rows of an Isaac task, whose own methods act on all of them at once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any


@contextlib.contextmanager
def announcing(task: Any, name: str, before: Callable[..., None]) -> Iterator[None]:
    """Within it, `before` gets the arguments of each call of the task's method `name` first."""
    method, own = getattr(task, name), vars(task).get(name)

    def announced(*args: Any, **kwargs: Any) -> Any:
        before(*args, **kwargs)
        return method(*args, **kwargs)

    setattr(task, name, announced)
    try:
        yield
    finally:
        if own is None:
            delattr(task, name)
        else:
            setattr(task, name, own)


def is_history(value: Any) -> bool:
    """Whether it is a CircularBuffer or a DelayBuffer of IsaacLab."""
    return not {"_num_pushes", "_circular_buffer"}.isdisjoint(getattr(value, "__dict__", ()))


def _with_histories(holders: Iterable[Any]) -> Iterator[Any]:
    for holder in holders:
        own = getattr(holder, "__dict__", None)
        if own is not None:
            yield holder
            yield from _with_histories([value for value in own.values() if is_history(value)])


def _is_state(holder: Any, value: Any, count: int) -> bool:
    if not hasattr(type(value), "index_copy_"):
        # The position in a ring.
        return isinstance(value, int) and is_history(holder)
    if value.requires_grad or 0 in value.stride():
        return False
    return is_history(holder) or value.shape[:1] == (count,)


def _take_rows(holder: Any, name: str, saved: dict[str, Any], ids: Any) -> None:
    """Puts those rows of the holder's present tensor `name` into the saved one."""
    old, new = saved[name], getattr(holder, name)
    if name == "_write_index" or getattr(new, "shape", None) != old.shape:
        return
    ids = ids.to(old.device)
    if name != "_buffer" or getattr(holder, "_stack_dim_internal", None) is not None:
        old[ids] = new[ids].to(old.dtype)
    elif "_write_index" in saved:
        # The ring does not advance, so the new frame must be wherever a delay looks.
        old[:, ids] = new[saved["_write_index"], ids]
    else:
        old[:, ids] = new[:, ids]


@contextlib.contextmanager
def preserving(holders: Iterable[Any], count: int, but: Any = None) -> Iterator[None]:
    """Undoes what the block does to the tensors that `holders` keep for each of `count` rows.

    Observing shifts histories and runs filters. The rows with the indices `but` stay changed.
    """
    states = []
    for holder in _with_histories(holders):
        own = {name: it for name, it in vars(holder).items() if _is_state(holder, it, count)}
        saved = {name: it if isinstance(it, int) else it.clone() for name, it in own.items()}
        states.append((holder, own, saved))
    try:
        yield
    finally:
        for holder, _, saved in states if but is not None else ():
            for name, value in saved.items():
                if not isinstance(value, int):
                    _take_rows(holder, name, saved, but)
        for holder, own, saved in states:
            for name, value in saved.items():
                if isinstance(value, int) or getattr(holder, name) is not own[name]:
                    setattr(holder, name, value)
                else:
                    own[name].copy_(value)
