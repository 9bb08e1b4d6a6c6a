"""One adapter for each simulator. None imports its simulator until an environment is made."""

from tensorgrove._base._publish import publish
from tensorgrove.envs._adapters._ports import Choices, Input, Item, Output, Ports
from tensorgrove.envs._adapters._spaces import SpaceSpec
from tensorgrove.envs.libs._genesis_tasks import Arm, ArmAndCube, Push
from tensorgrove.envs.libs._groups import Groups
from tensorgrove.envs.libs._gym_backend import CopyEnding, _RepeatAction
from tensorgrove.envs.libs._gym_export import _copy_of_gym_env, make_gym_env
from tensorgrove.envs.libs._isaac_lab_camera import Camera
from tensorgrove.envs.libs._pettingzoo_spaces import _one_hot
from tensorgrove.envs.libs._subprocess.isaacgym_driver import IsaacGymDriver
from tensorgrove.envs.libs._subprocess.safety_driver import SafetyDriver
from tensorgrove.envs.libs._subprocess.smac_driver import SmacDriver

# The private names that a pickled adapter can hold.
publish(__name__, Choices, Input, Item, Output, Ports, SpaceSpec, Groups, CopyEnding, _RepeatAction)
publish(__name__, Arm, ArmAndCube, Push, Camera, IsaacGymDriver, SafetyDriver, SmacDriver, _one_hot)
publish(__name__, make_gym_env, _copy_of_gym_env)
