"""Private parts of torch. If a release moves one, only the feature that needs it is lost."""

import importlib
from typing import Any, NoReturn

import torch


class Moved:
    """Stands for a part that is not there. Any use of it says what that costs."""

    def __init__(self, name: str, feature: str) -> None:
        self.message = (
            f"{feature} does not work on torch {torch.__version__}, which has moved {name}. "
            "Upgrade tensorgrove"
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(self.message)

    __bool__ = __call__ = values = _refuse


def private(name: str, feature: str) -> Any:
    """The object with the dotted `name`, or else a `Moved`."""
    module, _, attribute = name.rpartition(".")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        return Moved(name, feature)


def global_hooks(kind: str, feature: str) -> Any:
    """The dict in which torch keeps the hooks of one kind on all modules."""
    return private(f"torch.nn.modules.module._global_{kind}_hooks", feature)


registration_hooks = global_hooks("parameter_registration", "to_module")
is_func_transformed = private(
    "torch._C._are_functorch_transforms_active", "using parameters as data"
)
