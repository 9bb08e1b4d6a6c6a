"""A collector's batches are the pieces of one long rollout, with numbered episodes."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch

from support.bits import assert_same_bits
from support.fast_envs import ENVS, OBS, gym, native, serial, staggered
from support.switches import capturing
from support.transforms import World
from tensorgrove import TensorDict, data, envs, nn
from tensorgrove.collectors import Collector

IDS = ("collector", "traj_ids")


def actor():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), nn.NormalParamExtractor())
    return nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(network, OBS, ["loc", "scale"]),
        nn.ProbabilisticTensorDictModule(
            ["loc", "scale"], ["action"], distribution_class=nn.TanhNormal, return_log_prob=True
        ),
    )


def pendulums():
    return serial(*staggered(lambda steps: gym("Pendulum-v1", steps)))


def transformed():
    stages = envs.Compose(envs.VecNormV2(OBS), envs.RewardSum(), envs.StepCounter(4))
    return envs.TransformedEnv(pendulums(), stages)


def seeded(env):
    env.set_seed(0)
    torch.manual_seed(0)
    return env


def expected_ids(done):
    """New ids go to the rows in order, after each step."""
    rows = done.reshape(-1, done.shape[-1]).tolist()
    now, unused, ids = list(range(len(rows))), len(rows), []
    for flags in zip(*rows, strict=True):
        ids.append(list(now))
        for row in (at for at, flag in enumerate(flags) if flag):
            now[row], unused = unused, unused + 1
    return torch.tensor(ids).T.reshape(done.shape)


def assert_pieces_of_a_rollout(make, policy, steps, batches):
    env = seeded(make())
    collector = Collector(env, policy, frames_per_batch=steps * env.numel())
    # Not cloned, so that a batch which a later one overwrote would show.
    pieces = [collector.next() for _ in range(batches)]
    assert {piece.batch_size for piece in pieces} == {(*env.batch_size, steps)}
    collected = torch.cat(pieces, -1)
    collector.shutdown()

    other = seeded(make())
    with torch.no_grad(), nn.set_interaction_type("random"), capturing(False):
        rollout = other.rollout(steps * batches, policy, break_when_any_done=False)
    other.close()
    assert_same_bits(collected.exclude("collector"), rollout)
    if "done" in rollout["next"]:
        assert collected[IDS].equal(expected_ids(rollout["next", "done"].squeeze(-1)))
    return env


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("name", ENVS)
def test_random_batches_are_pieces_of_one_rollout(name, steps):
    assert_pieces_of_a_rollout(ENVS[name], None, steps, 21 // steps)


POLICIES = {
    "captured": actor,
    "eager module": lambda: nn.TensorDictModule(lambda seen: seen[..., :1].sin(), OBS, ["action"]),
    "function": lambda: lambda td: td.set("action", td["observation"][..., :1].cos()),
}


@pytest.mark.parametrize("steps", [1, 3, 20])
@pytest.mark.parametrize("make", [pendulums, transformed, lambda: native("Pendulum-v1")])
@pytest.mark.parametrize("name", POLICIES)
def test_batches_of_a_policy_are_pieces_of_one_rollout(name, make, steps):
    assert_pieces_of_a_rollout(make, POLICIES[name](), steps, 60 // steps)


@pytest.mark.one_route
def test_short_batches_keep_the_recording_and_the_fast_loop():
    env = assert_pieces_of_a_rollout(lambda: native("Pendulum-v1"), actor(), 1, 50)
    assert (env.why_not_captured(), env._replayed_steps, env._fast_steps) == (None, 47, 49)


def test_changes_between_batches_take_effect():
    policy, env = actor(), transformed()
    collector = Collector(env, policy, frames_per_batch=60, exploration_type="deterministic")
    collector.next()
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.zero_()
    assert not collector.next()["action"].any()
    hook = policy[0].module.register_forward_hook(lambda _, x, y: (y[0] + 1, y[1]))
    assert collector.next()["loc"].eq(1).all()
    hook.remove()
    env.append_transform(envs.RewardScaling(loc=5, scale=0.001))
    batch = collector.next()
    assert batch["next", "reward"].gt(4).all()
    assert not batch["loc"].any()


def test_a_batch_whose_workers_start_anew_is_not_stepped_on_old_memory():
    env = ENVS["parallel"]()
    collector = Collector(env, frames_per_batch=12)
    collector.next()
    env.close()
    collector.reset()
    assert collector.next()["next", "reward"].lt(0).all()
    collector.shutdown()


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda td: module(td)])
def test_the_policy_sees_the_id_that_is_recorded(wrap):
    policy = nn.TensorDictModule(
        lambda ids: (torch.zeros(3, 1), ids.clone()), [IDS], ["action", "seen"]
    )
    collector = Collector(pendulums(), wrap(policy), frames_per_batch=30)
    batches = torch.cat([collector.next(), collector.next()], -1)
    assert batches["seen"].equal(batches[IDS])


def test_counts_are_rounded_up_and_a_loop_goes_on_after_a_break():
    collector = Collector(pendulums(), frames_per_batch=10, total_frames=3e1)
    assert (collector.frames_per_batch, len(collector)) == (12, 3)
    next(iter(collector))
    assert [batch.batch_size for batch in collector] == [(3, 4)] * 2
    assert (collector.frames, collector.next()) == (36, None)


def test_random_frames_have_the_policys_entries_and_fill_one_buffer():
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(100))
    policy = nn.TensorDictModule(
        lambda seen: (torch.full((3, 1), 0.25), seen + 1), OBS, ["action", "extra"]
    )
    collector = Collector(
        pendulums(),
        policy,
        frames_per_batch=6,
        total_frames=18,
        init_random_frames=7,
        replay_buffer=buffer,
    )
    batches = torch.cat([batch.flatten() for batch in collector])
    assert batches["action"].eq(0.25).flatten().tolist() == [False] * 12 + [True] * 6
    assert not batches["extra"][:12].any()
    assert batches["extra"][12:].equal(batches["observation"][12:] + 1)
    assert buffer[:]["action"].equal(batches["action"])


def test_options_that_end_episodes():
    options = {"frames_per_batch": 5, "max_frames_per_traj": 3}
    batch = Collector(gym("Pendulum-v1", 99), **options).next()
    assert batch[IDS].tolist() == [0, 0, 0, 1, 1]
    assert batch["next", "truncated"].flatten().tolist() == [False, False, True, False, False]

    collector = Collector(
        gym("Pendulum-v1", 99), **options, reset_at_each_iter=True, set_truncated=True
    )
    collector.next()
    batch = collector.next()
    assert (batch[IDS].tolist(), batch["step_count"][0]) == ([2, 2, 2, 3, 3], 0)
    assert batch["next", "done"].flatten().tolist() == [False, False, True, False, True]
    assert "collector" not in Collector(World, frames_per_batch=2, track_traj_ids=False).next()


def test_an_error_drops_the_batch_and_starts_new_episodes():
    calls = iter(range(100))

    def policy(td):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return td.set("action", torch.zeros(1))

    env = gym("Pendulum-v1", 99).append_transform(envs.StepCounter())
    collector = Collector(env, policy, frames_per_batch=4)
    collector.next()
    with pytest.raises(KeyboardInterrupt):
        collector.next()
    batch = collector.next()
    assert (collector.frames, batch[IDS].tolist()) == (8, [1] * 4)
    assert batch["step_count"].flatten().tolist() == [0, 1, 2, 3]


def normalised_members():
    members = serial(*[lambda: gym("Pendulum-v1").append_transform(envs.VecNormV2(OBS))] * 2)
    return members.append_transform(envs.VecNormV2(["reward"]))


def test_a_state_dict_restores_counts_weights_and_the_statistics_of_every_layer():
    first = Collector(normalised_members, actor(), frames_per_batch=10, total_frames=30)
    torch.nn.init.constant_(first.policy[0].module[0].bias, 3)
    last_id = first.next()[IDS].max()
    torch.save(first.state_dict(), file := io.BytesIO())
    file.seek(0)

    second = Collector(normalised_members, actor(), frames_per_batch=10, total_frames=30)
    second.load_state_dict(torch.load(file, weights_only=True))
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    assert second.env.base_env.state_dict()["worker1"]
    left = list(second)
    assert len(left) == 2
    assert left[0][IDS].min() > last_id


def test_a_state_dict_that_does_not_fit_changes_nothing():
    collector = Collector(transformed, actor(), frames_per_batch=6)
    collector.next()
    old = copy.deepcopy(collector.state_dict())
    collector.next()
    before = copy.deepcopy(collector.state_dict())
    old["policy_state_dict"]["unknown"] = torch.zeros(1)
    with pytest.raises(RuntimeError, match="unknown"):
        collector.load_state_dict(old)
    with pytest.raises(KeyError, match="frames"):
        collector.load_state_dict({})
    with pytest.raises(ValueError, match="later release"):
        collector.load_state_dict({**before, "version": 2})
    torch.testing.assert_close(collector.state_dict(), before)


@pytest.mark.parametrize("part", ["policy_state_dict", "env_state_dict"])
def test_a_state_dict_that_does_not_fit_leaves_new_normalisers_empty(part):
    def make(*constants):
        norms = envs.VecNorm(["observation"]), envs.ObservationNorm(*constants, in_keys=["reward"])
        env = envs.TransformedEnv(gym("Pendulum-v1", 9), envs.Compose(*norms))
        return Collector(env, actor(), frames_per_batch=6)

    trained, new = make(0.0, 1.0), make()
    trained.next()
    state, before = trained.state_dict(), copy.deepcopy(new.state_dict())
    state[part]["unknown"] = torch.zeros(1)
    with pytest.raises(RuntimeError, match="unknown"):
        new.load_state_dict(state)
    torch.testing.assert_close(new.state_dict(), before)
    new.load_state_dict(trained.state_dict())
    assert len(new.next()) == 6


def test_workers_run_the_policy_and_get_its_weights_on_request():
    makers = [*staggered(lambda steps: gym("Pendulum-v1", steps)), lambda: gym("Pendulum-v1", 99)]
    env = envs.ParallelEnv(4, makers, envs_per_worker=2, mp_start_method="fork")
    policy = actor()
    with Collector(env, policy, frames_per_batch=20, policy_in_workers=True) as collector:
        batches = [collector.next()]
        with torch.no_grad():
            for parameter in policy.parameters():
                parameter.zero_()
        batches.append(collector.next())
        collector.update_policy_weights_()
        batches.append(collector.next())
        state = collector.state_dict()
        collector.load_state_dict(state)
        resumed = collector.next()
    assert [bool(batch["loc"].any()) for batch in batches] == [True, True, False]
    # With equal distributions, equal actions would mean that the workers share their noise.
    assert len(batches[2]["action"].unique()) == 20

    steps = torch.cat(batches, -1)
    goes_on = ~steps["next", "done"][:, :-1, 0]
    assert steps["observation"][:, 1:][goes_on].equal(steps["next", "observation"][:, :-1][goes_on])
    assert (steps[IDS][:, 1:] == steps[IDS][:, :-1]).equal(goes_on)
    assert len(steps[IDS].unique()) == 4 + (~goes_on).sum()
    assert resumed[IDS].min() > steps[IDS].max()


@pytest.mark.parametrize(
    "form", [lambda it: it, TensorDict.from_module, lambda it: it.state_dict()]
)
def test_weights_can_be_given(form):
    collector, other = Collector(pendulums, actor(), frames_per_batch=3), actor()
    torch.nn.init.constant_(other[0].module[0].bias, 7)
    collector.update_policy_weights_(form(other))
    assert collector.policy[0].module[0].bias.eq(7).all()


def test_the_progress_bar_counts_frames(capsys):
    list(Collector(pendulums, frames_per_batch=60, total_frames=120, progress=True))
    assert "120/120" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"frames_per_batch": 0}, ValueError, "frames_per_batch must be positive"),
        ({"frames_per_batch": 2.5}, TypeError, "frames_per_batch must be a whole number"),
        ({"total_frames": "many"}, TypeError, "total_frames must be a whole number"),
        ({"total_frames": 2**70}, ValueError, "total_frames"),
        ({"create_env_fn": "CartPole-v1"}, TypeError, "expected an environment, got str"),
        ({"create_env_kwargs": {"a": 1}}, TypeError, "create_env_kwargs"),
        ({"policy_in_workers": True}, TypeError, "needs a ParallelEnv"),
        ({"max_frames_per_traj": 5}, ValueError, "counts its steps already"),
        ({"policy": actor(), "policy_device": "meta"}, ValueError, "the policy is on cpu"),
        ({"replay_buffer": []}, TypeError, "replay_buffer"),
        ({"postproc": 3}, TypeError, "postproc"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        Collector(**{"create_env_fn": transformed(), "frames_per_batch": 3, **options})


def test_misuse_is_an_error():
    collector = Collector(pendulums, lambda td: collector.next(), frames_per_batch=3)
    with pytest.raises(RuntimeError, match="in mid-batch"):
        collector.next()
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(collector)
    collector.shutdown()
    assert collector.env.is_closed
    with pytest.raises(RuntimeError, match="shut down"):
        collector.next()


def test_a_cycle_through_the_policy_is_collected():
    policy = actor()
    vars(policy)["owner"] = collector = Collector(transformed, policy, frames_per_batch=60)
    collector.next()
    seen = weakref.ref(collector.env)
    del policy, collector
    gc.collect()
    assert seen() is None
