"""The object that `keys()` returns."""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

from tensorgrove import _C
from tensorgrove._typing import NestedKey


class KeysView(Set[NestedKey]):
    """A live, set-like view of a container's keys. Iteration goes over a snapshot."""

    __slots__ = ("_is_leaf", "_leaves_only", "_nested", "_sort", "_td")

    def __init__(
        self,
        td: _C.Container,
        include_nested: bool,
        leaves_only: bool,
        is_leaf: Callable[[type], bool] | None,
        sort: bool,
    ) -> None:
        self._td = td
        self._nested = include_nested
        self._leaves_only = leaves_only
        self._is_leaf = is_leaf
        self._sort = sort

    @classmethod
    def _from_iterable(cls, keys: Iterable[Any]) -> set[Any]:
        return set(keys)

    def __iter__(self) -> Iterator[NestedKey]:
        keys: list[NestedKey] = self._td._list_keys(
            self._nested, self._leaves_only, self._is_leaf, self._sort
        )
        return iter(keys)

    def __len__(self) -> int:
        return len(self._td._list_keys(self._nested, self._leaves_only, self._is_leaf, False))

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, (str, tuple)):
            raise TypeError(f"a key is a string or a tuple of strings, got {type(key).__name__}")
        return self._td._lists(key, self._nested, self._leaves_only, self._is_leaf)

    def __repr__(self) -> str:
        return f"KeysView({list(self)})"
