"""Type aliases of the public signatures."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

NestedKey: TypeAlias = str | tuple[Any, ...]
"""A string, or a tuple of keys: `"reward"` or `("next", "reward")`."""

ShapeLike: TypeAlias = int | Sequence[int]
DeviceLike: TypeAlias = torch.device | str | int
FilePath: TypeAlias = str | os.PathLike[str]
