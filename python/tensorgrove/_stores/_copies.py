"""Copies that were read from a store, and refuse the writes that were meant for it."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import DisableTorchFunctionSubclass, private
from tensorgrove._values import _raw

_OPERATORS = ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "and", "or", "xor")
_WRITING = {"__setitem__", "__ilshift__", "__irshift__", *(f"__i{name}__" for name in _OPERATORS)}
_KEEPING_VALUES = {
    *("auto_batch_size_", "auto_device_", "clear_device_", "detach_", "lock_", "pin_memory_"),
    *("rename_", "requires_grad_", "share_memory_", "squeeze_", "t_", "transpose_", "unlock_"),
    *("unsqueeze_", "clear_refs_for_compile_"),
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


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    name = getattr(func, "__name__", "").partition(".")[0]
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
        if func is torch.Tensor.__repr__:
            return func(args[0].clone(), **(kwargs or {}))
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


def make_read_only(copy: Any, store: str) -> None:
    """Makes every write to a leaf of `copy` raise an error that names `store`."""
    if _raw.is_nested(copy):
        for part in _raw.children(copy):
            make_read_only(part, store)
        return
    _C.make_read_only(copy, store)
    if isinstance(copy, torch.Tensor):
        copy.__class__ = ReadOnlyTensor


class FreshLeaf(torch.Tensor):
    """A leaf that was just read. It refuses `store[key][index] = value` and `store[key].add_(1)`.

    At its first use of any other kind it becomes the plain tensor that it is: a copy.
    """

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if not torch.compiler.is_compiling():
            if inspect.isbuiltin(func) and _writes(func.__name__) and _is_temporary(args):
                _refuse()
            for value in (*args, *(kwargs or {}).values()):
                for tensor in _tensors_in(value):
                    if isinstance(tensor, FreshLeaf):
                        _plain(tensor)
        return _plainly(func, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _plain(self).__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)


class _IndexedLeaf(FreshLeaf):
    """One that was indexed once, as it is halfway through `store[key][index] += 1`."""


LEAF_CLASSES = (FreshLeaf, _IndexedLeaf)
"""They compute as plain tensors do."""


def fresh(copy: Any, store: str = "") -> Any:
    """`copy`, to which a write raises unless a variable or a container refers to it."""
    if type(copy) is torch.Tensor:
        copy.__class__ = FreshLeaf
    elif isinstance(copy, _C.Container):
        _guard_containers()
        vars(copy)["_rows_of"] = store
        for entry in copy._entries.values():
            if isinstance(entry, _C.Container):
                fresh(entry, store)
    return copy


@functools.cache
def _guard_containers() -> None:
    """On first use, so that other programs do not pay for the check."""
    for name, member in vars(_C.Container).items():
        if _changes_values(name) or name in ("set", "update"):
            _C.refuse_lost_writes(getattr(member, "_compiled", member))


def _is_temporary(args: Sequence[Any]) -> bool:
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


def _plain(leaf: Any) -> Any:
    leaf.__class__ = torch.Tensor
    return leaf


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        "this write would not reach the store, since a leaf comes as a copy. "
        "Use store.set_at_(key, value, index), or store[index] = {key: value}, or keep the copy "
        "in a variable."
    )


def _install() -> None:
    def part(leaf: Any, index: Any) -> Any:
        return fresh(_plain(leaf)[index])

    def first_part(leaf: Any, index: Any) -> Any:
        leaf.__class__ = _IndexedLeaf
        return _plainly(torch.Tensor.__getitem__, (leaf, index), None)

    def usual(name: str) -> Callable[..., Any]:
        return lambda leaf, *args, **kwargs: getattr(_plain(leaf), name)(*args, **kwargs)

    def add(cls: type, name: str, then: Any, otherwise: Any) -> None:
        setattr(cls, name, _C.if_temporary(then, otherwise, view_references))

    base = torch.empty(1, device="cpu")
    before, _view = sys.getrefcount(base), base[:]
    view_references = sys.getrefcount(base) - before
    for name in ("__setitem__", *filter(_changes_values, dir(torch.Tensor))):
        add(FreshLeaf, name, _refuse, usual(name))
    add(FreshLeaf, "__getitem__", part, first_part)
    add(_IndexedLeaf, "__getitem__", part, usual("__getitem__"))


_install()
