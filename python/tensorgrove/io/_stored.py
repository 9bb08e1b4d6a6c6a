"""A tensordict over any `Backend`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove import _C, _raw
from tensorgrove._collection import Stored, TensorDict, TensorDictBase
from tensorgrove._functions import is_leaf_nontensor
from tensorgrove._switches import lazy_legacy
from tensorgrove._torch_functions import TORCH_FUNCTIONS
from tensorgrove._typing import NestedKey
from tensorgrove.io._backend import Data, Group, KeyPath, Leaf
from tensorgrove.io._catalog import ALL, Catalog, data_of, group_of, walk
from tensorgrove.io._editing import editing
from tensorgrove.io._rows import Rows
from tensorgrove.utils import unravel_key_to_tuple

if TYPE_CHECKING:
    from typing_extensions import Self

Method = Callable[..., Any]
EVERYTHING: tuple[KeyPath] = ((),)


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

    def _part(self, path: KeyPath, rows: Rows) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self), _path=path, _rows=rows, _base=None, _relock=None, _blocks=())
        return part

    def _outline(self) -> Any:
        """Stand-ins for the entries, as this part shows them."""
        self._catalog.refresh()
        if self._rows.is_whole:
            return self._catalog.at(self._path)
        return self._catalog.copy_of(self._path, self._rows, {})

    def _below(self, keys: Iterable[Any]) -> list[KeyPath]:
        self._catalog.refresh()
        return self._catalog.leaves((*self._path, *_as_path(key)) for key in keys)

    def _read(self, leaves: Iterable[KeyPath], path: KeyPath | None = None) -> Any:
        values = self._catalog.read(leaves, self._rows)
        return self._catalog.copy_of(self._path if path is None else path, self._rows, values)

    def _snapshot(self) -> TensorDict:
        snapshot: TensorDict = self._read(self._below(EVERYTHING))
        return snapshot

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

    # Reading

    def get(self, key: NestedKey, *args: Any, **kwargs: Any) -> Any:
        """An entry. A leaf is read into memory, and a nested tensordict stays in the store."""
        if key not in self.keys(include_nested=True):
            return self._outline().get(key, *args, **kwargs)
        return self._entry((*self._path, *_as_path(key)))

    def _entry(self, path: KeyPath) -> Any:
        if isinstance(self._catalog.stored[path], Group):
            return self._part(path, self._rows)
        return self._read([path], path)

    def __getitem__(self, key: Any) -> Any:
        if _is_key(key):
            self._outline()._leaf(key)
            entry = self._entry((*self._path, *_as_path(key)))
            return entry._unwrapped() if _raw.holds_objects(entry) else entry
        shown = self._header()
        if shown[key] is shown:
            return self
        return self._part(self._path, self._rows.indexed(shown, key))

    def _header(self) -> Any:
        """This part's batch size and names, without entries."""
        self._catalog.refresh()
        whole, rows = self._catalog.at(self._path), self._rows
        return TensorDict(None, rows.shape_of(whole.shape), None, rows.names_of(whole.names))

    def __getitems__(self, rows: Sequence[int]) -> Any:
        """A DataLoader's whole batch, read at once by the process that asks."""
        return self[rows]._snapshot()

    def get_at(self, key: NestedKey, index: Any, *args: Any, **kwargs: Any) -> Any:
        """`self.get(key)[index]`, reading only what the index selects."""
        outline = self._outline()
        if key not in outline:
            return outline.get_at(key, index, *args, **kwargs)
        path = (*self._path, *_as_path(key))
        return self._part(path, self._rows.indexed(outline._leaf(key), index))._entry(path)

    def _list_items(self, *options: Any) -> Any:
        listed = self._outline()._list_items(*options)
        paths = {key: (*self._path, *_as_path(key)) for key, _ in listed}
        return [(key, self._entry(path)) for key, path in paths.items()]

    def _list_values(self, *options: Any) -> Any:
        return [value for _, value in self._list_items(*options)]

    def entry_class(self, key: NestedKey) -> type:
        found: type = self._outline().entry_class(key)
        return type(self) if found is TensorDict else found

    def to_tensordict(self, *, retain_none: bool | None = None) -> Any:
        """Everything, read into memory."""
        return self._snapshot()

    def get_non_tensor(self, key: NestedKey, *args: Any, **kwargs: Any) -> Any:
        return self._read(self._below([key])).get_non_tensor(key, *args, **kwargs)

    def empty(self, recurse: bool = False, **options: Any) -> Any:
        objects = [at for at in self._below(EVERYTHING) if not _leaf(self._catalog, at).dtype]
        return self._read(objects if recurse else ()).empty(recurse, **options)

    def _with_objects(self) -> Any:
        """The outline with the objects that stand for a whole batch, except pickled ones."""
        catalog = self._catalog
        return self._read(
            path
            for path in self._below(EVERYTHING)
            if catalog.is_shared(path) and not _leaf(catalog, path).is_pickled
        )

    def __repr__(self) -> str:
        return repr(self._with_objects()).replace("TensorDict", type(self).__name__, 1)

    def _html(self) -> Any:
        return None  # it would summarise every value

    def __copy__(self) -> Self:
        return self._part(self._path, self._rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._snapshot()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _contents(self) -> dict[KeyPath, Group | Data]:
        """What `Backend.create` needs for a copy. Tensors are read as they are written."""
        is_large = {
            path: _leaf(self._catalog, path).dtype is not None and self._rows.is_whole
            for path in self._below(EVERYTHING)
        }
        contents = contents_of(self._read(path for path in is_large if not is_large[path]))
        for path in filter(is_large.get, is_large):
            own = path[len(self._path) :]
            contents[own] = _Column(self, own, contents[own].shape, contents[own].dtype)
        return contents

    # Writing

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_key(key):
            self.set(key, value, inplace=self._is_like(key, value))
        else:
            part = self[key]
            part._edit("__setitem__", part._below(_keys_in(value)), ..., value)

    def _is_like(self, key: NestedKey, value: Any) -> bool:
        """Whether `value` can replace an entry without a change of structure."""
        entry = self._outline().get(key, None)
        if not isinstance(entry, torch.Tensor) or not isinstance(value, torch.Tensor):
            return False
        return not value.is_nested and (entry.shape, entry.dtype) == (value.shape, value.dtype)

    def set(self, key: NestedKey, item: Any, inplace: bool = False, **options: Any) -> Any:
        return self._edit(
            "set", self._below([key] if inplace else []), key, item, inplace, **options
        )

    def set_at_(self, key: NestedKey, value: Any, index: Any, **options: Any) -> Self:
        """`self.get(key)[index] = value`, touching only what the index selects."""
        self._catalog.backend.check_writable()
        rows = self._rows.indexed(self._outline()._leaf(key), index)
        path = (*self._path, *_as_path(key))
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
        keys = [*_keys_in(input_dict_or_td), *kwargs] if inplace else []
        needed = self._below(EVERYTHING if kwargs.get("update_batch_size") else keys)
        return self._edit("update", needed, input_dict_or_td, clone, inplace, **kwargs)

    def update_(self, input_dict_or_td: Any = None, *args: Any, **kwargs: Any) -> Any:
        needed = self._below([*_keys_in(input_dict_or_td), *kwargs])
        return self._edit("update_", needed, input_dict_or_td, *args, **kwargs)

    def update_at_(self, input_dict_or_td: Any, idx: Any, *args: Any, **kwargs: Any) -> Self:
        part = self[idx]
        needed = part._below(_keys_in(input_dict_or_td))
        part._edit("update_at_", needed, input_dict_or_td, ..., *args, **kwargs)
        return self

    def copy_at_(self, tensordict: Any, idx: Any, *args: Any, **kwargs: Any) -> Self:
        part = self[idx]
        part._edit("copy_at_", part._below(_keys_in(tensordict)), tensordict, ..., *args, **kwargs)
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

    @classmethod
    def __torch_function__(
        cls,
        func: Method,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func not in TORCH_FUNCTIONS:
            return NotImplemented
        kwargs, name = kwargs or {}, func.__name__
        if isinstance(out := kwargs.get("out"), StoredTensorDict):
            return write_into(out, functools.partial(TORCH_FUNCTIONS[func], *args), kwargs)
        is_own = name.endswith("_") or name in (*_VIEWS, *_CUTS)
        if is_own and args and isinstance(args[0], StoredTensorDict):
            return getattr(args[0], name)(*args[1:], **kwargs)
        return TORCH_FUNCTIONS[func](*args, **kwargs)

    # Locks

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


def _leaf(catalog: Catalog, path: KeyPath) -> Leaf:
    leaf = catalog.stored[path]
    assert isinstance(leaf, Leaf)
    return leaf


def _is_key(key: Any) -> bool:
    while isinstance(key, tuple) and key:
        key = key[0]
    return isinstance(key, str)


def _as_path(key: Any) -> KeyPath:
    return tuple(unravel_key_to_tuple(key)) if _is_key(key) else ()


def _keys_in(source: Any) -> Iterator[KeyPath]:
    """The keys that writing `source` may reach. The empty path stands for all."""
    if _raw.is_nested(source):
        keys = source._list_keys(True, True, is_leaf_nontensor, False)
        yield from map(_as_path, keys)
    elif isinstance(source, Mapping):
        for key, value in source.items():
            yield from ((*_as_path(key), *rest) for rest in _keys_in(value))
    elif source is not None:
        yield ()


# The other methods come in families.


def _on_outline(name: str) -> Method:
    return lambda self, *args, **kwargs: getattr(self._outline(), name)(*args, **kwargs)


def _on_header(name: str) -> Method:
    return lambda self, *args, **kwargs: getattr(self._header(), name)(*args, **kwargs)


def _cutting(name: str) -> Method:
    """Runs a method that gives views on the coordinates of the rows."""

    def method(self: StoredTensorDict, *args: Any, **kwargs: Any) -> Any:
        header = self._header()
        rows = self._rows.spanning(header, header.ndim)
        cut = getattr(rows.coordinates, name)(*args, **kwargs)
        if isinstance(cut, tuple):
            return tuple(self._part(self._path, Rows(rows.source, piece)) for piece in cut)
        return self._part(self._path, Rows(rows.source, cut))

    return method


def _viewing(name: str) -> Method:
    """As in tensordict, views with other dimensions exist only under `set_lazy_legacy`."""
    view = _cutting("reshape" if name == "view" else name)

    def method(self: StoredTensorDict, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(item, torch.dtype) for item in (*args, *kwargs.values())):
            return getattr(self._snapshot(), name)(*args, **kwargs)
        if not lazy_legacy():
            return _refusing(name, "has no views with other dimensions")(self)
        result, base = view(self, *args, **kwargs), self if self._base is None else self._base
        result._base = base
        own, first = result._rows, base._rows.spanning(base._header(), base.ndim)
        return (
            base
            if own.shape == first.shape and (own.coordinates == first.coordinates).all()
            else result
        )

    return method


def _writing(name: str, needed: Callable[..., Iterable[KeyPath]]) -> Method:
    def method(self: StoredTensorDict, *args: Any, **kwargs: Any) -> Any:
        return self._edit(name, needed(self, *args, **kwargs), *args, **kwargs)

    return method


def _nothing(self: StoredTensorDict, /, *args: Any, **kwargs: Any) -> list[KeyPath]:
    return self._below(())


def _everything(self: StoredTensorDict, /, *args: Any, **kwargs: Any) -> list[KeyPath]:
    return self._below(EVERYTHING)


def _tensors(self: StoredTensorDict, /, *args: Any, **kwargs: Any) -> list[KeyPath]:
    return [path for path in self._below(EVERYTHING) if _leaf(self._catalog, path).dtype]


def _given_key(self: StoredTensorDict, /, key: Any, *args: Any, **kwargs: Any) -> list[KeyPath]:
    return self._below([key])


def _relabelling(name: str) -> Method:
    return lambda self, *a, **k: self._relabel(lambda draft: getattr(draft, name)(*a, **k))


def _refusing(name: str, reason: str, kind: type[Exception] = RuntimeError) -> Method:
    def method(self: StoredTensorDict, *args: Any, **kwargs: Any) -> Any:
        raise kind(
            f"{name}: a {type(self).__name__} {reason}. Call to_tensordict() to get one in memory."
        )

    return method


def _copying(name: str) -> Method:
    """A method that reads, unless `inplace` or `out` make it write."""
    position = _INPLACE_POSITIONS.get(name)

    def method(self: StoredTensorDict, *args: Any, **kwargs: Any) -> Any:
        if isinstance(out := kwargs.get("out"), StoredTensorDict) and name != "map":
            return write_into(out, functools.partial(method, self, *args), kwargs)
        if kwargs.get("inplace") or (position is not None and any(args[position : position + 1])):
            if name in _NEVER_IN_PLACE:
                raise _NEVER_IN_PLACE[name](
                    f"{name}: a {type(self).__name__} cannot do this in place"
                )
            return self._edit(name, self._below(EVERYTHING), *args, **kwargs)
        if name not in _SCOPED:
            return getattr(super(StoredTensorDict, self), name)(*args, **kwargs)
        snapshot = self._snapshot()
        snapshot.is_locked = self.is_locked
        vars(snapshot)["_stored"] = lambda: self  # a `with` block then ends in `_absorb`
        result = getattr(snapshot, name)(*args, **kwargs)
        return self if result is snapshot else result

    return method


def write_into(out: Any, function: Method, kwargs: Mapping[str, Any]) -> Any:
    """Calls `function` with a draft of the stored `out` as its `out`."""
    out._catalog.backend.check_writable()
    with editing(out._catalog, out._path, out._rows, out._below(EVERYTHING)) as draft:
        function(**{**kwargs, "out": draft})
    return out


def _property(name: str, source: str, setter: Callable[[Any, Any], Any] | None = None) -> property:
    return property(lambda self: getattr(getattr(self, source)(), name), setter)


def _label_setter(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, value: self._relabel(lambda draft: setattr(draft, name, value))


_INPLACE_POSITIONS = {"flatten_keys": 1, "unflatten_keys": 1, "pad": 2}
_NEVER_IN_PLACE = {
    "consolidate": RuntimeError,
    "flatten_keys": ValueError,
    "unflatten_keys": ValueError,
    **dict.fromkeys(("to", "cpu", "cuda"), TypeError),
}
_SCOPED = (
    *("flatten", "flatten_keys", "flip", "fliplr", "flipud", "reshape", "roll", "rot90"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "to", "cpu", "cuda", "unflatten", "unflatten_keys"),
)
_CUTS = ("chunk", "narrow", "split", "tensor_split", "unbind")
_VIEWS = (
    *("moveaxis", "movedim", "permute", "squeeze", "swapaxes", "swapdims", "transpose"),
    *("unsqueeze", "view"),
)
_FAMILIES: dict[Callable[[str], Any], Iterable[str]] = {
    _on_header: ("__len__", "dim", "ndimension", "numel", "size"),
    _on_outline: (
        *("__contains__", "_list_keys", "_lists", "bytes", "get_item_shape", "is_consolidated"),
        *("is_empty", "is_floating_point", "is_non_tensor", "is_shared", "param_count"),
    ),
    _cutting: _CUTS,
    functools.partial(_refusing, reason="cannot share its leaves", kind=NotImplementedError): (
        *("exclude", "select"),
    ),
    _relabelling: ("auto_batch_size_", "refine_names", "rename_"),
    functools.partial(_writing, needed=_nothing): (
        *("__delitem__", "_write_outputs", "clear", "create_nested", "del_", "filter_empty_"),
        *("rename_key_", "set_non_tensor"),
    ),
    functools.partial(_writing, needed=_given_key): ("fill_", "pop", "set_"),
    functools.partial(_writing, needed=_tensors): (
        *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow")),
        *(
            name
            for name in vars(_C.Container)
            if name.endswith("_") and not name.startswith("_") and hasattr(torch, name[:-1])
        ),
        "zero_",
    ),
    functools.partial(_writing, needed=_everything): (
        *("apply_", "cat_tensors", "copy_", "load_state_dict", "separates", "stack_tensors"),
    ),
    _viewing: _VIEWS,
}


def _install() -> None:
    members: dict[str, Any] = {}
    for name in dir(TensorDictBase):
        if name.startswith("_") or not inspect.isfunction(
            inspect.getattr_static(TensorDictBase, name)
        ):
            continue
        # By default a method whose name says that it writes is refused, so that none is lost.
        writes = name.endswith("_") or name.startswith(("append_", "make_"))
        members[name] = _refusing(name, "cannot be changed so") if writes else _copying(name)
    members.update(
        {name: make(name) for make, names in _FAMILIES.items() for name in names},
        pin_memory=_refusing("pin_memory", "is not in memory"),
        _hide_dim=_refusing("vmap", "cannot be mapped over"),
        detach_=lambda self: self,
        clear_refs_for_compile_=lambda self: self,
    )
    for name, member in members.items():
        if name not in vars(StoredTensorDict):
            functools.update_wrapper(member, getattr(TensorDictBase, name))
            setattr(StoredTensorDict, name, member)
    properties = {
        **{name: _property(name, "_header") for name in ("_batch", "_names", "batch_dims", "ndim")},
        **{
            name: _property(name, "_header", _label_setter(name))
            for name in ("batch_size", "names", "shape")
        },
        **{
            name: _property(name, "_outline")
            for name in (
                *("depth", "dtype", "grad", "is_cpu", "is_cuda", "is_meta", "requires_grad"),
                "sorted_keys",
            )
        },
        **{name: property(lambda self: self._catalog.device) for name in ("device", "_device")},
        **{name: property(lambda self: None) for name in ("_payload", "_stack_state")},
        "_locked": property(lambda self: self.is_locked),
    }
    for name, member in properties.items():
        setattr(StoredTensorDict, name, member)


_install()
