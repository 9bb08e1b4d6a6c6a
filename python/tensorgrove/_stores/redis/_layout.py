"""How a store lies on a Redis server: the names of its keys, and where each row is in them."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import uuid
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import torch
from numpy.typing import NDArray

from tensorgrove._stores._backend import Group, KeyPath, Leaf, as_group, as_shape
from tensorgrove._stores._rows import Rows, Shape, runs_of

VERSION = 1
REGISTRY = "__keys__"
OURS = "__tensorgrove__"
LABELS = (
    *(OURS, "__batch_size__", "__count__", "__stack_dim__", "__inner_batch_size__"),
    *("__type__", "__device__", "__tensorclass__"),
)
"""The strings that describe a whole store."""
SIGNATURE = ("shape", "dtype", "encoding", "homogeneous", "layout")
"""The fields of a leaf that tell how its value is read."""


def name_of(path: KeyPath) -> str:
    return ".".join(map(_escaped, path))


def path_of(name: str) -> KeyPath:
    return tuple(map(_unescaped, name.split(".")))


def _escaped(key: str) -> str:
    """A key that could be taken for two, for an index or for the end of an id goes behind a "%"."""
    is_plain = not ("." in key or "}" in key or key.endswith(":idx")) and _unescaped(key) == key
    return key if is_plain else "%" + quote(key, safe="").replace(".", "%2E")


def _unescaped(name: str) -> str:
    key = unquote(name[1:]) if name.startswith("%") else name
    return key if key != name and _escaped(key) == name else name


class Header(NamedTuple):
    """What is known of a store besides its entries."""

    stack_dim: int | None = None
    device: str = ""
    tensorclass: str = ""


class Members:
    """The members of a lazy stack, one after another in a value, each with a shape of its own."""

    def __init__(self, dim: int, shapes: Sequence[Shape]) -> None:
        self.dim, self.shapes = dim, shapes
        self.starts = np.cumsum([0, *map(math.prod, shapes)], dtype=np.int64)
        self.is_ragged = len(set(shapes)) > 1

    def shape_of(self, members: NDArray[np.int64]) -> Shape | None:
        """The shape that those members have stacked, if they agree."""
        shapes = {self.shapes[at] for at in np.unique(members).tolist() or [0]}
        if len(shapes) > 1:
            return None
        (shape,) = shapes
        return (*shape[: self.dim], len(self.shapes), *shape[self.dim :])

    def chosen_by(self, rows: Rows | None) -> NDArray[np.int64]:
        """The member of each of `rows.positions`, or all if the rows do not choose."""
        if rows is None or len(rows.source) <= self.dim:
            return np.arange(len(self.shapes))
        inner = math.prod(rows.source[self.dim + 1 :])
        return rows.positions // max(inner, 1) % max(len(self.shapes), 1)

    def runs(self, shape: Shape, rows: Rows | None) -> list[int]:
        """Where the rows are, in elements, if their members have `shape` stacked."""
        rank = len(rows.source) if rows else 0
        positions = rows.positions if rows else np.zeros(1, np.int64)
        positions = _each_of(positions, math.prod(shape[rank : self.dim + 1]))
        rank = max(rank, self.dim + 1)
        inner, size = math.prod(shape[self.dim + 1 : rank]), math.prod(shape[rank:])
        if not len(positions):
            return []
        before, within = np.divmod(positions, inner)
        before, member = np.divmod(before, len(self.shapes))
        return runs_of(self.starts[member] + (before * inner + within) * size, size)


def _each_of(positions: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """The positions one dimension further in."""
    return np.ravel(positions[:, None] * size + np.arange(size))


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A leaf with the key that holds it, and the `fields` that describe it on the server."""

    leaf: Leaf
    fields: Mapping[str, str]
    key: str
    name: str | None = None
    """Its name in the registry. A value that is still being staged has none."""
    members: Members | None = None

    @functools.cached_property
    def extent(self) -> tuple[int, str]:
        """The size that an undamaged value has, and the command that gives it."""
        if self.leaf.dtype is not None:
            size = int(self.members.starts[-1]) if self.members else math.prod(self.leaf.shape)
            return size * self.leaf.dtype.itemsize, "STRLEN"
        return (math.prod(self.leaf.shape), "HLEN") if self.leaf.takes_objects else (1, "EXISTS")

    @functools.cached_property
    def signature(self) -> str:
        return "|".join(self.fields.get(field, "") for field in SIGNATURE)

    def shape_in(self, rows: Rows | None) -> Shape | None:
        """The leaf's shape, as far as `rows` can tell. Members that differ have none."""
        if self.members is None or not self.members.is_ragged:
            return self.leaf.shape
        return self.members.shape_of(self.members.chosen_by(rows))

    def spans(self, shape: Shape, rows: Rows | None) -> list[int]:
        """The offset and the length of each run of bytes, in the order of `rows.positions`."""
        assert self.leaf.dtype is not None
        unit = self.leaf.dtype.itemsize
        if self.members is not None:
            runs = self.members.runs(shape, rows)
        elif rows is None:
            runs = [0, math.prod(shape)]
        else:
            runs, unit = rows.runs, unit * math.prod(shape[len(rows.source) :])
        spans = [number * unit for number in runs]
        return spans if any(spans[1:2]) else []

    def items(self, rows: Rows | None) -> NDArray[np.int64]:
        """The numbers of the objects in `rows`."""
        if rows is None:
            return np.arange(math.prod(self.leaf.shape))
        return _each_of(rows.positions, math.prod(self.leaf.shape[len(rows.source) :]))


