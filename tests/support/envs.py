"""Small environments with known trajectories."""

import gymnasium
import numpy as np
import torch

from tensorgrove import TensorDict
from tensorgrove.envs import Bounded, Composite, EnvBase, Unbounded


class Clocks(EnvBase):
    """Row `i` counts its steps, always in one buffer, and ends after `lengths[i]` of them."""

    def __init__(self, lengths, **options):
        lengths = torch.tensor(lengths)
        super().__init__(batch_size=lengths.shape, **options)
        self.lengths = lengths.unsqueeze(-1)
        self.time = torch.zeros(self.lengths.shape)
        self.observation_spec = Composite(time=Unbounded(self.time.shape), shape=self.batch_size)
        self.action_spec = Bounded(-1, 1, self.time.shape)

    def _reset(self, tensordict, **kwargs):
        self.reset_keywords = kwargs
        mask = None if tensordict is None else tensordict.get("_reset")
        self.time.zero_() if mask is None else self.time.masked_fill_(mask, 0)
        return TensorDict(time=self.time, batch_size=self.batch_size)

    def _step(self, tensordict):
        self.time += 1
        flags = {"terminated": self.time >= self.lengths}
        return TensorDict(
            {"time": self.time, "reward": tensordict["action"], **flags}, self.batch_size
        )

    def _set_seed(self, seed):
        self.seed = seed


class Echo(gymnasium.Env):
    """Observes its last action, in the same space, and keeps every action in `seen`."""

    def __init__(self, space, observe=lambda action: action, reward=1.0, info=lambda step: {}):
        self.action_space = self.observation_space = space
        self.observe, self.reward, self.info = observe, reward, info
        self.seen = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.options = options
        return self.observation_space.sample(), {}

    def step(self, action):
        self.seen.append(action)
        return self.observe(action), self.reward, False, False, self.info(len(self.seen))


def box(*shape, dtype=np.float32):
    return gymnasium.spaces.Box(-9, 9, shape, dtype)


def ints(tensor):
    return tensor.squeeze(-1).long().tolist()
