"""The private names of torch. No other module imports or spells one, except through `private`.

Only the protected members of classes that we derive from, such as `Module._modules`, are used
directly. `_patches` has the names that we replace.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar

import torch
from torch.autograd import forward_ad
from torch.utils import _contextlib, _python_dispatch, _pytree

Function = TypeVar("Function", bound=Callable[..., Any])


class Moved:
    """Stands for a name that this release of torch lacks. Any use of it raises."""

    names: ClassVar[list[str]] = []

    def __init__(self, name: str, feature: str) -> None:
        self.names.append(name)
        self.message = (
            f"{feature} does not work on torch {torch.__version__}, which has moved "
            f"{name.replace(':', '.')}. Upgrade tensorgrove"
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(self.message)

    __bool__ = __call__ = __iter__ = values = _refuse


def find(name: str) -> Any:
    """The object named "module" or "module:attribute", or None."""
    module, _, path = name.partition(":")
    try:
        parts = path.split(".") if path else []
        return functools.reduce(getattr, parts, importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def private(name: str, feature: str) -> Any:
    """`find`, or else a `Moved`, so that only `feature` is lost."""
    found = find(name)
    return Moved(name, feature) if found is None else found


def optimizer_hooks() -> list[Any]:
    """The dicts in which torch keeps the hooks on the steps of all optimisers."""
    name = "torch.optim.optimizer:_global_optimizer_{}_hooks"
    return [private(name.format(kind), "capture") for kind in ("pre", "post")]


def global_hooks(kind: str, feature: str) -> Any:
    """The dict in which torch keeps the hooks of one kind on all modules."""
    return private(f"torch.nn.modules.module:_global_{kind}_hooks", feature)


def constant_result(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def is_forward_ad_active() -> bool:
    return forward_ad._current_level >= 0


def schema_of(operator: Any) -> Any:
    return operator._schema


def validates_distributions() -> bool:
    return torch.distributions.Distribution._validate_args


# Nothing works without these, so the import fails if one is missing.
pytree = _pytree
DecoratorContextManager = _contextlib._DecoratorContextManager
DisableTorchFunctionSubclass = torch._C.DisableTorchFunctionSubclass
HigherOrderOperator = torch._ops.HigherOrderOperator
TorchDispatchMode = _python_dispatch.TorchDispatchMode
disabled_torch_function: Any = torch._C._disabled_torch_function_impl

DeviceContext = find("torch.utils._device:DeviceContext")  # without it, only speed is lost
foreach_copy_ = private("torch:_foreach_copy_", "CudaGraphModule")
is_alias_of = private("torch._C:_is_alias_of", "telling a view from a copy")
is_func_transformed = private("torch._C:_are_functorch_transforms_active", "a TensorDictParams")
registration_hooks = global_hooks("parameter_registration", "to_module")
typed_tensor_classes = private("torch:_tensor_classes", "tensor_only")

_NESTED = "mapping a nested tensor"
nested_sizes = private("torch:Tensor._nested_tensor_size", _NESTED)
nested_strides = private("torch:Tensor._nested_tensor_strides", _NESTED)
nested_offsets = private("torch:Tensor._nested_tensor_storage_offsets", _NESTED)
nested_view = private("torch:_nested_view_from_buffer", _NESTED)
