"""HDF5 files as stores, through h5py."""

from __future__ import annotations

import bisect
import contextlib
import json
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorgrove import _C
from tensorgrove._base._staging import staged_file
from tensorgrove._stores import _hierarchy
from tensorgrove._stores._backend import Data, Group, KeyPath, Leaf, encoded_object, is_plain_text
from tensorgrove._stores._hdf5_file import Stream, check_room, h5py, open_file, stream_of
from tensorgrove._stores._hierarchy import (
    ENCODED,
    HEADER,
    NUMPY_DTYPES,
    OURS,
    STACK,
    STRING,
    VERSION,
    Hierarchy,
)
from tensorgrove._stores._rows import Block

_METADATA_BYTES = 16 << 10
# As many bytes as are read in the time of one call to a file object.
_PIECE_BYTES = 16 << 10
_NEED_CHUNKS = (
    *("chunks", "compression", "compression_opts", "fletcher32"),
    *("maxshape", "scaleoffset", "shuffle"),
)


class Hdf5(Hierarchy):
    """A group of an open file. If `path` is given, it is followed to a file that replaces it."""

    def __init__(
        self, root: Any, path: str | None = None, *, writable: bool | None = None, **settings: Any
    ) -> None:
        super().__init__(root, root.file.filename, **settings)
        # HDF5 shares a file among all who open it in one process, and gives them the first's mode.
        self._writable = root.file.mode != "r" if writable is None else writable
        self._path, self._process = path, os.getpid()
        self._stream: Callable[[], Stream | None] = lambda: None
        self._attach(root)
        self._stamp = self._current_stamp()

    def _attach(self, root: Any) -> None:
        if (old := self._stream()) is not None:
            old.users.discard(self)
        self.root, self._root_name, stream = root, root.name, stream_of(root)
        # Not kept alive here, so that closing the file by any means gives up its lock.
        self._stream = (lambda: None) if stream is None else weakref.ref(stream)
        self._arrays.clear()
        if stream is not None:
            stream.users.add(self)

    @staticmethod
    def exists(target: Any) -> bool:
        return not _is_path(target) or os.path.exists(target)

    @classmethod
    def open(cls, target: Any, *, writable: bool, locking: bool | None, **settings: Any) -> Hdf5:
        path = os.path.abspath(target) if _is_path(target) else None
        return cls(_open(path or target, writable, locking), path, writable=writable, **settings)

    @classmethod
    def save(
        cls,
        target: Any,
        root: Group,
        entries: Mapping[KeyPath, Group | Data],
        *,
        locking: bool | None,
        finish: Callable[[Hierarchy], None] = lambda backend: None,
        **settings: Any,
    ) -> Hdf5:
        """`finish` adds to the new file before that replaces the old one."""

        def write(file: Any, entries: Mapping[KeyPath, Group | Data]) -> None:
            backend = cls(file, **settings)
            backend.name = os.fspath(target) if _is_path(target) else repr(target)
            backend.label({(): root})
            backend.create(entries)
            finish(backend)
            backend.flush()

        if _is_path(target):
            with staged_file(target) as temporary:
                temporary.touch()
                stream = Stream(str(temporary), writable=True)
                stream.is_held = True
                try:
                    write(stream.open("w", track_order=True), entries)
                    stream.close()
                    stream.check()
                finally:
                    stream.discard()
        else:
            entries = _hierarchy.in_memory(entries)
            with h5py.File(target, "w", track_order=True, locking=locking) as file:
                write(file, entries)
        return cls.open(target, writable=True, locking=locking, **settings)

    def address(self) -> tuple[Any, ...]:
        if self.is_closed:
            raise ValueError(f"{self.name} is closed")
        path = self._path or os.path.abspath(self.name)
        settings = {"allow_pickle": self.allow_pickle, "options": self.options}
        return "h5", path, self._root_name, self._writable, self._process, settings

    def check_writable(self) -> None:
        if not self._writable:
            raise ValueError(f'{self.name} is open for reading only. Open it with mode="r+".')
        if self._process != os.getpid():
            raise ValueError(f"{self.name} can only be written by the process that opened it")

    def _current_stamp(self) -> tuple[int, int, int, int]:
        stream = self._stream()
        edits = 0 if stream is None else stream.edits
        try:
            status = os.stat(self._path or "")
        except OSError:
            return 0, 0, 0, edits
        return status.st_ino, status.st_size, status.st_mtime_ns, edits

    def refresh(self) -> bool:
        if self.is_closed or (stamp := self._current_stamp()) == self._stamp:
            return False
        if self._path and stamp[0] and stamp[0] != self._stamp[0]:
            self._attach(_beside_a_writer(self._path, self._is_writer())[self._root_name])
        elif self._path and stamp[0] and not self._sees_edits():
            # HDF5 keeps what it knows of a file, and shares that with all who open it by name.
            self._attach(Stream(self._path, writable=False).open("r")[self._root_name])
        self._stamp = (*stamp[:3], self._current_stamp()[3])
        return True

    def _sees_edits(self) -> bool:
        """Whether the writer has the same open file."""
        if (stream := self._stream()) is None:
            return bool(self.root.file.mode != "r")
        return stream.writable and stream.process == os.getpid()

    def _is_writer(self) -> bool:
        return self._writable and self._process == os.getpid()

    @property
    def rolls_back(self) -> bool:
        return self._stream() is not None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if (stream := self._stream()) is None or not self._is_writer():
            yield
            return
        with stream.lock:
            try:
                yield
            finally:
                # It may be another by now, if the file was replaced.
                if (stream := self._stream()) is not None and stream.is_held:
                    _roll_back(stream)

    def _begin(self) -> None:
        if (stream := self._stream()) is not None and not stream.is_held:
            self.root.file.flush()  # what was written through `file` is no part of this edit
            stream.is_held = True
            stream.check()

    def flush(self) -> None:
        with self._naming("write", ()):
            self.root.file.flush()
            if (stream := self._stream()) is not None:
                stream.commit()
                with contextlib.suppress(OSError):  # the edit is made, and must not raise
                    _hierarchy.touch(stream.fileno())
        self._stamp = self._current_stamp()

    def close(self) -> None:
        was_open, self.is_closed = not self.is_closed and bool(self.root), True
        if (stream := self._stream()) is None:
            if was_open:
                self.root.file.close()
        elif was_open:
            stream.users.discard(self)
            if not stream.users:
                stream.close()
                if self._is_writer():
                    stream.check()
            self.root = None  # the others close the file when they go
            self._arrays.clear()

    def create(self, entries: Mapping[KeyPath, Group | Data]) -> dict[KeyPath, Leaf]:
        if self._stream() is None:
            with self._naming("write", ()):
                check_room(self.root.file, sum(map(self._room_for, entries.values())))
        return super().create(entries)

    def _room_for(self, entry: Group | Data) -> int:
        """About how much the file grows. What compression will leave is not known."""
        if isinstance(entry, Group) or self.options.get("compression"):
            return _METADATA_BYTES
        if isinstance(entry, np.ndarray):
            return _METADATA_BYTES + 64 * entry.size + len(encoded_object(entry.tolist())[0])
        return _METADATA_BYTES + int(math.prod(entry.shape) * entry.dtype.itemsize)

    def _is_reserved(self, name: str) -> bool:
        return name in ("", ".") or "/" in name or "\0" in name

    def _names(self, group: Any) -> list[str]:
        """In one pass, where iterating over the group would search for each name anew."""
        names: list[bytes] = []
        handle = group["."].id  # that of a file has no creation list for its root group
        is_ordered = handle.get_create_plist().get_link_creation_order()
        index = h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME
        handle.links.iterate(names.append, idx_type=index)
        return [name.decode() for name in names]

    def _member(self, group: Any, name: str) -> Any:
        link = group.get(name, getlink=True)
        member = None if isinstance(link, h5py.ExternalLink) else group[name]
        is_array = isinstance(member, h5py.Dataset)
        if (
            member is None
            or member.id.fileno != group.id.fileno
            or (is_array and (member.external or member.is_virtual))
        ):
            raise ValueError(f'its member "{name}" lies in another file')
        return None if isinstance(member, h5py.Datatype) else member

    def _identity(self, group: Any) -> object:
        return hash(group)

    def _shape(self, array: Any) -> tuple[int, ...]:
        """The elements may be arrays themselves, whose dimensions follow those of the dataset."""
        return (*super()._shape(array), *array.dtype.shape)

    def _attribute(self, node: Any, name: str) -> Any:
        if name not in node.attrs:
            return None
        value = node.attrs[name]
        return value.tolist() if name == STACK else json.loads(value)

    def _annotate(self, location: str, attributes: dict[str, Any]) -> None:
        group = self.root[location] if location else self.root
        # The file itself keeps the order of keys.
        for name, value in {**attributes, OURS: {"version": VERSION}}.items():
            if self._attribute(group, name) != value:
                group.attrs[name] = json.dumps(value)
        if HEADER not in attributes:
            group.attrs.pop(HEADER, None)

    def _add_group(self, location: str, attributes: dict[str, Any]) -> None:
        self.root.create_group(location, track_order=True)
        self._annotate(location, attributes)

    def _add_array(self, location: str, values: Data) -> Any:
        shape, options = tuple(values.shape), dict(self.options)
        if not shape or 0 in shape:
            options = {name: value for name, value in options.items() if name not in _NEED_CHUNKS}
        elif not isinstance(options.get("chunks"), (bool, type(None))):
            options["chunks"] = tuple(map(min, _hierarchy.leading(options["chunks"], shape), shape))
        return self.root.create_dataset(location, shape, NUMPY_DTYPES[values.dtype], **options)

    def _add_objects(self, location: str, values: Data) -> Any:
        attributes: dict[str, Any] = {STACK: values.shape} if values.shape else {}
        if is_plain_text(values):
            data = values.astype(h5py.string_dtype())
            attributes = attributes or {STRING: True}  # tells tensordict that it was a str
        elif (plain := _as_plain_array(values)) is not None:
            data = _opaque(plain)
        else:
            payload, encoding = encoded_object(values.tolist())
            notes = {"encoding": encoding, "shape": values.shape}
            # A pickle needs permission to load, which TorchRL's checkpoints do not give a shape.
            if encoding == "pickle" and (marked := _C.to_json_with_tuples(values.tolist())):
                payload = marked[0].encode()
                notes.update(encoding="json", tuples=json.loads(marked[1]))
            data = _opaque(np.array(payload))
            attributes = {ENCODED: json.dumps(notes)}
        array = self.root.create_dataset(location, data=data)
        array.attrs.update(attributes)
        return array

    def add_names(self, path: KeyPath, names: Data) -> None:
        self.root.create_dataset(self._location(path), data=names.astype(h5py.string_dtype()))

    def _is_text(self, array: Any) -> bool:
        string = h5py.check_string_dtype(array.dtype)
        return string is not None and string.length is None and string.encoding == "utf-8"

    def _dtype(self, array: Any) -> torch.dtype | None:
        is_object = array.shape is None or h5py.check_opaque_dtype(array.dtype)
        return None if is_object else super()._dtype(array)

    def _is_fragmented(self, array: Any, block: Block) -> bool:
        """Whether it is faster to take all rows between the first and the last of a block.

        HDF5 does that by itself, but not through a file object, which it calls for each piece.
        """
        if not block or self._stream() is None or array.dtype.kind not in "biufc" or array.chunks:
            return False
        axes = [_positions(item, size) for item, size in zip(block, array.shape, strict=False)]
        span = axes[0][-1] - axes[0][0] + 1
        while axes[1:] and len(axes[-1]) == array.shape[len(axes) - 1]:
            axes.pop()
        is_run = axes[-1][-1] - axes[-1][0] + 1 == len(axes[-1])
        pieces = math.prod(map(len, axes[:-1] if is_run else axes))
        return bool(pieces > 8 and span * _row_bytes(array) <= pieces * _PIECE_BYTES)

    def _get(self, array: Any, block: Block) -> NDArray[Any]:
        if array.shape is None:
            return np.array(None)
        if array.dtype.shape and block[array.ndim :]:
            outer, inner = _split(array, block)
            return np.asarray(array[outer][inner])
        if self._is_fragmented(array, block):
            return np.concatenate([array[slab][inner] for slab, inner, _ in _slabs(array, block)])
        values = np.asarray(array[block or ...])
        if h5py.check_opaque_dtype(array.dtype) or not h5py.check_string_dtype(array.dtype):
            return values
        return np.fromiter(map(_as_text, values.flat), object, values.size).reshape(values.shape)

    def _put(self, array: Any, block: Block, values: NDArray[Any]) -> None:
        if array.dtype.shape and block[array.ndim :]:
            outer, inner = _split(array, block)
            (rows := array[outer])[inner] = values
            array[outer] = rows
        elif self._is_fragmented(array, block):
            for slab, inner, part in _slabs(array, block):
                (rows := array[slab])[inner] = values[part]
                array[slab] = rows
        else:
            array[block or ...] = values
        if (stream := self._stream()) is not None:
            stream.check()  # after a failed write, all later ones would pile up in memory

    def _typed(self, array: Any, values: Data) -> NDArray[Any] | None:
        if h5py.check_opaque_dtype(array.dtype) or not h5py.check_string_dtype(array.dtype):
            return super()._typed(array, values)
        if not is_plain_text(values):
            return None
        raw = [text.encode() for text in values.flat]
        typed = np.array(raw, array.dtype)
        # A string that must end in a NUL has room for one byte less, which HDF5 would cut off.
        kind = array.id.get_type()
        room = kind.get_size() - (kind.get_strpad() == h5py.h5t.STR_NULLTERM)
        fits = kind.is_variable_str() or all(len(item) <= room for item in raw)
        return typed.reshape(values.shape) if fits else None

    def _is_ours(self, array: Any) -> bool:
        is_number = array.shape == () and h5py.check_opaque_dtype(array.dtype) and not array.attrs
        return (is_number and array.dtype.kind in "biufS") or super()._is_ours(array)

    def _move(self, old: str, new: str) -> None:
        self.root.move(old, new)


