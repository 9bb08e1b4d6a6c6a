"""Stacks of specs that differ."""

from __future__ import annotations

from collections.abc import Callable, KeysView
from types import SimpleNamespace
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey
from tensorgrove.specs._base import Spec
from tensorgrove.specs._composite import Composite, Keys


class Stacked(Spec, _C.StackedBase):
    """Leaf specs along a new dimension. Its shape has -1 where theirs differ."""

    _ARGUMENTS = ("_specs", "dim")

    def __init__(self, *specs: _C.TensorSpec | None, dim: int = 0, _specs: Any = ()) -> None:
        self._initialise(specs or _specs, dim)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def stack_dim(self) -> int:
        """The same as `dim`."""
        return self.dim

    @property
    def space(self) -> Any:
        """The bounds of the members, stacked, or the options that they all have."""
        if isinstance(self._specs[0], _C.BoxBase):
            return SimpleNamespace(low=self.low, high=self.high)
        return self._of_members("space")

    def __getattr__(self, name: str) -> Any:
        if name in ("low", "high", "mask", "n", "nvec", "domain"):
            return self._of_members(name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _of_members(self, name: str) -> Any:
        first, *others = values = [getattr(member, name) for member in self._specs]
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        if len(tensors) == len(values) and len({tensor.shape for tensor in tensors}) == 1:
            return torch.stack(tensors, self.dim)
        if tensors or any(other != first for other in others):
            raise AttributeError(f"the members of the stack differ in {name}")
        return first


class StackedComposite(Composite):
    """Composites along a new dimension: a Composite with Stacked leaves where theirs differ.

    If their keys or shapes do, its values are lazy stacks. A change to a member, such as
    `del stack[0]["key"]`, is made to the stack too.
    """

    def __init__(self, *specs: Composite, dim: int = 0) -> None:
        stacked = _C.stack_specs(specs, dim)
        if not isinstance(stacked, Composite):
            raise TypeError("StackedComposite takes Composites. For leaf specs, use Stacked.")
        if type(stacked).__module__ != StackedComposite.__module__:
            raise TypeError("these Composites override methods, which only torch.stack keeps")
        super().__init__(stacked, shape=stacked.shape, device=stacked.device)
        self._member_dim = dim % self.ndim

    def keys(
        self, include_nested: bool = False, leaves_only: bool = False, **options: Any
    ) -> KeysView[NestedKey]:
        """The keys that all members have, as in a lazy stack. `items` gives the others too."""
        keys = super().keys(include_nested, leaves_only, **options)
        return Keys({key: None for key in keys if not _lacking_rows(self[key])})

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dim(self) -> int:
        """The first dimension along which an entry is a Stacked spec."""
        leaves = self.values(True, True)
        return min((leaf.dim for leaf in leaves if isinstance(leaf, Stacked)), default=0)

    stack_dim = dim


def _lacking_rows(spec: Any) -> set[int]:
    """The positions of the stack's members that lack `spec`, or all of its entries."""
    if isinstance(spec, Stacked):
        return {row for row, member in enumerate(spec._specs) if member is None}
    parts = [_lacking_rows(entry) for entry in spec.values()] if isinstance(spec, Composite) else []
    return set.intersection(*parts) if parts else set()


def consolidate_spec(
    spec: Composite, recurse_through_entries: bool = True, recurse_through_stack: bool = True
) -> Any:
    """A copy in which all members of a stack have the same keys.

    A member that lacks an entry gets one whose values have no elements. Nested Composites are
    treated too, unless both options are false.
    """
    return _C.consolidate_spec(spec, recurse_through_entries or recurse_through_stack)


def check_no_exclusive_keys(spec: _C.TensorSpec | None, recurse: bool = True) -> bool:
    """Whether all members of a stack have the same keys; with `recurse`, at every level."""
    if isinstance(spec, Composite):
        entries = spec.values()
    else:
        entries = spec._specs if isinstance(spec, Stacked) else []
    return not any(map(_lacking_rows, entries)) and (
        not recurse or all(map(check_no_exclusive_keys, entries))
    )


def contains_lazy_spec(spec: _C.TensorSpec) -> bool:
    """Whether `spec` is a Stacked spec, or has one in it."""
    leaves = spec.values(True, True) if isinstance(spec, Composite) else [spec]
    return any(isinstance(leaf, Stacked) for leaf in leaves)


_METHODS = (
    *(torch.squeeze, torch.unsqueeze, torch.unbind, torch.reshape),
    *(torch.flatten, torch.unflatten, torch.index_select),
)


def _torch_function(
    cls: type, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Lets torch's shape functions take specs."""
    if function in Spec.SPEC_HANDLED_FUNCTIONS:
        return Spec.SPEC_HANDLED_FUNCTIONS[function](*args, **(kwargs or {}))
    if function in _METHODS:
        return getattr(args[0], function.__name__)(*args[1:], **(kwargs or {}))
    return NotImplemented


@Spec.implements_for_spec(torch.stack)
def _stack(tensors: Any, dim: int = 0) -> Any:
    return _C.stack_specs(tensors, dim)


_C.TensorSpec.__torch_function__ = classmethod(_torch_function)  # type: ignore[attr-defined]
