"""zarr hierarchies as stores."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import os
import pickle
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorgrove._base import _staging
from tensorgrove._base._optional import require
from tensorgrove._stores import _folder_journal, _hierarchy
from tensorgrove._stores._backend import (
    UNREAD,
    Data,
    Group,
    KeyPath,
    Leaf,
    encoded_object,
    is_plain_text,
)
from tensorgrove._stores._hierarchy import (
    ENCODED,
    HEADER,
    NUMPY_DTYPES,
    OURS,
    STACK,
    VERSION,
    Hierarchy,
)
from tensorgrove._stores._rows import Block, Shape

zarr: Any = require("zarr", feature="zarr", package="'tensorgrove[zarr]'")
if tuple(map(int, re.findall(r"\d+", zarr.__version__)[:3])) < (3, 1, 1):
    raise ImportError(f"zarr {zarr.__version__} is too old: pip install -U 'tensorgrove[zarr]'")

_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
# With the temporary name that zarr writes a file under, and that a killed writer leaves.
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*(\.[0-9a-f]{32}\.partial)?")
_CHUNK_BYTES = 1 << 20
# A store that is no folder has no lock of its own. This one at least keeps threads apart.
_ELSEWHERE = threading.RLock()
_wait = zarr.core.sync.sync


class Zarr(Hierarchy):
    """A group of a zarr store."""

    def __init__(self, root: Any, **settings: Any) -> None:
        folder = _folder_of(root.store)
        name = str(folder / root.path if folder else root.store_path)
        if folder:
            _folder_journal.recover(folder)
        super().__init__(_open(root.store, name, path=root.path), name, **settings)
        self._folder, self._process, self._is_restructured = folder, os.getpid(), False
        self._journal: _folder_journal.Journal | None = None
        self._stamp = self._current_stamp()

    @staticmethod
    def exists(target: Any) -> bool:
        if folder := _folder_of(target):
            return _is_node(_staging.current_version(folder))
        try:
            zarr.open_group(target, mode="r")
        except FileNotFoundError:
            return False
        return True

    @classmethod
    def open(cls, target: Any, *, writable: bool, **settings: Any) -> Zarr:
        if folder := _folder_of(target):
            if not folder.is_dir():
                raise FileNotFoundError(f"there is no zarr store at {folder}")
            writable = writable and not getattr(target, "read_only", False)
            if writable:
                _staging.recover(folder)
            target = _staging.current_version(folder)
            _folder_journal.recover(target)
        return cls(_open(target, str(target), mode="r+" if writable else "r"), **settings)

    @classmethod
    def save(
        cls,
        target: Any,
        root: Group,
        entries: Mapping[KeyPath, Group | Data],
        *,
        finish: Callable[[Hierarchy], None] = lambda backend: None,
        **settings: Any,
    ) -> Zarr:
        """`finish` adds to the new store before that replaces the old one."""

        def write(destination: Any, entries: Mapping[KeyPath, Group | Data]) -> Zarr:
            group = zarr.open_group(destination, mode="w", attributes=cls.attributes_of(root))
            backend = cls(group, **settings)
            backend.name = str(folder or backend.name)
            try:
                backend.create(entries)
                finish(backend)
                backend._consolidate()
            except BaseException:
                _drain()
                raise
            return backend

        if getattr(target, "read_only", False):
            raise ValueError(f"{target} is open for reading only")
        if not (folder := _folder_of(target)):
            return write(target, _hierarchy.in_memory(entries))
        with contextlib.ExitStack() as turn:

            def previous(old: Path) -> list[str]:
                """Waits for the edit that is under way, which must not reach the new data."""
                if not _is_node(old):
                    return []
                turn.enter_context(_folder_journal.locked(old))
                files = (str(path.relative_to(old)) for path in _own_files(old, is_root=True))
                return [*files, _folder_journal.LOG]

            with _staging.staged_folder(folder, previous) as temporary:
                write(temporary, entries)
        return cls.open(folder, writable=True, **settings)

    def address(self) -> tuple[Any, ...]:
        settings = {"allow_pickle": self.allow_pickle, "options": self.options}
        return "zarr", self.root.store, self.root.path, settings

    def check_writable(self) -> None:
        if self.root.read_only:
            raise ValueError(f'{self.name} is open for reading only. Open it with mode="r+".')

    @property
    def rolls_back(self) -> bool:
        return self._folder is not None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self.root.read_only or self.is_closed:
            yield
            return
        with contextlib.ExitStack() as turn:
            if self._folder is None:
                turn.enter_context(_ELSEWHERE)
            else:
                with self._naming("write", ()):
                    _staging.recover(self._folder)
                    journal = turn.enter_context(_folder_journal.locked(self._folder))
                turn.callback(setattr, self, "_journal", self._journal)
                self._journal = journal
            try:
                yield
            except BaseException:
                if self._journal is not None:
                    self._is_restructured, self._stamp = False, ()
                    _drain()
                    self._journal.roll_back()
                raise

    def _keep(self, parent: str, names: Iterable[str]) -> None:
        """Comes before a write to those keys below `parent`."""
        if self._journal is not None:
            self._journal.keep(f"{parent}/{name}".lstrip("/") for name in names)

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self._root_file() or "")
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _root_file(self) -> Path | None:
        """The file that changes whenever the keys of the store do."""
        name = "zarr.json" if self.root.metadata.zarr_format == 3 else ".zgroup"
        return self._folder and self._folder / name

    def refresh(self) -> bool:
        store = self.root.store
        if self._process != os.getpid() and isinstance(store, zarr.storage.ZipStore):
            store = pickle.loads(pickle.dumps(store))  # a fork shares its position in the file
            self.root, self._process = _open(store, self.name, path=self.root.path), os.getpid()
            return True
        return not self.is_closed and self._has_changed_since(self._stamp)

    def flush(self) -> None:
        is_restructured = self._is_restructured
        with self._naming("write", ()):
            if is_restructured and self._manifest() is not None:
                self._consolidate()
            if is_restructured and (file := self._root_file()) and file.exists():
                _hierarchy.touch(file)
            if self._journal is not None:
                self._journal.commit()
        if is_restructured:
            self._is_restructured, self._stamp = False, self._current_stamp()

    def close(self) -> None:
        if not self.is_closed:
            self.root.store.close()
        self.is_closed = True

    def _consolidate(self) -> None:
        if self.root.store.supports_deletes:  # a zip file would keep both versions
            self._keep("", _METADATA)
            with warnings.catch_warnings():
                # zarr remarks on consolidated metadata, and on files that are not its own.
                warnings.filterwarnings("ignore", "Consolidated metadata|Object at")
                zarr.consolidate_metadata(self.root.store)
        self._is_restructured, self._stamp = False, self._current_stamp()

    def _manifest(self) -> list[str] | None:
        """The members that the store's consolidated metadata lists, if it has any."""
        try:
            listed = _open(self.root.store, self.name, use_consolidated=None)
        except FileNotFoundError:
            return None
        manifest = listed.metadata.consolidated_metadata
        return None if manifest is None else list(manifest.flattened_metadata)

    def describe(self) -> dict[KeyPath, Group | Leaf]:
        """Readers take no lock, so this starts again if a writer changed the keys meanwhile."""
        while True:
            stamp = self._current_stamp()
            try:
                found = self._describe()
            except OSError:
                if not self._has_changed_since(stamp):
                    raise
            else:
                if not self._has_changed_since(stamp):
                    return found

    def _has_changed_since(self, stamp: tuple[int, ...] | None) -> bool:
        if self._folder is not None:
            _folder_journal.recover(self._folder)
        if (now := self._current_stamp()) == stamp:
            return False
        self.root, self._stamp = _open(self.root.store, self.name, path=self.root.path), now
        return True

    def _describe(self) -> dict[KeyPath, Group | Leaf]:
        found = super().describe()
        present = set(map(self._location, found))
        unread = {self._location(path) for path, entry in found.items() if entry is UNREAD}
        for location in [] if self.root.path else self._manifest() or []:
            parents = itertools.accumulate(location.split("/"), "{}/{}".format)
            if location not in present and unread.isdisjoint(parents):
                raise OSError(
                    f"{self.name}/{location}/zarr.json is missing. If the entry was deleted on "
                    "purpose, call zarr.consolidate_metadata on the store."
                )
        return found

    def _is_reserved(self, name: str) -> bool:
        is_own = name in (*_METADATA, _folder_journal.LOG, _folder_journal.UNDO)
        return not name.strip(".") or is_own or any(c in name for c in "/\\\0")

    def _is_taken(self, location: str) -> bool:
        if self._folder is None:
            return super()._is_taken(location)
        return os.path.lexists(self._folder / self.root.path / location)

    def _names(self, group: Any) -> list[str]:
        names = sorted(_listed(group.store.list_dir(group.path)))
        return [name for name in names if not self._is_reserved(name)]

    def _member(self, group: Any, name: str) -> Any:
        try:
            return group[name]
        except Exception as error:
            headers = (f"{name}/{file}" for file in ("zarr.json", ".zarray", ".zgroup"))
            header = next((it for it in headers if _wait((group.store_path / it).exists())), None)
            if header is None and isinstance(error, (KeyError, NotADirectoryError)):
                return None
            file = self._file(group, header or name)
            if re.search("codec not available|unknown codec", str(error), re.IGNORECASE):
                raise ValueError(
                    f"{file} needs a codec that is not installed or not registered ({error})"
                ) from error
            raise ValueError(f"{file} is damaged ({error})") from error

    def _attribute(self, node: Any, name: str) -> Any:
        return node.attrs.get(name)

    def _annotate(self, location: str, attributes: dict[str, Any]) -> None:
        # Opened with its consolidated metadata, which would be lost otherwise.
        path = f"{self.root.path}/{location}".strip("/")
        group = _open(self.root.store, self.name, path=path, use_consolidated=None)
        self._is_restructured = True
        self._keep(path, _METADATA)
        kept = {name: value for name, value in group.attrs.items() if name != HEADER}
        group.attrs.put({**kept, **attributes})
        self.root = _open(self.root.store, self.name, path=self.root.path)

    def _place(self, location: str) -> dict[str, Any]:
        """Where a new member goes, as zarr's functions take it."""
        self._is_restructured = True
        self._keep(self.root.path, [location])
        store = self.root.store_path / location
        return {"store": store, "zarr_format": self.root.metadata.zarr_format}

    def _add_group(self, location: str, attributes: dict[str, Any]) -> None:
        zarr.create_group(**self._place(location), attributes=attributes)

    def _new_array(
        self, location: str, shape: Shape, dtype: Any, item_bytes: int, options: dict[str, Any]
    ) -> Any:
        rows = _CHUNK_BYTES // max(1, item_bytes * math.prod(shape[1:]))
        options = {"compressors": None, **options}
        if options.get("chunks") is None:
            # Chunks of equal length, since the last is padded.
            count = -(-shape[0] // max(1, rows)) if shape else 1
            options["chunks"] = (-(-shape[0] // max(1, count)),) if shape else ()
        for name in ("chunks", "shards"):
            if isinstance(options.get(name), (int, tuple, list)):
                options[name] = _hierarchy.leading(options[name], shape)
        if not shape:
            options.pop("shards", None)
        options["attributes"] = {**(options.get("attributes") or {}), OURS: {"version": VERSION}}
        return zarr.create_array(**self._place(location), shape=shape, dtype=dtype, **options)

    def _add_array(self, location: str, values: Data) -> Any:
        dtype = NUMPY_DTYPES[values.dtype]
        options = {"fill_value": _unlikely_value(dtype), **self.options}
        return self._new_array(location, tuple(values.shape), dtype, dtype.itemsize, options)

    def _add_objects(self, location: str, values: Data) -> Any:
        attributes: dict[str, Any] = {STACK: list(values.shape)} if values.shape else {}
        if values.shape and is_plain_text(values):
            shared = ("chunks", "shards", "compressors")
            options = {name: self.options[name] for name in shared if name in self.options}
            dtype, item_bytes = str, 256
        else:
            payload, encoding = encoded_object(values.tolist())
            values = np.frombuffer(payload, np.uint8)
            attributes[ENCODED] = {"encoding": encoding}
            options, dtype, item_bytes = {}, values.dtype, 1
        options["attributes"] = attributes
        array = self._new_array(location, values.shape, dtype, item_bytes, options)
        self._fill(array, values)
        return array

    def add_names(self, path: KeyPath, names: Data) -> None:
        self._fill(self._new_array(self._location(path), names.shape, str, 256, {}), names)

    def _get(self, array: Any, block: Block) -> NDArray[Any]:
        if OURS in array.attrs and (lost := _missing(array, list(_chunks(array, block)))):
            raise OSError(f"{self._file(array, lost[0])} is missing")
        try:
            return np.asarray(array.get_orthogonal_selection(block) if block else array[...])
        except MemoryError:
            raise
        except Exception:
            for key, region in _chunks(array, block).items():
                try:
                    array[region]
                except Exception as error:
                    raise OSError(f"{self._file(array, key)} is damaged ({error})") from error
            raise

    def _file(self, node: Any, key: str) -> str:
        """What messages call a key below a node."""
        inner = node.path.removeprefix(self.root.path).strip("/")
        return "/".join(filter(None, (self.name, inner, key)))

    def _put(self, array: Any, block: Block, values: NDArray[Any]) -> None:
        self._keep(array.path, _chunks(array, block))
        config = {"write_empty_chunks": True}
        keeping = zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, config))
        keeping.set_orthogonal_selection(block or ..., values)

    def _move(self, old: str, new: str) -> None:
        store, base = self.root.store, self.root.store_path
        if not store.supports_deletes:
            raise ValueError("this kind of store can only be added to")
        self._is_restructured = True
        if self._journal is not None:
            self._journal.move((base / old).path, (base / new).path)
            return
        prefix = f"{(base / old).path}/"
        for key in _listed(store.list_prefix(prefix)):
            name = key.removeprefix(prefix)
            _wait((base / new / name).set(_wait((base / old / name).get())))
        del self.root[old]

    def _remove(self, location: str) -> None:
        self._is_restructured = True
        if self._journal is None:
            super()._remove(location)
        else:
            self._journal.remove((self.root.store_path / location).path)


def _folder_of(target: Any) -> Path | None:
    """The folder that a path or a store stands for, if it is one on this machine."""
    if type(target) is zarr.storage.LocalStore:
        target = target.root
    is_path = isinstance(target, os.PathLike) or (isinstance(target, str) and "://" not in target)
    return Path(os.path.abspath(target)) if is_path else None


def _open(store: Any, name: str, mode: str | None = None, **options: Any) -> Any:
    mode = mode or ("r" if store.read_only else "r+")
    try:
        return zarr.open_group(store, mode=mode, **{"use_consolidated": False, **options})
    except FileNotFoundError as error:
        raise FileNotFoundError(f"there is no zarr group: {name}/zarr.json is missing") from error
    except Exception as error:
        raise OSError(f"cannot read {name}/zarr.json: {error}") from error


def _reopened(store: Any, path: str, settings: dict[str, Any]) -> Zarr:
    return Zarr(_open(store, str(store), path=path), **settings)


def _chunks(array: Any, block: Block) -> dict[str, tuple[slice, ...]]:
    """The key and the region of each chunk, or shard, that `block` touches."""
    sizes, grid = array.shards or array.chunks, []
    for length, size, item in itertools.zip_longest(array.shape, sizes, block):
        if isinstance(item, np.ndarray):
            grid.append(np.unique(item // size).tolist())
        elif (taken := range(length)[item or slice(None)]).step > size or not taken:
            grid.append([position // size for position in taken])
        else:
            grid.append(range(taken[0] // size, taken[-1] // size + 1))
    return {
        array.metadata.encode_chunk_key(chunk): tuple(
            slice(at * size, (at + 1) * size) for at, size in zip(chunk, sizes, strict=True)
        )
        for chunk in itertools.product(*grid)
    }


def _missing(array: Any, keys: list[str]) -> list[str]:
    async def ask() -> list[bool]:
        return list(await asyncio.gather(*((array.store_path / key).exists() for key in keys)))

    return [key for key, exists in zip(keys, _wait(ask()), strict=True) if not exists]


def _unlikely_value(dtype: np.dtype[Any]) -> Any:
    """A fill value. Other writers delete a chunk that holds nothing else, as if it were lost."""
    if dtype.kind == "b":
        return True
    return int(np.iinfo(dtype).max) - 1 if dtype.kind in "iu" else dtype.type("nan")


def _drain() -> None:
    """Waits for the writes that go on in zarr's threads after one of them has failed."""

    async def wait() -> None:
        if own := asyncio.current_task():
            own.set_name("drain")
        # A task that fails meanwhile can leave others. Other threads may never run out of them.
        for _ in range(4):
            if others := [task for task in asyncio.all_tasks() if task.get_name() != "drain"]:
                await asyncio.wait(others)

    _wait(wait())


def _listed(names: Any) -> list[str]:
    async def collect() -> list[str]:
        return [name async for name in names]

    return list(_wait(collect()))


def _is_node(folder: Path) -> bool:
    """Whether it is the folder of a group or an array."""
    return any((folder / name).is_file() for name in _METADATA)


def _own_files(folder: Path, *, is_root: bool = False) -> Iterator[Path]:
    """What belongs to the hierarchy in `folder`: metadata, chunks and their folders."""
    for entry in folder.iterdir():
        is_folder = entry.is_dir() and not entry.is_symlink()
        is_chunk = not is_root and _CHUNK_NAME.fullmatch(entry.name)
        if is_chunk or (is_folder and _is_node(entry)):
            yield from (entry, *(_own_files(entry) if is_folder else ()))
        elif entry.name in _METADATA and _is_node(folder):
            yield entry
