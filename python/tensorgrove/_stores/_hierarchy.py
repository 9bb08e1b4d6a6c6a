"""What HDF5 and zarr have in common: named groups and NumPy-like arrays, both with attributes."""

from __future__ import annotations

import abc
import collections
import contextlib
import json
import math
import os
import pickle
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import torch
from numpy.typing import NDArray

from tensorgrove import _C
from tensorgrove._stores._backend import (
    MAX_ENTRIES,
    UNREAD,
    Backend,
    Data,
    Group,
    KeyPath,
    Leaf,
    as_group,
    as_shape,
    is_plain_text,
    objects,
    shown_key,
)
from tensorgrove._stores._rows import Block, Rows, Shape

VERSION = 1
OURS = "__tensorgrove__"
# The attributes that tensordict reads.
HEADER = "__tensordict__"
STACK = "__tensordict_stack__"
ENCODED = "__tensordict_non_tensor__"
STRING = "__tensordict_str__"

MAX_DEPTH = 100
# A group with more members, such as one for each episode, is described only by their names. So
# are all groups once one call has described the second number of entries.
_MANY_MEMBERS = 1000
_MANY_ENTRIES = 100_000
# HDF5 keeps tens of kilobytes for each open array.
_MOST_OPEN_ARRAYS = 4096
SLAB_BYTES = 16 << 20

NUMPY_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


