"""Modules that read and write tensordicts."""

from tensorgrove import make_tensordict
from tensorgrove._base._publish import publish_all
from tensorgrove._containers._params_module import TensorDictParams
from tensorgrove.nn import distributions as distributions
from tensorgrove.nn._base import TensorDictModuleBase, _keep_selected, _UnknownKeyError
from tensorgrove.nn._composite import (
    CompositeDistribution,
    composite_lp_aggregate,
    set_composite_lp_aggregate,
)
from tensorgrove.nn._cuda_graph import CudaGraphModule
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._distributions import OneHotCategorical, rand_one_hot
from tensorgrove.nn._ensemble import EnsembleModule, functional_vmap
from tensorgrove.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensorgrove.nn._module import TensorDictModule, as_tensordict_module
from tensorgrove.nn._probabilistic import ProbabilisticTensorDictModule
from tensorgrove.nn._probabilistic_sequence import ProbabilisticTensorDictSequential
from tensorgrove.nn._scales import (
    AddStateIndependentNormalScale,
    NormalParamExtractor,
    _unchanged,
    add_custom_mapping,
    biased_softplus,
    expln,
    inv_softplus,
    mappings,
)
from tensorgrove.nn._sequence import TensorDictSequential
from tensorgrove.nn._skipping import set_skip_existing, skip_existing
from tensorgrove.nn._tensorclass_module import TensorClassModuleBase, TensorClassModuleWrapper
from tensorgrove.nn._truncated_normal import TruncatedNormal
from tensorgrove.nn._wrappers import TensorDictModuleWrapper, WrapModule

__all__ = [
    "AddStateIndependentNormalScale",
    "CompositeDistribution",
    "CudaGraphModule",
    "EnsembleModule",
    "InteractionType",
    "NormalParamExtractor",
    "OneHotCategorical",
    "ProbabilisticTensorDictModule",
    "ProbabilisticTensorDictSequential",
    "TensorClassModuleBase",
    "TensorClassModuleWrapper",
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictModuleWrapper",
    "TensorDictParams",
    "TensorDictSequential",
    "TruncatedNormal",
    "WrapModule",
    "add_custom_mapping",
    "as_tensordict_module",
    "biased_softplus",
    "composite_lp_aggregate",
    "dispatch",
    "expln",
    "functional_vmap",
    "interaction_type",
    "inv_softplus",
    "make_tensordict",
    "mappings",
    "rand_one_hot",
    "set_composite_lp_aggregate",
    "set_interaction_type",
    "set_skip_existing",
    "skip_existing",
]

publish_all(__name__, _keep_selected, _unchanged, _UnknownKeyError)
publish_all(distributions.__name__)
