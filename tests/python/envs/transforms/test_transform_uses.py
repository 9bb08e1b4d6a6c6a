"""Transforms on their own, on nested tensordicts, and beside inverses that drop or add entries."""

import pickle

import pytest
import torch

from support.envs import Clocks, ints
from support.transforms import COLUMN, OBS, World, play
from tensorgrove import TensorDict, envs
from tensorgrove.envs import Compose, Transform, TransformedEnv, Unbounded, check_env_specs


def test_a_transform_takes_tensors_in_place_of_a_tensordict():
    norm = envs.ObservationNorm(1.0, 2.0, ["x"], ["y"], ["raw"], ["scaled"])
    assert norm(torch.tensor([3.0])).tolist() == [7]
    assert norm(x=torch.tensor([3.0])).tolist() == [7]
    assert norm.inv(scaled=torch.tensor([7.0])).tolist() == [3]


@pytest.mark.one_route
def test_a_transform_runs_within_a_compiled_function():
    chain = Compose(envs.SignTransform(["x"]), envs.RenameTransform(["x"], ["y"]))
    compiled = torch.compile(lambda td: chain(td)["y"] * 2, backend="eager")
    assert compiled(TensorDict(x=torch.tensor([-3.0, 5.0]))).tolist() == [-2, 2]


@pytest.mark.parametrize(
    ("transform", "batch_size"),
    [
        (envs.UnsqueezeTransform(-2, in_keys=["part"]), (2, 3, 1, 1)),
        (envs.SqueezeTransform(-1, in_keys=["part"]), (2, 3)),
        (envs.FlattenObservation(-2, -1, ["part"]), (2, 3)),
    ],
)
def test_reshaping_acts_on_the_batch_size_of_a_nested_tensordict(transform, batch_size):
    values = torch.arange(24).view(2, 3, 1, 4)
    part = transform(TensorDict(part=TensorDict(x=values, batch_size=[2, 3, 1]), batch_size=2))
    assert part["part"].batch_size == batch_size
    assert part["part", "x"].equal(values.view(*batch_size, 4))


def test_the_specs_of_a_reshaped_tensordict_describe_it():
    env = TransformedEnv(World([3, 4], [COLUMN]), envs.UnsqueezeTransform(-1, in_keys=["nested"]))
    check_env_specs(env)
    assert env.observation_spec["nested"].shape == env.reset()["nested"].shape == (2, 1)


def test_counters_run_without_an_environment():
    chain = Compose(envs.StepCounter(2), envs.InitTracker())
    state = chain._reset(TensorDict(batch_size=2), TensorDict(batch_size=2))
    assert ints(state["is_init"]) == [1, 1]
    for _ in range(2):
        state = chain._step(state, TensorDict(batch_size=2))
    assert ints(state["truncated"]) == ints(state["done"]) == [1, 1]
    state.update({"_reset": torch.tensor([True, False]), "episode_reward": torch.ones(2, 1)})
    fresh = Compose(envs.StepCounter(), envs.RewardSum())._reset(state, state.empty())
    assert (ints(fresh["step_count"]), ints(fresh["episode_reward"])) == ([0, 2], [0, 1])


@pytest.mark.parametrize("kind", [envs.StepCounter, envs.InitTracker, envs.EndOfLifeTransform])
def test_data_with_no_outcomes_is_refused_and_left_alone(kind):
    sample = TensorDict(x=torch.ones(3), batch_size=3)
    with pytest.raises(NotImplementedError, match=f'{kind.__name__}.*"next"'):
        kind()(sample)
    assert list(sample.keys()) == ["x"]


def test_frames_warn_when_they_have_to_guess_which_dimension_is_time():
    steps = play(World())
    steps.names = None
    with pytest.warns(UserWarning, match='"time"'):
        envs.CatFrames(2, -1, OBS)(steps)


def test_statistics_take_dimensions_from_either_end():
    def norm():
        return TransformedEnv(World(9, ["planes"]), envs.ObservationNorm(in_keys=["planes"]))

    mixed, plain = norm(), norm()
    for env, dims in ((mixed, [-4, -1]), (plain, [0, 3])):
        torch.manual_seed(0)
        env.transform.init_stats(12, dims, cat_dim=0, keep_dims=[-1])
    assert mixed.transform.loc.equal(plain.transform.loc)
    wrong = norm()
    with pytest.raises(ValueError, match="cat_dim"):
        wrong.transform.init_stats(12, [-3, -1], cat_dim=0)


