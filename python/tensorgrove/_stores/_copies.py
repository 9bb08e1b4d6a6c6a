"""Copies that were read from a store, and refuse the writes that were meant for it."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import DisableTorchFunctionSubclass, private
from tensorgrove._stores._bytecode import Site, drops_result, is_operand
from tensorgrove._stores._catalog import untraced
from tensorgrove._values import _mapped_writes, _raw

_WRITING = {"__setitem__", "__idiv__", *_mapped_writes.OPERATORS}
_KEEPING_VALUES = {
    *("auto_batch_size_", "auto_device_", "clear_device_", "detach_", "lock_", "pin_memory_"),
    *("rename_", "requires_grad_", "share_memory_", "squeeze_", "t_", "transpose_", "unlock_"),
    *("unsqueeze_", "clear_refs_for_compile_"),
}
_LEAF_VIEWS = {*_mapped_writes.VIEWS, "T", "data", "detach", "imag", "mT", "real"}
_CONTAINER_VIEWS = {
    *_LEAF_VIEWS,
    *("copy", "exclude", "flatten_keys", "get", "get_at", "unflatten_keys"),
}
_TAKING_OUT = {
    *("_cat", "_dense_stack", "_lazy_stack", "_maybe_dense_stack", "_pad_sequence", "_stack"),
    *("apply", "clamp", "gather", "logsumexp", "named_apply", "where"),
}
# The modules whose functions do nothing with a tensor that they write to, except return it.
_FORWARDING = {
    *(__name__, "torch._jit_internal", "torch._tensor", "torch.nn.functional", "torch.nn.init"),
    *("torch.overrides", "torch.utils._device"),
}
_use_count = private("torch:Tensor._use_count", "a torch function that writes to a stored leaf")


def _changes_values(name: str) -> bool:
    """Whether a public method changes values, by torch's convention for names."""
    return name.endswith("_") and not name.startswith("_") and name not in _KEEPING_VALUES


