"""The methods of every spec that are written in Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch

from tensorgrove._typing import ShapeLike
from tensorgrove.specs._pickling import Picklable

Function = TypeVar("Function", bound=Callable[..., Any])


class Spec(Picklable):
    SPEC_HANDLED_FUNCTIONS: ClassVar[dict[Callable[..., Any], Callable[..., Any]]] = {}
    """For each torch function that takes specs, what it calls."""

    @classmethod
    def implements_for_spec(
        cls, torch_function: Callable[..., Any]
    ) -> Callable[[Function], Function]:
        """A decorator for the function that `torch_function` is to call when it gets a spec."""

        def register(function: Function) -> Function:
            cls.SPEC_HANDLED_FUNCTIONS[torch_function] = function
            return function

        return register

    def view(self: Any, *shape: int | ShapeLike) -> Any:
        """The same as `reshape` to `shape`."""
        return self.reshape(*shape)

    def make_neg_dim(self: Any, dim: int) -> None:
        """Lets the size of the dimension `dim` vary from value to value, in place."""
        if not -self.ndim <= dim < self.ndim:
            raise ValueError(f"make_neg_dim: {list(self.shape)} has no dimension {dim}")
        sizes = list(self.shape)
        sizes[dim] = -1
        self.shape = torch.Size(sizes)

    def index(self, index: torch.Tensor, tensor_to_index: torch.Tensor) -> torch.Tensor:
        """For a spec of choices: the elements of `tensor_to_index` that the value `index` picks.

        That tensor has the options in its last dimension, as action values do. The result has one
        element there for each choice.
        """
        raise NotImplementedError(f"index: a {type(self).__name__} spec has no options to pick")
