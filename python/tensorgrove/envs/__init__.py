"""Environments, and the specs that describe them."""

from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.gym_like import BaseInfoDictReader, default_info_dict_reader
from tensorgrove.envs.libs.gym import GymEnv, GymWrapper
from tensorgrove.envs.utils import check_env_specs, step_mdp
from tensorgrove.specs import (
    Binary,
    Bounded,
    BoundedContinuous,
    BoundedDiscrete,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    TensorSpec,
    Unbounded,
    UnboundedContinuous,
    UnboundedDiscrete,
)

__all__ = [
    "BaseInfoDictReader",
    "Binary",
    "Bounded",
    "BoundedContinuous",
    "BoundedDiscrete",
    "Categorical",
    "Composite",
    "EnvBase",
    "GymEnv",
    "GymWrapper",
    "MultiCategorical",
    "MultiOneHot",
    "NonTensor",
    "OneHot",
    "TensorSpec",
    "Unbounded",
    "UnboundedContinuous",
    "UnboundedDiscrete",
    "check_env_specs",
    "default_info_dict_reader",
    "step_mdp",
]
