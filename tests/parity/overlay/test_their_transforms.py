"""TorchRL's transforms, buffers and weight updates on ours. Run with `tensorgrove run`."""

import pickle

import pytest
import torch
import torchrl
from tensordict import TensorDict
from torchrl import data, envs
from torchrl.testing.mocking_classes import CountingEnv, StateLessCountingEnv
from torchrl.weight_update.weight_sync_schemes import WeightStrategy

import tensorgrove.envs as ours
from support.copies import pickled

pytestmark = pytest.mark.skipif(envs.EnvBase is not ours.EnvBase, reason="needs the full alias")


@pytest.mark.parametrize("out_key", ["observation", "stack"])
@pytest.mark.parametrize("kind", [data.ReplayBuffer, data.TensorDictReplayBuffer])
def test_a_buffer_stacks_frames_as_the_environment_did(kind, out_key):
    frames = envs.CatFrames(3, -1, ["observation"], [out_key])
    env = envs.TransformedEnv(envs.GymEnv("Pendulum-v1", max_episode_steps=6), frames)
    steps = env.rollout(30, break_when_any_done=False).set("row", torch.arange(30))
    transform, sampler = frames.make_rb_transform_and_sampler(64)
    buffer = kind(storage=data.LazyTensorStorage(30), sampler=sampler, transform=transform)
    buffer.extend(steps)
    # On 0.14 the sampler's indices have no row for each stack.
    is_old = kind is data.TensorDictReplayBuffer and torchrl.__version__.startswith("0.14")
    sample = buffer.sample(64, **({"include_info": False} if is_old else {}))
    assert sample.batch_size == (64,)
    assert (sample.select(*steps.keys(True, True)) == steps[sample["row"]]).all()
    assert buffer.storage[:]["observation"].shape == (30, 3)
    assert "stack" not in buffer.storage[:]


def test_a_buffer_of_tensors_takes_functions():
    buffer = data.ReplayBuffer(storage=data.LazyTensorStorage(4), transform=torch.neg)
    buffer.extend(torch.ones(4))
    assert buffer.sample(2).tolist() == [-1, -1]


def test_weight_updates_carry_running_statistics():
    keys = ["x", ("nested", "y.z")]
    source, target = envs.VecNormV2(keys), envs.VecNormV2(keys)
    for value in (1.0, 5.0):
        source(TensorDict(dict.fromkeys(keys, torch.tensor(value))))
    strategy = WeightStrategy(extract_as="tensordict")
    strategy.apply_weights(target, strategy.extract_weights(source))
    assert (target.loc == source.loc).all()
    assert (target.scale == source.scale).all()


@pytest.mark.parametrize("duplicate", [lambda it: it, pickled])
def test_the_environments_of_a_creator_count_trajectories_together(duplicate):
    creator = envs.EnvCreator(lambda: envs.TransformedEnv(CountingEnv(), envs.TrajCounter()))
    first, second = creator(), duplicate(creator)()
    counts = [env.reset()["traj_count"].item() for env in (first, second, first)]
    assert counts == [counts[0], counts[0] + 1, counts[0] + 2]


def test_a_discretizer_records_the_action_that_it_played():
    discretizer = envs.ActionDiscretizer(2, out_action_key="choice")
    steps = envs.GymEnv("Pendulum-v1").append_transform(discretizer).rollout(9)
    assert steps["action"].equal(2.0 * steps["choice"] - 1)


def test_a_chunk_of_actions_stops_row_by_row_in_a_free_batch():
    env = envs.TransformedEnv(StateLessCountingEnv(), envs.MultiAction())
    start = env.reset().expand(3).clone()
    start["max_count"] = torch.tensor([[9], [1], [2]], dtype=torch.int32)
    after = env.step(start.set("action", torch.ones(3, 3, 1, dtype=torch.int32)))["next"]
    assert after["count"].flatten().tolist() == [3, 1, 2]
    assert after["done"].flatten().tolist() == [False, True, True]
    assert after["reward"].shape == (3, 3, 1)


def test_their_switch_keeps_environments_nested():
    inner = envs.TransformedEnv(CountingEnv(), envs.StepCounter())
    with torchrl.set_auto_unwrap_transformed_env(False):
        assert envs.TransformedEnv(inner).base_env is inner
    assert envs.TransformedEnv(inner).base_env is inner.base_env


def test_a_creator_shows_how_many_values_its_norm_has_had():
    keys = ["observation"]
    creator = envs.EnvCreator(lambda: CountingEnv().append_transform(envs.VecNorm(keys, decay=1.0)))
    creator().rollout(1)
    assert creator.state_dict()["_extra_state"]["observation_count"].tolist() == [4]
    creator.load_state_dict(pickle.loads(pickle.dumps(creator.state_dict())))


def test_a_frozen_copy_of_vec_norm_follows_the_original():
    training = envs.GymEnv("Pendulum-v1").append_transform(envs.VecNorm(["observation"]))
    training.rollout(3)
    evaluation = envs.GymEnv("Pendulum-v1").append_transform(training.transform.frozen_copy())
    for steps in (2, 30):
        training.rollout(steps)
        loc, scale = training.transform.loc["observation"], training.transform.scale["observation"]
        evaluation.set_seed(0)
        seen = evaluation.rollout(20)["observation"][0]
        evaluation.set_seed(0)
        torch.testing.assert_close(seen, (evaluation.base_env.reset()["observation"] - loc) / scale)
        assert training.transform.loc["observation"].equal(loc)


def test_their_own_batched_environments_are_trusted_with_a_step_mask():
    class Own(CountingEnv):
        def _step(self, tensordict):
            return super()._step(tensordict)

    def step_first_row(env):
        return env.rand_step(env.reset().set("_step", torch.tensor([True, False])))

    assert step_first_row(CountingEnv(batch_size=[2]))["next"].batch_size == (2,)
    with pytest.raises(RuntimeError, match="Own moves all its rows"):
        step_first_row(Own(batch_size=[2]))
