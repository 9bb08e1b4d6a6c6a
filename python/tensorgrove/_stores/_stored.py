"""A tensordict over any `Backend`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove._containers._collection import Stored, TensorDict
from tensorgrove._containers._functions import is_leaf_nontensor
from tensorgrove._stores import _copies, _families
from tensorgrove._stores._backend import Data, Group, KeyPath
from tensorgrove._stores._catalog import ALL, EVERYTHING, Catalog, data_of, group_of, walk
from tensorgrove._stores._editing import editing
from tensorgrove._stores._narrowing import fitted
from tensorgrove._stores._rows import Rows
from tensorgrove._typing import NestedKey
from tensorgrove._values import _raw
from tensorgrove.utils import unravel_key_to_tuple

if TYPE_CHECKING:
    from typing_extensions import Self


class StoredTensorDict(Stored):
    """The entry at a path of a store, whole or in some rows.

    Nested entries and indexed parts are objects of the same class, through which writes reach the
    store. Every other result is a copy in memory.
    """

    __slots__ = ()

    _catalog: Catalog
    _path: KeyPath = ()
    _rows: Rows = ALL
    _base: StoredTensorDict | None = None
    """What a view with other dimensions was made from."""
    _relock: bool | None = None
    """The lock state that a `with` block restores, if one begins now."""
    _blocks: tuple[bool | None, ...] = ()
    _is_reading = False

    def _part(self, path: KeyPath, rows: Rows) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self), _path=path, _rows=rows, _base=None, _relock=None, _blocks=())
        vars(part).pop("_is_reading", None)
        return part

    def _outline(self) -> Any:
        """Stand-ins for the entries, as this part shows them."""
        self._catalog.refresh()
        if self._rows.is_whole:
            return self._catalog.at(self._path)
        return self._catalog.copy_of(self._path, self._rows, {})

    def _below(self, keys: Iterable[Any]) -> list[KeyPath]:
        self._catalog.refresh()
        return self._catalog.leaves((*self._path, *as_path(key)) for key in keys)

    def _read(self, leaves: Iterable[KeyPath], path: KeyPath | None = None) -> Any:
        values = self._catalog.read(leaves, self._rows)
        return self._catalog.copy_of(self._path if path is None else path, self._rows, values)

    def _copy(self) -> TensorDict:
        copy: TensorDict = self._read(self._below(EVERYTHING))
        return copy

    def _snapshot(self) -> TensorDict:
        """Compiled code may keep this or write to it, in the belief that it is the store."""
        copy = self._copy()
        return copy if self._is_reading else _copies.read_only(copy, self._catalog.backend.name)

    def _reader(self) -> Self:
        """The same part, for a method that only reads it, and whose result may share the copy."""
        reader = self.__copy__()
        vars(reader)["_is_reading"] = True
        return reader

    def _fitted(self, value: Any, key: Any = ()) -> Any:
        """`value` as it may be written into the entry at `key`, or into this part."""
        self._catalog.refresh()
        path = (*self._path, *as_path(key))
        if path not in self._catalog.stored:
            return value
        return fitted(value, self._catalog.at(path), path)

    def _edit(self, name: str, needed: Iterable[KeyPath], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method that writes."""
        self._catalog.backend.check_writable()
        with editing(self._catalog, self._path, self._rows, needed) as draft:
            result = getattr(draft, name)(*args, **kwargs)
        if isinstance(result, tuple):
            return tuple(self if item is draft else item for item in result)
        return self if result is draft else result

    def _relabel(self, change: Callable[[Any], Any]) -> Self:
        """Changes batch sizes or names: in the store if it is writable, and else only here."""
        self._check_whole("change the batch size or names of")
        self._catalog.refresh()
        with editing(self._catalog, self._path, ALL, ()) as draft:
            change(draft)
        return self

    def _check_whole(self, verb: str) -> None:
        if not self._rows.is_whole:
            raise RuntimeError(f"cannot {verb} some rows of a store. Call to_tensordict() first.")

    def close(self) -> None:
        """Closes the store, for every part of it."""
        self._catalog.backend.close()

    def get(self, key: NestedKey, *args: Any, **kwargs: Any) -> Any:
        """An entry. A leaf is read into memory, and a nested tensordict stays in the store."""
        if key not in self.keys(include_nested=True):
            return self._outline().get(key, *args, **kwargs)
        return self._entry((*self._path, *as_path(key)))

    def _entry(self, path: KeyPath) -> Any:
        if isinstance(self._catalog.stored[path], Group):
            return self._part(path, self._rows)
        leaf = self._read([path], path)
        return _copies.fresh(leaf) if isinstance(leaf, torch.Tensor) else self._named(leaf)

    def _named(self, rows: Any) -> Any:
        """A copy of rows, to which `[...] = value` raises for as long as nothing holds it."""
        vars(rows)["_rows_of"] = self._catalog.backend.name
        return rows

    def __getitem__(self, key: Any) -> Any:
        if is_key(key):
            self._outline()._leaf(key)
            entry = self._entry((*self._path, *as_path(key)))
            if not _raw.holds_objects(entry):
                return entry
            # It becomes a list that writes to the entry.
            return _copies.read_only(entry, self._catalog.backend.name)._unwrapped()
        return self._at(key)

    def _at(self, index: Any) -> Self:
        """The part with those rows, not yet read."""
        shown = self._header()
        if shown[index] is shown:
            return self
        return self._part(self._path, self._rows.indexed(shown, index))

    def _header(self) -> Any:
        """This part's batch size and names, without entries."""
        self._catalog.refresh()
        return self._known_header()

    def _known_header(self) -> Any:
        whole, rows = self._catalog.at(self._path), self._rows
        return TensorDict(None, rows.shape_of(whole.shape), None, rows.names_of(whole.names))

    def __getitems__(self, rows: Sequence[int]) -> Any:
        """A DataLoader's whole batch, read at once by the process that asks."""
        return self._at(rows)._copy()

    def get_at(self, key: NestedKey, index: Any, *args: Any, **kwargs: Any) -> Any:
        """`self.get(key)[index]`, reading only what the index selects."""
        outline = self._outline()
        if key not in outline:
            return outline.get_at(key, index, *args, **kwargs)
        path = (*self._path, *as_path(key))
        return self._part(path, self._rows.indexed(outline._leaf(key), index))._entry(path)

    def _list_items(self, *options: Any) -> Any:
        listed = self._outline()._list_items(*options)
        paths = {key: (*self._path, *as_path(key)) for key, _ in listed}
        catalog, rows = self._catalog, self._rows
        leaves = (path for path in paths.values() if not isinstance(catalog.stored[path], Group))
        values = catalog.read(leaves, rows)
        return [
            (key, catalog.copy_of(path, rows, values) if path in values else self._part(path, rows))
            for key, path in paths.items()
        ]

    def _list_values(self, *options: Any) -> Any:
        return [value for _, value in self._list_items(*options)]

    def entry_class(self, key: NestedKey) -> type:
        found: type = self._outline().entry_class(key)
        return type(self) if found is TensorDict else found

    def to_tensordict(self, *, retain_none: object = None) -> Any:
        """Everything, read into memory."""
        return self._copy()

    def get_non_tensor(self, key: NestedKey, *args: Any, **kwargs: Any) -> Any:
        return self._read(self._below([key])).get_non_tensor(key, *args, **kwargs)

    def _without_tensors(self) -> Any:
        """The outline with all non-tensor data."""
        leaves = self._below(EVERYTHING)
        return self._read(path for path in leaves if self._catalog.leaf(path).dtype is None)

    def empty(self, recurse: bool = False, **options: Any) -> Any:
        return (self._without_tensors() if recurse else self._outline()).empty(recurse, **options)

    def memmap_like(self, *args: Any, **kwargs: Any) -> Any:
        return self._without_tensors().memmap_like(*args, **kwargs)

    def _with_objects(self) -> Any:
        """The outline with the objects that stand for a whole batch, except pickled ones."""
        catalog = self._catalog
        return self._read(
            path
            for path in self._below(EVERYTHING)
            if catalog.is_shared(path) and not catalog.leaf(path).is_pickled
        )

    def __repr__(self) -> str:
        return repr(self._with_objects()).replace("TensorDict", type(self).__name__, 1)

    def _html(self) -> Any:
        return None  # it would summarise every value

    def __copy__(self) -> Self:
        return self._part(self._path, self._rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._copy()

    def __getstate__(self) -> dict[str, Any]:  # type: ignore[override]
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _contents(self) -> dict[KeyPath, Group | Data]:
        """What `Backend.create` needs for a copy. Tensors are read as they are written."""
        is_large = {
            path: self._catalog.leaf(path).dtype is not None and self._rows.is_whole
            for path in self._below(EVERYTHING)
        }
        contents = contents_of(self._read(path for path in is_large if not is_large[path]))
        for path in filter(is_large.get, is_large):
            own = path[len(self._path) :]
            stand_in = self._catalog.at(path)
            contents[own] = _Column(self, own, stand_in.shape, stand_in.dtype)
        return contents

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_key(key):
            self.set(key, value, inplace=self._is_like(key, value))
        else:
            part = self._at(key)
            part._edit("__setitem__", part._below(keys_in(value)), ..., part._fitted(value))

    def _is_like(self, key: NestedKey, value: Any) -> bool:
        """Whether `value` can replace an entry without a change of structure."""
        entry = self._outline().get(key, None)
        if not isinstance(entry, torch.Tensor) or not isinstance(value, torch.Tensor):
            return False
        return not value.is_nested and (entry.shape, entry.dtype) == (value.shape, value.dtype)

    def set(self, key: NestedKey, item: Any, inplace: bool = False, **options: Any) -> Any:
        if inplace or not self._rows.is_whole:
            item = self._fitted(item, key)
        return self._edit(
            "set", self._below([key] if inplace else []), key, item, inplace, **options
        )

    def set_(self, key: NestedKey, item: Any, **options: Any) -> Any:
        return self._edit("set_", self._below([key]), key, self._fitted(item, key), **options)

    def fill_(self, key: NestedKey, value: Any) -> Any:
        self._fitted(value, key)
        return self._edit("fill_", self._below([key]), key, value)

    def masked_fill_(self, mask: Any, value: Any) -> Any:
        self._fitted(value)
        return self._edit("masked_fill_", _families.tensors_of(self), mask, value)

    def set_at_(self, key: NestedKey, value: Any, index: Any, **options: Any) -> Self:
        """`self.get(key)[index] = value`, touching only what the index selects."""
        self._catalog.backend.check_writable()
        rows = self._rows.indexed(self._outline()._leaf(key), index)
        path = (*self._path, *as_path(key))
        value = self._fitted(value, key)
        with editing(self._catalog, path, rows, self._below([key])) as entry:
            TensorDict({key: entry}).set_at_(key, value, ..., **options)
        return self

    def update(
        self,
        input_dict_or_td: Any = None,
        clone: bool = False,
        inplace: bool = False,
        **kwargs: Any,
    ) -> Any:
        keys = [*keys_in(input_dict_or_td), *kwargs] if inplace else []
        needed = self._below(EVERYTHING if kwargs.get("update_batch_size") else keys)
        if inplace or not self._rows.is_whole:
            input_dict_or_td, kwargs = self._fitted(input_dict_or_td), self._fitted(kwargs)
        return self._edit("update", needed, input_dict_or_td, clone, inplace, **kwargs)

    def update_(self, input_dict_or_td: Any = None, *args: Any, **kwargs: Any) -> Any:
        needed = self._below([*keys_in(input_dict_or_td), *kwargs])
        source = self._fitted(input_dict_or_td)
        return self._edit("update_", needed, source, *args, **self._fitted(kwargs))

    def copy_(self, tensordict: Any, *args: Any, **kwargs: Any) -> Any:
        source = self._fitted(tensordict)
        return self._edit("copy_", self._below(EVERYTHING), source, *args, **kwargs)

    def update_at_(self, input_dict_or_td: Any, idx: Any, *args: Any, **kwargs: Any) -> Self:
        part = self._at(idx)
        needed = part._below(keys_in(input_dict_or_td))
        part._edit("update_at_", needed, part._fitted(input_dict_or_td), ..., *args, **kwargs)
        return self

    def copy_at_(self, tensordict: Any, idx: Any, *args: Any, **kwargs: Any) -> Self:
        part = self._at(idx)
        needed = part._below(keys_in(tensordict))
        part._edit("copy_at_", needed, part._fitted(tensordict), ..., *args, **kwargs)
        return self

    def setdefault(self, key: NestedKey, default: Any, inplace: bool = False) -> Any:
        if key not in self:
            self.set(key, default, inplace)
        return self.get(key)

    def popitem(self) -> Any:
        return self._edit("popitem", self._below(list(self.keys())[-1:]))

    def _absorb(self, changed: TensorDict) -> None:
        """Stores what a `with` block has done to a snapshot."""
        with editing(self._catalog, self._path, self._rows, self._below(EVERYTHING)) as draft:
            draft.update(changed, ignore_lock=changed.keys(True) == draft.keys(True))

    @property
    def data(self) -> Self:
        return self

    @data.setter
    def data(self, value: Any) -> None:
        self.update_(value)

    def _set_lock(self, name: str) -> Self:
        self._check_whole("lock or unlock")
        was_locked = self.is_locked
        getattr(self._outline(), name)()
        self._relock = was_locked
        return self

    def lock_(self) -> Self:
        return self._set_lock("lock_")

    def unlock_(self) -> Self:
        return self._set_lock("unlock_")

    @property
    def is_locked(self) -> bool:
        return bool(self._catalog.at(self._path).is_locked)

    @is_locked.setter
    def is_locked(self, value: bool) -> None:
        self._set_lock("lock_" if value else "unlock_")
        self._relock = None

    def __enter__(self) -> Self:
        self._blocks, self._relock = (*self._blocks, self._relock), None
        return self

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        was_locked, self._blocks = self._blocks[-1], self._blocks[:-1]
        if was_locked is not None:
            self.is_locked = was_locked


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


def as_path(key: Any) -> KeyPath:
    return tuple(unravel_key_to_tuple(key)) if is_key(key) else ()


def keys_in(source: Any) -> Iterator[KeyPath]:
    """The keys that writing `source` may reach. The empty path stands for all."""
    if _raw.is_nested(source):
        keys = source._list_keys(True, True, is_leaf_nontensor, False)
        yield from map(as_path, keys)
    elif isinstance(source, Mapping):
        for key, value in source.items():
            yield from ((*as_path(key), *rest) for rest in keys_in(value))
    elif source is not None:
        yield ()


_families.install(StoredTensorDict)
