"""Lets DistributedDataParallel see the tensors in a container that a module returns.

With `find_unused_parameters` it searches lists, dicts and dataclasses only, and has no hook for
more. Finding nothing, it would take every parameter for unused.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import distributed

from tensorgrove import _C


def install() -> None:
    original = getattr(distributed, "_find_tensors", None)
    if original is None:
        return

    def find_tensors(obj: Any) -> Iterable[torch.Tensor]:
        found: Iterable[torch.Tensor] = (
            obj._tensors() if isinstance(obj, _C.Container) else original(obj)
        )
        return found

    distributed._find_tensors = find_tensors
