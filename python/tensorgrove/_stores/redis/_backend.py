"""The `Backend` for a Redis server, which other clients may be changing at the same time.

A transaction changes a copy of the description and stages new values. One run of the script then
makes all of it real, provided that the structure and the values that were read are still the same.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorgrove._stores._backend import Data, Group, KeyPath, Leaf, bits_of, objects, shown_key
from tensorgrove._stores._rows import Rows, Shape
from tensorgrove._stores.redis import _layout as layout
from tensorgrove._stores.redis._layout import LABELS, REGISTRY, Entries, Header, Value
from tensorgrove._stores.redis._server import (
    SLAB_BYTES,
    Check,
    Refusal,
    Server,
    Step,
    bytes_in,
    expecting,
)
from tensorgrove._stores.redis._staging import Staging, tagged

ATTEMPTS = 1000
_Touched = dict[Value, KeyPath]


class OutdatedError(RuntimeError):
    """Another client changed the keys of a store, or what a change has read. Nothing is written."""


class Redis:
    """The store `td_id`. If the server has none, it is an empty one with the root `blank`."""

    is_transactional = rolls_back = True

    def __init__(
        self,
        server: Server,
        prefix: str,
        td_id: str,
        allow_pickle: bool,
        header: Header,
        blank: Group | None,
    ) -> None:
        self.server, self.prefix, self.td_id = server, prefix, td_id
        self.allow_pickle, self.header, self._blank = allow_pickle, header, blank
        self.name = f"store {td_id!r} at {server.address}"
        self._namespace = f"{prefix}:{{{td_id}}}:"
        self._watched = [self._namespace + suffix for suffix in (REGISTRY, *LABELS[:3])]
        self._entries: Entries = {}
        self._stamp = ""
        """The server's digest of the structure in `_entries`. It is empty if that is outdated."""
        self._reset()

    def address(self) -> tuple[Any, ...]:
        settings = (self.server.settings, self.prefix, self.td_id, self.allow_pickle)
        return (*settings, tuple(self.header), self._blank and tuple(self._blank))

    def _reset(self) -> None:
        self._process, self._lock = os.getpid(), threading.RLock()
        self._staging = Staging(self.server, self.name, self._namespace)
        self._steps: list[Step] = []
        self._written: _Touched = {}
        self._reads: list[tuple[Step, Any]] = []
        self._depth, self._is_confirmed = 0, False

    @property
    def lock(self) -> threading.RLock:
        """Held by the thread that is using the store."""
        if self._process != os.getpid():  # a fork copies another thread's transaction, unfinished
            self._stamp = "" if self._depth else self._stamp
            self._reset()
        return self._lock

    @property
    def in_transaction(self) -> bool:
        return self._depth > 0

    @property
    def is_outdated(self) -> bool:
        """Whether the description is known to be so, without asking."""
        return not self._stamp

    @property
    def is_blank(self) -> bool:
        """Whether the server has yet to hear of the store."""
        return self._blank is not None

    def check_writable(self) -> None:
        """Only the server knows."""

    def flush(self) -> None:
        """The end of a transaction does it."""

    def close(self) -> None:
        self.server.close()

    def _run(self, steps: Sequence[Step], touched: _Touched, stamp: str) -> list[Any]:
        self._staging.send()
        checks = [(check, path) for value, path in touched.items() for check in self._checks(value)]
        reply = self.server.run(self.name, self._watched, stamp, [c for c, _ in checks], steps)
        if not isinstance(reply, Refusal):
            self._is_confirmed = True
            return reply
        if reply.check is None or checks[reply.check][0][1] == "HMGET":
            raise self._outdated()
        (expected, command, key), path = checks[reply.check]
        found = reply.found.decode() if isinstance(reply.found, bytes) else reply.found
        raise OSError(
            f"entry {shown_key(path)} of {self.name} is missing or damaged: {command} {key} gives "
            f"{found}, not {expected}. The server may have evicted it."
        )

    def _outdated(self) -> OutdatedError:
        self._stamp = ""
        return OutdatedError(f"another client changed {self.name} during the call")

    def _guarded(self, steps: Sequence[Step], touched: _Touched) -> list[Any]:
        if self.is_outdated:
            raise self._outdated()
        return self._run(steps, touched, self._stamp)

    def _checks(self, value: Value) -> list[Check]:
        whole = (*value.extent, value.key)
        if value.name is not None:
            fields = self._key("m", value.name)
            return [(value.signature, "HMGET", fields, *layout.SIGNATURE), whole]
        # A staged key that was evicted, and made anew by the next slab, has lost its expiry.
        return [whole, (1, "TTL", value.key)] if value.extent[0] else []

    def _key(self, kind: str, name: str) -> str:
        return f"{self._namespace}{kind}:{name}"

    def _keys_of(self, name: str) -> tuple[str, str, str]:
        """The keys of a leaf's value, its fields and its members' offsets."""
        return self._key("d", name), self._key("m", name), self._key("d", f"{name}:idx")

    @contextlib.contextmanager
    def _parsing(self, path: KeyPath = ()) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError) as error:
            entry = f"entry {shown_key(path)} of " if path else ""
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise OSError(f"cannot read {entry}{self.name}: {reason}") from error

    def refresh(self) -> bool:
        if self.in_transaction:
            return False
        return self.is_outdated or self._run([Step(("stamp",))], {}, "")[0].decode() != self._stamp

    def describe(self) -> dict[KeyPath, Group | Leaf]:
        for _ in range(ATTEMPTS):
            with contextlib.suppress(OutdatedError):
                self._load()
                return {path: _described(entry) for path, entry in self._entries.items()}
        raise self._outdated()

    def _list(self) -> tuple[str, list[str], dict[str, str]]:
        """The stamp, the names of the leaves, and the labels."""
        steps = [Step(("stamp",)), Step(("SMEMBERS", self._namespace + REGISTRY))]
        steps += [Step(("GET", self._namespace + suffix)) for suffix in LABELS]
        stamp, names, *found = self._run(steps, {}, "")
        with self._parsing():
            labels = {k: v.decode() for k, v in zip(LABELS, found, strict=True) if v is not None}
            return stamp.decode(), sorted(name.decode() for name in names), labels

    def _load(self) -> None:
        self._stamp = ""
        stamp, names, labels = self._list()
        if not names and not labels.keys() & LABELS[1:3]:
            if self._blank is None:
                raise FileNotFoundError(f"there is no {self.name} with the prefix {self.prefix!r}")
            self._entries, self._stamp = {(): self._blank}, stamp
            return
        with self._parsing():
            header, batch, groups = layout.read_labels(labels)
        paths = {layout.path_of(name): name for name in names}
        # Leaves that we wrote and the registry lacks were deleted, unless their fields are there.
        listed = ((*path, key) for path, group in groups.items() for key in group.keys)
        gone = {at: layout.name_of(at) for at in listed if at not in paths and at not in groups}
        wanted = {**paths, **gone}
        steps = [Step(("HGETALL", self._key("m", name))) for name in wanted.values()]
        values = {}
        for (path, name), found in zip(wanted.items(), self._run(steps, {}, stamp), strict=True):
            with self._parsing(path):
                if path in paths:
                    words = [word.decode() for word in found]
                    fields = dict(zip(words[::2], words[1::2], strict=True))
                    key = self._key("d", name)
                    values[path] = layout.value_of(fields, key, name, batch, header.stack_dim)
                elif found:
                    raise ValueError(f"it is missing from {self._namespace + REGISTRY}")
        with self._parsing():
            self._entries = layout.tree_of(batch, groups, values)
        self.header, self._blank, self._stamp = header, None, stamp

    def value(self, path: KeyPath) -> Value:
        value = self._entries[path]
        assert isinstance(value, Value)
        return value

    def holds(self, path: KeyPath, values: Data) -> bool:
        return False  # beyond those that `takes_objects` admits

    def check_rebuild(self, path: KeyPath) -> None:
        """A value has no type or attributes of another tool's."""

    def create(self, entries: Mapping[KeyPath, Group | Data]) -> dict[KeyPath, Leaf]:
        """Also takes a list, with a tensor for each member of a lazy stack."""
        new = {
            path: entry if isinstance(entry, Group) else self._staged(path, entry)
            for path, entry in entries.items()
        }
        self._entries = {**self._entries, **new}
        return {path: entry.leaf for path, entry in new.items() if isinstance(entry, Value)}

    def _staged(self, path: KeyPath, data: Data) -> Value:
        if isinstance(data, np.ndarray):
            key, fields = self._staging.objects(path, data)
        elif isinstance(data, list):
            key = self._staging.tensors(path, data)
            fields = layout.ragged_fields([tuple(own.shape) for own in data], data[0].dtype)
        else:
            key = self._staging.tensors(path, [data[...]])
            fields = layout.tensor_fields(data.shape, data.dtype, self.header)
        batch = layout.batch_of(self._entries)
        return layout.value_of(fields, key, None, batch, self.header.stack_dim)

    def label(self, groups: Mapping[KeyPath, Group]) -> None:
        batch, self._entries = layout.batch_of(self._entries), {**self._entries, **groups}
        if self.header.stack_dim is not None and layout.batch_of(self._entries) != batch:
            raise RuntimeError(f"{self.name} is a lazy stack, whose batch size cannot change")

    def move(self, old: KeyPath, new: KeyPath) -> None:
        self._entries = {
            (*new, *path[len(old) :]) if path[: len(old)] == old else path: entry
            for path, entry in self._entries.items()
        }

    def remove(self, paths: Iterable[KeyPath]) -> None:
        if doomed := set(paths):
            self._entries = {
                path: entry
                for path, entry in self._entries.items()
                if not layout.lies_in(path, doomed)
            }

    def erase(self) -> None:
        """Deletes the store, even a damaged one. A later write makes it anew."""
        with self.lock:
            for _ in range(ATTEMPTS):
                stamp, names, _ = self._list()
                keys = [self._namespace + suffix for suffix in (REGISTRY, *LABELS)]
                keys += [key for name in names for key in self._keys_of(name)]
                with contextlib.suppress(OutdatedError):
                    self._run([Step(("UNLINK", key)) for key in keys], {}, stamp)
                    self._blank, self._stamp = Group(layout.batch_of(self._entries)), ""
                    return
            raise self._outdated()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            entries, steps, written = self._entries, len(self._steps), self._written
            self._is_confirmed = self._is_confirmed and self.in_transaction
            self._depth += 1
            try:
                yield
                if self._depth == 1:
                    self._commit(entries)
            except BaseException as error:
                if self._entries is not entries and self._depth == 1:
                    self._stamp = ""  # the catalog may have gone ahead
                self._entries, self._written = entries, written
                del self._steps[steps:]
                if self._depth == 1:
                    self._discard(self._staging.forget(), error)
                raise
            finally:
                self._depth -= 1
                if not self._depth:
                    self._reads = []

    def forget_reads(self) -> None:
        self._reads = []

    def _discard(self, staged: list[str], error: BaseException) -> None:
        """What cannot be deleted now expires. A server that does not answer is not asked again."""
        if staged and not isinstance(error, self.server.unreachable):
            with contextlib.suppress(Exception):
                self.server.send(self.name, [("UNLINK", *staged)])

    def _commit(self, before: Entries) -> None:
        if self._reads and (self._steps or self._entries is not before):
            self._steps[:0] = [step for read in self._reads for step in expecting(*read)]
        if self._entries is not before:
            steps, placed, entries = self._restructuring(before)
            *_, stamp = self._guarded([*self._steps, *steps], {**self._written, **placed})
            self._entries, self._blank, self._stamp = entries, None, stamp.decode()
        elif self._steps or not self._is_confirmed:
            self._guarded(self._steps, self._written)
        self._steps, self._written = [], {}
        self._staging.forget()

    def _restructuring(self, before: Entries) -> tuple[list[Step], _Touched, Entries]:
        """The steps that turn `before` into the entries, the values they move, and the result."""
        entries = dict(self._entries)
        placed = {
            v: at for at, v in entries.items() if isinstance(v, Value) and before.get(at) != v
        }
        left = [v for at, v in before.items() if isinstance(v, Value) and entries.get(at) != v]
        registry = self._namespace + REGISTRY
        # Deleting comes first, which a server lets a script go on from even when it is full.
        steps = [Step(("UNLINK", self._namespace + suffix)) for suffix in LABELS]
        waiting = {value: self._staging.new_key() if value.name else value.key for value in placed}
        steps += [Step(("move", old.key, key)) for old, key in waiting.items() if old.key != key]
        for name in (value.name or "" for value in left):
            steps += [Step(("UNLINK", key)) for key in self._keys_of(name)]
            steps.append(Step(("SREM", registry, name)))
        for value, path in placed.items():
            name = layout.name_of(path)
            data, fields, offsets = keys = self._keys_of(name)
            entries[path] = dataclasses.replace(value, key=data, name=name)
            steps += [Step(("UNLINK", key)) for key in keys]
            steps += [Step(("move", waiting[value], data)), Step(("SADD", registry, name))]
            steps += [Step(("HSET", fields, *field)) for field in value.fields.items()]
            if value.members and value.leaf.dtype and "shapes" in value.fields:
                table = (value.members.starts * value.leaf.dtype.itemsize).astype("<i8").tobytes()
                steps.append(Step(("write bytes", offsets, [0, len(table)]), table))
        steps += [Step(("UNLINK", key)) for key in self._staging.keys]
        labels = layout.labels_of(self.header, entries)
        steps += [Step(("SET", self._namespace + key, text)) for key, text in labels.items()]
        return [*steps, Step(("stamp",))], placed, entries

    def _shape(self, path: KeyPath, rows: Rows | None) -> Shape:
        shape = self.value(path).shape_in(rows)
        if shape is None:
            raise RuntimeError(
                f"entry {shown_key(path)} of {self.name} has different shapes in the members of "
                "the stack. Work on one member at a time, or assign a lazy stack to an index."
            )
        if rows and shape[: len(rows.source)] != rows.source:
            raise RuntimeError(f"{self.name} changed shape since it was indexed")
        return shape

    def read(self, paths: Sequence[KeyPath], rows: Rows | None = None) -> list[Data]:
        return self.read_parts([(path, rows) for path in paths])

    def read_parts(self, parts: Sequence[tuple[KeyPath, Rows | None]]) -> list[Data]:
        """`read` with other rows for each leaf, all at one moment."""
        if not parts:
            return []
        steps, shapes = [], []
        for path, rows in parts:
            value, shape = self.value(path), self._shape(path, rows)
            shapes.append((len(rows.positions), *shape[len(rows.source) :]) if rows else shape)
            if value.leaf.dtype is not None:
                steps.append(Step(("read bytes", value.key, value.spans(shape, rows))))
            elif value.leaf.takes_objects:
                steps.append(Step(("read fields", value.key, value.items(rows).tolist())))
            else:
                steps.append(Step(("GET", value.key)))
        replies = self._guarded(steps, {self.value(path): path for path, _ in parts})
        if self._depth:
            self._reads += zip(steps, replies, strict=True)
        return [
            self._decoded(*part, reply).reshape(shape)
            for part, reply, shape in zip(parts, replies, shapes, strict=True)
        ]

    def _decoded(self, path: KeyPath, rows: Rows | None, reply: Any) -> Data:
        value = self.value(path)
        leaf = value.leaf
        if leaf.dtype is not None:
            if not reply:
                return torch.empty(0, dtype=leaf.dtype, device="cpu")
            return torch.frombuffer(bytes_in(reply), dtype=leaf.dtype)
        with self._parsing(path):
            if leaf.takes_objects:
                if not all(reply):
                    raise ValueError("some of its rows are missing")
                items = [self._object(path, item[1:], item.startswith(b"p")) for item in reply]
            elif not leaf.shape:
                items = [self._object(path, reply, leaf.is_pickled)]
            else:  # tensordict's list, with an item for each position of the first dimension
                listed, inner = json.loads(reply), math.prod(leaf.shape[1:])
                if not isinstance(listed, list) or len(listed) != leaf.shape[0]:
                    raise ValueError(f"it is not a list of {leaf.shape[0]} items")
                items = [listed[at // inner] for at in value.items(rows).tolist()]
        return objects(items, (-1,))

    def _object(self, path: KeyPath, payload: bytes, is_pickled: bool) -> Any:
        if is_pickled and not self.allow_pickle:
            raise RuntimeError(
                f"entry {shown_key(path)} of {self.name} holds a pickle, which can run any code. "
                "If you trust all who can write to the server, open it with allow_pickle=True."
            )
        return pickle.loads(payload) if is_pickled else json.loads(payload)

    def write(self, values: Mapping[KeyPath, Data], rows: Rows | None = None) -> None:
        self._written = written = dict(self._written)
        for path, data in values.items():
            value, shape = self.value(path), self._shape(path, rows)
            written[value] = path
            if value.leaf.dtype is None:
                items = list(tagged(data))
                fields = zip(value.items(rows).tolist(), map(len, items), strict=True)
                spans = [number for field in fields for number in field]
                self._steps.append(Step(("write fields", value.key, spans), b"".join(items)))
            elif rows is None and value.members is None and data.nbytes > SLAB_BYTES:
                # The server goes on serving others while a large value arrives.
                staged = self._staged(path, data)
                written[staged] = path
                self._steps.append(Step(("move", staged.key, value.key)))
            elif spans := value.spans(shape, rows):
                payload = bits_of(data).numpy().data
                self._steps.append(Step(("write bytes", value.key, spans), payload))


def _described(entry: Group | Value) -> Group | Leaf:
    return entry if isinstance(entry, Group) else entry.leaf
