import importlib
import pickle
import sys

import numpy
import pyspiel
import pytest
import torch

from tensorgrove.envs import SerialEnv
from tensorgrove.envs.libs.openspiel import OpenSpielEnv, OpenSpielWrapper
from tensorgrove.envs.testing import check_conformance
from tensorgrove.envs.utils import MarlGroupMapType

# In turns, with chance, simultaneous, simultaneous with chance, and paying along the way.
GAMES = ["connect_four", "leduc_poker", "oshi_zumo", "goofspiel(num_cards=5)", "2048"]


def test_the_example():
    env = OpenSpielEnv("connect_four", device="cpu")
    td = env.reset()
    td = env.rollout(max_steps=42)
    assert td["agents", "observation"].shape[1:] == (2, 3, 6, 7)
    assert td["agents", "action"].shape[1:] == td["agents", "action_mask"].shape[1:] == (2, 7)
    assert td["current_player"].tolist() == [at % 2 for at in range(len(td))]
    assert td["next", "done"][-1]


@pytest.mark.parametrize("game", GAMES[:4])
def test_conformance(game):
    has_chance = game in ("leduc_poker", "goofspiel(num_cards=5)")
    check_conformance(lambda: OpenSpielEnv(game), stochastic=has_chance, ends_by="terminated")


def test_conformance_with_options():
    check_conformance(
        lambda: OpenSpielEnv(
            "kuhn_poker", group_map=None, categorical_actions=True, return_state=True
        )
    )


@pytest.mark.parametrize("game", GAMES)
def test_a_trajectory_is_the_simulators(game):
    env = OpenSpielEnv(game, categorical_actions=True)
    env.set_seed(5)
    torch.manual_seed(0)
    data = env.rollout(2000)
    state, random = pyspiel.load_game(game).new_initial_state(), numpy.random.default_rng(5)

    def pass_chance():
        while state.is_chance_node():
            outcomes, odds = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(random.choice(outcomes, p=odds))

    pass_chance()
    players = range(state.num_players())
    for step in data:
        assert step["current_player"] == state.current_player()
        for at, mask in zip(players, step["agents", "action_mask"], strict=True):
            assert mask.nonzero().flatten().tolist() == (state.legal_actions(at) or [0])
        actions = step["agents", "action"].tolist()
        if state.is_simultaneous_node():
            state.apply_actions_with_legality_checks(actions)
        else:
            state.apply_action_with_legality_check(actions[state.current_player()])
        pass_chance()
        after = step["next", "agents"]
        seen = torch.tensor([state.observation_tensor(at) for at in players])
        assert torch.equal(after["observation"].flatten(1), seen)
        if "information_state" in after:
            known = torch.tensor([state.information_state_tensor(at) for at in players])
            assert torch.equal(after["information_state"].flatten(1), known)
        assert after["reward"].flatten().tolist() == state.rewards()
        assert step["next", "terminated"].item() == state.is_terminal()
    assert state.is_terminal()
    assert data["next", "agents", "reward"].sum(0).flatten().tolist() == state.returns()


def test_a_game_written_in_python():
    importlib.import_module("open_spiel.python.games.kuhn_poker")
    env = OpenSpielEnv("python_kuhn_poker")
    last = env.rollout(5)["next", "agents"][-1]
    assert last["information_state"][1].tolist() == env.information_state_tensor(1)
    assert last["reward"].flatten().tolist() == env.returns()


def test_players_can_be_grouped_in_any_order():
    env = OpenSpielEnv("matrix_rps", group_map={"both": ["player_1", "player_0"]})
    td = env.reset()
    td["both", "action"] = torch.tensor([[1, 0, 0], [0, 1, 0]])
    assert env.step(td)["next", "both", "reward"].tolist() == [[-1], [1]]
    assert env.returns() == [1, -1]
    apart = OpenSpielEnv("matrix_rps", group_map=MarlGroupMapType.ONE_GROUP_PER_AGENT)
    assert apart.reset()["player_1", "information_state"].shape == (1, 1)


def test_masks_hold_in_a_batch():
    data = SerialEnv(3, lambda: OpenSpielEnv("tic_tac_toe")).rollout(30, break_when_any_done=False)
    assert data["agents", "action_mask"][data["agents", "action"].bool()].all()
    assert data["next", "done"].sum() >= 9


def test_a_state_is_restored():
    env = OpenSpielEnv("tic_tac_toe", return_state=True)
    data = env.rollout(9)
    for step in (data[2]["next"], data[-1]["next"]):
        restored = env.reset(step.select("state"))
        assert (restored == step.exclude(("agents", "reward"))).all()
    # A game that is over stays so, and pays nothing more.
    assert not env.rand_step()["next", "agents", "reward"].any()
    assert env.reset(step.select("state"), set_state=False)["state"] == data[0]["state"]
    with pytest.raises(KeyError, match="state"):
        env.reset(set_state=True)


def test_a_wrapped_state_plays_on_from_where_it_is():
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in (0, 1, 2, 4, 3, 5, 7, 6):
        state.apply_action(move)
    env = pickle.loads(pickle.dumps(OpenSpielWrapper(state, categorical_actions=True)))
    td = env.rand_step()
    assert td["agents", "action"].tolist() == [8, 0]
    assert td["next", "done"]


def test_parameters_and_chance_sampler():
    env = OpenSpielEnv(
        "kuhn_poker", parameters={"players": 3}, chance_sampler=lambda cards, odds: max(cards)
    )
    assert env.reset()["agents"].shape == (3,)
    assert env.history() == [3, 2, 1]
    with pytest.raises(ValueError, match="chance_sampler gave 7"):
        OpenSpielEnv("kuhn_poker", chance_sampler=lambda cards, odds: 7)


def test_bad_actions_do_not_reach_the_simulator():
    env = OpenSpielEnv("tic_tac_toe", categorical_actions=True)
    td = env.step(env.reset().set(("agents", "action"), torch.tensor([4, 0])))
    for action, message in [([0, 4], "mask"), ([0, 9], "0 to 8"), ([[0, 1]] * 2, "shape")]:
        with pytest.raises(RuntimeError, match=f"action.*{message}"):
            env.step(td.set(("agents", "action"), torch.tensor(action)))
    assert env.history() == [4]


def test_bad_arguments(monkeypatch):
    assert "chess" in OpenSpielEnv.available_envs
    with pytest.raises(RuntimeError, match="Did you mean 'connect_four'"):
        OpenSpielEnv("conect_four")
    with pytest.raises(RuntimeError, match="mean-field"):
        OpenSpielEnv("mfg_crowd_modelling")
    with pytest.raises(ValueError, match="batch size"):
        OpenSpielEnv("chess", batch_size=[2])
    with pytest.raises(ValueError, match="frame_skip"):
        OpenSpielEnv("chess", frame_skip=2)
    with pytest.raises(TypeError, match=r"pyspiel\.State"):
        OpenSpielWrapper(pyspiel.load_game("chess"))
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(ImportError, match=r"tensorgrove\[open-spiel\]"):
        OpenSpielEnv("chess")
