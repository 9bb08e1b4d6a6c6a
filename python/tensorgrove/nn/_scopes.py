"""Settings that modules read while they run, and the blocks that change them."""

from __future__ import annotations

import threading
from typing import Any, ClassVar, Generic, TypeVar

from tensorgrove._base._torch_private import DecoratorContextManager

T = TypeVar("T")


class Setting(Generic[T]):
    """A value for the process, which a thread may hide with its own.

    It is no `threading.local`, so that Dynamo can trace reads and writes of the shared value.
    """

    def __init__(self, shared: T) -> None:
        self.shared = shared
        self.by_thread: dict[int, T] = {}

    def get(self) -> T:
        if self.by_thread:
            return self.by_thread.get(threading.get_ident(), self.shared)
        return self.shared


class Scope(DecoratorContextManager):
    """Gives `_setting` a value for a block or a decorated function."""

    _setting: ClassVar[Setting[Any]]

    def __init__(self, mode: Any, *, thread_local: bool = False) -> None:
        self.mode = mode
        self.thread_local = thread_local
        self._outer: list[tuple[bool, Any]] = []

    def clone(self) -> Scope:
        """Another scope with the same setting."""
        return type(self)(self.mode, thread_local=self.thread_local)

    def __enter__(self) -> None:
        setting = self._setting
        was_local = bool(setting.by_thread) and threading.get_ident() in setting.by_thread
        self._outer.append((was_local, setting.get()))
        if was_local or self.thread_local:
            setting.by_thread[threading.get_ident()] = self.mode
        else:
            setting.shared = self.mode

    def __exit__(self, *error: object) -> None:
        was_local, mode = self._outer.pop()
        if was_local:
            self._setting.by_thread[threading.get_ident()] = mode
        elif self.thread_local:
            del self._setting.by_thread[threading.get_ident()]
        else:
            self._setting.shared = mode
