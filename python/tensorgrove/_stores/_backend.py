"""What a store must do to hold a tensordict."""

from __future__ import annotations

import json
import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from tensorgrove import _C
from tensorgrove._stores._rows import Rows, Shape

MAX_ENTRIES = 10_000_000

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

    def holding(self, present: Collection[str]) -> Group:
        """The group with just those keys. The ones that it lists come first, in its order."""
        keys = tuple(key for key in dict.fromkeys((*self.keys, *present)) if key in present)
        return self._replace(keys=keys)


class Leaf(NamedTuple):
    """A leaf without its values. Non-tensor data has no dtype."""

    shape: Shape
    dtype: torch.dtype | None = None
    is_text: bool = False
    """Whether it holds strings that can be replaced row by row."""
    is_pickled: bool = False
    is_foreign: bool = False
    """Whether it is non-tensor data whose shape may have nothing to do with the batch size."""
    takes_objects: bool = False
    """Whether any objects can be written into its rows."""


UNREAD = Leaf((), torch.bool, is_foreign=True)
"""Stands for an entry of which `describe` knows only the name."""


class Backend(Protocol):
    """An open store. Calls take many entries, so that a remote one can send them together."""

    name: str
    """The file or address, for messages."""

    is_transactional: bool
    """Whether `transaction` is all or nothing by itself, among other writers."""

    @property
    def rolls_back(self) -> bool:
        """Whether a `transaction` that fails leaves nothing. If not, inverse calls must undo it."""

    def transaction(self) -> AbstractContextManager[None]:
        """Encloses the calls that make one change."""

    def forget_reads(self) -> None:
        """Says that the transaction's writes do not depend on what it has read."""

    def address(self) -> tuple[Any, ...]:
        """What opens the same store in another process. It pickles without a private class."""

    def check_writable(self) -> None:
        """Raises if a write cannot be made."""

    def describe(self) -> dict[KeyPath, Group | Leaf]:
        """Every entry in order, each after its parent. The root has the empty path.

        Among very many entries, a `Hierarchy` leaves some `UNREAD`, for its `describe_unread`.
        """

    def refresh(self) -> bool:
        """Whether someone else may have changed what `describe` gives, since the last call."""

    def read(self, paths: Sequence[KeyPath], rows: Rows | None = None) -> list[Data]:
        """Whole leaves, or of each an array with an item for each of `rows.positions`."""

    def write(self, values: Mapping[KeyPath, Data], rows: Rows | None = None) -> None:
        """The inverse of `read`, for tensors and for the objects that a leaf takes."""

    def holds(self, path: KeyPath, values: Data) -> bool:
        """Whether objects can be written into the leaf as it is stored."""

    def check_rebuild(self, path: KeyPath) -> None:
        """Raises if making the leaf anew, for objects that it cannot hold, would lose anything."""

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


def objects(items: Collection[Any], shape: Shape) -> Data:
    """An array with those items, even if they are sequences."""
    return np.fromiter(items, object, len(items)).reshape(shape)


def is_plain_text(values: Data) -> bool:
    """Whether all objects are strings that survive in UTF-8 that ends at a NUL."""
    if not all(type(value) is str for value in values.flat):
        return False
    text = "".join(values.flat)
    return "\0" not in text and text.encode(errors="replace").decode() == text


def encoded_object(value: Any) -> tuple[bytes, str]:
    """An object as JSON if that gives it back unchanged, else as a pickle; and which it is."""
    if _C.survives_json(value):
        return json.dumps(value).encode(), "json"
    return pickle.dumps(value), "pickle"


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's bytes in row-major order, on the CPU."""
    plain = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    return plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)


def as_shape(sizes: Any) -> Shape:
    if not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError(f"{sizes!r} is not a shape")
    return tuple(sizes)


def as_group(batch: Any, names: Any, keys: Any) -> Group:
    """A group from the JSON values that a store has for it."""
    shape = None if batch is None else as_shape(batch)
    return Group(shape, tuple(names) if names else None, tuple(keys))


def shown_key(path: KeyPath) -> str:
    """A key as messages spell it."""
    parts = ", ".join(f'"{part}"' for part in path)
    return parts if len(path) == 1 else f"({parts})"
