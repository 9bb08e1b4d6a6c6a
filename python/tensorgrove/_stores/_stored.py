"""A tensordict over any `Backend`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove._containers._collection import Stored, TensorDict
from tensorgrove._stores import _copies, _editing
from tensorgrove._stores._backend import UNREAD, Data, Group, KeyPath
from tensorgrove._stores._catalog import ALL, EVERYTHING, Catalog, data_of, group_of, walk
from tensorgrove._stores._rows import Rows
from tensorgrove._typing import NestedKey
from tensorgrove._values import _raw
from tensorgrove.utils import unravel_key_to_tuple

if TYPE_CHECKING:
    from typing_extensions import Self


class StoredTensorDict(Stored):
    """The entry at a path of a store, whole or in some rows.

    Its methods are the compiled ones. To them it is a `Store` node, which reads and writes through
    the private methods of this class. Nested entries and indexed parts are of the same class.
    """

    __slots__ = ()

    _catalog: Catalog
    _path: KeyPath = ()
    _rows: Rows = ALL
    _payload = None

    @property
    def _stack_state(self) -> None:
        # A graph would write to copies of the leaves. This makes Dynamo leave the call to Python.
        if torch.compiler.is_dynamo_compiling():
            raise RuntimeError("a store cannot be part of a graph. Call to_tensordict() first.")

    def _part(self, path: KeyPath, rows: Rows) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self), _path=path, _rows=rows)
        return part

    def _path_to(self, key: Any) -> KeyPath:
        return (*self._path, *unravel_key_to_tuple(key))

    def _below(self, keys: Iterable[Any]) -> list[KeyPath]:
        """The paths of the leaves at and below `keys`."""
        self._catalog.refresh()
        return self._catalog.leaves(map(self._path_to, keys))

    def _with(self, leaves: Sequence[KeyPath]) -> Any:
        """A copy in memory of those leaves, with placeholders for the others."""
        self._catalog.look_into(self._path, deep=True)
        return self._catalog.copy_of(self._path, self._rows, self._catalog.read(leaves, self._rows))

    def _copy(self) -> Any:
        return self._read(EVERYTHING)

    _snapshot = _copy

    def _check_whole(self, verb: str) -> None:
        if not self._rows.is_whole:
            raise RuntimeError(f"cannot {verb} some rows of a store. Call to_tensordict() first.")

    # What the node calls. `Store`, in core/store.h, describes it.

    def _header(self) -> Any:
        """This part's batch size, names, device and lock, without entries."""
        self._catalog.refresh()
        return self._known_header()

    def _known_header(self) -> Any:
        whole, rows = self._catalog.at(self._path), self._rows
        shape, names = rows.shape_of(whole.shape), rows.names_of(whole.names)
        return TensorDict(None, shape, whole._device, names, lock=whole._locked)

    def _outline(self) -> Any:
        self._catalog.refresh()
        self._catalog.look_into(self._path, deep=True)
        return self._catalog.at(self._path) if self._rows.is_whole else self._with(())

    def _read(self, keys: Sequence[Any]) -> Any:
        copy = self._with(leaves := self._below(keys))
        if () in keys:
            return copy
        unread = set(self._catalog.leaves([self._path])).difference(leaves)
        return copy.exclude(*(path[len(self._path) :] for path in unread))

    def _entry(self, key: NestedKey) -> Any:
        self._catalog.refresh()
        return self._entry_in(self._path_to(key), self._rows)

    def _entry_at(self, key: NestedKey, index: Any) -> Any:
        self._catalog.refresh()
        self._catalog.look_into(self._path_to(key))
        outline = self._catalog.at(self._path) if self._rows.is_whole else self._outline()
        if key not in outline:
            return None
        rows = self._rows.indexed(outline._leaf(key), index)
        return self._entry_in(self._path_to(key), rows)

    def _entry_in(self, path: KeyPath, rows: Rows) -> Any:
        catalog = self._catalog
        catalog.look_into(path)
        if path not in catalog.stored:
            return None
        if isinstance(catalog.stored[path], Group):
            return self._part(path, rows)
        leaf = catalog.copy_of(path, rows, catalog.read([path], rows))
        return _copies.fresh(leaf, catalog.backend.name)

    def _make_read_only(self, copy: Any) -> None:
        _copies.make_read_only(copy, self._catalog.backend.name)

    def _at(self, index: Any) -> Self:
        """The part with those rows, not yet read."""
        shown = self._header()
        is_flag = isinstance(index, torch.Tensor) and index.dtype == torch.bool
        if is_flag and shown.ndim and index.shape == (*shown.shape, 1):
            index = index[..., 0]
        if shown[index] is shown:
            return self
        return self._part(self._path, self._rows.indexed(shown, index))

    def _all_rows(self) -> Rows:
        header = self._header()
        return self._rows.spanning(header, header.ndim)

    def _view(self, rows: Rows, coordinates: TensorDict) -> Self:
        return self._part(self._path, Rows(rows.source, coordinates))

    def _set_locked(self, locked: bool) -> None:
        if (outline := self._catalog.at(self._path))._locked != locked:
            self._check_whole("lock or unlock")
            self._catalog.look_into(self._path, deep=True)
            outline.is_locked = locked

    def _change(
        self, kind: int, keys: Sequence[Any], index: Any, key: Any, apply: Callable[[Any], object]
    ) -> _editing.Change:
        if kind == _editing.Kind.HEADER:
            self._check_whole("change the batch size or names of")
        self._catalog.look_into((), deep=True)
        paths = list(map(self._path_to, keys))
        change = _editing.Change(self._catalog, apply, kind, self._path, self._rows, paths)
        if key == ():
            return change if index is ... else change._replace(rows=self._at(index)._rows)
        return change._replace(
            path=self._path_to(key),
            rows=self._rows.indexed(self._outline()._leaf(key), index),
            apply=lambda entry: apply(TensorDict({key: entry})),
        )

    _commit = staticmethod(_editing.commit)

    # Where a store differs from a container in memory.

    def close(self) -> None:
        """Closes the store, for every part of it."""
        self._catalog.backend.close()

    def keys(self, *options: Any, **named: Any) -> Any:
        """The keys. Those of one level are listed without a look at what is below them."""
        self._catalog.refresh()
        if not self._catalog.unread_count or any(options) or any(named.values()):
            return super().keys(*options, **named)
        return self._catalog.at(self._path).keys()

    def __contains__(self, key: Any) -> bool:
        self._catalog.refresh()
        if not self._catalog.unread_count or not is_key(key):
            return super().__contains__(key)
        self._catalog.look_into(path := self._path_to(key))
        return path in self._catalog.stored

    def __getitem__(self, key: Any) -> Any:
        if not is_key(key):
            return self._at(key)  # a part even for a list of rows, where memory gives a copy
        if _raw.holds_objects(entry := self._leaf(key)):
            self._make_read_only(entry)  # it becomes a list that writes to the entry
            return entry._unwrapped()
        return entry

    def __getitems__(self, rows: Sequence[int]) -> Any:
        """A DataLoader's whole batch, read at once by the process that asks."""
        return self._at(rows)._copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_key(key):
            self.set(key, value, inplace=self._is_like(key, value))
        else:
            super().__setitem__(key, value)

    def _is_like(self, key: NestedKey, value: Any) -> bool:
        """Whether `value` can replace an entry without a change of structure."""
        entry = self._outline().get(key, None)
        if not isinstance(entry, torch.Tensor) or not isinstance(value, torch.Tensor):
            return False
        return not value.is_nested and (entry.shape, entry.dtype) == (value.shape, value.dtype)

    def set(self, key: NestedKey, item: Any, inplace: bool = False, **options: Any) -> Any:
        """Stores `item` under `key`. Some rows of an entry are always written in place."""
        return super().set(key, item, inplace or not self._rows.is_whole, **options)

    def update(
        self,
        input_dict_or_td: Any = None,
        clone: bool = False,
        inplace: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Sets every given entry, as `set` does. If one fails, nothing changes."""
        return super().update(input_dict_or_td, clone, inplace or not self._rows.is_whole, **kwargs)

    def entry_class(self, key: NestedKey) -> type:
        found: type = super().entry_class(key)
        return type(self) if found is TensorDict else found

    def to_tensordict(self, *, retain_none: object = None) -> Any:
        """Everything, read into memory."""
        return self._copy()

    def _without_tensors(self) -> Any:
        leaves = self._below(EVERYTHING)
        return self._with([path for path in leaves if self._catalog.leaf(path).dtype is None])

    def memmap_like(self, *args: Any, **kwargs: Any) -> Any:
        return self._without_tensors().memmap_like(*args, **kwargs)

    def __repr__(self) -> str:
        """It reads only the objects that stand for a whole batch, and no pickle."""
        self._catalog.refresh()
        if self._catalog.unread_count and self._has_unread():
            return self._summary()
        shared = filter(self._catalog.is_shared, self._below(EVERYTHING))
        shown = self._with([path for path in shared if not self._catalog.leaf(path).is_pickled])
        return repr(shown).replace("TensorDict", type(self).__name__, 1)

    def _has_unread(self) -> bool:
        stored, depth = self._catalog.stored, len(self._path)
        return any(entry is UNREAD and at[:depth] == self._path for at, entry in stored.items())

    def _summary(self) -> str:
        """A repr that describes only the first few of very many entries."""
        keys = list(self.keys())
        fields = [f"{key}: {self._described(key)}" for key in keys[: 2 if keys[20:] else 20]]
        fields += [f"... {len(keys) - 2:,} more"] * bool(keys[20:])
        lines = textwrap.indent(",\n".join(fields), "    ")
        return f"{type(self).__name__}(batch_size={list(self.shape)}, fields={{\n{lines}}})"

    def _described(self, key: str) -> str:
        entry = self._catalog.at(path := self._path_to(key))
        if _raw.is_nested(entry):
            return repr(self._part(path, self._rows))
        return f"{getattr(entry, 'dtype', 'objects')}{list(self._rows.shape_of(entry.shape))}"

    def _html(self) -> Any:
        return None  # it would summarise every value

    def __copy__(self) -> Self:
        return self._part(self._path, self._rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._copy()

    @classmethod
    def _reopen(cls, address: tuple[Any, ...]) -> Catalog:
        """A catalog with only its backend, for a pickle to fill in. `address` is the backend's."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:  # type: ignore[override]
        self._catalog.reopen = self._reopen  # the pickle then names this class, which is public
        return {**vars(self), "_rows": (self._rows.source, self._rows.coordinates)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(rows := state.get("_rows"), tuple):
            self._rows = Rows(*rows)

    def _contents(self) -> dict[KeyPath, Group | Data]:
        """What `Backend.create` needs for a copy. Tensors are read as they are written."""
        is_large = {
            path: self._catalog.leaf(path).dtype is not None and self._rows.is_whole
            for path in self._below(EVERYTHING)
        }
        contents = contents_of(self._with([path for path in is_large if not is_large[path]]))
        for path in filter(is_large.get, is_large):
            own = path[len(self._path) :]
            placeholder = self._catalog.at(path)
            contents[own] = _Column(self, own, placeholder.shape, placeholder.dtype)
        return contents


class _Column:
    """A stored tensor that is read slice by slice."""

    def __init__(self, td: StoredTensorDict, key: KeyPath, shape: Any, dtype: torch.dtype) -> None:
        self.td, self.key, self.shape, self.dtype = td, key, shape, dtype

    def __getitem__(self, index: Any) -> Any:
        return self.td.get_at(self.key, index)


def contents_of(td: Any) -> dict[KeyPath, Group | Data]:
    """Every entry of any container, as `Backend.create` takes it. The root is among them."""
    if isinstance(td, StoredTensorDict):
        return td._contents()
    if not _raw.is_nested(td):
        raise TypeError(f"a store holds a container with keys, not a {type(td).__name__}")
    return {
        path: group_of(entry) if _raw.is_nested(entry) else data_of(entry, path)
        for path, entry in walk(td)
    }


def is_key(key: Any) -> bool:
    while isinstance(key, tuple) and key:
        key = key[0]
    return isinstance(key, str)