class Hierarchy(Backend):
    """A `Backend` over the groups and arrays of a library. `root` is the outermost group."""

    is_transactional = False

    def __init__(self, root: Any, name: str, *, allow_pickle: bool, options: dict[str, Any]):
        self.root, self.name = root, name
        self.allow_pickle, self.options = allow_pickle, options
        self.is_closed = False
        self._arrays: dict[KeyPath, tuple[Any, Leaf]] = {}

    @abc.abstractmethod
    def _is_reserved(self, name: str) -> bool:
        """Whether the library would not take `name` as that of one member."""

    @abc.abstractmethod
    def _names(self, group: Any) -> list[str]: ...

    @abc.abstractmethod
    def _member(self, group: Any, name: str) -> Any:
        """A group or an array, or None for anything else."""

    @abc.abstractmethod
    def _attribute(self, node: Any, name: str) -> Any:
        """The JSON value of an attribute, or None."""

    @abc.abstractmethod
    def _annotate(self, location: str, attributes: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def _add_group(self, location: str, attributes: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def _add_array(self, location: str, values: Data) -> Any:
        """Room for a tensor like `values`."""

    @abc.abstractmethod
    def _add_objects(self, location: str, values: Data) -> Any: ...

    @abc.abstractmethod
    def add_names(self, path: KeyPath, names: Data) -> None:
        """Adds an array of text as other tools write it, whose length need not fit the batch."""

    @abc.abstractmethod
    def _get(self, array: Any, block: Block) -> NDArray[Any]: ...

    @abc.abstractmethod
    def _put(self, array: Any, block: Block, values: NDArray[Any]) -> None: ...

    @abc.abstractmethod
    def _move(self, old: str, new: str) -> None: ...

    def forget_reads(self) -> None:
        """Writers take turns, so no read is ever checked."""

    def _begin(self) -> None:
        """Comes before each change."""

    def _is_taken(self, location: str) -> bool:
        return location in self.root

    def _identity(self, group: Any) -> object:
        """What is equal for two names of one group."""
        return object()

    def _shape(self, array: Any) -> Shape:
        return tuple(array.shape or ())

    def _is_text(self, array: Any) -> bool:
        """Whether `array` holds strings of any length."""
        return bool(array.dtype.kind == "T")

    def _dtype(self, array: Any) -> torch.dtype | None:
        is_number = array.dtype.base.kind in "biufc"
        return _TORCH_DTYPES.get(np.dtype(array.dtype.base.name)) if is_number else None

    def _name_of(self, key: str) -> str:
        """A key as a member's name. Those that need it are escaped, behind a "%"."""
        is_plain = not self._is_reserved(key) and self._key_of(key) == key
        return key if is_plain else "%" + quote(key, safe="")

    def _key_of(self, name: str) -> str:
        key = unquote(name[1:]) if name.startswith("%") else name
        return key if key != name and self._name_of(key) == name else name

    def _location(self, path: KeyPath) -> str:
        return "/".join(map(self._name_of, path))

    @contextlib.contextmanager
    def _naming(self, verb: str, path: KeyPath) -> Iterator[None]:
        """Names the store and the entry in a library's errors. What cannot be read is damaged."""
        if self.is_closed:
            raise ValueError(f"{self.name} is closed")
        try:
            if verb != "read":
                self._begin()
            yield
        except MemoryError:
            raise
        except Exception as error:
            entry = f"entry {shown_key(path)} of " if path else ""
            message = f"cannot {verb} {entry}{self.name}: {error}"
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, message) from error
            kinds = () if verb == "read" else (TypeError, ValueError, FileExistsError)
            kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
            raise kind(message) from error

    def describe(self) -> dict[KeyPath, Group | Leaf]:
        self._arrays.clear()
        return self._describe_below((), self.root)

    def describe_unread(self, path: KeyPath) -> dict[KeyPath, Group | Leaf]:
        """`describe` from an entry that was `UNREAD`. It is empty if that is no entry after all."""
        with self._naming("read", path):
            parent = self.root[self._location(path[:-1])] if path[1:] else self.root
            node = self._member(parent, self._name_of(path[-1]))
        return {} if node is None else self._describe_below(path, node)

    def _describe_below(self, start: KeyPath, top: Any) -> dict[KeyPath, Group | Leaf]:
        found: dict[KeyPath, Group | Leaf] = {}
        pending: list[tuple[KeyPath, Any]] = [(start, top)]
        groups: collections.Counter[object] = collections.Counter()
        while pending:
            path, node = pending.pop()
            with self._naming("read", path):
                if len(path) > MAX_DEPTH:
                    raise ValueError(
                        f"the limits are {MAX_DEPTH} levels and {MAX_ENTRIES:,} entries"
                    )
                if hasattr(node, "dtype"):
                    found[path] = self._adopt(path, node)
                    continue
                # Links to groups with more links can make a small file stand for any number.
                groups[identity := self._identity(node)] += 1
                if groups[identity] > _MANY_MEMBERS and len(found) > _MANY_ENTRIES:
                    raise ValueError(f"links repeat this group over {_MANY_MEMBERS} times")
                names = self._names(node)
                if names and (len(found) > _MANY_ENTRIES or self._has_many_groups(node, names)):
                    found[path] = group = self._group(node).holding(
                        dict.fromkeys(map(self._key_of, names))
                    )
                    found.update({(*path, key): UNREAD for key in group.keys})
                    continue
                members = {self._key_of(name): self._member(node, name) for name in names}
                members = {key: member for key, member in members.items() if member is not None}
                found[path] = group = self._group(node).holding(members)
                pending += [((*path, key), members[key]) for key in reversed(group.keys)]
        return found

    def _has_many_groups(self, group: Any, names: list[str]) -> bool:
        if len(names) <= _MANY_MEMBERS:
            return False
        return not hasattr(self._member(group, names[len(names) // 2]), "dtype")

    def _group(self, node: Any) -> Group:
        header, ours = self._attribute(node, HEADER) or {}, self._attribute(node, OURS) or {}
        if ours.get("version", VERSION) != VERSION:
            raise ValueError(f"it is in format {ours['version']}, and this release reads {VERSION}")
        return as_group(header.get("batch_size"), header.get("names"), ours.get("keys", ()))

    def _adopt(self, path: KeyPath, array: Any) -> Leaf:
        """Describes an array, and caches it."""
        stack, encoded = self._attribute(array, STACK), self._attribute(array, ENCODED)
        if encoded is not None:
            if encoded["encoding"] not in ("json", "pickle"):
                raise ValueError(f"its encoding {encoded['encoding']!r} is unknown")
            shape = as_shape(stack or encoded.get("shape", ()))
            leaf = Leaf(shape, is_pickled=encoded["encoding"] == "pickle")
        elif (dtype := self._dtype(array)) is not None:
            leaf = Leaf(self._shape(array), dtype)
        else:
            shape = self._shape(array)
            leaf = Leaf(shape, is_text=self._is_text(array), is_foreign=stack is None)
        if len(self._arrays) >= _MOST_OPEN_ARRAYS:
            self._arrays.clear()
        self._arrays[path] = array, leaf
        return leaf

    def _array(self, path: KeyPath) -> tuple[Any, Leaf]:
        if path not in self._arrays:
            with self._naming("read", path):
                self._adopt(path, self.root[self._location(path)])
        return self._arrays[path]

    def read(self, paths: Sequence[KeyPath], rows: Rows | None = None) -> list[Data]:
        return [self._read(path, rows) for path in paths]

    def _read(self, path: KeyPath, rows: Rows | None) -> Data:
        array, leaf = self._array(path)
        if leaf.is_pickled and not self.allow_pickle:
            raise RuntimeError(
                f"entry {shown_key(path)} of {self.name} is a pickle, which can run any code. "
                "If you trust the file, open it with allow_pickle=True."
            )
        with self._naming("read", path):
            features = leaf.shape[len(rows.source) :] if rows else ()
            if leaf.dtype is None and (notes := self._attribute(array, ENCODED)) is not None:
                whole = _decoded(self._get(array, ()).tobytes(), leaf, notes.get("tuples"))
                return whole if rows is None else whole.reshape(-1, *features)[rows.positions]
            if rows is None:
                values = self._get(array, ())
            else:
                parts = [
                    self._get(array, block).reshape(math.prod(shape), *features)
                    for block, shape in rows.blocks
                ] or [np.empty((0, *features), array.dtype.base)]
                values = np.concatenate(parts) if len(parts) > 1 else parts[0]
            if leaf.dtype is None:
                return values.astype(object)
            return torch.from_numpy(np.require(values, NUMPY_DTYPES[leaf.dtype], ["C", "W"]))

    def holds(self, path: KeyPath, values: Data) -> bool:
        array, leaf = self._array(path)
        if leaf.is_text:
            return is_plain_text(values)
        return leaf.is_foreign and self._typed(array, values) is not None

    def _typed(self, array: Any, values: Data) -> NDArray[Any] | None:
        """Objects in the type of another tool's array, if they would be read back as they are."""
        if array.dtype.kind == "O":
            return None
        typed = np.zeros(values.size, array.dtype)
        try:
            for at, item in enumerate(values.flat):
                typed[at] = item
        except (OverflowError, TypeError, ValueError):
            return None
        is_exact = all(map(_is_read_as, values.flat, typed, typed.astype(object)))
        return typed.reshape(values.shape) if is_exact else None

    def _is_ours(self, array: Any) -> bool:
        """Whether all that there is to an array of objects is what we would write again."""
        names = set(array.attrs)
        return bool(names) and names <= {OURS, STACK, ENCODED, STRING}

    def check_rebuild(self, path: KeyPath) -> None:
        self._arrays.pop(path, None)  # zarr keeps the attributes that it first read
        if not self._is_ours(array := self._array(path)[0]):
            raise TypeError(
                f"entry {shown_key(path)} of {self.name} is an array of {array.dtype} that cannot "
                "hold these values, and a new one would lose its type or attributes. To replace "
                "it all the same, assign the whole entry."
            )

    def write(self, values: Mapping[KeyPath, Data], rows: Rows | None = None) -> None:
        for path, data in values.items():
            array, leaf = self._array(path)
            with self._naming("write", path):
                if leaf.is_foreign and not leaf.is_text:
                    data = self._typed(array, data)
                if rows is None:
                    self._fill(array, data)
                    continue
                start = 0
                for block, shape in rows.blocks:
                    part = _as_numpy(data[start : (start := start + math.prod(shape))])
                    if part.size:
                        self._put(array, block, part.reshape((*shape, *part.shape[1:])))

    def _fill(self, array: Any, values: Data) -> None:
        """Writes all of `array`, a slab of whole chunks at a time."""
        if 0 in values.shape:
            return
        if not values.shape:
            self._put(array, (), _as_numpy(values))
            return
        unit = (getattr(array, "shards", None) or array.chunks or (1,))[0]
        unit_bytes = unit * math.prod(values.shape[1:]) * values.dtype.itemsize
        step = unit * max(1, SLAB_BYTES // unit_bytes)
        for start in range(0, values.shape[0], step):
            slab = slice(start, start + step)
            self._put(array, (slab,), _as_numpy(values[slab]))

    def create(self, entries: Mapping[KeyPath, Group | Data]) -> dict[KeyPath, Leaf]:
        if len(entries) >= MAX_ENTRIES:
            raise ValueError(f"cannot write {self.name}: the limit is {MAX_ENTRIES:,} entries")
        leaves = {}
        with contextlib.ExitStack() as undo:
            for path, entry in entries.items():
                with self._naming("write", path):
                    location = self._location(path)
                    if self._is_taken(location):
                        raise FileExistsError(f"the name {location} is taken")
                    if path[:-1] not in entries and not self.rolls_back:
                        undo.callback(self._discard, path)
                    if isinstance(entry, Group):
                        self._add_group(location, self.attributes_of(entry))
                    else:
                        leaves[path] = self._adopt(path, self._add_leaf(location, entry))
            undo.pop_all()
        return leaves

    def _add_leaf(self, location: str, values: Data) -> Any:
        if isinstance(values, np.ndarray):
            return self._add_objects(location, values)
        if values.dtype not in NUMPY_DTYPES:
            raise TypeError(f"the format has no {values.dtype}. Cast the entry, or use save().")
        array = self._add_array(location, values)
        self._fill(array, values)
        return array

    def _discard(self, path: KeyPath) -> None:
        with contextlib.suppress(OSError):  # it may never have been made
            self.remove([path])

    @staticmethod
    def attributes_of(group: Group) -> dict[str, Any]:
        ours = {"version": VERSION, "keys": list(group.keys)}
        if group.batch is None:
            return {OURS: ours}
        names = {"names": list(group.names)} if group.names else {}
        return {HEADER: {"batch_size": list(group.batch), "version": 1, **names}, OURS: ours}

    def label(self, groups: Mapping[KeyPath, Group]) -> None:
        for path, group in groups.items():
            with self._naming("write", path):
                self._annotate(self._location(path), self.attributes_of(group))

    def move(self, old: KeyPath, new: KeyPath) -> None:
        self._arrays.clear()
        with self._naming("move", old):
            if self._is_taken(self._location(new)):
                raise FileExistsError(f"the name {self._location(new)} is taken")
            self._move(self._location(old), self._location(new))

    def remove(self, paths: Iterable[KeyPath]) -> None:
        for path in paths:
            self._arrays.clear()
            with self._naming("delete", path):
                self._remove(self._location(path))

    def _remove(self, location: str) -> None:
        del self.root[location]


def in_memory(entries: Mapping[KeyPath, Group | Data]) -> dict[KeyPath, Group | Data]:
    """The entries, read now: for a target that is emptied first, and may be their source."""
    return {
        path: entry if isinstance(entry, (Group, np.ndarray)) else entry[...]
        for path, entry in entries.items()
    }


def touch(file: int | os.PathLike[str]) -> None:
    """Tells readers that a file has changed. The system's own time may be milliseconds coarse."""
    try:
        os.utime(file, ns=(now := time.time_ns(), now))
    except PermissionError:  # only the owner may choose the time
        os.utime(file)


def leading(sizes: int | Sequence[int], shape: Shape) -> Shape:
    """`sizes` for the first dimensions of `shape`, with the others left whole."""
    given = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return tuple(max(1, size) for size in (*given[: len(shape)], *shape[len(given) :]))


def _decoded(payload: bytes, leaf: Leaf, tuples: list[int] | None) -> Data:
    if tuples:
        items = [_C.from_json_with_tuples(payload.decode(), json.dumps(tuples))]
    else:
        items = [pickle.loads(payload) if leaf.is_pickled else json.loads(payload)]
    for size in leaf.shape:
        if not all(isinstance(row, list) and len(row) == size for row in items):
            raise ValueError(f"its values do not have the shape {list(leaf.shape)}")
        items = [item for row in items for item in row]
    return objects(items, leaf.shape)


def _is_read_as(given: Any, stored: Any, read: Any) -> bool:
    if isinstance(given, np.generic):
        return bool(given == stored or (given != given and stored != stored))
    return type(given) is type(read) and (given == read or repr(given) == repr(read))


def _as_numpy(values: Data) -> NDArray[Any]:
    return values if isinstance(values, np.ndarray) else values[...].numpy(force=True)
