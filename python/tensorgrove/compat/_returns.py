"""Runs TorchRL's value estimators on our kernels, where those support the call."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove.data import _returns

Function = Callable[..., Any]

_PACKAGE = "torchrl.objectives.value"
# Those with a loop have a twin whose name starts with "vec_". The advantages of TD call these.
_NAMES = (
    *("generalized_advantage_estimate", "td_lambda_return_estimate", "td1_return_estimate"),
    *("td0_return_estimate", "reward2go"),
)
# What ours raise for arguments that they do not take.
_REFUSALS = (TypeError, ValueError, RuntimeError)


def _is_supported(arguments: list[Any], *, takes_gradients: bool) -> bool:
    """Whether ours gives results of the form that TorchRL's would, and sooner."""
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    if any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in tensors):
        return False
    if not takes_gradients and torch.is_grad_enabled() and any(it.requires_grad for it in tensors):
        return False
    # All but single factors.
    data = [each for each in tensors if each.ndim]
    dtypes = {each.dtype for each in data} - {torch.bool}
    is_real = dtypes in ({torch.float32}, {torch.float64})
    return is_real and len({each.shape for each in data}) == 1


def _preferring(ours: Function, theirs: Function, *, takes_gradients: bool) -> Function:
    @functools.wraps(theirs)
    def estimate(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _is_supported(
            [*args, *kwargs.values()], takes_gradients=takes_gradients
        ):
            try:
                return ours(*args, **kwargs)
            except _REFUSALS:
                pass
        return theirs(*args, **kwargs)

    return estimate


def _install() -> None:
    functional = sys.modules[f"{_PACKAGE}.functional"]
    users = functional, sys.modules[f"{_PACKAGE}.advantages"]
    for base in _NAMES:
        for name in (base, f"vec_{base}"):
            if (theirs := getattr(functional, name, None)) is None:
                continue
            # With gradients ours loops over time, which a convolution beats.
            convolves = name != base or name == "reward2go"
            ours = _preferring(getattr(_returns, base), theirs, takes_gradients=not convolves)
            for module in users:
                if getattr(module, name, None) is theirs:
                    setattr(module, name, ours)


_install()