def _writes(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return is_in_place or name in _WRITING


_WRITING_METHODS = {getattr(torch.Tensor, name) for name in dir(torch.Tensor) if _writes(name)}


def _plainly(func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


def _tensors_in(value: Any) -> list[torch.Tensor]:
    items = value if isinstance(value, (list, tuple)) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def _name_of(func: Any) -> str:
    """That of a function, or of the attribute that it gets."""
    name: str = getattr(func, "__name__", "").partition(".")[0]
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    name = _name_of(func)
    sets_data = name == "__set__" and func.__self__.__name__ in ("data", "real", "imag")
    if _writes(name) or sets_data or kwargs.get("inplace"):
        return _tensors_in(args[0] if args else list(kwargs.values())[:1])
    return _tensors_in(kwargs.get("out"))


class ReadOnlyTensor(torch.Tensor):
    """A leaf of a store that another container holds. Its views are read-only too."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # Dynamo cannot trace the rest, and so leaves a write to Python, which refuses it.
        if torch.compiler.is_compiling() and func not in _WRITING_METHODS:
            return _plainly(func, args, kwargs)
        for target in _written(func, args, kwargs or {}):
            _C.check_not_read_only(target)
        if func in (torch.Tensor.__repr__, torch.Tensor.__format__):
            return func(args[0].clone(), *args[1:], **(kwargs or {}))
        result = _plainly(func, args, kwargs)
        if isinstance(result, np.ndarray):
            result.flags.writeable = False
        if type(result) in (list, tuple) and func is not torch.Tensor.tolist:
            return type(result)(map(_marked, result))
        return _marked(result)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__deepcopy__({}).__reduce_ex__(protocol)


def _marked(result: Any) -> Any:
    if type(result) is torch.Tensor and _C.is_read_only(result):
        result.__class__ = ReadOnlyTensor
    return result


@untraced
def make_read_only(copy: Any, store: str) -> None:
    """Makes every write to a leaf of `copy` raise an error that names `store`."""
    if _raw.is_nested(copy):
        for part in _raw.children(copy):
            make_read_only(part, store)
        return
    _C.make_read_only(copy, store)
    if isinstance(copy, torch.Tensor):
        _plain(copy).__class__ = ReadOnlyTensor


class Origin(NamedTuple):
    """How a copy was read."""

    store: str = ""
    site: Site | None = None
    is_direct: bool = False
    """Whether subscripts alone gave it. If not, it takes a write whose result the program uses."""


class FreshLeaf(torch.Tensor):
    """A leaf that was just read. It refuses `store[key][index] = value` and `store[key].add_(1)`.

    At its first use of any other kind it becomes the plain tensor that it is: a copy.
    """

    _store_origin = Origin()

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return _plainly(func, args, kwargs)
        origin = args[0]._store_origin if _is_first_temporary(args) else None
        _check_call(func, args, kwargs or {}, args[0] if origin else None)
        for value in (*args, *(kwargs or {}).values()):
            for tensor in _tensors_in(value):
                if isinstance(tensor, FreshLeaf):
                    _check_initialiser(tensor)
                    _plain(tensor)
        result = _plainly(func, args, kwargs)
        if origin and _name_of(func) in _LEAF_VIEWS:
            return fresh(result, origin.store, is_direct=False)
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _plain(self).__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)


class _IndexedLeaf(FreshLeaf):
    """One that was indexed once, as it is halfway through `store[key][index] += 1`."""


LEAF_CLASSES = (FreshLeaf, _IndexedLeaf)
"""They compute as plain tensors do."""


@untraced
def fresh(copy: Any, store: str, *, is_direct: bool = True) -> Any:
    """`copy`, to which a write raises unless a variable or a container refers to it."""
    if type(copy) is torch.Tensor:
        copy.__class__ = FreshLeaf
    elif isinstance(copy, _C.Container):
        _guard_containers()
    else:
        return copy
    frame = _program_frame()
    vars(copy)[_raw.ORIGIN] = Origin(store, (frame.f_code, frame.f_lasti), is_direct)
    return copy


def _program_frame() -> FrameType:
    """The innermost frame that is neither ours nor torch's."""
    frame = sys._getframe(1)
    while frame.f_back and _module_of(frame).partition(".")[0] in ("tensorgrove", "torch"):
        frame = frame.f_back
    return frame


def _writing_frame() -> tuple[FrameType, bool]:
    """The frame that called a torch function, and whether that is one of `torch.nn.init`."""
    frame = called = sys._getframe(1)
    while frame.f_back and _module_of(frame) in _FORWARDING:
        frame, called = frame.f_back, frame
    return frame, _module_of(called) == "torch.nn.init" and called.f_code.co_name[0] != "_"


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_first_temporary(args: Sequence[Any]) -> bool:
    """Whether only the call that led to `__torch_function__` refers to its first argument."""
    if not args or type(args[0]) is not FreshLeaf:
        return False
    caller = sys._getframe(2)
    if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "CALL_FUNCTION_EX":
        return False  # `f(*args)` puts no reference on the stack
    # The caller's stack has one, `args` one, and `getrefcount` one.
    if sys.getrefcount(args[0]) != 3 or _plainly(_use_count, args[:1], None) != 1:
        return False
    # Since Python 3.14 the stack may borrow a local variable's reference without counting it.
    return sys.version_info < (3, 14) or all(it is not args[0] for it in caller.f_locals.values())


def _is_read_for(leaf: FreshLeaf, frame: FrameType) -> bool:
    """Whether the call that `frame` makes is all that has `leaf`.

    References cannot be counted for a keyword, a list's item or a Python function's argument.
    """
    return is_operand(leaf._store_origin.site, frame) and _plainly(_use_count, [leaf], None) == 1


def _check_call(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], temporary: Any) -> None:
    for leaf in _written(func, args, kwargs):
        if isinstance(leaf, FreshLeaf):
            frame, _ = _writing_frame()
            is_meant = "out" in kwargs or (inspect.isbuiltin(func) and leaf._store_origin.is_direct)
            if (leaf is temporary or _is_read_for(leaf, frame)) and (
                is_meant or drops_result(frame)
            ):
                _refuse(leaf)


def _check_initialiser(leaf: FreshLeaf) -> None:
    """Call it at any first use: an initialiser may look at the shape before it writes."""
    if torch.compiler.is_compiling():
        return
    frame, is_initialiser = _writing_frame()
    if is_initialiser and _is_read_for(leaf, frame):
        _refuse(leaf)


def _plain(leaf: Any) -> Any:
    vars(leaf).pop(_raw.ORIGIN, None)
    leaf.__class__ = torch.Tensor
    return leaf


def _refuse(leaf: FreshLeaf, *args: Any) -> None:
    raise RuntimeError(
        f"this write would not reach {leaf._store_origin.store}, since a leaf comes as a copy. "
        "Use store.set_at_(key, value, index), or store[index] = {key: value}, or keep the copy "
        "in a variable."
    )


def _guard_leaves() -> None:
    def part(leaf: Any, index: Any) -> Any:
        store, _, is_direct = leaf._store_origin
        return fresh(_plain(leaf)[index], store, is_direct=is_direct)

    def first_part(leaf: Any, index: Any) -> Any:
        leaf.__class__ = _IndexedLeaf
        return _plainly(torch.Tensor.__getitem__, (leaf, index), None)

    def of_kept(name: str) -> Callable[..., Any]:
        def method(leaf: Any, /, *args: Any, **kwargs: Any) -> Any:
            _check_initialiser(leaf)
            return getattr(_plain(leaf), name)(*args, **kwargs)

        return method

    def of_temporary(name: str) -> Callable[..., Any]:
        def method(leaf: Any, /, *args: Any, **kwargs: Any) -> Any:
            if leaf._store_origin.is_direct or drops_result(sys._getframe(1)):
                _refuse(leaf)
            return getattr(_plain(leaf), name)(*args, **kwargs)

        return method

    def add(cls: type, name: str, then: Any, otherwise: Any) -> None:
        setattr(cls, name, _C.if_temporary(then, otherwise, view_references))

    base = torch.empty(1, device="cpu")
    before, _view = sys.getrefcount(base), base[:]
    view_references = sys.getrefcount(base) - before
    for name in filter(_changes_values, dir(torch.Tensor)):
        add(FreshLeaf, name, of_temporary(name), of_kept(name))
    add(FreshLeaf, "__setitem__", _refuse, of_kept("__setitem__"))
    add(FreshLeaf, "__getitem__", part, first_part)
    add(_IndexedLeaf, "__getitem__", part, of_kept("__getitem__"))


@functools.cache
def _guard_containers() -> None:
    """On first use, so that other programs do not pay for the checks."""
    for name, member in vars(_C.Container).items():
        method = getattr(member, "_compiled", member)
        if _changes_values(name) or name in ("set", "update", "set_non_tensor"):
            _C.guard_method(method, writes=True)
        elif name in _CONTAINER_VIEWS and not isinstance(member, property):
            _C.guard_method(method, gives_view=True)
        elif name == "_set_field":  # Python calls it, so the rows are never a temporary
            _C.guard_method(method, out=0)
        elif name in _TAKING_OUT:
            names = list(inspect.signature(method).parameters)
            _C.guard_method(method, out=names.index("out") if "out" in names else sys.maxsize)


# bindings/runtime/store.cpp calls these three for rows that `fresh` has marked.


def check_write(rows: Any) -> None:
    """Comes before a write to temporary rows."""
    if rows._store_origin.is_direct or drops_result(sys._getframe(1)):
        _refuse_rows(rows)


def check_out(rows: Any) -> None:
    """Comes before a call with any such rows as its `out`."""
    frame = _program_frame()
    if is_operand(rows._store_origin.site, frame) and drops_result(frame):
        _refuse_rows(rows)


def view_of(rows: Any, view: Any, is_subscript: bool) -> Any:
    """Marks an entry or a view of temporary rows."""
    store, _, is_direct = rows._store_origin
    return fresh(view, store, is_direct=is_direct and is_subscript)


def _refuse_rows(rows: Any) -> None:
    raise RuntimeError(
        f"this write would not reach {rows._store_origin.store}, since its rows come as a copy. "
        "Write store[rows] = {key: value}, or keep the copy in a variable."
    )


_guard_leaves()
