"""What TorchRL's own code expects of specs, beyond their public API."""

from collections.abc import Callable
from typing import Any

from tensorgrove.compat._containers import _NESTED_TENSORS_AS_LISTS
from tensorgrove.compat._extending import around
from tensorgrove.specs import Composite
from tensorgrove.specs._leaves import CategoricalBox, ContinuousBox

__all__ = ["CategoricalBox", "ContinuousBox"]


@around(Composite, "values")
def _with_default_leaves(method: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if options.get("is_leaf") in (None, _NESTED_TENSORS_AS_LISTS):
        options.pop("is_leaf", None)
    return method(*args, **options)
