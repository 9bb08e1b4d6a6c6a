"""The torch functions that accept containers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._values._joining import first_of


def _stack(
    tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None, out: Any = None
) -> Any:
    return first_of("stack", tensors)._stack(tensors, dim if axis is None else axis, out)


def _cat(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None, out: Any = None) -> Any:
    return first_of("cat", tensors)._cat(tensors, dim if axis is None else axis, out)


def _method(name: str) -> Callable[..., Any]:
    def call(input: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if isinstance(input, _C.Container):
            # Through the class, since a field of a tensorclass may hide the method.
            result = getattr(_C.Container, name)(input, *args, **kwargs)
        else:
            result = _with_tensor_first(name, input, *args, **kwargs)
        if out is None or result is NotImplemented:
            return result
        return out.update(result, inplace=True)

    return call


def _with_tensor_first(name: str, input: Any, other: Any = None, *args: Any, **kwargs: Any) -> Any:
    if name not in _REFLECTED or args or kwargs:
        return NotImplemented
    return getattr(_C.Container, _REFLECTED[name])(other, input)


def _spread(name: str) -> Callable[..., Any]:
    method = _method(name)

    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        # torch reads a lone flag as `unbiased`, which the method would take for a dimension.
        if len(args) == 1 and isinstance(args[0], bool):
            return method(input, correction=int(args[0]), **kwargs)
        return method(input, *args, **kwargs)

    return call


def _split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> Any:
    return _C.Container.split(tensor, split_size_or_sections, dim)


def _where(condition: Any, input: Any, other: Any, *, out: Any = None) -> Any:
    if not isinstance(input, _C.Container):
        condition, input, other = ~condition, other, input
    return _C.Container.where(input, condition, other, out=out)


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        is_reduced = kwargs.get("reduction", "mean") != "none"
        return _C.Container.apply(
            input,
            lambda own, other: function(own, other, *args, **kwargs),
            target,
            batch_size=() if is_reduced else None,
        )

    return call


def _grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> Any:
    (outputs,), (inputs,) = _one(outputs), _one(inputs)
    gradient = None if grad_outputs is None else _one(grad_outputs)[0]
    tensors, gradients = outputs._backward_arguments(gradient)
    leaves = inputs._tensors()
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    found = iter(torch.autograd.grad(tensors, wanted, gradients or None, **options))
    return inputs._with_tensors([next(found) if leaf.requires_grad else None for leaf in leaves])


def _one(given: Any) -> Sequence[Any]:
    items = given if isinstance(given, (tuple, list)) else (given,)
    if len(items) != 1 or not isinstance(items[0], _C.Container):
        raise TypeError("torch.autograd.grad: outputs and inputs must be one tensordict each")
    return items


_REFLECTED = {
    **{name: f"__r{name}__" for name in ("add", "sub", "mul", "pow")},
    **{name: name for name in ("maximum", "minimum", "bitwise_and", "logical_and")},
    "div": "__rtruediv__",
}
# torch has these names too, but means something else by them, or tensordict does not take them.
_OTHER_MEANING = {
    "device",
    "dtype",
    "empty",
    "is_floating_point",
    "norm",
    "numel",
    "select",
    "detach_",
    "fill_",
    "zero_",
}
_SAME_AS_METHOD = [
    name
    for name in (vars(_C.Container).keys() & vars(torch).keys()) - _OTHER_MEANING
    if name[0] != "_" and callable(getattr(torch, name))
]
_LIKE = [f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn")]
_LOSSES = [getattr(torch.nn.functional, f"{kind}_loss") for kind in ("l1", "mse", "smooth_l1")]

TORCH_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(torch, name): _method(name) for name in _SAME_AS_METHOD},
    torch.stack: _stack,
    torch.cat: _cat,
    torch.concat: _cat,
    torch.split: _split,
    torch.where: _where,
    torch.std: _spread("std"),
    torch.var: _spread("var"),
    torch.autograd.grad: _grad,
    **{getattr(torch, name): _method(f"_{name}") for name in _LIKE},
    **{loss: _loss(loss) for loss in _LOSSES},
}
