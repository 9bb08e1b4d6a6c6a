import functools

import gym
import gymnasium
import pytest
import torch

from support.gym import Countdown, assert_rows_equal_singles
from support.processes import run_code
from tensorgrove.envs import GymEnv, GymWrapper, check_env_specs
from tensorgrove.envs.libs.gym import gym_backend, set_gym_backend


class OldCountdown(Countdown, gym.Env):
    observation_space = gym.spaces.Box(0, 9, (2,))
    action_space = gym.spaces.Discrete(2)


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_an_environment_of_gym_runs_as_its_successor_does(name):
    runs = []
    for env in (GymWrapper(gym.make(name)), GymEnv(name, backend="gym"), GymEnv(name)):
        check_env_specs(env)
        env.set_seed(1)
        torch.manual_seed(1)
        runs.append(env.rollout(30, break_when_any_done=False))
    for run in runs[:2]:
        assert (run == runs[2]).all()


@pytest.mark.parametrize("vectorization", ["sync", "async"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_each_row_equals_a_single_seeded_environment(name, vectorization):
    make = functools.partial(GymEnv, name, backend="gym", frame_skip=2)
    env = make(num_envs=3, vectorization_mode=vectorization)
    assert isinstance(env.unwrapped, gym.vector.VectorEnv)
    assert_rows_equal_singles(env, lambda _: make())


def test_infos_are_those_of_each_member_and_running_rows_are_reset_only_together():
    members = [functools.partial(OldCountdown, length) for length in (2, 3)]
    env = GymWrapper(gym.vector.SyncVectorEnv(members)).auto_register_info_dict()
    td = env.step_mdp(env.rollout(2)[:, -1])
    with pytest.raises(RuntimeError, match=r"cannot reset the rows \[1\]"):
        env.reset(td.set("_reset", torch.tensor([False, True])))
    assert env.reset()["time"].tolist() == [0, 0]
    assert_rows_equal_singles(env, lambda row: GymWrapper(members[row]()).auto_register_info_dict())


@pytest.mark.parametrize("backend", ["gym", gym, lambda: gym])
def test_the_backend_is_a_setting(backend):
    with set_gym_backend(backend):
        assert (gym_backend(), gym_backend("spaces")) == (gym, gym.spaces)
        assert isinstance(GymEnv("CartPole-v1").unwrapped, gym.Env)
        assert isinstance(GymEnv("CartPole-v1", backend=gymnasium).unwrapped, gymnasium.Env)
    assert set_gym_backend(backend)(gym_backend)() is gym
    assert gym_backend() is gymnasium
    with set_gym_backend("gymnasium"):
        set_gym_backend(backend).set()
        assert gym_backend() is gym


def test_a_bad_backend_changes_nothing():
    with pytest.raises(TypeError, match="a backend is a module"):
        set_gym_backend("math").set()
    with pytest.raises(ImportError, match="no_such_gym"):
        set_gym_backend("no_such_gym").set()
    assert gym_backend() is gymnasium


@pytest.mark.one_route
def test_gym_is_imported_only_when_asked_for():
    script = """
import sys
from tensorgrove.envs import GymEnv
from tensorgrove.envs.libs.gym import set_gym_backend
from tensorgrove.envs.utils import get_available_libraries
set_gym_backend("gym")
assert get_available_libraries()["gym"] and not {"gym", "gymnasium"} & set(sys.modules)
GymEnv("CartPole-v1", num_envs=2, vectorization_mode="sync").rollout(2)
assert "gym" not in sys.modules
"""
    run_code(script)
