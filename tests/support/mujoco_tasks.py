"""Plays a MuJoCo task in an adapter and in its own simulator, to compare the two."""

import numpy
import torch

import tensorgrove
from support.switches import direct_route


def seeded_rollout(env, steps, seed=0):
    env.set_seed(seed)
    torch.default_generator.manual_seed(seed)
    return env.rollout(steps, break_when_any_done=False)


def assert_same_bits(ours, expected):
    assert set(ours.keys(True, True)) == set(expected.keys(True, True))
    for key, value in expected.items(True, True):
        assert ours[key].dtype == value.dtype, key
        assert ours[key].numpy().tobytes() == value.numpy().tobytes(), key


def assert_routes_agree(env, steps):
    """Returns how many steps were compiled, of a rollout that equals one in Python."""
    before = env._compiled_steps
    with direct_route(False):
        expected = seeded_rollout(env, steps)
    assert env._compiled_steps == before
    assert_same_bits(seeded_rollout(env, steps), expected)
    return env._compiled_steps - before


def play(env, action):
    return env.step(tensorgrove.TensorDict(action=torch.as_tensor(numpy.array(action))))["next"]
