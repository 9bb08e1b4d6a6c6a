"""The spec of values from any one of several specs."""

from __future__ import annotations

from typing import Any

from tensorgrove import _C
from tensorgrove.specs._base import Spec


class Choice(Spec, _C.ChoiceBase):
    """The union of specs of one kind, shape and dtype, or a set of `NonTensorData` values.

    `rand` picks one of `choices`, each as often, and draws the whole sample from it.
    """

    _ARGUMENTS = ("choices",)
    domain = None
    space = None

    def __init__(self, choices: list[Any]) -> None:
        if not isinstance(choices, list):
            raise TypeError(f"Choice takes a list, got {type(choices).__name__}")
        self._initialise(choices)

    @property
    def num_choices(self) -> int:
        """The length of `choices`."""
        return len(self.choices)
