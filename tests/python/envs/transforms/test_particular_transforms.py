"""What is particular to one built-in transform."""

import pytest
import torch

from support.envs import ints
from support.transforms import (
    AGENTS,
    CASES,
    COLUMN,
    OBS,
    RAMP,
    World,
    assert_same,
    play,
)
from tensorgrove import TensorDict, envs
from tensorgrove.envs import SerialEnv, TransformedEnv

ROWS = [2, 4, 6]


def test_a_limit_truncates_and_an_earlier_end_does_not():
    after = play(CASES["count to a limit"].env([2, 9]), 6)["next"]
    assert ints(after["step_count"]) == [[1, 2, 1, 2, 1, 2], [1, 2, 3, 1, 2, 3]]
    assert ints(after["truncated"]) == [[0] * 6, [0, 0, 1, 0, 0, 1]]
    assert ints(after["terminated"]) == [[0, 1, 0, 1, 0, 1], [0] * 6]


def test_teams_that_end_apart_are_counted_apart():
    transform = envs.Compose(envs.StepCounter(), envs.InitTracker(), envs.RewardSum())
    env = TransformedEnv(World(3, groups={("red",): 1, ("blue",): 0}), transform)
    rollout = play(env, 4)
    assert ints(rollout["red", "step_count"]) == [0, 1, 0, 1]
    assert ints(rollout["blue", "step_count"]) == [0, 1, 2, 3]
    assert ints(rollout["red", "is_init"]) == [1, 0, 1, 0]
    assert ints(rollout["blue", "is_init"]) == [1, 0, 0, 0]
    assert ints(rollout["red", "episode_reward"] == 0) == [1, 0, 1, 0]
    assert ints(rollout["blue", "episode_reward"] == 0) == [1, 0, 0, 0]


def test_a_stored_sum_runs_along_time_and_restarts_with_each_episode():
    assert_same(envs.RewardSum()(play(World(ROWS))), play(CASES["sum"].env(ROWS)))


def test_integers_are_normalised_as_their_floats_would_be():
    cast = envs.DTypeCastTransform(torch.int64, torch.float32)
    env = TransformedEnv(World(keys=["whole"]), cast)
    env.append_transform(CASES["running v2 of integers"].make(envs))
    assert_same(play(CASES["running v2 of integers"].env()), play(env))


def test_pooled_statistics_count_each_observation_once():
    env = TransformedEnv(World(ROWS), envs.VecNorm(OBS, ["normal"], decay=1.0))
    rollout = play(env.append_transform(envs.InitTracker()))
    first = rollout["observation"][rollout["is_init"].squeeze(-1)]
    seen = torch.cat([first, rollout["next", "observation"].flatten(0, 1)])
    torch.testing.assert_close(env.transform[0].loc["observation"], seen.mean(0))
    torch.testing.assert_close(env.transform[0].scale["observation"], seen.std(0, correction=0))


def test_skipping_frames_stops_at_the_end_of_each_row():
    env = TransformedEnv(SerialEnv(2, [lambda: World(2), lambda: World(9)]))
    after = play(env.append_transform(envs.FrameSkipTransform(3)), 1)["next"]
    assert [len(actions) for actions in env.played] == [2, 3]
    for row, length in zip(after, (2, 9), strict=True):
        steps = World(length).rollout(3, actions=env.played[1])["next"]
        torch.testing.assert_close(row["reward"][0], steps["reward"].sum(0))
        torch.testing.assert_close(row["observation"][0], steps["observation"][-1])


def test_skipping_frames_sums_every_reward():
    env = TransformedEnv(World(groups=AGENTS), envs.FrameSkipTransform(2))
    after = play(env, 1)["next"]
    steps = World(groups=AGENTS).rollout(2, actions=env.played)["next"]
    for key in env.reward_keys:
        torch.testing.assert_close(after[key][0], steps[key].sum(0))


