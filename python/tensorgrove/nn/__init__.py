"""Modules that read from and write to tensordicts."""

from tensorgrove._params_module import TensorDictParams
from tensorgrove.nn._cuda_graph import CudaGraphModule
from tensorgrove.nn._ensemble import EnsembleModule, functional_vmap
from tensorgrove.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensorgrove.nn._module import TensorDictModule, TensorDictModuleBase

__all__ = [
    "CudaGraphModule",
    "EnsembleModule",
    "InteractionType",
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictParams",
    "functional_vmap",
    "interaction_type",
    "set_interaction_type",
]
