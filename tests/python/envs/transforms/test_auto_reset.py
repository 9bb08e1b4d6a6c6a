"""Environments that start the next episode within the step that ends one."""

import copy
import math

import pytest
import torch

from support.envs import Clocks, ints
from tensorgrove import TensorDict
from tensorgrove.envs import (
    AutoResetEnv,
    AutoResetTransform,
    Binary,
    Composite,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    Unbounded,
)


class Wrapping(Clocks):
    """Clocks that go back to 10 by themselves, where a reset gives 0."""

    def _step(self, tensordict):
        outcome = super()._step(tensordict)
        outcome["terminated"] = self.time % 10 >= self.lengths
        self.time.masked_fill_(outcome["terminated"], 10)
        return outcome


class Teams(Clocks):
    """The first of two agents ends at each step. The time belongs to neither."""

    def __init__(self):
        super().__init__(9)
        self.observation_spec["team"] = Composite(id=Unbounded(2, dtype=torch.int64), shape=(2,))
        self.done_spec = Composite(
            team=Composite(done=Binary(1, (2, 1), dtype=torch.bool), shape=[2])
        )

    def _team(self, *done):
        return TensorDict(id=[7, 8], done=torch.tensor(done).view(2, 1), batch_size=[2])

    def _reset(self, tensordict):
        return super()._reset(tensordict).set("team", self._team(False, False))

    def _step(self, tensordict):
        return super()._step(tensordict).exclude("terminated").set("team", self._team(True, False))


def run(env, steps):
    torch.manual_seed(0)
    return env.rollout(steps, break_when_any_done=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Wrapping([2, 3], auto_reset=True),
        lambda: SerialEnv(
            2, Wrapping, create_env_kwargs=[{"lengths": n, "auto_reset": True} for n in (2, 3)]
        ),
    ],
)
def test_the_first_observation_moves_to_the_next_step(make):
    data = run(make(), 5)
    assert ints(data["time"]) == [[0, 1, 10, 11, 10], [0, 1, 2, 10, 11]]
    assert torch.equal(data["next", "time"].isnan(), data["next", "done"])
    assert ints(data["next", "done"]) == [[0, 1, 0, 1, 0], [0, 0, 1, 0, 0]]
    assert not data["done"].any()
    assert not data["next", "reward"].isnan().any()


def test_placeholders_can_be_chosen_or_declined():
    assert ints(run(Wrapping(2, auto_reset=True, auto_reset_replace=False), 2)["next", "time"]) == [
        1,
        10,
    ]
    env = AutoResetEnv(Wrapping(2), AutoResetTransform(fill_float=math.inf))
    assert run(env, 2)["next", "time"].flatten().tolist() == [1, math.inf]


def test_later_transforms_are_reset():
    appended = Wrapping(2, auto_reset=True).append_transform(StepCounter())
    for env in (appended, TransformedEnv(Wrapping(2, auto_reset=True), StepCounter())):
        data = run(env, 4)
        assert ints(data["step_count"]) == [0, 1, 0, 1]
        assert ints(data["time"]) == [0, 1, 10, 11]
    with pytest.raises(RuntimeError, match="first"):
        appended.insert_transform(0, StepCounter())


def test_a_row_that_has_not_ended_is_really_reset():
    env = TransformedEnv(Wrapping([2, 9], auto_reset=True), StepCounter(2))
    assert ints(run(env, 3)["time"]) == [[0, 1, 0], [0, 1, 0]]
    env = Wrapping(1, auto_reset=True)
    env.rand_step(env.reset())
    assert env.reset()["time"].item() == 0


def test_a_copy_remembers_the_episode_that_has_begun():
    env = Wrapping(1, auto_reset=True)
    ended = env.step_mdp(env.rand_step(env.reset()))
    assert copy.deepcopy(env).maybe_reset(ended)["time"].item() == 10


def test_only_the_agents_that_end_get_placeholders():
    data = run(Teams(auto_reset=True), 3)
    assert data["next", "team", "id"].tolist() == [[-1, 8]] * 3
    assert data["team", "id"].tolist() == [[7, 8]] * 3
    assert ints(data["time"]) == [0, 1, 2]
    assert ints(data["next", "time"]) == [1, 2, 3]
