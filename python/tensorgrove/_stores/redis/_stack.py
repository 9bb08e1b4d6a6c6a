"""Lazy stacks on a Redis server."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove._base._publish import publish
from tensorgrove._containers._collection import LazyStackedTensorDict, TensorDict
from tensorgrove._stores._backend import KeyPath, shown_key
from tensorgrove._stores._catalog import EVERYTHING, data_of, walk
from tensorgrove._stores._stored import is_key
from tensorgrove._stores.redis._base import RedisTensorDict, atomic, device_name, merge
from tensorgrove._stores.redis._layout import Header
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike
from tensorgrove._values import _raw

if TYPE_CHECKING:
    from typing_extensions import Self


class LazyStackedTensorDictStore(RedisTensorDict):
    """A `TensorDictStore` of `count` members, in which an entry's shape may differ among them.

    If `stack_dim` is 0, `store[i]` is a view through which writes reach the server. Rows whose
    members differ are read and written as lazy stacks.

    Args:
        inner_batch_size: the batch size of a member.
        kwargs: the server and the other options, as for `TensorDictStore`.
    """

    __slots__ = ()

    def __init__(
        self,
        *,
        count: int,
        stack_dim: int = 0,
        inner_batch_size: ShapeLike,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> None:
        header = self._connect_stack(count, stack_dim, inner_batch_size, device, kwargs)
        if self._catalog.backend.is_blank:
            self._fill(header, lambda draft: None)
        else:
            self._use_device(device)

    def _connect_stack(
        self, count: int, dim: int, inner: ShapeLike, device: Any, options: dict[str, Any]
    ) -> Header:
        member = TensorDict(None, inner)
        batch = list(member.unsqueeze(dim).batch_size)
        header = Header(dim % len(batch), device_name(device))
        batch[dim] = count
        self._connect(header, TensorDict(None, batch)._batch, **options)
        if (self.stack_dim, list(self.batch_size)) != (header.stack_dim, batch):
            self.close()
            raise ValueError(
                f"{self._catalog.backend.name} exists with the batch size {list(self.batch_size)}, "
                f"stacked along dimension {self.stack_dim}"
            )
        return header

    @classmethod
    def from_lazy_stack(
        cls, lazy_td: LazyStackedTensorDict, *, device: DeviceLike | None = None, **kwargs: Any
    ) -> Self:
        """Copies a lazy stack to the server, all or nothing. Its members have the same keys."""
        if not isinstance(lazy_td, LazyStackedTensorDict):
            raise TypeError(f"from_lazy_stack takes a lazy stack, not a {type(lazy_td).__name__}")
        ragged, dim = _ragged_leaves(lazy_td.tensordicts), lazy_td.stack_dim
        dense = lazy_td.exclude(*ragged).to_tensordict()
        inner = list(dense.batch_size)
        count, self = inner.pop(dim), object.__new__(cls)
        device = lazy_td.device if device is None else device

        def fill(draft: Any) -> None:
            merge(draft, dense)
            draft.exclude(*ragged, inplace=True)

        header = self._connect_stack(count, dim, inner, device, kwargs)
        return self._fill(header, fill, ragged)

    @classmethod
    def from_store(cls, *, td_id: str, device: DeviceLike | None = None, **kwargs: Any) -> Self:
        """Opens an existing store, or raises a KeyError."""
        self = object.__new__(cls)._connect(Header(stack_dim=0), None, td_id=td_id, **kwargs)
        return self._use_device(device)

    @classmethod
    def from_dict(cls, input_dict: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"a {cls.__name__} is made by from_lazy_stack")

    @property
    def stack_dim(self) -> int:
        """The dimension of the whole store along which its members lie."""
        return self._catalog.backend.header.stack_dim or 0

    def _details(self) -> dict[str, Any]:
        count = self._catalog.outline.batch_size[self.stack_dim]
        return {"count": count, "stack_dim": self.stack_dim, **super()._details()}

    def _copied(self, **options: Any) -> Any:
        copy, dim = self._copy(), self.stack_dim
        if not isinstance(copy, LazyStackedTensorDict):
            names = copy.names
            copy = LazyStackedTensorDict(*copy.unbind(dim), stack_dim=dim, names=names)
        return self.from_lazy_stack(copy, **options)

    def _members(self, paths: Sequence[KeyPath]) -> tuple[int, Sequence[Self]] | None:
        """If those leaves have no one shape in this part: a dimension, and the pieces along it."""
        catalog = self._catalog
        ragged = (catalog.backend.value(path) for path in paths if catalog.is_ragged(path))
        if all(value.shape_in(self._rows) for value in ragged):
            return None
        header = self._header()
        member = self._rows.spanning(header, header.ndim).coordinates[str(self.stack_dim)]
        for dim in range(member.ndim):
            listed = member.movedim(dim, -1).reshape(-1, member.shape[dim])
            if bool((listed == listed[:1]).all()):
                return dim, self.unbind(dim)
        return None  # the backend says what is wrong

    def _with(self, leaves: Sequence[KeyPath]) -> Any:
        catalog = self._catalog
        if (found := self._members(leaves)) is None:
            return super()._with(leaves)
        dim, pieces = found
        shared = catalog.read(filter(catalog.is_shared, leaves))
        paths = [path for path in leaves if path not in shared]
        parts = [(path, piece._rows) for piece in pieces for path in paths]
        read = iter(catalog.backend.read_parts(parts))
        members = [
            catalog.copy_of(
                self._path, rows, {**shared, **{p: rows.spread(next(read)) for p in paths}}
            )
            for rows in (piece._rows for piece in pieces)
        ]
        return LazyStackedTensorDict(*members, stack_dim=dim, stack_dim_name=self.names[dim])

    def _measurable(self) -> Any:
        """The outline, or the data if the outline cannot tell every leaf's shape."""
        return self._outline() if self._members(self._below(EVERYTHING)) is None else self._copy()

    def _without_tensors(self) -> Any:
        is_even = self._members(self._below(EVERYTHING)) is None
        return super()._without_tensors() if is_even else self._copy()

    def get_item_shape(self, key: NestedKey) -> Any:
        return self._measurable().get_item_shape(key)

    def bytes(self, *args: Any, **kwargs: Any) -> Any:
        return self._measurable().bytes(*args, **kwargs)

    def param_count(self, *args: Any, **kwargs: Any) -> Any:
        return self._measurable().param_count(*args, **kwargs)

    def _is_ragged(self, key: NestedKey) -> bool:
        return key in self and self._catalog.is_ragged(self._path_to(key))

    @atomic
    def get_at(self, key: NestedKey, index: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_ragged(key):
            return super().get_at(key, index, *args, **kwargs)
        part, rest = self._split_index(index)
        return part.get(key)[rest]

    @atomic
    def set_at_(self, key: NestedKey, value: Any, index: Any, **options: Any) -> Self:
        part, rest = self._split_index(index) if self._is_ragged(key) else (self, index)
        RedisTensorDict.set_at_(part, key, value, rest, **options)
        return self

    def _split_index(self, index: Any) -> tuple[Self, Any]:
        """The part that an index into a ragged leaf begins with, and the rest of the index."""
        if not self._rows.is_whole:
            return self, index
        first, *rest = (index if isinstance(index, tuple) else (index,)) or (...,)
        if not rest and first is not Ellipsis:
            return self._at(first), ...
        if _is_integer(first) and all(type(item) in (int, slice) for item in rest):
            return self._at(first), tuple(rest)
        return self, index

    @atomic
    def __getitem__(self, key: Any) -> Any:
        is_member = _is_integer(key) and self.stack_dim == 0 and self._rows.is_whole
        return self._at(key) if is_member else super().__getitem__(key)

    @atomic
    def __setitem__(self, key: Any, value: Any) -> None:
        found = None if is_key(key) else self._at(key)._members(self._below(_keys_in(value)))
        if found is None:
            super().__setitem__(key, value)
        else:
            LazyStackedTensorDict(*found[1], stack_dim=found[0])[...] = value


def _keys_in(source: Any) -> Iterable[Any]:
    """The keys that writing `source` may reach."""
    if _raw.is_nested(source):
        return list(source.keys(True, True))
    if not isinstance(source, Mapping):
        return EVERYTHING
    return [(key, rest) if rest else key for key, own in source.items() for rest in _keys_in(own)]


def _is_integer(index: Any) -> bool:
    if isinstance(index, (bool, torch.Tensor)):
        return False
    try:
        operator.index(index)
    except TypeError:
        return False
    return True


def _ragged_leaves(members: Sequence[Any]) -> dict[KeyPath, list[torch.Tensor]]:
    """The tensors whose shapes differ among members that are otherwise alike."""
    walked = [dict(walk(member)) for member in members]
    ragged = {}
    for path in dict.fromkeys(path for member in walked for path in member):
        entries: list[Any] = [member.get(path) for member in walked]
        if any(entry is None for entry in entries):
            raise RuntimeError(f"entry {shown_key(path)} is missing from some members of the stack")
        if len(set(map(_form_of, entries))) > 1:
            subject = f"entry {shown_key(path)} of the members" if path else "the members"
            raise RuntimeError(f"{subject} must have one kind, dtype and batch size to be stored")
        if len({entry.shape for entry in entries}) > 1:
            ragged[path] = [data_of(entry, path, detach=True) for entry in entries]
    return ragged


def _form_of(entry: Any) -> Any:
    return entry.dtype if isinstance(entry, torch.Tensor) else (_raw.is_nested(entry), entry.shape)


publish("tensorgrove", LazyStackedTensorDictStore)
