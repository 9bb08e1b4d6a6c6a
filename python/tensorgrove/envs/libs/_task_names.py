"""The `available_envs` of adapters."""

from collections.abc import Callable, Iterable


class TaskNames:
    """A class attribute that asks a simulator for its tasks. It has none if it is not installed."""

    def __init__(self, find: Callable[[], Iterable[str]]) -> None:
        self._find = find

    def __get__(self, instance: object, owner: type) -> list[str]:
        try:
            return list(self._find())
        except ImportError:
            return []
