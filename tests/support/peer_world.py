"""The environment of the transforms' tests, built on TorchRL."""

import types

import tensordict
import torchrl.data
import torchrl.envs

from support.transforms import Dynamics


class PeerWorld(Dynamics, torchrl.envs.EnvBase):
    library = types.SimpleNamespace(**{**vars(torchrl.data), **vars(torchrl.envs)})
    container_class = tensordict.TensorDict
