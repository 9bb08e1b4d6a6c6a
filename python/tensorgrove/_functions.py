"""Top-level functions."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._collection import TensorCollection, TensorDict
from tensorgrove._non_tensor import NonTensorData, NonTensorStack
from tensorgrove._torch_functions import first_of
from tensorgrove._typing import NestedKey


def stack(
    input: Sequence[TensorCollection], dim: int = 0, *, out: TensorDict | None = None
) -> TensorDict:
    """Joins tensordicts with the same keys along a new batch dimension, like `torch.stack`."""
    return first_of("stack", input)._stack(input, dim, out)


def cat(
    input: Sequence[TensorCollection], dim: int = 0, *, out: TensorDict | None = None
) -> TensorDict:
    """Joins tensordicts with the same keys along a batch dimension, like `torch.cat`."""
    return first_of("cat", input)._cat(input, dim, out)


def is_tensor_collection(datatype: Any) -> bool:
    """Whether an object, or the instances of a class, are tensor collections."""
    return issubclass(datatype if isinstance(datatype, type) else type(datatype), TensorCollection)


def is_non_tensor(data: Any) -> bool:
    """Whether `data` is a leaf that holds Python objects."""
    return isinstance(data, (NonTensorData, NonTensorStack))


def is_leaf_nontensor(cls: type) -> bool:
    """An `is_leaf` argument that counts non-tensor data as leaves, beside tensors."""
    return issubclass(cls, (torch.Tensor, NonTensorData, NonTensorStack))


def unravel_key_list(keys: Iterable[NestedKey]) -> list[NestedKey]:
    """`unravel_key` of each key."""
    return [_C.unravel_key(key) for key in keys]
