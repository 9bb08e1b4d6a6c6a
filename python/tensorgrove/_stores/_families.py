"""The methods of a stored tensordict that come in families: each reads, writes or refuses."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove import _C
from tensorgrove._base._settings import lazy_legacy
from tensorgrove._containers._collection import Stored, TensorDictBase
from tensorgrove._methods._torch_functions import TORCH_FUNCTIONS
from tensorgrove._stores._backend import KeyPath
from tensorgrove._stores._catalog import EVERYTHING
from tensorgrove._stores._editing import editing
from tensorgrove._stores._rows import Rows

if TYPE_CHECKING:
    from tensorgrove._stores._stored import StoredTensorDict

Method = Callable[..., Any]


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
            return getattr(self._copy(), name)(*args, **kwargs)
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


def tensors_of(self: StoredTensorDict, /, *args: Any, **kwargs: Any) -> list[KeyPath]:
    return [path for path in self._below(EVERYTHING) if self._catalog.leaf(path).dtype]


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
        if isinstance(out := kwargs.get("out"), Stored) and name != "map":
            return _write_into(out, functools.partial(method, self, *args), kwargs)
        if kwargs.get("inplace") or (position is not None and any(args[position : position + 1])):
            if name in _NEVER_IN_PLACE:
                raise _NEVER_IN_PLACE[name](
                    f"{name}: a {type(self).__name__} cannot do this in place"
                )
            return self._edit(name, self._below(EVERYTHING), *args, **kwargs)
        if name not in _SCOPED:
            reader = self if name in ("map", "map_iter") else self._reader()
            result = getattr(TensorDictBase, name)(reader, *args, **kwargs)
            return self if result is reader else result
        snapshot = self._copy()
        snapshot.is_locked = self.is_locked
        vars(snapshot)["_stored"] = self._reader  # a `with` block then ends in `_absorb`
        result = getattr(snapshot, name)(*args, **kwargs)
        return self if result is snapshot else result

    return method


def _write_into(out: Any, function: Method, kwargs: Mapping[str, Any]) -> Any:
    """Calls `function` with a draft of the stored `out` as its `out`."""
    out._catalog.backend.check_writable()
    with editing(out._catalog, out._path, out._rows, out._below(EVERYTHING)) as draft:
        function(**{**kwargs, "out": draft})
    return out


def _torch_function(
    cls: type,
    func: Method,
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    if func not in TORCH_FUNCTIONS:
        return NotImplemented
    kwargs, name = kwargs or {}, func.__name__
    if isinstance(out := kwargs.get("out"), Stored):
        return _write_into(out, functools.partial(TORCH_FUNCTIONS[func], *args), kwargs)
    is_own = name.endswith("_") or name in (*_VIEWS, *_CUTS)
    if is_own and args and isinstance(args[0], Stored):
        return getattr(args[0], name)(*args[1:], **kwargs)
    return TORCH_FUNCTIONS[func](*args, **kwargs)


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
        "is_memmap",
    ),
    _copying: (
        *(f"__{name}__" for name in ("abs", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge")),
        *(
            name
            for operator in ("add", "sub", "mul", "truediv", "pow", "mod", "and", "or", "xor")
            for name in (f"__{operator}__", f"__r{operator}__")
            if name in vars(_C.Container)
        ),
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
    functools.partial(_writing, needed=_given_key): ("pop",),
    functools.partial(_writing, needed=tensors_of): (
        *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow")),
        *(
            name
            for name in vars(_C.Container)
            if name.endswith("_") and not name.startswith("_") and hasattr(torch, name[:-1])
        ),
        "zero_",
    ),
    functools.partial(_writing, needed=_everything): (
        *("apply_", "cat_tensors", "load_state_dict", "separates", "stack_tensors"),
    ),
    _viewing: _VIEWS,
}
WRITING = tuple(
    name
    for make, names in _FAMILIES.items()
    if getattr(make, "func", None) is _writing
    for name in names
)
"""The methods of these families that change entries."""


def install(cls: type[StoredTensorDict]) -> None:
    """Gives `cls` its version of each method and property that it does not define."""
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
        if name not in vars(cls):
            functools.update_wrapper(member, getattr(TensorDictBase, name))
            setattr(cls, name, member)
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
                *("saved_path", "sorted_keys"),
            )
        },
        **{name: property(lambda self: self._catalog.device) for name in ("device", "_device")},
        **{name: property(lambda self: None) for name in ("_payload", "_stack_state")},
        "_locked": property(lambda self: self.is_locked),
    }
    for name, member in {**properties, "__torch_function__": classmethod(_torch_function)}.items():
        setattr(cls, name, member)
