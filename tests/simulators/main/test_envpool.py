import sys

import envpool
import numpy
import pytest
import torch

from tensorgrove import TensorDict
from tensorgrove.envs import Categorical, Unbounded
from tensorgrove.envs.libs.envpool import MultiThreadedEnv, MultiThreadedEnvWrapper
from tensorgrove.envs.testing import check_conformance

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered by casting")


def make(name, rows=3, **options):
    return MultiThreadedEnv(rows, name, create_env_kwargs=options)


def test_the_example():
    env = MultiThreadedEnv(num_workers=32, env_name="Pong-v5", device="cpu")
    td = env.rollout(max_steps=10)
    assert td.shape == (32, 10)
    assert td["observation"].shape == (32, 10, 4, 84, 84)
    assert td["observation"].dtype == torch.uint8
    assert td["next", "reward"].shape == td["next", "done"].shape == (32, 10)
    assert isinstance(env.action_spec, Categorical)


@pytest.mark.parametrize(
    ("name", "options", "ends_by"),
    [
        ("CartPole-v1", {}, "terminated"),
        ("Pendulum-v1", {"max_episode_steps": 9}, "truncated"),
        ("FrozenLake-v1", {}, "terminated"),
        ("ReacherEasy-v1", {"max_episode_steps": 9}, "truncated"),
        ("ALE/Pong-v5", {"max_episode_steps": 9}, "truncated"),
    ],
)
def test_conformance(name, options, ends_by):
    check_conformance(lambda: make(name, 2, **options), ends_by=ends_by)


def test_a_wrapped_pool_conforms_and_keeps_its_options_when_seeded():
    pool = envpool.make_gymnasium(
        "CartPole-v1", num_envs=2, seed=[5, 6], max_episode_steps=7, render_mode="rgb_array"
    )
    env = MultiThreadedEnvWrapper(pool)
    env.set_seed(2**32 - 2)
    assert env.render_mode == "rgb_array"
    check_conformance(lambda: env, ends_by="truncated")


@pytest.mark.parametrize(("name", "limit", "steps"), [("CartPole-v1", 20, 70), ("Pong-v5", 5, 12)])
def test_each_row_is_the_simulators_trajectory_with_no_filler_steps(name, limit, steps):
    env = make(name, 2, max_episode_steps=limit)
    env.set_seed(7)
    data = env.rollout(steps, break_when_any_done=False)
    for position, row in enumerate(data):
        raw = envpool.make_gymnasium(name, seed=7 + position, max_episode_steps=limit)
        now, _ = raw.reset()
        assert row["next", "done"].sum() >= 2
        for step in row:
            assert numpy.array_equal(step["observation"], now[0])
            now, *outcome, _ = raw.step(step["action"].numpy()[None])
            assert numpy.array_equal(step["next", "observation"], now[0])
            ours = [step["next", key].item() for key in ("reward", "terminated", "truncated")]
            assert ours == [value.item() for value in outcome]
            if step["next", "done"]:
                # The pool's own way to reset: a step whose action is ignored.
                now, *_ = raw.step(numpy.zeros(1, int))


def test_finished_rows_stand_still_until_all_are_done():
    data = make("CartPole-v1", 4).rollout(200, break_when_all_done=True)
    done = data["next", "done"]
    assert done[:, -1].all()
    assert done[:, :-1].any()
    assert torch.equal(done, done.cummax(-1).values)


def test_a_finished_row_is_not_stepped_into_its_next_episode():
    env = make("Pendulum-v1", 2, max_episode_steps=2)
    td = env.step_mdp(env.rand_step(env.reset()))
    td = env.step_mdp(env.rand_step(env.reset(td.set("_reset", torch.tensor([False, True])))))
    assert td["done"].tolist() == [True, False]
    with pytest.raises(RuntimeError, match=r"rows \[0\] have finished"):
        env.rand_step(td.clone())
    outcome = env.rand_step(td.clone().set("_step", torch.tensor([False, True])))
    assert outcome["next", "done"][1]
    with pytest.raises(RuntimeError, match=r"rows \[0, 1\] have finished"):
        env.rand_step(td.clone())
    assert not env.rand_step(env.reset())["next", "done"].any()


def test_missing_bounds_are_not_taken_for_positive_ones():
    assert isinstance(make("ReacherEasy-v1").observation_spec["velocity"], Unbounded)


def test_discrete_observations_count_from_zero():
    raw, _ = envpool.make_gymnasium("TSP-v1").reset()
    assert raw["position"].tolist() == [-1]
    assert make("TSP-v1", 1).reset()["position"].tolist() == [0]


def test_an_illegal_action_does_not_reach_the_pool():
    env, twin = make("CartPole-v1"), make("CartPole-v1")
    env.reset()
    twin.reset()
    with pytest.raises(RuntimeError, match="action"):
        env.step(TensorDict(action=torch.tensor([0, 2, 0]), batch_size=[3]))
    with pytest.raises(RuntimeError, match=r"action.* has shape \[3, 2\]"):
        env.step(TensorDict(action=torch.zeros(3, 2, dtype=torch.int64), batch_size=[3]))
    legal = TensorDict(action=torch.tensor([0, 1, 0]), batch_size=[3])
    assert (env.step(legal.clone()) == twin.step(legal.clone())).all()


def test_bad_input(monkeypatch):
    assert "Pong-v5" in MultiThreadedEnv.available_envs
    with pytest.raises(ValueError, match="no 'Pongg-v5'. Did you mean 'Pong-v5'"):
        make("Pongg-v5")
    with pytest.raises(ValueError, match="num_workers must be at least 1"):
        make("CartPole-v1", 0)
    with pytest.raises(ValueError, match="asynchronous"):
        make("CartPole-v1", batch_size=2)
    with pytest.raises(ValueError, match="for one player"):
        make("TicTacToe-v1")
    with pytest.raises(ValueError, match="skips frames itself"):
        MultiThreadedEnv(2, "CartPole-v1", frame_skip=2)
    with pytest.raises(TypeError, match='env_type="gymnasium"'):
        MultiThreadedEnvWrapper(envpool.make_dm("CartPole-v1"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        MultiThreadedEnv(2, "CartPole-v1", device="cuda:0")
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(ImportError, match=r"tensorgrove\[envpool\]"):
        make("CartPole-v1")
