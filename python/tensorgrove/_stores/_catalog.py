"""What is known of an open store without reading its values, and copies of parts of it."""

from __future__ import annotations

import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

import torch

from tensorgrove import _C
from tensorgrove._containers._collection import TensorDict
from tensorgrove._containers._non_tensor import NonTensorData
from tensorgrove._stores._backend import (
    MAX_ENTRIES,
    UNREAD,
    Backend,
    Data,
    Group,
    KeyPath,
    Leaf,
    objects,
    shown_key,
)
from tensorgrove._stores._hierarchy import Hierarchy
from tensorgrove._stores._rows import Rows, Shape
from tensorgrove._values import _raw
from tensorgrove._values._unbatched import UnbatchedTensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

ALL = Rows()
EVERYTHING: tuple[KeyPath] = ((),)
"""The paths under which all entries lie."""
_UNREAD_SCALAR = torch.zeros((), dtype=torch.bool, device="cpu")
is_writing = contextvars.ContextVar("is_writing", default=False)
"""Whether this thread is in the midst of changing a store."""


def untraced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps Dynamo out of a backend's library, without importing Dynamo for that."""
    disabled = functools.cache(lambda: torch.compiler.disable(function))

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        chosen: Any = disabled() if "torch._dynamo" in sys.modules else function
        return chosen(*args, **kwargs)  # type: ignore[no-any-return]

    return run


class Unread:
    """The placeholder for the objects of the leaf at `path`."""

    def __init__(self, path: KeyPath) -> None:
        self.path = path

    def __repr__(self) -> str:
        return "<not read>"