class Tally(Transform):
    """Counts steps in an entry of the state."""

    def _reset(self, tensordict, tensordict_reset):
        return tensordict_reset.set("tally", torch.zeros(1))

    def _step(self, tensordict, next_tensordict):
        return next_tensordict.set("tally", tensordict.get("tally", 0) + torch.ones(1))

    def transform_observation_spec(self, spec):
        return spec.set("tally", Unbounded(1))

    transform_state_spec = transform_observation_spec


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("kind", "key"),
    [(Tally, "tally"), (envs.RewardSum, "episode_reward"), (envs.StepCounter, "step_count")],
)
def test_a_transform_gets_its_state_back_though_an_inverse_drops_it(kind, key, order):
    chain = Compose(*[kind(), envs.ExcludeTransform(key, inverse=True)][::order])
    steps = TransformedEnv(envs.GymEnv("CartPole-v1"), chain).rollout(5)
    assert ints(steps["next", key]) == [1, 2, 3, 4, 5]


def test_what_an_inverse_puts_under_next_outlives_a_primer():
    class Recurrent(Transform):
        def _inv_call(self, tensordict):
            return tensordict.set(("next", "memory"), tensordict["memory"] + 2)

    env = TransformedEnv(
        Clocks(3), Compose(envs.TensorDictPrimer(memory=Unbounded(1)), Recurrent())
    )
    assert ints(env.rollout(3)["next", "memory"]) == [2, 4, 6]


def test_an_inv_that_makes_no_copy_adds_to_the_step():
    class Noting(Transform):
        def inv(self, tensordict):
            return tensordict.set("played", tensordict["action"])

    steps = TransformedEnv(Clocks(3), Noting()).rollout(3)
    assert steps["played"].equal(steps["action"])
    assert "played" not in TransformedEnv(Clocks(3), Compose(Noting())).rollout(3)


def test_without_cached_specs_they_follow_any_attribute():
    class Optional(Transform):
        is_on = False

        def transform_observation_spec(self, spec):
            return spec.set("extra", Unbounded(1)) if self.is_on else spec

    env = TransformedEnv(Clocks(3), Optional(), cache_specs=False)
    assert "extra" not in env.observation_keys
    env.transform.is_on = True
    assert "extra" in env.observation_keys


def test_a_transform_may_have_an_attribute_called_modules():
    transform = Transform()
    transform.modules = []
    assert len(pickle.loads(pickle.dumps(TransformedEnv(Clocks(3), transform))).rollout(3)) == 3


def test_inferred_settings_give_way_to_assigned_ones():
    env = TransformedEnv(World(groups={("red",): 0, ("blue",): 0}, keys=()), envs.RewardSum())
    assert env.transform.reset_keys == [(key[0], "_reset") for key in env.transform.in_keys]
    env.transform.reset_keys = ["_reset"]
    assert env.transform.reset_keys == ["_reset"]
    with pytest.raises(ValueError, match="reset_keys"):
        env.reset()


def test_a_primer_gives_its_default_to_an_entry_that_is_added_later():
    primer = envs.TensorDictPrimer(a=Unbounded(1), default_value=3)
    primer.primers["b"] = Unbounded(1)
    start = TransformedEnv(Clocks(3), primer).reset()
    assert start["a"] == start["b"] == 3


def test_a_compose_outside_any_environment_can_run_one_that_is_in_use():
    env = TransformedEnv(Clocks(3), used := Compose(envs.SignTransform(["time"])))
    outer = Compose(lambda td: td, used)
    assert outer(TensorDict(time=torch.tensor(5.0)))["time"] == 1
    other = TransformedEnv(Clocks(3))
    with pytest.raises(AttributeError, match="clone"):
        TransformedEnv(Clocks(3), outer)
    with pytest.raises(AttributeError, match="clone"):
        other.insert_transform(0, outer)
    assert len(other.transform) == 0
    assert used.container is used[0].container is env
