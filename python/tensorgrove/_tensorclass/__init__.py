"""Containers whose entries are declared as the annotated fields of a class."""

from tensorgrove._tensorclass._from_dataclass import from_dataclass
from tensorgrove._tensorclass._tensorclass import (
    TensorAttrs,
    TensorClass,
    is_tensorclass,
    tensorclass,
)
from tensorgrove._tensorclass._typed import TypedTensorDict

__all__ = [
    "TensorAttrs",
    "TensorClass",
    "TypedTensorDict",
    "from_dataclass",
    "is_tensorclass",
    "tensorclass",
]
