"""HDF5 files as stores, through h5py."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorgrove._optional import require
from tensorgrove.io import _hierarchy
from tensorgrove.io._backend import Data, Group, KeyPath, is_plain_text
from tensorgrove.io._hierarchy import ENCODED, HEADER, NUMPY_DTYPES, OURS, STACK, VERSION, Hierarchy
from tensorgrove.io._rows import Block
from tensorgrove.io._staging import staged_file

h5py: Any = require("h5py", feature="HDF5", package="'tensorgrove[h5]'")

# Tells tensordict that a string was a str.
_STRING = "__tensordict_str__"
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
        self._stamp = self._current_stamp()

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
        **settings: Any,
    ) -> Hdf5:
        def write(destination: Any, entries: Mapping[KeyPath, Group | Data]) -> None:
            with h5py.File(destination, "w", track_order=True, locking=locking) as file:
                backend = cls(file, **settings)
                backend.name = os.fspath(target) if _is_path(target) else repr(target)
                backend.label({(): root})
                backend.create(entries)

        if _is_path(target):
            with staged_file(target) as temporary:
                write(temporary, entries)
        else:
            write(target, _hierarchy.in_memory(entries))
        return cls.open(target, writable=True, locking=locking, **settings)

    def __reduce__(self) -> Any:
        if self.is_closed:
            raise ValueError(f"{self.name} is closed")
        path = self._path or os.path.abspath(self.name)
        settings = {"allow_pickle": self.allow_pickle, "options": self.options}
        return _reopened, (path, self.root.name, self._writable, self._process, settings)

    def check_writable(self) -> None:
        if not self._writable:
            raise ValueError(f'{self.name} is open for reading only. Open it with mode="r+".')
        if self._process != os.getpid():
            raise ValueError(f"{self.name} can only be written by the process that opened it")

    def _current_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._path or "")
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def refresh(self) -> bool:
        stamp = self._current_stamp()
        if self.is_closed or stamp is None or self._stamp in (None, stamp):
            return False
        if self._stamp and stamp[0] != self._stamp[0]:
            self.root = _beside_a_writer(self.name, self._is_writer())[self.root.name]
        self._stamp = stamp
        return True

    def _is_writer(self) -> bool:
        return self._writable and self._process == os.getpid()

    def flush(self) -> None:
        self.root.file.flush()
        self._stamp = self._current_stamp()

    def close(self) -> None:
        if not self.is_closed and self.root:
            self.root.file.close()
        self.is_closed = True

    def _is_reserved(self, name: str) -> bool:
        return name in ("", ".") or "/" in name or "\0" in name

    def _members(self, group: Any) -> Iterator[tuple[str, Any]]:
        for name in group:
            link = group.get(name, getlink=True)
            member = None if isinstance(link, h5py.ExternalLink) else group[name]
            is_array = isinstance(member, h5py.Dataset)
            if (
                member is None
                or member.id.fileno != group.id.fileno
                or (is_array and (member.external or member.is_virtual))
            ):
                raise ValueError(f'its member "{name}" lies in another file')
            if not isinstance(member, h5py.Datatype):
                yield name, member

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
            attributes = attributes or {_STRING: True}
        elif (plain := _as_plain_array(values)) is not None:
            data = _opaque(plain)
        else:
            payload, encoding = _hierarchy.encoded(values)
            data = _opaque(np.array(payload.tobytes()))
            attributes = {ENCODED: json.dumps({"encoding": encoding, "shape": values.shape})}
        array = self.root.create_dataset(location, data=data)
        array.attrs.update(attributes)
        return array

    def _is_text(self, array: Any) -> bool:
        string = h5py.check_string_dtype(array.dtype)
        return string is not None and string.length is None and string.encoding == "utf-8"

    def _dtype(self, array: Any) -> torch.dtype | None:
        is_object = array.shape is None or h5py.check_opaque_dtype(array.dtype)
        return None if is_object else super()._dtype(array)

    def _get(self, array: Any, block: Block) -> NDArray[Any]:
        if array.shape is None:
            return np.array(None)
        values = np.asarray(array[block or ...])
        if h5py.check_opaque_dtype(array.dtype) or not h5py.check_string_dtype(array.dtype):
            return values
        return np.fromiter(map(_as_text, values.flat), object, values.size).reshape(values.shape)

    def _put(self, array: Any, block: Block, values: NDArray[Any]) -> None:
        array[block or ...] = values

    def _move(self, old: str, new: str) -> None:
        self.root.move(old, new)


def _is_path(target: Any) -> bool:
    return isinstance(target, (str, os.PathLike))


def _open(target: Any, writable: bool, locking: bool | None) -> Any:
    try:
        return h5py.File(target, "r+" if writable else "r", locking=locking)
    except OSError as error:
        raise type(error)(f"cannot open {target}: {error}") from error


def _beside_a_writer(path: str, writable: bool) -> Any:
    """Opens a file that the process which passed it on may hold locked. That one flushes."""
    try:
        return _open(path, writable, locking=None)
    except OSError:
        return _open(path, writable, locking=False)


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