Entries = Mapping[KeyPath, Group | Value]


def tensor_fields(shape: Shape, dtype: torch.dtype, header: Header) -> dict[str, str]:
    fields = {"shape": json.dumps(list(shape)), "dtype": str(dtype)}
    return fields if header.stack_dim is None else {**fields, "homogeneous": "1", "layout": "batch"}


def ragged_fields(shapes: Sequence[Shape], dtype: torch.dtype) -> dict[str, str]:
    fields = tensor_fields((len(shapes), *shapes[0]), dtype, Header())
    return {**fields, "homogeneous": "0", "layout": "stack", "shapes": json.dumps(shapes)}


def value_of(
    fields: Mapping[str, str], key: str, name: str | None, batch: Shape, dim: int | None
) -> Value:
    """What `fields` describe, in a store with that batch size and stack dimension."""
    if not fields:
        raise ValueError("its description is missing")
    if fields.get("is_non_tensor") == "1":
        return Value(_object_leaf(fields, batch), fields, key, name)
    dtype = vars(torch).get(fields["dtype"].removeprefix("torch."))
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{fields['dtype']!r} is not a dtype")
    shape = as_shape(json.loads(fields["shape"]))
    if dim is None:
        return Value(Leaf(shape, dtype), fields, key, name)
    inner = (*batch[:dim], *batch[dim + 1 :])
    if fields.get("homogeneous", "1") != "1":
        shapes = list(map(as_shape, json.loads(fields["shapes"])))
    elif dim and _is_stack_first(shape, fields.get("layout"), batch, (batch[dim], *inner)):
        shapes = [shape[1:]] * batch[dim]
    else:
        return Value(Leaf(shape, dtype), fields, key, name)
    if len(shapes) != batch[dim] or any(own[: len(inner)] != inner for own in shapes):
        raise ValueError(f"its members do not fit the batch size {list(batch)}")
    members = Members(dim, shapes)
    # Nothing can be written into the placeholder of a ragged leaf, for it has no elements.
    shape = members.shape_of(members.chosen_by(None)) or (*batch, 0)
    return Value(Leaf(shape, dtype), fields, key, name, members)


def _object_leaf(fields: Mapping[str, str], batch: Shape) -> Leaf:
    encoding = fields.get("encoding", "json")
    if encoding == "rows":
        return Leaf(as_shape(json.loads(fields["shape"])), takes_objects=True)
    if encoding == "json_array":
        return Leaf(batch or (1,))
    if encoding not in ("json", "pickle"):
        raise ValueError(f"its encoding {encoding!r} is unknown")
    return Leaf((), is_pickled=encoding == "pickle")