@pytest.mark.parametrize("options", [{"random": True}, {"default_value": lambda: torch.rand(3, 2)}])
def test_a_primer_redraws_only_the_rows_that_reset(options):
    primer = envs.TensorDictPrimer(memory=envs.Unbounded((3, 2)), expand_specs=False, **options)
    rollout = play(TransformedEnv(World(ROWS), primer))
    changed = rollout["memory"].diff(dim=1).ne(0).any(-1, keepdim=True)
    assert torch.equal(changed, rollout["next", "done"][:, :-1])


@pytest.mark.parametrize(
    ("shapes", "expands", "expected"),
    [
        ([(16,)], None, [(4, 16)]),
        ([(4, 16), (2,)], None, [(4, 4, 16), (4, 2)]),
        ([(4, 16)], False, [(4, 16)]),
        ([(4, 16)], True, [(4, 4, 16)]),
    ],
)
def test_a_primer_gives_its_entries_the_batch_size(shapes, expands, expected):
    specs = {str(at): envs.Unbounded(shape) for at, shape in enumerate(shapes)}
    primer = envs.TensorDictPrimer(specs, expand_specs=expands)
    env = TransformedEnv(envs.NativeEnv("Pendulum-v1", 4), primer)
    assert [env.reset()[key].shape for key in specs] == expected
    env.check_env_specs()


def test_a_primer_does_not_guess_whether_a_shape_includes_the_batch_size():
    primer = envs.TensorDictPrimer(hidden=envs.Unbounded((4, 16)))
    message = r'\[4, 16\] of "hidden" .* expand_specs=False .* shape \[4, 4, 16\]'
    with pytest.raises(RuntimeError, match=message):
        TransformedEnv(envs.NativeEnv("Pendulum-v1", 4), primer).reset()


def test_a_primer_carries_what_the_policy_writes_until_the_reset():
    def policy(td):
        return td.set("action", torch.zeros(2)).set(("next", "memory"), td["memory"] + 1)

    rollout = CASES["prime with a value"].env(3).rollout(5, policy, break_when_any_done=False)
    assert rollout["memory"][:, 0].tolist() == [2.5, 3.5, 4.5, 2.5, 3.5]


def test_a_lost_life_is_flagged_and_the_episode_goes_on():
    after = play(CASES["lives"].env(5), 6)["next"]
    assert after["lives"].tolist() == [9, 8, 8, 7, 7, 9]
    assert ints(after["end-of-life"]) == [0, 1, 0, 1, 1, 0]
    assert ints(after["done"]) == [0, 0, 0, 0, 1, 0]


def test_permuted_actions_are_put_back_for_the_base():
    env = CASES["permute actions"].env()
    assert env.action_spec.shape == (3, 1, 2)
    assert torch.equal(play(env, 1)["action"][0], env.played[0].permute(2, 0, 1))


def test_bounds_follow_the_values():
    def bounds(transform, key="observation"):
        spec = TransformedEnv(World(keys=[key]), transform).observation_spec[key]
        return spec.low.flatten().tolist(), spec.high.flatten().tolist()

    assert bounds(envs.ObservationNorm(RAMP, -RAMP, OBS)) == ([-1.5, -3, -6], [2.5, 5, 10])
    assert bounds(envs.CatFrames(2, -1, [COLUMN], None, "constant", -7), COLUMN)[0][0] == -7
    assert bounds(envs.ToTensorImage(), "pixels") == ([0] * 144, [1] * 144)


def test_one_side_of_a_reward_can_be_clipped():
    td = TensorDict(reward=torch.tensor([-5.0, 5.0]))
    assert envs.RewardClipping(clamp_max=1.0)(td)["reward"].tolist() == [-5, 1]


def test_a_cast_to_another_device_moves_specs_and_data():
    env = TransformedEnv(World(device="cpu"), envs.DeviceCastTransform("meta"))
    assert env.device == env.observation_spec.device == env.action_spec.device
    assert env.transform(env.base_env.reset())["observation"].is_meta
    assert env.device.type == "meta"
