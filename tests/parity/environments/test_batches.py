"""Batches of TorchRL 0.15 and of tensorgrove. Run with .peers/torchrl on the path."""

import functools
import inspect

import pytest
import torch
import torchrl.envs

import tensorgrove.envs
from support.peer_checks import assert_same

LIBRARIES = (tensorgrove.envs, torchrl.envs)


def cart_pole(envs):
    return envs.GymEnv("CartPole-v1")


def pendulum(envs):
    return envs.GymEnv("Pendulum-v1", device="cpu", max_episode_steps=7)


def transformed(envs):
    transforms = envs.Compose(envs.StepCounter(15), envs.RewardSum(), envs.InitTracker())
    return envs.TransformedEnv(cart_pole(envs), transforms)


def nested(envs):
    return envs.SerialEnv(2, functools.partial(cart_pole, envs))


def both(member):
    return [envs.SerialEnv(3, functools.partial(member, envs)) for envs in LIBRARIES]


@pytest.mark.parametrize("member", [cart_pole, pendulum, transformed, nested])
@pytest.mark.parametrize("arguments", [{}, {"break_when_any_done": False, "set_truncated": True}])
def test_one_seed_gives_one_random_rollout(member, arguments):
    results = []
    for env in both(member):
        torch.manual_seed(env.set_seed(5))
        results.append(env.rollout(40, **arguments))
    assert_same(*results)


@pytest.mark.parametrize("member", [cart_pole, pendulum, transformed, nested])
def test_specs_and_keys(member):
    ours, theirs = both(member)
    leaves = [
        {key: repr(spec) for key, spec in env.specs.items(True, True)} for env in (ours, theirs)
    ]
    assert leaves[0] == leaves[1]
    for name in ("batch_size", "device", "num_workers", "done_keys", "reset_keys"):
        assert getattr(ours, name) == getattr(theirs, name)


def test_partial_steps_and_resets():
    mask = torch.tensor([True, False, True])
    results = []
    for envs, env in zip(LIBRARIES, both(cart_pole), strict=True):
        torch.manual_seed(env.set_seed(5))
        stepped = env.step(env.rand_action(env.reset()).set("_step", mask)).exclude("_step")
        fresh = env.reset(envs.step_mdp(stepped).set("_reset", ~mask.unsqueeze(-1)))
        results.append([stepped, fresh, env.rollout(200, break_when_all_done=True)])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["SerialEnv", "ParallelEnv", "EnvCreator"])
def test_constructors_take_the_same_arguments(name):
    ours, theirs = (
        inspect.signature(getattr(envs, name).__init__).parameters for envs in LIBRARIES
    )
    for key in ours.keys() & theirs.keys():
        assert (ours[key].kind, ours[key].default) == (theirs[key].kind, theirs[key].default)
    assert list(ours)[:3] == list(theirs)[:3]


def test_every_option_of_a_batch_is_accepted():
    parameters = inspect.signature(torchrl.envs.SerialEnv.__init__).parameters.values()
    options = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    envs = tensorgrove.envs
    env = envs.SerialEnv(2, functools.partial(cart_pole, envs), **options)
    assert env.rollout(3).batch_size == (2, 3)
