"""Environments, their transforms, and the specs that describe them."""

# ruff: noqa: F403, F405

from tensorgrove._base._publish import publish_all
from tensorgrove.envs._batch._pools import WorkerError
from tensorgrove.envs._hooks import _Hidden
from tensorgrove.envs.batched_envs import BatchedEnvBase, ParallelEnv, SerialEnv
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.env_creator import EnvCreator, env_creator
from tensorgrove.envs.gym_like import BaseInfoDictReader, default_info_dict_reader
from tensorgrove.envs.libs.brax import BraxEnv, BraxWrapper
from tensorgrove.envs.libs.dm_control import DMControlEnv, DMControlWrapper
from tensorgrove.envs.libs.envpool import MultiThreadedEnv, MultiThreadedEnvWrapper
from tensorgrove.envs.libs.genesis import GenesisEnv, GenesisWrapper
from tensorgrove.envs.libs.gym import GymEnv, GymWrapper, gym_backend, set_gym_backend
from tensorgrove.envs.libs.isaac_lab import IsaacLabWrapper
from tensorgrove.envs.libs.isaacgym import IsaacGymEnv, IsaacGymWrapper
from tensorgrove.envs.libs.jumanji import JumanjiEnv, JumanjiWrapper
from tensorgrove.envs.libs.meltingpot import MeltingpotEnv, MeltingpotWrapper
from tensorgrove.envs.libs.openspiel import OpenSpielEnv, OpenSpielWrapper
from tensorgrove.envs.libs.pettingzoo import PettingZooEnv, PettingZooWrapper
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv, SafetyGymnasiumWrapper
from tensorgrove.envs.libs.smacv2 import SMACv2Env, SMACv2Wrapper
from tensorgrove.envs.libs.vmas import VmasEnv, VmasWrapper
from tensorgrove.envs.native import NativeEnv
from tensorgrove.envs.transforms import *
from tensorgrove.envs.utils import *
from tensorgrove.specs import *

__all__ = [
    "ACTION_MASK_ERROR",
    "PARTIAL_MISSING_ERR",
    "SUPPORTED_LIBRARIES",
    "ActionMask",
    "AutoResetEnv",
    "AutoResetTransform",
    "BaseInfoDictReader",
    "BatchedEnvBase",
    "Binary",
    "Bounded",
    "BoundedContinuous",
    "BoundedDiscrete",
    "BraxEnv",
    "BraxWrapper",
    "CatFrames",
    "CatTensors",
    "Categorical",
    "CenterCrop",
    "Choice",
    "ClipTransform",
    "Compose",
    "Composite",
    "DMControlEnv",
    "DMControlWrapper",
    "DTypeCastTransform",
    "DeviceCastTransform",
    "DoubleToFloat",
    "EndOfLifeTransform",
    "EnvBase",
    "EnvCreator",
    "ExcludeTransform",
    "ExplorationType",
    "FlattenObservation",
    "FrameSkipTransform",
    "GenesisEnv",
    "GenesisWrapper",
    "GrayScale",
    "GymEnv",
    "GymWrapper",
    "InitTracker",
    "IsaacGymEnv",
    "IsaacGymWrapper",
    "IsaacLabWrapper",
    "JumanjiEnv",
    "JumanjiWrapper",
    "LineariseRewards",
    "MarlGroupMapType",
    "MeltingpotEnv",
    "MeltingpotWrapper",
    "MultiCategorical",
    "MultiOneHot",
    "MultiThreadedEnv",
    "MultiThreadedEnvWrapper",
    "NativeEnv",
    "NonTensor",
    "NoopResetEnv",
    "ObservationNorm",
    "ObservationTransform",
    "OneHot",
    "OpenSpielEnv",
    "OpenSpielWrapper",
    "ParallelEnv",
    "PermuteTransform",
    "PettingZooEnv",
    "PettingZooWrapper",
    "RandomPolicy",
    "RenameTransform",
    "Resize",
    "RewardClipping",
    "RewardScaling",
    "RewardSum",
    "SMACv2Env",
    "SMACv2Wrapper",
    "SafetyGymnasiumEnv",
    "SafetyGymnasiumWrapper",
    "SelectTransform",
    "SerialEnv",
    "SignTransform",
    "SqueezeTransform",
    "Stacked",
    "StackedComposite",
    "StepCounter",
    "TensorDictPrimer",
    "TensorSpec",
    "ToTensorImage",
    "Transform",
    "TransformedEnv",
    "Unbounded",
    "UnboundedContinuous",
    "UnboundedDiscrete",
    "UnsqueezeTransform",
    "VecNorm",
    "VecNormV2",
    "VmasEnv",
    "VmasWrapper",
    "WorkerError",
    "check_env_specs",
    "check_marl_grouping",
    "clear_mpi_env_vars",
    "default_info_dict_reader",
    "env_creator",
    "exploration_type",
    "get_available_libraries",
    "gym_backend",
    "make_composite_from_td",
    "set_exploration_type",
    "set_gym_backend",
    "step_mdp",
    "terminated_or_truncated",
]

publish_all(__name__, _Hidden)
