"""What a store must do to hold a tensordict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from tensorgrove.io._rows import Rows, Shape

KeyPath = tuple[str, ...]
Data = Any
"""A leaf's values: a tensor on the CPU, or else a NumPy array of objects.

One object for a whole batch is an array with no dimensions.
"""


class Group(NamedTuple):
    """A nested tensordict without its entries. Other tools' groups have no batch size."""

    batch: Shape | None = None
    names: tuple[str | None, ...] | None = None
    keys: tuple[str, ...] = ()


class Leaf(NamedTuple):
    """A leaf without its values. Non-tensor data has no dtype."""

    shape: Shape
    dtype: torch.dtype | None = None
    is_text: bool = False
    """Whether it holds strings that can be replaced row by row."""
    is_pickled: bool = False
    is_foreign: bool = False
    """Whether it is non-tensor data whose shape may have nothing to do with the batch size."""


class Backend(Protocol):
    """An open store. Calls take many entries, so that a remote one can send them together.

    A pickled copy opens the same store.
    """

    name: str
    """The file or address, for messages."""

    def check_writable(self) -> None:
        """Raises if a write cannot be made."""

    def describe(self) -> dict[KeyPath, Group | Leaf]:
        """Every entry in order, each after its parent. The root has the empty path."""

    def refresh(self) -> bool:
        """Whether someone else may have changed what `describe` gives, since the last call."""

    def read(self, paths: Sequence[KeyPath], rows: Rows | None = None) -> list[Data]:
        """Whole leaves, or of each an array with an item for each of `rows.positions`."""

    def write(self, values: Mapping[KeyPath, Data], rows: Rows | None = None) -> None:
        """The inverse of `read`, for tensors and for text that passes `is_plain_text`."""

    def create(self, entries: Mapping[KeyPath, Group | Data]) -> dict[KeyPath, Leaf]:
        """Adds entries, each after its parent, and describes the leaves. All or nothing.

        In place of a tensor there may be anything with its `shape` and `dtype` that gives a
        tensor for a slice. Memory is needed for one slice only.
        """

    def label(self, groups: Mapping[KeyPath, Group]) -> None:
        """Replaces the descriptions of existing groups."""

    def move(self, old: KeyPath, new: KeyPath) -> None:
        """Gives an entry, with all below it, a path that is free."""

    def remove(self, paths: Iterable[KeyPath]) -> None:
        """Deletes entries, with all below them."""

    def flush(self) -> None:
        """Ends a series of changes, which other readers then see."""

    def close(self) -> None: ...


def is_plain_text(values: Data) -> bool:
    """Whether all objects are strings that survive in UTF-8 that ends at a NUL."""
    if not all(type(value) is str for value in values.flat):
        return False
    text = "".join(values.flat)
    return "\0" not in text and text.encode(errors="replace").decode() == text


def shown_key(path: KeyPath) -> str:
    """A key as messages spell it."""
    parts = ", ".join(f'"{part}"' for part in path)
    return parts if len(path) == 1 else f"({parts})"
