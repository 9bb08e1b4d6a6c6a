"""Unlike specs side by side."""

from __future__ import annotations

from collections.abc import Callable, KeysView
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey
from tensorgrove.specs._composite import Composite
from tensorgrove.specs._pickling import Picklable


class Stacked(Picklable, _C.StackedBase):
    """Leaf specs along a new dimension. Its shape has -1 where theirs differ."""

    _ARGUMENTS = ("_specs", "dim")

    def __init__(self, *specs: _C.TensorSpec | None, dim: int = 0, _specs: Any = ()) -> None:
        self._initialise(specs or _specs, dim)

    def __len__(self) -> int:
        return self.shape[0]


class StackedComposite(Composite):
    """Composites along a new dimension: a Composite with Stacked leaves where theirs differ.

    If their keys or shapes do, its values are lazy stacks.
    """

    def __init__(self, *specs: Composite, dim: int = 0) -> None:
        stacked = _C.stack_specs(specs, dim)
        if not isinstance(stacked, Composite):
            raise TypeError("StackedComposite takes Composites. For leaf specs, use Stacked.")
        super().__init__(stacked, shape=stacked.shape, device=stacked.device)

    def keys(self, include_nested: bool = False, leaves_only: bool = False) -> KeysView[NestedKey]:
        """Those that all members have, as for a lazy stack. `items` gives the others too."""
        keys = super().keys(include_nested, leaves_only)
        return dict.fromkeys(key for key in keys if not _is_partial(self[key])).keys()


def _is_partial(spec: Any) -> bool:
    return isinstance(spec, Stacked) and any(member is None for member in spec._specs)


def torch_function(
    cls: type, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Lets torch's shape functions take specs."""
    if function is torch.stack:
        return _stack(*args, **(kwargs or {}))
    if function in (torch.squeeze, torch.unsqueeze, torch.unbind, torch.reshape):
        return getattr(args[0], function.__name__)(*args[1:], **(kwargs or {}))
    return NotImplemented


def _stack(tensors: Any, dim: int = 0) -> Any:
    return _C.stack_specs(tensors, dim)
