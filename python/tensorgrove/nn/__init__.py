"""Modules that read and write tensordicts."""

from tensorgrove import make_tensordict as make_tensordict
from tensorgrove._base import _publish
from tensorgrove._containers._params_module import TensorDictParams as TensorDictParams
from tensorgrove.nn import distributions as distributions
from tensorgrove.nn._base import TensorDictModuleBase as TensorDictModuleBase
from tensorgrove.nn._base import _keep_selected, _UnknownKeyError
from tensorgrove.nn._capture import Captured as Captured
from tensorgrove.nn._capture import capture as capture
from tensorgrove.nn._composite import CompositeDistribution as CompositeDistribution
from tensorgrove.nn._composite import composite_lp_aggregate as composite_lp_aggregate
from tensorgrove.nn._composite import set_composite_lp_aggregate as set_composite_lp_aggregate
from tensorgrove.nn._cuda_graph import CudaGraphModule as CudaGraphModule
from tensorgrove.nn._dispatch import dispatch as dispatch
from tensorgrove.nn._distributions import IndependentNormal as IndependentNormal
from tensorgrove.nn._distributions import OneHotCategorical as OneHotCategorical
from tensorgrove.nn._distributions import rand_one_hot as rand_one_hot
from tensorgrove.nn._ensemble import EnsembleModule as EnsembleModule
from tensorgrove.nn._ensemble import functional_vmap as functional_vmap
from tensorgrove.nn._greedy import EGreedyModule as EGreedyModule
from tensorgrove.nn._greedy import QValueModule as QValueModule
from tensorgrove.nn._interaction import InteractionType as InteractionType
from tensorgrove.nn._interaction import interaction_type as interaction_type
from tensorgrove.nn._interaction import set_interaction_type as set_interaction_type
from tensorgrove.nn._module import TensorDictModule as TensorDictModule
from tensorgrove.nn._module import as_tensordict_module as as_tensordict_module
from tensorgrove.nn._probabilistic import (
    ProbabilisticTensorDictModule as ProbabilisticTensorDictModule,
)
from tensorgrove.nn._probabilistic_sequence import (
    ProbabilisticTensorDictSequential as ProbabilisticTensorDictSequential,
)
from tensorgrove.nn._scales import AddStateIndependentNormalScale as AddStateIndependentNormalScale
from tensorgrove.nn._scales import NormalParamExtractor as NormalParamExtractor
from tensorgrove.nn._scales import _unchanged
from tensorgrove.nn._scales import add_custom_mapping as add_custom_mapping
from tensorgrove.nn._scales import biased_softplus as biased_softplus
from tensorgrove.nn._scales import expln as expln
from tensorgrove.nn._scales import inv_softplus as inv_softplus
from tensorgrove.nn._scales import mappings as mappings
from tensorgrove.nn._sequence import TensorDictSequential as TensorDictSequential
from tensorgrove.nn._skipping import set_skip_existing as set_skip_existing
from tensorgrove.nn._skipping import skip_existing as skip_existing
from tensorgrove.nn._tanh_normal import TanhNormal as TanhNormal
from tensorgrove.nn._tensorclass_module import TensorClassModuleBase as TensorClassModuleBase
from tensorgrove.nn._tensorclass_module import TensorClassModuleWrapper as TensorClassModuleWrapper
from tensorgrove.nn._truncated_normal import TruncatedNormal as TruncatedNormal
from tensorgrove.nn._wrappers import TensorDictModuleWrapper as TensorDictModuleWrapper
from tensorgrove.nn._wrappers import WrapModule as WrapModule

_publish.publish_all(__name__, _keep_selected, _unchanged, _UnknownKeyError)
_publish.publish_all(distributions.__name__)
