"""Containers of DTensors, of which each rank holds a part."""

import sys
from typing import Any


def made_whole(td: Any) -> Any:
    """`td` with a plain tensor for each DTensor. Every rank of their meshes must make the call."""
    sharded = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    if sharded is None or not any(isinstance(leaf, sharded) for leaf in td._tensors()):
        return td
    return td.apply(
        lambda leaf: leaf.detach().full_tensor() if isinstance(leaf, sharded) else leaf,
        filter_empty=False,
    )