def _is_path(target: Any) -> bool:
    return isinstance(target, (str, os.PathLike))


def _positions(item: slice | NDArray[np.int64], size: int) -> Any:
    return range(size)[item] if isinstance(item, slice) else item


def _split(array: Any, block: Block) -> tuple[Any, Block]:
    """The part of a block that selects elements which are arrays, and the index into those."""
    return block[: array.ndim] or ..., (*[slice(None)] * array.ndim, *block[array.ndim :])


def _row_bytes(array: Any) -> int:
    return max(1, int(math.prod(array.shape[1:]) * array.dtype.itemsize))


def _slabs(array: Any, block: Block) -> Iterator[tuple[slice, Block, slice]]:
    """Ranges of rows, each with the index for a block's part of it, and that part of the block."""
    rows, start = _positions(block[0], array.shape[0]), 0
    while start < len(rows):
        first = int(rows[start])
        stop = bisect.bisect_right(rows, first + _hierarchy.SLAB_BYTES // _row_bytes(array))
        inner = (
            slice(None, None, rows.step) if isinstance(rows, range) else rows[start:stop] - first
        )
        yield slice(first, int(rows[stop - 1]) + 1), (inner, *block[1:]), slice(start, stop)
        start = stop


def _open(target: Any, writable: bool, locking: bool | None) -> Any:
    try:
        if _is_path(target):
            return open_file(target, writable, locking)
        return h5py.File(target, "r+" if writable else "r", locking=locking)
    except OSError as error:
        raise type(error)(f"cannot open {target}: {error}") from error


def _beside_a_writer(path: str, writable: bool) -> Any:
    """Opens a file that another process may hold locked, and then flushes after each write."""
    try:
        return _open(path, writable, locking=None)
    except OSError:
        if writable:
            raise
        return _open(path, writable, locking=False)


def _roll_back(stream: Stream) -> None:
    stream.discard()
    file = stream.open("r+")
    for user in list(stream.users):
        if user._root_name in file:
            user._attach(file[user._root_name])


def _reopened(
    path: str, group: str, writable: bool, process: int, settings: dict[str, Any]
) -> Hdf5:
    file = _beside_a_writer(path, writable and process == os.getpid())
    backend = Hdf5(file if group == "/" else file[group], path, writable=writable, **settings)
    backend._process = process
    return backend


def _as_text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return bytes(raw)


def _opaque(plain: NDArray[Any]) -> NDArray[Any]:
    return plain.astype(h5py.opaque_dtype(plain.dtype))


def _as_plain_array(values: Data) -> NDArray[Any] | None:
    """Numbers or bytes of one type as the array that tensordict stores, if it loses nothing."""
    kinds = set(map(type, values.flat))
    if len(kinds) != 1 or not kinds <= {bool, int, float, bytes}:
        return None
    plain = np.array(values.tolist())
    is_exact = plain.dtype.kind in "biuS" and plain.tolist() == values.tolist()
    return plain if is_exact or kinds == {float} else None