def _is_stack_first(shape: Shape, layout: str | None, batch: Shape, stacked: Shape) -> bool:
    return layout != "batch" if batch == stacked else shape[: len(batch)] == stacked


def labels_of(header: Header, entries: Entries) -> dict[str, str]:
    """The strings for a store with these entries. Each call gives a new revision."""
    groups = [[path, *entry] for path, entry in entries.items() if isinstance(entry, Group)]
    ours = {"version": VERSION, "revision": uuid.uuid4().hex, "groups": groups}
    labels = {OURS: json.dumps(ours), "__device__": header.device}
    if header.tensorclass:
        labels["__tensorclass__"] = header.tensorclass
    batch = list(batch_of(entries))
    if header.stack_dim is None:
        return {**labels, "__batch_size__": json.dumps(batch)}
    count = batch.pop(header.stack_dim)
    stack = {"__count__": str(count), "__inner_batch_size__": json.dumps(batch)}
    return {**labels, **stack, "__type__": "lazy_stack", "__stack_dim__": str(header.stack_dim)}


def read_labels(labels: Mapping[str, str]) -> tuple[Header, Shape, dict[KeyPath, Group]]:
    """The inverse of `labels_of`. tensordict writes no groups."""
    ours: dict[str, Any] = (
        json.loads(labels[OURS]) if OURS in labels else {"version": VERSION, "groups": []}
    )
    if ours["version"] != VERSION:
        raise ValueError(f"it is in format {ours['version']}, and this release reads {VERSION}")
    groups = {
        tuple(path): as_group(batch, names, keys) for path, batch, names, keys in ours["groups"]
    }
    header = Header(None, labels.get("__device__", ""), labels.get("__tensorclass__", ""))
    if "__count__" not in labels:
        return header, as_shape(json.loads(labels["__batch_size__"])), groups
    inner: list[Any] = json.loads(labels["__inner_batch_size__"])
    dim = len(inner[: int(labels["__stack_dim__"])])
    inner.insert(dim, int(labels["__count__"]))
    return header._replace(stack_dim=dim), as_shape(inner), groups


def batch_of(entries: Entries) -> Shape:
    root = entries[()]
    assert isinstance(root, Group)
    return root.batch or ()


def tree_of(
    batch: Shape, groups: Mapping[KeyPath, Group], values: Mapping[KeyPath, Value]
) -> dict[KeyPath, Group | Value]:
    """Every entry after its parent. The groups count as far as tensordict has not outdated them."""
    children: dict[KeyPath, dict[str, None]] = {(): {}}
    empty = (path for path, group in groups.items() if not group.keys)
    for path in (*values, *(path for path in empty if not lies_in(path, values))):
        for depth in range(len(path)):
            children.setdefault(path[:depth], {})[path[depth]] = None
    tree: dict[KeyPath, Group | Value] = {}
    pending: list[KeyPath] = [()]
    while pending:
        path = pending.pop()
        if path in values:
            if path in children:
                raise ValueError(f"{name_of(path)!r} is both a leaf and the parent of one")
            tree[path] = values[path]
            continue
        group = groups.get(path, Group()).holding(children.get(path, {}))
        if not (_fits(group.batch, path, values) if path else group.batch == batch):
            group = Group(None if path else batch, keys=group.keys)
        tree[path] = group
        pending += [(*path, key) for key in reversed(group.keys)]
    return tree


def lies_in(path: KeyPath, others: Container[KeyPath]) -> bool:
    """Whether `path` is one of `others`, or below one."""
    return any(path[: depth + 1] in others for depth in range(len(path)))


def _fits(batch: Shape | None, path: KeyPath, values: Mapping[KeyPath, Value]) -> bool:
    return batch is not None and all(
        value.leaf.shape[: len(batch)] == batch
        or value.leaf[:2] == ((), None)
        or (value.members is not None and value.members.is_ragged)
        for at, value in values.items()
        if at[: len(path)] == path
    )
