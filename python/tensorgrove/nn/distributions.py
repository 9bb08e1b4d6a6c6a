"""Distributions for probabilistic modules, and the layers that give their parameters."""

from tensorgrove.nn._composite import CompositeDistribution
from tensorgrove.nn._distributions import Delta, OneHotCategorical, rand_one_hot
from tensorgrove.nn._interaction import InteractionType, set_interaction_type
from tensorgrove.nn._scales import (
    AddStateIndependentNormalScale,
    NormalParamExtractor,
    add_custom_mapping,
    mappings,
)
from tensorgrove.nn._truncated_normal import TruncatedNormal, TruncatedStandardNormal

__all__ = [
    "AddStateIndependentNormalScale",
    "CompositeDistribution",
    "Delta",
    "InteractionType",
    "NormalParamExtractor",
    "OneHotCategorical",
    "TruncatedNormal",
    "TruncatedStandardNormal",
    "add_custom_mapping",
    "mappings",
    "rand_one_hot",
    "set_interaction_type",
]
