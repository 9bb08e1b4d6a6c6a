"""Stores the changes that the core makes to a draft.

A draft is a tensordict in memory, with the leaves that a change needs and placeholders for the
rest. So the core checks every write before the backend sees any.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorgrove._containers._collection import TensorDict
from tensorgrove._stores._backend import Data, Group, KeyPath, Leaf, bits_of, objects, shown_key
from tensorgrove._stores._catalog import (
    ALL,
    Catalog,
    Unread,
    data_of,
    group_of,
    is_writing,
    lock,
    locked_paths,
    untraced,
    walk,
)
from tensorgrove._stores._rows import Rows
from tensorgrove._values import _raw

Kind = enum.IntEnum("Kind", "HEADER OVERWRITE ARITHMETIC ANY", start=0)
"""`StoreChange::Kind`, of core/store.h."""


class Change(NamedTuple):
    """`apply` gets a draft of the entry at `path`, in `rows`, with the leaves below `needed`."""

    catalog: Catalog
    apply: Callable[[Any], object]
    kind: int = Kind.ANY
    path: KeyPath = ()
    rows: Rows = ALL
    needed: Sequence[KeyPath] = ()

    def read(self) -> dict[KeyPath, Data]:
        leaves = self.catalog.leaves(self.needed)
        if self.kind == Kind.ARITHMETIC:
            leaves = [path for path in leaves if self.catalog.leaf(path).dtype is not None]
        return self.catalog.read(leaves, self.rows)


@untraced
def commit(changes: Sequence[Change]) -> None:
    """Makes the changes in their order. No store commits before all have taken theirs."""
    for change in changes:
        if change.kind != Kind.HEADER:
            change.catalog.backend.check_writable()
    # Sorted, so that two writers cannot each wait for a lock that the other has.
    catalogs = sorted({own.catalog for own in changes}, key=lambda own: (own.backend.name, id(own)))
    if len(catalogs) == 1:
        catalogs[0].atomically(lambda: _attempt(changes, catalogs))
        return
    for catalog in catalogs:
        catalog.refresh()
    _attempt(changes, catalogs)  # once only, since some stores may have committed


def _attempt(changes: Sequence[Change], catalogs: Sequence[Catalog]) -> None:
    with contextlib.ExitStack() as transactions, contextlib.ExitStack() as undo:
        # All mutexes come first: two catalogs may be of one store, and share its writers' lock.
        for catalog in catalogs:
            transactions.enter_context(catalog.mutex)
        transactions.callback(is_writing.reset, is_writing.set(True))
        for catalog in catalogs:
            transactions.enter_context(catalog.backend.transaction())
            catalog.refresh()
            undo.callback(catalog.replace, catalog.stored, catalog.outline)
        writers = {catalog: _Writer(catalog, undo) for catalog in catalogs}
        # As in memory, arithmetic that reaches the same rows twice starts from their old values.
        early = [own.read() if own.kind == Kind.ARITHMETIC else None for own in changes]
        for change, old in zip(changes, early, strict=True):
            writers[change.catalog].store(change, change.read() if old is None else old)
        undo.pop_all()
        for writer in writers.values():
            if all(change.kind == Kind.OVERWRITE for change in changes):
                writer.backend.forget_reads()
            writer.finish()


class _Draft:
    def __init__(self, catalog: Catalog, path: KeyPath, rows: Rows, old: dict[KeyPath, Data]):
        self.path, self.rows, self.old = path, rows, old
        self.entry = catalog.copy_of(path, rows, {at: _copied(own) for at, own in self.old.items()})
        self.before = dict(walk(self.entry, path))
        self.groups = {at: group_of(own) for at, own in self.before.items() if _raw.is_nested(own)}
        self._origins = {id(own): at for at, own in self.before.items() if at not in self.old}
        if _raw.is_nested(self.entry):
            lock(self.entry, locked_paths(catalog.at(path)))

    def origin(self, entry: Any) -> KeyPath | None:
        """Where a container or a placeholder was at first."""
        if _raw.holds_objects(entry) and 0 not in entry.shape:
            first = entry[(0,) * entry.ndim].data
            return first.path if isinstance(first, Unread) else None
        return self._origins.get(id(entry))


class _Writer:
    """Turns drafts into calls to a backend, each of which leaves its inverse in `undo`."""

    def __init__(self, catalog: Catalog, undo: contextlib.ExitStack) -> None:
        self.catalog, self.backend = catalog, catalog.backend
        # A backend that rolls back needs no inverse calls, so they go to a stack that never runs.
        self.undo = contextlib.ExitStack() if self.backend.rolls_back else undo
        self.has_written = False
        self.doomed: list[KeyPath] = []

    def store(self, change: Change, old: dict[KeyPath, Data]) -> None:
        is_whole = change.rows.is_whole
        draft = _Draft(self.catalog, () if is_whole else change.path, change.rows, old)
        change.apply(entry := draft.before[change.path])
        if _raw.is_nested(entry) and entry._device != self.catalog.device:
            raise RuntimeError(f"{self.backend.name} cannot be moved to a device in place")
        self.store_whole(draft) if is_whole else self.store_rows(draft, change.kind)

    def begin(self) -> None:
        if not self.has_written:
            self.backend.check_writable()
            self.undo.callback(self.backend.flush)
            self.has_written = True

    def finish(self) -> None:
        if self.has_written:
            self.backend.remove(self.doomed)
            self.backend.flush()

    def store_whole(self, draft: _Draft) -> None:
        """Makes the store equal to a draft of all of it."""
        after = dict(walk(draft.entry))
        sources, fresh, overwritten = self._match(draft, after)
        old = self.catalog.stored
        groups = {path: group_of(own) for path, own in after.items() if _raw.is_nested(own)}
        kept = {path: old[source] for path, source in sources.items()}
        if fresh or sources != {path: path for path in old}:
            kept.update(self._restructure(sources, fresh))
        new: dict[KeyPath, Any] = {path: kept.get(path) or groups[path] for path in after}
        relabelled = {
            path: label
            for path, source in sources.items()
            if path in groups
            and (label := _label(path, groups[path], draft.groups[source], new)) != new[path]
        }
        if relabelled and (self.has_written or self._can_write()):
            self.begin()
            self.undo.callback(self.backend.label, {path: new[path] for path in relabelled})
            self.backend.label(relabelled)
            new.update(relabelled)
        unread = () if self.backend.is_transactional else overwritten.keys() - draft.old.keys()
        self._overwrite(overwritten, {**draft.old, **self.catalog.read(unread)}, None)
        if new != old or groups != draft.groups:
            outline = self.catalog.outline_of({**new, **groups})
            lock(outline, locked_paths(self.catalog.outline))
            self.catalog.replace(new, outline)

    def _can_write(self) -> bool:
        try:
            self.backend.check_writable()
        except ValueError:
            return False
        return True

    def _match(
        self, draft: _Draft, after: Mapping[KeyPath, Any]
    ) -> tuple[dict[KeyPath, KeyPath], dict[KeyPath, Any], dict[KeyPath, Data]]:
        """Where each entry that stays is now, the entries to create, and the values to write."""
        origins = {path: draft.origin(entry) for path, entry in after.items()}
        claimed = set(origins.values())
        sources: dict[KeyPath, KeyPath] = {}
        fresh, overwritten = {}, {}
        for path, entry in after.items():
            if (origin := origins[path]) is not None:
                sources[path] = origin
                continue
            value = group_of(entry) if _raw.is_nested(entry) else self._data_of(entry, path)
            is_free = path not in claimed and sources.get(path[:-1]) == path[:-1]
            stored = self.catalog.stored.get(path) if is_free else None
            if isinstance(value, Group):
                stays = isinstance(stored, Group)
            elif stays := isinstance(stored, Leaf) and self._takes(path, value, ALL):
                overwritten[path] = value
            else:
                stays = is_free and path in draft.old and _is_same(value, draft.old[path])
            if stays:
                sources[path] = path
            else:
                if path in draft.old and entry is draft.before[path] and _raw.holds_objects(entry):
                    self.backend.check_rebuild(path)
                fresh[path] = value
        return sources, fresh, overwritten

    def _data_of(self, leaf: Any, path: KeyPath) -> Data:
        """As in tensordict, a server drops gradients where a file refuses them."""
        return data_of(leaf, path, detach=self.backend.is_transactional)

    def _takes(self, path: KeyPath, data: Data, rows: Rows) -> bool:
        """Whether `data` can be written into the leaf as it is stored."""
        leaf = self.catalog.leaf(path)
        if tuple(data.shape) != rows.shape_of(leaf.shape):
            return False
        if isinstance(data, torch.Tensor):
            return data.dtype == leaf.dtype
        if self.catalog.is_shared(path):
            return False
        return leaf.takes_objects or self.backend.holds(path, data)

    def _restructure(
        self, sources: Mapping[KeyPath, KeyPath], fresh: Mapping[KeyPath, Any]
    ) -> dict[KeyPath, Leaf]:
        """Nothing is deleted before the end: an entry that must go gets a temporary name."""
        self.begin()
        moved = {
            path: source
            for path, source in sources.items()
            if path and (sources.get(path[:-1]), path[-1]) != (source[:-1], source[-1])
        }
        staying = set(sources.values())
        doomed = [at for at in self.catalog.stored if at not in staying and at[:-1] in staying]
        aside = {at: (f".moved-{uuid.uuid4().hex}",) for at in (*doomed, *moved.values())}
        for path in sorted(aside, key=len, reverse=True):
            self._move(path, aside[path])
        self.doomed += [aside[path] for path in doomed]
        leaves = {}
        # Level by level, since a new entry may go into a moved one and the other way round.
        for depth in sorted(set(map(len, (*moved, *fresh)))):
            created = {path: entry for path, entry in fresh.items() if len(path) == depth}
            leaves.update(self.backend.create(created))
            self.undo.callback(self.backend.remove, created)
            for path in (path for path in moved if len(path) == depth):
                self._move(aside[moved[path]], path)
        return leaves

    def _move(self, old: KeyPath, new: KeyPath) -> None:
        self.backend.move(old, new)
        self.undo.callback(self.backend.move, new, old)

    def _overwrite(
        self, new: Mapping[KeyPath, Data], old: Mapping[KeyPath, Data], rows: Rows | None
    ) -> None:
        # Among other writers, what looks unchanged may not be so any more.
        writes_all = self.backend.is_transactional
        changed = [at for at, data in new.items() if writes_all or not _is_same(data, old[at])]
        if not changed:
            return

        def write(values: Mapping[KeyPath, Data], paths: list[KeyPath]) -> None:
            chosen = {at: rows.distinct(values[at]) if rows else values[at] for at in paths}
            self.backend.write(chosen, rows)

        def restore(path: KeyPath) -> None:
            # The write that failed may fail again, and must not hide its first error.
            with contextlib.suppress(OSError):
                write(old, [path])

        self.begin()
        for path in changed:
            self.undo.callback(restore, path)
        write(new, changed)

    def store_rows(self, draft: _Draft, kind: int) -> None:
        """Writes the rows of a draft. New entries are made at full size, as zeros or None."""
        rows, old = draft.rows, draft.old
        in_place: dict[KeyPath, Data] = {}
        replaced = {}
        for path, entry in self._changed_rows(draft, kind).items():
            is_new = path not in draft.before
            if is_new and _raw.holds_objects(entry):
                replaced[path] = _with_rows(objects([None], ()), entry, rows)
                continue
            if is_new:
                replaced[path] = _blank(entry, rows)
            if _raw.is_nested(entry):
                continue
            data = self._data_of(entry, path)
            if is_new:
                old[path] = data.new_zeros(()).expand(data.shape)
            elif path not in old:
                old.update(self.catalog.read([path], rows))
            if isinstance(data, torch.Tensor):
                in_place[path] = _cast(data, old[path], path)
            elif self._takes(path, data := np.broadcast_to(data, entry.shape), rows):
                in_place[path] = data
            elif not _is_same(data, np.broadcast_to(old[path], entry.shape)):
                self.backend.check_rebuild(path)
                replaced[path] = _with_rows(self.catalog.read([path])[path], entry, rows)
        if replaced:
            whole = _Draft(self.catalog, (), ALL, {})
            for path, entry in replaced.items():
                whole.entry.update({path: entry}, ignore_lock=path in draft.before)
            self.store_whole(whole)
        self._overwrite(in_place, old, rows)

    def _changed_rows(self, draft: _Draft, kind: int) -> dict[KeyPath, Any]:
        """The entries of a draft that may hold new values."""
        after = dict(walk(draft.entry, draft.path))
        for path, entry in draft.before.items():
            own = after.get(path)
            if (
                own is None
                or _kind_of(own) != _kind_of(entry)
                or draft.origin(own) not in (path, None)
                or (kind != Kind.OVERWRITE and _is_recast(entry, own))
            ):
                raise RuntimeError(
                    f"entry {shown_key(path)} cannot be removed or change its form in some rows "
                    f"only. Change all of {self.backend.name}, or call to_tensordict() first."
                )
        return {path: entry for path, entry in after.items() if draft.origin(entry) != path}


def _cast(new: torch.Tensor, old: torch.Tensor, path: KeyPath) -> Any:
    """`new` in the dtype of `old`. The core refuses values that this cannot hold."""
    if new.dtype == old.dtype:
        return new
    return TensorDict({path: old.new_empty(old.shape)}).set_(path, new)[path]


def _blank(entry: Any, rows: Rows) -> Any:
    shape = (*rows.source, *entry.shape[len(rows.shape) :])
    if isinstance(entry, torch.Tensor):
        return entry.new_zeros(()).expand(shape)
    return TensorDict(None, shape)


def _with_rows(whole: Data, entry: Any, rows: Rows) -> Any:
    """Non-tensor data with the objects of `entry` in `rows`, and those of `whole` elsewhere."""
    features = entry.shape[len(rows.shape) :]
    items = np.broadcast_to(whole, (*rows.source, *features)).copy()
    shown = np.broadcast_to(data_of(entry, ()), entry.shape)
    items.reshape(-1, *features)[rows.positions] = rows.distinct(shown)
    return _raw.object_rows(items.flat, items.shape)


def _label(path: KeyPath, now: Group, before: Group, stored: Mapping[KeyPath, Any]) -> Group:
    """What to store for a group. A batch size that was only given on opening is not stored."""
    own: Group = stored[path]
    fits = own.batch is None or all(
        not isinstance(leaf, Leaf)
        or leaf.shape[: len(own.batch)] == own.batch
        or (leaf.dtype is None and (leaf.is_foreign or not leaf.shape))
        for at, leaf in stored.items()
        if at[: len(path)] == path
    )
    return own._replace(keys=now.keys) if fits and now[:2] == before[:2] else now


def _kind_of(entry: Any) -> tuple[bool, bool, torch.Size]:
    return _raw.is_nested(entry), _raw.holds_objects(entry), entry.shape


def _is_recast(old: Any, new: Any) -> bool:
    return isinstance(old, torch.Tensor) and old.dtype != new.dtype


def _copied(data: Data) -> Data:
    return data.clone() if isinstance(data, torch.Tensor) else copy.copy(data)


def _is_same(new: Data, old: Data) -> bool:
    """Whether two leaves have the same bits, or the very same objects."""
    if isinstance(new, torch.Tensor) != isinstance(old, torch.Tensor) or new.shape != old.shape:
        return False
    if isinstance(new, np.ndarray):
        return all(
            a is b or (type(a) is type(b) is str and a == b)
            for a, b in zip(new.flat, old.flat, strict=True)
        )
    return new.dtype == old.dtype and torch.equal(bits_of(new), bits_of(old))
