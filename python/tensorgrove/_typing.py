"""Type aliases of the public signatures."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

if TYPE_CHECKING:
    NestedKey: TypeAlias = str | tuple[Any, ...]
else:

    class _KeyTest(type):
        def __instancecheck__(cls, key: object) -> bool:
            if isinstance(key, tuple):
                return bool(key) and all(isinstance(part, cls) for part in key)
            return isinstance(key, str)

    class NestedKey(metaclass=_KeyTest):
        """A string, or a tuple of keys: `"reward"` or `("next", "reward")`. `isinstance` works."""


ShapeLike: TypeAlias = int | Sequence[int]
DeviceLike: TypeAlias = torch.device | str | int
FilePath: TypeAlias = str | os.PathLike[str]
