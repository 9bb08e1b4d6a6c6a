"""The mask "_step" in batched environments that users write."""

import pytest
import torch

from support.envs import Clocks, ints
from tensorgrove.envs import (
    Compose,
    FrameSkipTransform,
    NoopResetEnv,
    ObservationNorm,
    SerialEnv,
    StepCounter,
    TransformedEnv,
)


class PausingClocks(Clocks):
    def _step(self, tensordict):
        self.time -= 1 - tensordict.get("_step", torch.tensor(True)).float().unsqueeze(-1)
        return super()._step(tensordict)


class BlinkingClocks(Clocks):
    """A row that moves on past its end is no longer done."""

    def _step(self, tensordict):
        return super()._step(tensordict).set("terminated", self.time == self.lengths)


def step_rows(env, td, *rows):
    masked = td.clone().set("_step", torch.tensor(rows).bool())
    return env.step(masked.set("action", torch.ones(*env.batch_size, 1)))


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TransformedEnv(env, StepCounter())])
def test_a_running_row_cannot_be_left_out_if_all_rows_move(wrap):
    clocks = Clocks([5, 5])
    env = wrap(clocks)
    with pytest.raises(RuntimeError, match=r"not done, but Clocks moves all.*_skips_rows"):
        step_rows(env, env.reset(), 1, 0)
    assert ints(clocks.time) == [0, 0]
    assert ints(step_rows(env, env.reset(), 1, 1)["next", "time"]) == [1, 1]


def test_a_class_may_say_that_it_skips_rows():
    env = type("Forwarding", (Clocks,), {"_skips_rows": True})([5, 5])
    assert ints(step_rows(env, env.reset(), 1, 0)["next", "reward"]) == [1, 0]


def test_a_running_row_cannot_be_left_out_within_a_member_of_a_batch():
    env = SerialEnv(2, lambda: Clocks([5, 5]))
    assert ints(step_rows(env, env.reset(), [1, 1], [0, 0])["next", "time"]) == [[1, 1], [0, 0]]
    with pytest.raises(RuntimeError, match="moves all its rows"):
        step_rows(env, env.reset(), [1, 1], [1, 0])


def test_a_skipped_row_stands_still_in_the_transforms_too():
    env = TransformedEnv(PausingClocks([5, 5]), StepCounter())
    first = step_rows(env, env.reset(), 1, 0)
    assert ints(first["next", "reward"]) == [1, 0]
    after = step_rows(env, env.step_mdp(first), 1, 1)["next"]
    assert ints(after["time"]) == ints(after["step_count"]) == [2, 1]


@pytest.mark.parametrize("skip", [1, 3])
def test_a_finished_row_may_be_left_out_until_it_is_reset(skip):
    env = TransformedEnv(BlinkingClocks([2, 7]), Compose(FrameSkipTransform(skip), StepCounter()))
    data = env.rollout(9, break_when_all_done=True)
    assert ints(data["next", "time"][:, -1]) == [2, 7]
    with pytest.raises(RuntimeError, match="moves all its rows"):
        step_rows(env, env.reset(), 0, 1)


def test_a_finished_row_that_is_left_out_keeps_its_outcome_and_gets_no_reward():
    env = TransformedEnv(
        BlinkingClocks([1, 9]), Compose(ObservationNorm(0, 2, ["time"]), StepCounter())
    )
    after = step_rows(env, env.step_mdp(step_rows(env, env.reset(), 1, 1)), 0, 1)["next"]
    assert (ints(after["time"]), ints(after["step_count"])) == ([2, 4], [1, 2])
    assert (ints(after["reward"]), ints(after["done"])) == ([0, 1], [1, 0])


def test_a_reset_of_other_rows_leaves_a_finished_row_finished():
    env = BlinkingClocks([1, 9])
    td = env.step_mdp(step_rows(env, env.reset(), 1, 1))
    td = env.step_mdp(step_rows(env, td, 0, 1))
    td = env.reset(td.set("_reset", torch.tensor([[False], [True]])))
    td = env.step_mdp(step_rows(env, td, 0, 1))
    assert ints(td["time"])[1] == 1
    td = env.reset(td.set("_reset", torch.tensor([[True], [False]])))
    with pytest.raises(RuntimeError, match="moves all its rows"):
        step_rows(env, td, 0, 1)


def test_noops_for_some_rows_need_an_environment_that_can_leave_out_the_others():
    def times(cls):
        env = TransformedEnv(cls([3, 9]), NoopResetEnv(1, random=False))
        return ints(env.rollout(4, break_when_any_done=False)["time"])

    assert times(PausingClocks) == [[1, 2, 1, 2], [1, 2, 3, 4]]
    with pytest.raises(RuntimeError, match="moves all its rows"):
        times(Clocks)
