"""Simulators, spaces and checks for the Gymnasium adapter."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from support.envs import box
from tensorgrove.envs import check_env_specs

SPACES = {
    "scalar": box(),
    "integers": box(2, 3, dtype=np.int16),
    "double": spaces.Box(-np.inf, np.inf, (2,), np.float64),
    "offset": spaces.Discrete(3, start=-1),
    "one option": spaces.Discrete(1),
    "multi": spaces.MultiDiscrete([2, 5], start=[1, -2], dtype=np.int8),
    "multi equal": spaces.MultiDiscrete([[3, 3], [3, 3]]),
    "multi grid": spaces.MultiDiscrete([[2, 3], [4, 5]]),
    "binary": spaces.MultiBinary([2, 2]),
    "text": spaces.Text(4),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
    "tuple of choices": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4, start=3)]),
    "tuple of boxes": spaces.Tuple([box(2), spaces.Box(20, 30, (2,))]),
    "mixed tuple": spaces.Tuple([box(2), spaces.Discrete(3), spaces.Dict(x=box(1))]),
    "dict": spaces.Dict(arm=spaces.Dict(angle=box(2), grip=spaces.Discrete(2))),
}


class Countdown(gymnasium.Env):
    """Observes and earns its time, beside a random number, and ends after `length` steps."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {"time": 0, "first": True}

    def step(self, action):
        self.time += 1
        left = self.length - self.time
        info = {"time": self.time, "note": f"{left} left", "deep": {"left": np.array([left, 0])}}
        return self._observe(), self.time, left == 0, False, info

    def _observe(self):
        return np.array([self.time, self.np_random.random()], np.float32)


def assert_rows_equal_singles(env, make_single, steps=45):
    """Replays each row of a seeded rollout in `make_single(row)`, and closes `env`."""
    check_env_specs(env)
    env.set_seed(5)
    torch.manual_seed(5)
    data = env.rollout(steps, break_when_any_done=False)
    env.close()
    for position, row in enumerate(data):
        assert row["next", "done"][:-1].any()
        single = make_single(position)
        single.set_seed(5 + position)
        expected = single.rollout(steps, actions=row["action"], break_when_any_done=False)
        assert (row == expected).all()
        for key, value in expected.items(True, True):
            assert (row[key].shape, row[key].dtype) == (value.shape, value.dtype)
