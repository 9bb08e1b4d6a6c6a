"""What the adapters in pickles of release 0.1.0 name. `_base/_moved.py` leads here."""

from typing import Any

from tensorgrove.envs._adapters._spaces import SpaceSpec

__all__ = ["BatchCodec", "Layout", "Part", "SpaceSpec"]


class _Attributes:
    """Holds an old object's attributes, for `GymWrapper.__setstate__` to read or drop."""

    def __init__(self, *arguments: Any) -> None:
        pass


BatchCodec = Layout = Part = _Attributes
