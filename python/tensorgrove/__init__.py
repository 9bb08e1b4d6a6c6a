"""Batches of nested tensors, and the environments that produce them, on a C++ core."""

from tensorgrove._loading import check_torch_version

check_torch_version()

from tensorgrove._C import direct_route, set_direct_route, unravel_key
from tensorgrove._collection import TensorCollection, TensorDict, TensorDictBase
from tensorgrove._functions import (
    cat,
    is_leaf_nontensor,
    is_non_tensor,
    is_tensor_collection,
    stack,
    unravel_key_list,
)
from tensorgrove._non_tensor import NonTensorData, NonTensorStack
from tensorgrove._typing import NestedKey

__version__ = "0.1.0"

__all__ = [
    "NestedKey",
    "NonTensorData",
    "NonTensorStack",
    "TensorCollection",
    "TensorDict",
    "TensorDictBase",
    "cat",
    "direct_route",
    "is_leaf_nontensor",
    "is_non_tensor",
    "is_tensor_collection",
    "set_direct_route",
    "stack",
    "unravel_key",
    "unravel_key_list",
]
