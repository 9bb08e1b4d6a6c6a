"""Every kind of container, made from a dense one that has the entries `id`, `x` and `n`."""

import torch

from support.stores import BACKENDS
from tensorgrove import TensorClass, TensorDict, TensorDictParams, TypedTensorDict, lazy_stack


class Subclass(TensorDict):
    pass


class Record(TensorClass):
    id: torch.Tensor
    x: torch.Tensor
    n: TensorDict


class Typed(TypedTensorDict):
    id: torch.Tensor
    x: torch.Tensor
    n: TensorDict


def lazily(td, dim=0, *more):
    """A lazy stack of copies of the slices of `td`, which are stacks along `more` in turn."""
    return lazy_stack([lazily(row, *more) if more else row.clone() for row in td.unbind(dim)], dim)


def _with_a_longer_child(td):
    td["n"].batch_size = td["n", "y"].shape[: td.ndim + 1]
    return td


KINDS = {
    "dense": lambda td: td.exclude("n"),
    "nested": _with_a_longer_child,
    "subclass": lambda td: Subclass(dict(td.items()), td.batch_size),
    "lazy": lazily,
    "lazy in the middle": lambda td: lazily(td, 1),
    "lazy of lazy": lambda td: lazily(td, 2, 0),
    "holding a lazy": lambda td: td.set("n", lazily(td["n"], 1)),
    "tensorclass": lambda td: Record(**dict(td.items()), batch_size=td.batch_size),
    "lazy tensorclass": lambda td: Record.from_tensordict(lazily(td, 1)),
    "typed": lambda td: Typed(**dict(td.items()), batch_size=td.batch_size),
    "consolidated": lambda td: td.consolidate(),
    "shared": lambda td: td.share_memory_(),
}

# These keep their data elsewhere, so it cannot be shared or pickled as that of the others is.
# `save(td, backend)` puts a container in a new store.
INDIRECT_KINDS = {
    **{name: lambda td, save, name=name: save(td, name) for name in (*BACKENDS, "redis")},
    "holding an h5 store": lambda td, save: td.set("n", save(td["n"])),
    "lazy of h5 stores": lambda td, save: lazy_stack([save(row) for row in td.unbind(2)], 2),
    "tensorclass over an h5 store": lambda td, save: Record.from_tensordict(save(td)),
    "parameters": lambda td, save: TensorDictParams(td, no_convert=True),
}
