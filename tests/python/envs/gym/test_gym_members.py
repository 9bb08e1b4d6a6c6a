"""What a member of a vector environment returns reaches its row unchanged."""

import contextlib
import copy
import functools

import gym
import gymnasium
import numpy as np
import pytest

from support.gym import Countdown
from tensorgrove.envs import GymEnv, GymWrapper, Unbounded, default_info_dict_reader


class Reusing:
    """Ends after two steps. It writes each observation or info over the last, if told to."""

    def __init__(self, library, reused=(), speed=1):
        self.observation_space = library.spaces.Box(0, 9, (1,))
        self.action_space = library.spaces.Discrete(2)
        self.reused, self.speed = reused, speed
        self.observation, self.info = np.zeros(1, np.float32), {}

    def look(self):
        self.observation[:] = self.info["time"] = self.time * self.speed
        return [
            getattr(self, name) if name in self.reused else getattr(self, name).copy()
            for name in ("observation", "info")
        ]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return tuple(self.look())

    def step(self, action):
        self.time += 1
        observation, info = self.look()
        return observation, 0.0, self.time == 2, False, info


def member(library, *args):
    return type("Member", (Reusing, library.Env), {})(library, *args)


def same_step(library, kind, *args):
    options = {"autoreset_mode": "SameStep"} if library is gymnasium else {}
    members = [functools.partial(member, library, *args)] * 2
    return contextlib.closing(GymWrapper(getattr(library.vector, kind)(members, **options)))


def timed(env):
    return env.set_info_dict_reader(default_info_dict_reader(spec={"time": Unbounded(())}))


def assert_true_endings(env):
    data = timed(env).rollout(4, break_when_any_done=False)
    assert data["next", "observation"][..., 0].tolist() == [[1, 2, 1, 2]] * 2
    assert data["next", "time"].tolist() == [[1, 2, 1, 2]] * 2
    assert data["time"].tolist() == [[0, 1, 0, 1]] * 2


every_library = pytest.mark.parametrize("library", [gymnasium, gym], ids=["gymnasium", "gym"])


@every_library
def test_members_in_this_process_may_reuse_their_memory(library):
    with same_step(library, "SyncVectorEnv", ("observation", "info")) as env:
        members = env.unwrapped.envs
        data = env.rollout(4, break_when_any_done=False)
        assert data["next", "observation"][..., 0].tolist() == [[1, 2, 1, 2]] * 2
        assert_true_endings(env)
        assert env.unwrapped.envs is members
        assert "_add_info" not in vars(env.unwrapped)


@every_library
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_members_made_by_name_may_reuse_their_memory(library, mode, monkeypatch):
    make = functools.partial(member, library, ("observation", "info"))
    spec = library.envs.registration.EnvSpec("Reusing-v0", lambda: make())
    monkeypatch.setitem(library.envs.registry, spec.id, spec)
    env = GymEnv(spec.id, num_envs=2, vectorization_mode=mode, backend=library)
    with contextlib.closing(env):
        assert_true_endings(env)


@every_library
@pytest.mark.parametrize("reused", ["observation", "info"])
def test_an_ending_that_was_overwritten_in_another_process_is_refused(library, reused):
    with (
        same_step(library, "AsyncVectorEnv", (reused,)) as env,
        pytest.raises(RuntimeError, match=f"reuses the memory of its {reused}"),
    ):
        timed(env).rollout(3)


@every_library
def test_an_ending_may_equal_the_next_beginning(library):
    with same_step(library, "AsyncVectorEnv", (), 0) as env:
        data = timed(env).rollout(4, break_when_any_done=False)
    assert data["next", "done"][..., 0].tolist() == [[False, True] * 2] * 2


class Reporting(Countdown):
    def __init__(self, value):
        super().__init__(2)
        self.info = {"value": value, "deep": {"values": np.array([value, value])}}

    def reset(self, **options):
        return super().reset(**options)[0], copy.deepcopy(self.info)

    def step(self, action):
        return *super().step(action)[:4], copy.deepcopy(self.info)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_an_info_is_not_cast_to_the_dtype_of_the_first_row(kind, mode):
    values = [True, 3, 0.5]
    members = [functools.partial(Reporting, value) for value in values]
    env = GymWrapper(getattr(gymnasium.vector, kind)(members, autoreset_mode=mode))
    with contextlib.closing(env.auto_register_info_dict()):
        data = env.rollout(3, break_when_any_done=False)
    for part in (data, data["next"]):
        assert part["value"].T.tolist() == [values] * 3
        assert part["deep", "values"][..., 1].T.tolist() == [values] * 3


def test_an_info_of_gym_keeps_its_fraction():
    members = [functools.partial(member, gym, (), speed) for speed in (1, 0.25)]
    data = timed(GymWrapper(gym.vector.SyncVectorEnv(members))).rollout(2)
    assert data["next", "time"].tolist() == [[1, 2], [0.25, 0.5]]
