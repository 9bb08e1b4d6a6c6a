"""Distributions for probabilistic modules, and the layers that give their parameters."""

from tensorgrove.nn._composite import CompositeDistribution as CompositeDistribution
from tensorgrove.nn._distributions import Delta as Delta
from tensorgrove.nn._distributions import IndependentNormal as IndependentNormal
from tensorgrove.nn._distributions import OneHotCategorical as OneHotCategorical
from tensorgrove.nn._distributions import rand_one_hot as rand_one_hot
from tensorgrove.nn._interaction import InteractionType as InteractionType
from tensorgrove.nn._interaction import set_interaction_type as set_interaction_type
from tensorgrove.nn._scales import AddStateIndependentNormalScale as AddStateIndependentNormalScale
from tensorgrove.nn._scales import NormalParamExtractor as NormalParamExtractor
from tensorgrove.nn._scales import add_custom_mapping as add_custom_mapping
from tensorgrove.nn._scales import mappings as mappings
from tensorgrove.nn._tanh_normal import TanhNormal as TanhNormal
from tensorgrove.nn._truncated_normal import TruncatedNormal as TruncatedNormal
from tensorgrove.nn._truncated_normal import TruncatedStandardNormal as TruncatedStandardNormal
