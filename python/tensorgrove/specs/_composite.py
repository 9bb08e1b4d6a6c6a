"""The spec of a tensordict."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Mapping
from typing import Any

from tensorgrove import _C
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike
from tensorgrove.specs._pickling import Picklable

_NO_DEFAULT: Any = object()


class Composite(Picklable, _C.CompositeBase):
    """Named specs whose shapes start with `shape`, given as a mapping or as keywords."""

    _ARGUMENTS = ("shape", "device")
    domain = "composite"

    def __init__(
        self,
        specs: Mapping[Any, Any] | Composite | None = None,
        /,
        *,
        shape: ShapeLike | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        data_cls: None = None,
        names: None = None,
        **entries: Any,
    ) -> None:
        if data_cls is not None or names is not None:
            raise NotImplementedError("Composite does not support data_cls or names")
        if shape is not None and batch_size is not None:
            raise TypeError("Composite takes a shape or a batch_size, not both")
        sizes = batch_size if shape is None else shape
        self._initialise(() if sizes is None else sizes, device)
        for source in (entries, {} if specs is None else specs):
            for key, spec in source.items():
                self[key] = spec

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "entries": self.items(), "locked": self.locked}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.update(dict(state["entries"]))
        if state["locked"]:
            self.lock_()

    def __contains__(self, item: object) -> bool:
        """Whether a key is present, or a value is in the spec."""
        return self._has(item) if isinstance(item, (str, tuple)) else self.is_in(item)

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.items())

    def keys(self, include_nested: bool = False, leaves_only: bool = False) -> KeysView[NestedKey]:
        """A snapshot of the keys."""
        return dict(self._list_items(include_nested, leaves_only, True)).keys()

    def items(
        self, include_nested: bool = False, leaves_only: bool = False
    ) -> list[tuple[NestedKey, Any]]:
        """A snapshot of the keys with their specs."""
        items: list[tuple[NestedKey, Any]] = self._list_items(include_nested, leaves_only, False)
        return items

    def values(self, include_nested: bool = False, leaves_only: bool = False) -> list[Any]:
        """A snapshot of the specs."""
        return [spec for _, spec in self.items(include_nested, leaves_only)]

    def pop(self, key: NestedKey, default: Any = _NO_DEFAULT) -> Any:
        """Removes the spec under `key` and returns it, or `default` if one is given."""
        if default is not _NO_DEFAULT and key not in self:
            return default
        spec = self[key]
        del self[key]
        return spec

    def empty(self) -> Composite:
        """A Composite of the same shape and device, with no entries."""
        return Composite(shape=self.shape, device=self.device)
