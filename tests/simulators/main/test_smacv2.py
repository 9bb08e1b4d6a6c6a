"""SMACv2's adapter on a stand-in, in this process and in a child."""

import importlib
import random

import numpy
import pytest
import torch

from support import stand_ins
from tensorgrove import TensorDict
from tensorgrove.envs.libs.smacv2 import SMACv2Env, SMACv2Wrapper
from tensorgrove.envs.testing import check_conformance

ACTION = ("agents", "action")


@pytest.fixture
def library():
    with stand_ins.importable():
        yield importlib.import_module("smacv2.env")


@pytest.fixture(params=["here", "child"])
def make(request, library, tmp_path):
    python = stand_ins.interpreter(tmp_path) if request.param == "child" else None
    return lambda *args, **options: SMACv2Env(*args, python=python, **options)


def test_the_example(library, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGROVE_SMACV2_PYTHON", str(stand_ins.interpreter(tmp_path)))
    env = SMACv2Env(map_name="10gen_terran", device="cpu")
    td = env.reset()
    assert set(td.keys()) == {"agents", "state", "info", "done", "terminated"}
    td = env.rollout(max_steps=150)
    assert td["agents"].shape == (len(td), 5)
    assert td["next", "done"][-1]
    assert env.get_agent_type(4) in ("marine", "marauder", "medivac")
    assert env.render("rgb_array").shape == (4, 4, 3)
    assert torch.equal(env.get_obs(), td["next", "agents", "observation"][-1])
    assert torch.equal(env.get_state(), td["next", "state"][-1])
    env.close()


@pytest.mark.parametrize("categorical", [True, False])
def test_conformance(make, categorical):
    check_conformance(
        lambda: make("10gen_zerg", categorical_actions=categorical), ends_by="terminated"
    )


def test_the_trajectory_is_the_simulators(make, library):
    env, raw = make("3m", seed=5), library.StarCraft2Env("3m", seed=5)
    data = env.rollout(30)
    raw.reset()
    for step in data:
        reward, done, info = raw.step(step[ACTION].tolist())
        outcome = step["next"]
        assert outcome["agents", "observation"].tolist() == numpy.array(raw.get_obs()).tolist()
        assert outcome["agents", "action_mask"].tolist() == raw.get_avail_actions()
        assert outcome["state"].tolist() == raw.get_state().tolist()
        assert (outcome["reward"].item(), outcome["done"].item()) == (pytest.approx(reward), done)
        assert {key: outcome["info", key].item() for key in info} == info
    assert done
    assert data["next", "reward"].sum() > 0
    assert env.get_agent_type(0) == "marine"


def test_resets_neither_launch_more_games_nor_shrink_rewards(library):
    raw = library.StarCraft2Env("3m")
    raw.reset()
    scale = raw.max_reward
    env = SMACv2Wrapper(raw)
    env.reset()
    assert (len(raw.processes), raw.max_reward) == (1, scale)
    env.set_seed(1)
    assert ([game.is_running for game in raw.processes], raw.max_reward) == ([False, True], scale)
    env.close()
    assert not raw.processes[-1].is_running


def test_a_seed_fixes_the_teams_and_leaves_the_global_generator(library):
    def teams(seed):
        env = SMACv2Env("10gen_protoss", seed=seed)
        return [env.reset()["agents", "observation"].tolist() for _ in range(4)]

    before = random.getstate()
    assert teams(1) == teams(1) != teams(2)
    assert random.getstate() == before


def test_a_given_configuration_is_used_and_not_changed(library):
    teams = {"unit_types": ["zealot"], "weights": [1.0]}
    env = SMACv2Env("10gen_protoss", {"n_units": 2, "n_enemies": 3, "team_gen": teams})
    assert env.reset()["agents", "action_mask"].shape == (2, 9)
    assert env.group_map == {"agents": ["0", "1"]}
    assert env.get_agent_type(1) == "zealot"
    assert list(teams) == ["unit_types", "weights"]


@pytest.mark.parametrize("continuing", [False, True])
def test_the_time_limit_is_a_truncation_if_the_simulator_says_so(library, continuing):
    raw = library.StarCraft2Env("3m", continuing_episode=continuing)
    raw.enemy_strength = 0
    data = SMACv2Wrapper(raw).rollout(30, actions=torch.ones(30, 3, dtype=torch.int64))
    last = data["next"][-1]
    assert (len(data), last["done"], last["terminated"]) == (20, True, not continuing)
    assert last["info", "episode_limit"] == continuing
    assert ("truncated" in last) == continuing


def test_a_lost_connection_and_a_second_try_at_spawning_are_survived(library):
    env = SMACv2Env("10gen_terran")
    env.rollout(30)
    env.faults.extend(["spawn", "connection"])
    data = env.rollout(3, break_when_any_done=False)
    assert not env.faults
    assert data["agents", "observation"][0, :, 0].eq(1).all()
    assert data["next", "done"].flatten().tolist() == [True, False, False]


def test_a_step_needs_no_reset_first(make):
    assert make("3m").rand_step()[ACTION].ne(0).all()


def test_bad_input(make):
    with pytest.raises(ValueError, match="Did you mean '10gen_terran'"):
        make("10gen_teran")
    with pytest.raises(ValueError, match="step_mul"):
        make("3m", frame_skip=2)
    env = make("3m")
    for action in ([0, 1, 1], [1, 1, 9], [1, 1]):
        with pytest.raises(RuntimeError, match="action"):
            env.step(TensorDict({ACTION: torch.tensor(action)}))
        assert env.steps == 0
    with pytest.raises(ValueError, match="no agent 3"):
        env.get_agent_type(3)


def test_available_envs(library):
    assert "10gen_terran" in SMACv2Env.available_envs
    with pytest.raises(TypeError, match="environment of SMACv2"):
        SMACv2Wrapper("3m")


def test_a_closed_simulator_is_launched_again(make):
    env = make("10gen_terran")
    env.close()
    assert len(env.rollout(2)) == 2
    env.close()
