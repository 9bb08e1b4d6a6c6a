"""The base of the drivers, which hide a simulator's quirks behind plain values."""

from __future__ import annotations

import abc
from typing import Any, ClassVar


class Driver(abc.ABC):
    """Holds a simulator as `env`. Its methods deal in numbers, text, arrays and containers."""

    library: ClassVar[str]
    # What must be installed, in the order of import.
    modules: ClassVar[tuple[str, ...]]
    # What `pip install` needs for that.
    package: ClassVar[str]
    # The environment variable that names an interpreter.
    variable: ClassVar[str]

    env: Any = None

    @abc.abstractmethod
    def names(self) -> list[str]:
        """The tasks that `make` takes."""

    def may_have(self, name: str) -> bool:
        """Whether `make` should be tried with that name."""
        return name in self.names()

    @abc.abstractmethod
    def make(self, name: str, options: dict[str, Any]) -> None:
        """Builds `env`."""

    def close(self) -> None:
        if callable(close := getattr(self.env, "close", None)):
            close()


def bounds_of(space: Any) -> Any:
    """A Box as its `(low, high)`, and a Dict as a dict of those."""
    if hasattr(space, "low"):
        return space.low, space.high
    if hasattr(getattr(space, "spaces", None), "items"):
        return {name: bounds_of(member) for name, member in space.spaces.items()}
    raise TypeError(f"the simulator's spaces must be Boxes or Dicts of them, got {space}")
