"""The methods by which a mapped tensor refuses a write that would not reach its file."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C

_ASSIGNMENTS = (
    *("__setitem__", "copy_", "fill_", "fill_diagonal_", "index_copy_", "index_fill_"),
    *("index_put_", "masked_fill_", "masked_scatter_", "put_", "scatter_", "zero_"),
)
OPERATORS = (
    *("__iadd__", "__iand__", "__ifloordiv__", "__ilshift__", "__imod__", "__imul__", "__ior__"),
    *("__ipow__", "__irshift__", "__isub__", "__itruediv__", "__ixor__"),
)
# Of torch's methods that work in place, these change no value.
_KEEPING_VALUES = (
    *("as_strided_", "detach_", "rename_", "requires_grad_", "resize_", "resize_as_", "set_"),
    *("share_memory_", "squeeze_", "swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"),
)
VIEWS = (
    *("as_strided", "diagonal", "expand", "expand_as", "flatten", "moveaxis", "movedim", "narrow"),
    *("permute", "ravel", "reshape", "reshape_as", "select", "squeeze", "swapaxes", "swapdims"),
    *("t", "transpose", "unflatten", "unfold", "unsqueeze", "view", "view_as"),
)


def _checking(name: str) -> Callable[..., Any]:
    method, is_arithmetic = getattr(torch.Tensor, name), name not in _ASSIGNMENTS

    @functools.wraps(method)
    def checked(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            _C.check_write(self, name, is_arithmetic)
        return method(self, *args, **kwargs)

    return checked


def _keeping_class(name: str) -> Callable[..., Any]:
    """Keeps a view in this class, since a plain tensor would not check its writes."""
    method = getattr(torch.Tensor, name)

    @functools.wraps(method)
    def view(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        is_guarded = not torch.compiler.is_compiling() and _C.is_guarded(result)
        return result.as_subclass(type(self)) if is_guarded else result

    return view


def add_checks(cls: type[torch.Tensor]) -> None:
    in_place = [name for name in dir(torch.Tensor) if name[0] != "_" and name[-1] == "_"]
    for name in {*_ASSIGNMENTS, *OPERATORS, *in_place} - {*_KEEPING_VALUES}:
        setattr(cls, name, _checking(name))
    for name in VIEWS:
        setattr(cls, name, _keeping_class(name))
