"""Rollouts with the policy in the workers. tests/cluster compares actors with these."""

import functools
import os

import pytest
import torch

from support.batches import Member, Trail, assert_same, members, pids
from support.envs import ints
from tensorgrove.envs import (
    ExplorationType,
    GymEnv,
    StepCounter,
    TransformedEnv,
    WorkerError,
    exploration_type,
    set_exploration_type,
)
from tensorgrove.nn import TensorDictModule


def doubling():
    policy = TensorDictModule(torch.nn.Linear(1, 1, bias=False), ["time"], ["action"])
    torch.nn.init.constant_(policy.module.weight, 2)
    return policy


@pytest.mark.parametrize("set_truncated", [False, True])
def test_it_equals_a_rollout_that_resets(batch, set_truncated):
    env = batch(3, lambda: GymEnv("Pendulum-v1", max_episode_steps=7))
    policy = TensorDictModule(lambda seen: seen[..., :1] * 2, ["observation"], ["action"])
    env.set_seed(1)
    expected = env.rollout(20, policy, break_when_any_done=False, set_truncated=set_truncated)
    env.set_seed(1)
    data = env.rollout_in_workers(20, policy, set_truncated=set_truncated)
    assert_same(data, expected)
    assert data.names == expected.names


def test_workers_get_the_present_weights_and_go_on_where_they_stopped(batch):
    env, policy = batch(*members(2, 3, 9)), doubling()
    first = env.rollout_in_workers(3, policy)
    assert ints(first["action"]) == [[0, 2, 0], [0, 2, 4], [0, 2, 4]]
    assert not first.requires_grad
    policy.module.weight.data.fill_(10)
    start = env.step_mdp(first[:, -1])
    second = env.rollout_in_workers(2, policy, auto_reset=False, tensordict=start)
    assert ints(second["action"]) == [[10, 0], [0, 10], [30, 40]]
    assert ints(env.rollout(2)["next", "time"]) == [[1, 2]] * 3


def test_steps_here_and_rollouts_there_can_alternate(batch):
    env = batch(3, lambda: GymEnv("Pendulum-v1", max_episode_steps=4))
    policy = TensorDictModule(lambda seen: seen[..., :1], ["observation"], ["action"])
    here = functools.partial(env.rollout, break_when_any_done=False)
    env.set_seed(1)
    expected = here(12, policy)
    env.set_seed(1)
    start = env.reset()
    for at, run in enumerate([here, env.rollout_in_workers] * 2):
        data = run(3, policy, auto_reset=False, tensordict=start)
        assert_same(data, expected[:, 3 * at : 3 * at + 3])
        start = env.step_mdp(data[:, -1])


def test_the_policy_runs_beside_its_environments_in_the_callers_mode(batch):
    def policy(td):
        seen = torch.tensor([os.getpid(), exploration_type() == ExplorationType.MEAN])
        return td.update({"action": td["time"], "seen": seen.expand(len(td), 2)})

    env = batch(3, Member)
    with set_exploration_type(ExplorationType.MEAN):
        assert env.rollout_in_workers(1, policy)["seen"].tolist() == [[[p, 1]] for p in pids(env)]
    assert not env.rollout_in_workers(1, policy)["seen"][..., 1].any()


def test_members_may_differ_in_shape(batch):
    env = batch(3, [functools.partial(Trail, pace) for pace in (1, 2, 0)])
    data = env.rollout_in_workers(2)
    assert data.batch_size == (3, 2)
    sizes = [[len(data[row, step]["next", "trail"]) for step in range(2)] for row in range(3)]
    assert sizes == [[2, 3], [3, 5], [1, 1]]


def test_mistakes_are_errors_and_leave_it_usable(batch):
    env = batch(3, Member)
    with pytest.raises((KeyError, WorkerError), match="absent"):
        env.rollout_in_workers(2, lambda td: td["absent"])
    with pytest.raises(RuntimeError, match="number of environments, 3"):
        env.rollout_in_workers(2, auto_reset=False, tensordict=env.reset()[:2])
    with pytest.raises(AttributeError, match="would skip the transforms"):
        TransformedEnv(env, StepCounter()).rollout_in_workers(2)
    assert ints(env.rollout_in_workers(2)["next", "time"]) == [[1, 2]] * 3
