"""Environments, their transforms, and the specs that describe them."""

# ruff: noqa: F403

from tensorgrove._base._publish import publish_all
from tensorgrove.envs._batch._forwarding import Values
from tensorgrove.envs._batch._pools import Settings
from tensorgrove.envs._batch._pools import WorkerError as WorkerError
from tensorgrove.envs._hooks import _Hidden
from tensorgrove.envs._serialization import ByValue
from tensorgrove.envs.batched_envs import BatchedEnvBase as BatchedEnvBase
from tensorgrove.envs.batched_envs import ParallelEnv as ParallelEnv
from tensorgrove.envs.batched_envs import SerialEnv as SerialEnv
from tensorgrove.envs.batched_envs import ThreadedEnv as ThreadedEnv
from tensorgrove.envs.common import EnvBase as EnvBase
from tensorgrove.envs.env_creator import EnvCreator as EnvCreator
from tensorgrove.envs.env_creator import env_creator as env_creator
from tensorgrove.envs.gym_like import BaseInfoDictReader as BaseInfoDictReader
from tensorgrove.envs.gym_like import default_info_dict_reader as default_info_dict_reader
from tensorgrove.envs.libs.brax import BraxEnv as BraxEnv
from tensorgrove.envs.libs.brax import BraxWrapper as BraxWrapper
from tensorgrove.envs.libs.dm_control import DMControlEnv as DMControlEnv
from tensorgrove.envs.libs.dm_control import DMControlWrapper as DMControlWrapper
from tensorgrove.envs.libs.envpool import MultiThreadedEnv as MultiThreadedEnv
from tensorgrove.envs.libs.envpool import MultiThreadedEnvWrapper as MultiThreadedEnvWrapper
from tensorgrove.envs.libs.genesis import GenesisEnv as GenesisEnv
from tensorgrove.envs.libs.genesis import GenesisWrapper as GenesisWrapper
from tensorgrove.envs.libs.gym import GymEnv as GymEnv
from tensorgrove.envs.libs.gym import GymWrapper as GymWrapper
from tensorgrove.envs.libs.gym import gym_backend as gym_backend
from tensorgrove.envs.libs.gym import register_gym_spec_conversion as register_gym_spec_conversion
from tensorgrove.envs.libs.gym import set_gym_backend as set_gym_backend
from tensorgrove.envs.libs.isaac_lab import IsaacLabWrapper as IsaacLabWrapper
from tensorgrove.envs.libs.isaacgym import IsaacGymEnv as IsaacGymEnv
from tensorgrove.envs.libs.isaacgym import IsaacGymWrapper as IsaacGymWrapper
from tensorgrove.envs.libs.jumanji import JumanjiEnv as JumanjiEnv
from tensorgrove.envs.libs.jumanji import JumanjiWrapper as JumanjiWrapper
from tensorgrove.envs.libs.meltingpot import MeltingpotEnv as MeltingpotEnv
from tensorgrove.envs.libs.meltingpot import MeltingpotWrapper as MeltingpotWrapper
from tensorgrove.envs.libs.openspiel import OpenSpielEnv as OpenSpielEnv
from tensorgrove.envs.libs.openspiel import OpenSpielWrapper as OpenSpielWrapper
from tensorgrove.envs.libs.pettingzoo import PettingZooEnv as PettingZooEnv
from tensorgrove.envs.libs.pettingzoo import PettingZooWrapper as PettingZooWrapper
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv as SafetyGymnasiumEnv
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumWrapper as SafetyGymnasiumWrapper
from tensorgrove.envs.libs.smacv2 import SMACv2Env as SMACv2Env
from tensorgrove.envs.libs.smacv2 import SMACv2Wrapper as SMACv2Wrapper
from tensorgrove.envs.libs.vmas import VmasEnv as VmasEnv
from tensorgrove.envs.libs.vmas import VmasWrapper as VmasWrapper
from tensorgrove.envs.native import NativeEnv as NativeEnv
from tensorgrove.envs.transforms import *
from tensorgrove.envs.utils import *
from tensorgrove.specs import *

publish_all(__name__, ByValue, Settings, Values, _Hidden)
