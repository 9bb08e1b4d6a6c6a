"""The adapters in tests/formats/v1/pickles/adapters.pickle, so never to be changed.

Each is stored in mid-episode, with its latest input.
"""

import functools

import gymnasium
import torch
from gymnasium import spaces

from support.envs import Echo
from support.gym import SPACES, Countdown
from tensorgrove import envs


def vector(mode, **options):
    members = [functools.partial(Countdown, length) for length in (2, 3, 5)]
    return envs.GymWrapper(gymnasium.vector.SyncVectorEnv(members, autoreset_mode=mode), **options)


def echo(space):
    simulator = Echo(space, observe=_same, info=_no_info)
    return envs.GymWrapper(simulator, categorical_action_encoding=True, frame_skip=2)


def _same(action):
    return action


def _no_info(step):
    return {}


MAKERS = {
    "next step": lambda: vector("NextStep"),
    "same step": lambda: vector("SameStep", read_info=False),
    "disabled, with infos": lambda: vector("Disabled").auto_register_info_dict(),
    "numpy": lambda: envs.GymWrapper(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=2)),
    "spaces": lambda: echo(spaces.Dict(text=spaces.Text(4), parts=SPACES["mixed tuple"])),
    "turns": lambda: envs.PettingZooEnv("classic/rps_v2", parallel=False, use_mask=True),
}


def started(name):
    """An environment after two steps, and its next input, whose finished rows are not yet reset."""
    env = MAKERS[name]()
    torch.manual_seed(env.set_seed(0))
    return env, env.step_mdp(env.rollout(2)[..., -1])
