"""The object that `keys()` returns."""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

from tensorgrove import _C
from tensorgrove._typing import NestedKey


class KeysView(Set[NestedKey]):
    """A live, set-like view of a container's keys. Iteration goes over a snapshot."""

    __slots__ = ("_options", "_sort", "_td")

    def __init__(
        self,
        td: _C.Container,
        include_nested: bool,
        leaves_only: bool,
        is_leaf: Callable[[type], bool] | None,
        sort: bool,
    ) -> None:
        self._td = td
        self._options = (include_nested, leaves_only, is_leaf)
        self._sort = sort

    @classmethod
    def _from_iterable(cls, keys: Iterable[Any]) -> set[Any]:
        return set(keys)

    def _list(self) -> list[NestedKey]:
        keys: list[NestedKey] = self._td._list_keys(*self._options, self._sort)
        return keys

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, (str, tuple)):
            raise TypeError(f"a key is a string or a tuple of strings, got {type(key).__name__}")
        return self._td._lists(key, *self._options)

    def __repr__(self) -> str:
        return f"KeysView({self._list()})"
