"""Whether policies sample their actions or take the likeliest, as a setting that they read."""

from __future__ import annotations

import enum
import threading

from torch.utils._contextlib import _DecoratorContextManager


class InteractionType(str, enum.Enum):
    """How a value is taken from a distribution. Built from its name, in any case."""

    MODE = "mode"
    MEDIAN = "median"
    MEAN = "mean"
    RANDOM = "random"
    DETERMINISTIC = "deterministic"

    @classmethod
    def from_str(cls, type_str: str) -> InteractionType:
        """The same as calling the class."""
        return cls(type_str)

    @classmethod
    def _missing_(cls, value: object) -> InteractionType | None:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None

    def __str__(self) -> str:
        return self.value


class _Scope:
    mode: InteractionType | None = None


class _Thread(threading.local):
    scope = _Scope()
    """Shared by all threads, until one puts its own here."""


_thread = _Thread()


def interaction_type() -> InteractionType | None:
    """The setting of `set_interaction_type`, or None outside of it."""
    return _thread.scope.mode


class set_interaction_type(_DecoratorContextManager):
    """Sets `interaction_type()` for a block or a decorated function.

    It holds for the whole process. With `thread_local`, this block and those within it concern the
    calling thread only.
    """

    def __init__(
        self,
        type: InteractionType | str | None = InteractionType.DETERMINISTIC,
        *,
        thread_local: bool = False,
    ) -> None:
        self.type = None if type is None else InteractionType(type)
        self.thread_local = thread_local
        self._outer: list[tuple[_Scope, InteractionType | None]] = []

    def clone(self) -> set_interaction_type:
        return type(self)(self.type, thread_local=self.thread_local)

    def __enter__(self) -> None:
        self._outer.append((_thread.scope, _thread.scope.mode))
        if self.thread_local:
            _thread.scope = _Scope()
        _thread.scope.mode = self.type

    def __exit__(self, *error: object) -> None:
        _thread.scope, mode = self._outer.pop()
        if not self.thread_local:
            _thread.scope.mode = mode