class Catalog:
    """A backend with its `outline`: a tensordict of placeholders, which take no memory.

    The core answers every question about keys, shapes, names and locks from the outline.

    Args:
        batch_size: overrules the stored one. If there is neither, it is guessed.
    """

    reopen: Callable[[tuple[Any, ...]], Catalog]
    """What a pickle calls, with the address of the backend."""

    unread_count = 0
    """How many entries are `UNREAD`. In the outline each looks like a tensor, until `look_into`."""

    is_outdated = False
    """Whether a `refresh` began and did not end, as when the store is damaged."""

    def __init__(
        self, backend: Backend, batch_size: Shape | None, device: torch.device | None
    ) -> None:
        self.backend, self.batch_size, self.device = backend, batch_size, device
        self._load()

    @classmethod
    def unloaded(cls, backend: Backend) -> Catalog:
        catalog = object.__new__(cls)
        catalog.backend = backend
        return catalog

    @property
    def mutex(self) -> threading.RLock:
        """Held by the thread that changes the store, or what is known of it."""
        # One for each process, since another thread may have held it at a fork.
        mutexes: dict[int, threading.RLock] = vars(self).setdefault("_mutexes", {})
        return mutexes.get(pid := os.getpid()) or mutexes.setdefault(pid, threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        groups = {path: tuple(group) for path, group in groups_of(self.outline).items()}
        # What is still unread is not kept: the entries are then described anew.
        stored = {} if self.unread_count else self.stored
        state = {
            "batch_size": self.batch_size,
            "device": self.device,
            "stored": {path: tuple(entry) for path, entry in stored.items()},
            "outline": (groups, locked_paths(self.outline)),
        }
        return self.reopen, (self.backend.address(),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        groups, locked = state["outline"]
        if state["stored"] and (stored := self._describe_all()) == state["stored"]:
            self.stored = stored
            self.outline = self.outline_of(stored | {at: Group(*own) for at, own in groups.items()})
        else:
            self._load()
        self._lock(locked)

    def _lock(self, paths: list[KeyPath]) -> None:
        for path in paths:
            self.look_into(path, deep=True)
        lock(self.outline, paths)

    def _describe_all(self) -> dict[KeyPath, Group | Leaf]:
        stored = self.backend.describe()
        pending = _unread_in(stored)
        while pending:
            pending += _unread_in(self._describe_unread(stored, pending.pop()))
        return stored

    def _describe_unread(
        self, stored: dict[KeyPath, Group | Leaf], path: KeyPath
    ) -> dict[KeyPath, Group | Leaf]:
        """Describes an unread entry, and adds that to `stored`."""
        if len(stored) > MAX_ENTRIES:
            raise OSError(f"cannot read {self.backend.name}: the limit is {MAX_ENTRIES:,} entries")
        assert isinstance(self.backend, Hierarchy)
        if not (found := self.backend.describe_unread(path)):
            parent = stored[path[:-1]]
            assert isinstance(parent, Group)
            stored[path[:-1]] = parent.holding([key for key in parent.keys if key != path[-1]])
            del stored[path]
        stored.update(found)
        return found

    def look_into(self, path: KeyPath, *, deep: bool = False) -> None:
        """Describes what is unread on the way to `path`, and with `deep`, all that is below it."""
        if self.unread_count:
            self._look_into(path, deep)

    @untraced
    def _look_into(self, path: KeyPath, deep: bool) -> None:
        with self.mutex:
            for end in range(1, len(path) + 1):
                if self.stored.get(path[:end]) is UNREAD:
                    self._look_at(path[:end])
            pending = [path] if deep else []
            while pending:
                if self.stored.get(at := pending.pop()) is UNREAD:
                    self._look_at(at)
                if isinstance(entry := self.stored.get(at), Group):
                    pending += [(*at, key) for key in entry.keys]

    def _look_at(self, path: KeyPath) -> None:
        parent = self.at(path[:-1])
        if not (found := self._describe_unread(self.stored, path)):
            del parent[path[-1]]
            self.unread_count -= 1
            return
        try:
            entry = self.outline_of(found, path, parent._batch)
        except (RuntimeError, TypeError, ValueError) as error:
            self.stored[path] = UNREAD
            raise ValueError(f"cannot read {self.backend.name}: {error}") from error
        if self._guesses_batch(self.stored) and _raw.is_nested(entry):
            entry = self._with_guessed_batch(found, entry, path, None)
        parent.set(path[-1], entry)
        self.unread_count += len(_unread_in(found)) - 1

    def _guesses_batch(self, stored: Mapping[KeyPath, Group | Leaf]) -> bool:
        root = stored[()]
        return isinstance(root, Group) and root.batch is None and self.batch_size is None

    def _load(self) -> None:
        stored = self.backend.describe()
        root = stored[()]
        assert isinstance(root, Group)
        try:
            outline = self.outline_of({**stored, (): _resized(root, self.batch_size)})
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read {self.backend.name}: {error}") from error
        if self._guesses_batch(stored):
            outline = self._with_guessed_batch(stored, outline, (), None)
        # All at once, since other threads read them without the mutex.
        self.stored, self.outline, self.unread_count = stored, outline, len(_unread_in(stored))

    def _load_keeping_locks(self) -> None:
        locked = locked_paths(self.outline)
        self._load()
        self._lock(locked)

    def replace(self, stored: dict[KeyPath, Group | Leaf], outline: Any) -> None:
        """Takes the structure that a change has made, or the old one if the change is undone."""
        self.stored, self.outline = stored, outline

    def guess_batch_size(self, batch_dims: int | None = None) -> None:
        """Gives the outline the longest batch sizes that fit. The store is left alone."""
        self.outline = self._with_guessed_batch(self.stored, self.outline, (), batch_dims)

    def _with_guessed_batch(
        self, stored: Mapping[KeyPath, Group | Leaf], entry: Any, at: KeyPath, dims: int | None
    ) -> Any:
        groups = groups_of(entry, at)
        unsized = {path: Group((), None, group.keys) for path, group in groups.items()}
        guess = groups_of(self.outline_of({**stored, **unsized}, at).auto_batch_size_(dims), at)
        resized = {path: _resized(group, guess[path].batch) for path, group in groups.items()}
        return self.outline_of({**stored, **resized}, at)

    @untraced
    def refresh(self) -> None:
        """Catches up with what others have done to the store's structure."""
        # Two writers that read each other's store must not wait for each other. The thread that
        # holds the mutex has just caught up, or is doing so.
        if not (mutex := self.mutex).acquire(blocking=not is_writing.get()):
            return
        try:
            was_outdated, self.is_outdated = self.is_outdated, True
            if self.backend.refresh() or was_outdated:
                is_whole = not self.unread_count
                if was_outdated or not is_whole or self._describe_all() != self.stored:
                    self._load_keeping_locks()
                    if is_whole:
                        self.look_into((), deep=True)
            self.is_outdated = False
        finally:
            mutex.release()

    def atomically(self, call: Callable[[], Result]) -> Result:
        """Runs `call`. Where writers do not take turns, it runs again if one came between."""
        return call()

    def outline_of(
        self, entries: Mapping[KeyPath, Group | Leaf], path: KeyPath = (), parent: Shape = ()
    ) -> Any:
        """Placeholders for the entry at `path`, whose container has the batch size `parent`."""
        entry = entries[path]
        if entry is UNREAD:
            return self._placeholder(path, parent, torch.bool) if parent else _UNREAD_SCALAR
        if isinstance(entry, Group):
            if entry.batch is None or entry.batch[: len(parent)] != parent:
                entry = _resized(entry, parent)
            batch = entry.batch or ()
            children = {key: self.outline_of(entries, (*path, key), batch) for key in entry.keys}
            return TensorDict(children, batch, self.device, entry.names)
        fits = entry.shape[: len(parent)] == parent
        if entry.dtype is None and (
            not entry.shape or (entry.is_foreign and not (parent and fits))
        ):
            return NonTensorData(Unread(path), batch_size=parent)
        if not fits:
            raise ValueError(
                f"entry {shown_key(path)} has shape {list(entry.shape)}, which does not start "
                f"with the batch size {list(parent)}"
            )
        return self._placeholder(path, entry.shape, entry.dtype)

    def _placeholder(self, path: KeyPath, shape: Shape, dtype: torch.dtype | None) -> Any:
        if dtype is None:
            return NonTensorData(Unread(path)).expand(shape)
        return torch.zeros((), dtype=dtype, device=self.device or "cpu").expand(shape)

    def at(self, path: KeyPath) -> Any:
        """The outline's entry."""
        self.look_into(path)
        return self.outline._leaf(path) if path else self.outline

    def leaf(self, path: KeyPath) -> Leaf:
        leaf = self.stored[path]
        assert isinstance(leaf, Leaf)
        return leaf

    def leaves(self, paths: Iterable[KeyPath]) -> list[KeyPath]:
        """The leaves at and below those of `paths` that exist."""
        for path in (paths := tuple(paths)):
            self.look_into(path, deep=True)
        if paths == EVERYTHING:
            return [path for path, entry in self.stored.items() if isinstance(entry, Leaf)]
        found = (
            own
            for path in paths
            if path in self.stored
            for own, entry in walk(self.at(path), path)
            if not _raw.is_nested(entry)
        )
        return list(dict.fromkeys(found))

    def is_shared(self, path: KeyPath) -> bool:
        """Whether the leaf is one object for the whole batch."""
        self.look_into(path)
        return self.leaf(path).dtype is None and isinstance(self.at(path), NonTensorData)

    def check_rows(self, paths: Iterable[KeyPath], rows: Rows) -> None:
        if rows.source != tuple(self.outline.batch_size[: len(rows.source)]):
            for path in paths:
                if rows.source != tuple(self.at(path).shape[: len(rows.source)]):
                    raise RuntimeError(f"{self.backend.name} changed shape since it was indexed")

    @untraced
    def read(self, paths: Iterable[KeyPath], rows: Rows = ALL) -> dict[KeyPath, Data]:
        """The leaves as `rows` shows them."""
        shared = {path: self.is_shared(path) for path in paths}
        self.check_rows(shared, rows)
        whole = [path for path in shared if shared[path] or rows.is_whole]
        parts = [path for path in shared if not shared[path] and not rows.is_whole]
        values = dict(zip(whole, self.backend.read(whole), strict=True))
        values.update(zip(parts, map(rows.spread, self.backend.read(parts, rows)), strict=True))
        return {
            path: objects([data.tolist()], ()) if shared[path] else data
            for path, data in values.items()
        }

    def copy_of(self, path: KeyPath, rows: Rows, values: Mapping[KeyPath, Data]) -> Any:
        """The entry as `rows` shows it, with `values` as leaves and placeholders for the rest."""
        if isinstance(data := values.get(path), torch.Tensor):
            return data.to(self.device) if self.device else data
        entry = self.at(path)
        shape = rows.shape_of(entry.shape)
        if _raw.is_nested(entry):
            children = {key: self.copy_of((*path, key), rows, values) for key in entry._entries}
            return TensorDict(children, shape, self.device, rows.names_of(entry.names))
        if isinstance(entry, NonTensorData):
            value = Unread(path) if data is None else data.item()
            return NonTensorData(value, batch_size=shape, device=self.device)
        if data is None:
            dtype = entry.dtype if isinstance(entry, torch.Tensor) else None
            return self._placeholder(path, shape, dtype)
        return _raw.object_rows(data.flat, shape) if shape else NonTensorData(data.item())


def walk(entry: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """`entry` and all below it, each after its parent. Lazy stacks come dense."""
    if _raw.is_nested(entry) and entry._stack_state is not None:
        entry = _C.Container.to_tensordict(entry)
    yield path, entry
    if _raw.is_nested(entry):
        if len(path) > 100:
            raise RecursionError(f"entry {shown_key(path[:3])}... is nested too deeply")
        for key, child in entry._entries.items():
            yield from walk(child, (*path, key))


def group_of(td: Any) -> Group:
    names = td._names if td._names and any(td._names) else None
    return Group(td._batch, names, tuple(td._entries))


def groups_of(td: Any, at: KeyPath = ()) -> dict[KeyPath, Group]:
    return {path: group_of(entry) for path, entry in walk(td, at) if _raw.is_nested(entry)}


def _unread_in(stored: Mapping[KeyPath, Group | Leaf]) -> list[KeyPath]:
    return [path for path, entry in stored.items() if entry is UNREAD]


def data_of(leaf: Any, path: KeyPath, *, detach: bool = False) -> Data:
    """A leaf's values, as a backend takes them."""
    if _raw.holds_objects(leaf):
        return objects(leaf._payload, leaf._batch if _raw.has_rows(leaf) else ())
    if leaf.requires_grad and not detach:
        raise RuntimeError(f"entry {shown_key(path)} requires grad: detach it before storing it")
    if leaf.is_meta:
        raise RuntimeError(f"entry {shown_key(path)} is on the meta device, and has no values")
    if leaf.is_nested or leaf.layout != torch.strided or isinstance(leaf, UnbatchedTensor):
        raise TypeError(
            f"entry {shown_key(path)} is nested, sparse or unbatched: store a plain tensor"
        )
    leaf = leaf.detach() if leaf.requires_grad else leaf
    return leaf.as_subclass(torch.Tensor) if type(leaf) is not torch.Tensor else leaf


def locked_paths(td: Any) -> list[KeyPath]:
    return [path for path, entry in walk(td) if _raw.is_nested(entry) and entry._locked]


def lock(td: Any, paths: Iterable[KeyPath]) -> None:
    for path in paths:
        if _raw.is_nested(entry := td.get(path, None) if path else td):
            entry.lock_()


def _resized(group: Group, batch: Shape | None) -> Group:
    if batch is None:
        return group
    names = group.names and (*group.names, *[None] * len(batch))[: len(batch)]
    return group._replace(batch=batch, names=names)
