"""Modules that read from and write to tensordicts."""

from tensorgrove.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensorgrove.nn._module import TensorDictModule, TensorDictModuleBase

__all__ = [
    "InteractionType",
    "TensorDictModule",
    "TensorDictModuleBase",
    "interaction_type",
    "set_interaction_type",
]
