"""IsaacGym's adapter on a stand-in, in this process and in a child."""

import importlib
import sys
import types
import warnings

import pytest
import torch

from support import stand_ins
from tensorgrove.envs import RewardSum, SerialEnv
from tensorgrove.envs.libs.isaacgym import IsaacGymEnv, IsaacGymWrapper
from tensorgrove.envs.testing import check_conformance


@pytest.fixture
def library():
    """IsaacGymEnvs, as if IsaacGym had been imported before torch."""
    with stand_ins.importable():
        sys.modules["isaacgym"] = types.ModuleType("isaacgym")
        yield importlib.import_module("isaacgymenvs")


def ants(**options):
    return IsaacGymEnv(**{"task": "Ant", "num_envs": 3, "device": "cpu", **options})


def test_the_example_in_a_child_and_here(library, tmp_path, monkeypatch):
    here = ants(num_envs=2048, seed=4)
    monkeypatch.setenv("TENSORGROVE_ISAACGYM_PYTHON", str(stand_ins.interpreter(tmp_path)))
    env = IsaacGymEnv(task="Ant", num_envs=2048, device="cpu")
    with pytest.warns(UserWarning, match="break_when_any_done") as caught:
        td = env.rollout(max_steps=100)
    assert len(caught) == 1
    assert td.shape == (2048, 100)
    assert (td["obs"].shape[2:], td["action"].shape[2:]) == ((60,), (8,))
    assert (td["next", "reward"].shape, td["next", "done"].shape) == ((2048, 100, 1), (2048, 100))
    rollouts = []
    for side in (env, here):
        side.set_seed(4)
        actions = td["action"].unbind(1)
        rollouts.append(side.rollout(12, actions=actions, break_when_any_done=False))
        side.close()
    assert (rollouts[0] == rollouts[1]).all()


@pytest.mark.parametrize("task", ["Ant", "ShadowHand", "AnymalTerrain"])
def test_conformance(library, task):
    check_conformance(lambda: ants(task=task))


def test_the_trajectory_is_the_simulators(library):
    actions = torch.rand(25, 3, 8) * 2 - 0.7
    data = ants(seed=1).rollout(25, actions=actions, break_when_any_done=False)
    raw = library.isaacgym_task_map["Ant"](3, "cpu", "cpu", True, False)
    torch.manual_seed(1)
    for action, outcome in zip(actions, data["next"].unbind(1), strict=True):
        raw.reset_done()
        observations, reward, done, extras = raw.step(action)
        assert torch.equal(outcome["obs"], observations["obs"])
        assert torch.equal(outcome["reward"][:, 0], reward)
        assert torch.equal(outcome["done"], done.bool())
        assert torch.equal(outcome["truncated"], extras["time_outs"])


def first_row_pushes(env, steps):
    """The first row's episodes are terminated at their second step, and the others stand still."""
    actions = torch.zeros(steps, 3, 8)
    actions[:, 0] = 1
    return env.rollout(steps, actions=actions, break_when_any_done=False)


@pytest.mark.parametrize("task", ["Ant", "AllegroHandDextremeADR", "AnymalTerrain"])
def test_episodes_have_true_boundaries(library, task):
    data = first_row_pushes(ants(task=task), 12)
    assert data["next", "obs"][1, :, 1].tolist() == [*range(1, 11), 1, 2]
    assert data["obs"][0, :, 1].tolist() == [0, 1] * 6
    assert data["next", "obs"][0, :, 1].tolist() == [1, 2] * 6
    assert data["next", "terminated"].sum(1).tolist() == [6, 0, 0]
    assert data["next", "truncated"].nonzero().tolist() == [[1, 9], [2, 9]]
    assert data["obs"][1, 10, 1] == 0
    assert data["obs"][:, 0, 0].ne(0).all()


def test_a_task_that_resets_its_own_rows_is_not_reset_again(library):
    env = ants(task="AnymalTerrain")
    data = first_row_pushes(env, 12)
    assert torch.equal(env.terrain_levels, 1 + data["next", "done"].sum(1))


def test_a_partial_reset_leaves_the_delays_of_other_rows(library):
    delayed = first_row_pushes(ants(task="AllegroHandDextremeADR"), 4)["next", "delayed"]
    assert delayed[1].flatten().tolist() == [0, 1, 2.5, 4.25]


def test_a_task_that_moves_all_rows_to_reset_refuses_to_reset_some(library):
    env = ants(task="FactoryTaskNutBoltPick")
    data, joints = env.reset(), env.joints.clone()
    with pytest.raises(RuntimeError, match="just 1 of 3"):
        env.reset(data.set("_reset", torch.tensor([True, False, False])))
    assert torch.equal(env.joints, joints)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make().append_transform(RewardSum()),
        lambda make: SerialEnv(1, make),
        lambda make: SerialEnv(1, lambda: make().append_transform(RewardSum())),
    ],
)
def test_a_wrapped_task_has_the_same_default_stop(library, wrap):
    env = wrap(ants)
    with pytest.warns(UserWarning, match="break_when_any_done"):
        assert env.rollout(30).shape[-1] == 30
    assert env.rollout(30, break_when_any_done=True).shape[-1] <= 10


def test_break_flags_win_and_do_not_warn(library):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ants().rollout(50, break_when_any_done=True).shape[1] <= 10


def test_the_wrapper_has_the_tasks_states_and_stops_at_the_first_done(library):
    env = IsaacGymWrapper(library.make(0, "ShadowHand", 2, "cpu", "cpu"))
    data = env.rollout(50)
    assert data.shape[1] <= 10
    assert torch.equal(data["states"], data["obs"][..., 2:10])
    assert env.device == torch.device("cpu")
    assert env.max_episode_length == 11


def test_it_is_headless_unless_pixels_are_wanted(library):
    assert ants(task=None, env="Ant").headless
    library.simulations.clear()
    pixels = ants(from_pixels=True).rollout(2, actions=torch.zeros(2, 3, 8))["next", "pixels"]
    assert pixels.shape == (3, 2, 4, 6, 3)
    assert pixels[:, :, 0, 0, 0].tolist() == [[1, 2]] * 3
    library.simulations.clear()
    with pytest.raises(RuntimeError, match="headless=False"):
        ants(from_pixels=True, headless=True)


def test_bad_input(library, monkeypatch):
    assert IsaacGymEnv.available_envs == [
        *("AllegroHandDextremeADR", "Ant", "AnymalTerrain", "FactoryTaskNutBoltPick", "ShadowHand")
    ]
    with pytest.raises(ValueError, match="Did you mean 'AllegroHandDextremeADR'"):
        ants(task="AllegroHandADR")
    with pytest.raises(ValueError, match="Did you mean 'Ant'"):
        ants(task="Ants")
    with pytest.raises(RuntimeError, match="only one"):
        ants(env="Ant")
    with pytest.raises(TypeError, match="name of a task"):
        ants(task=None)
    with pytest.raises(ValueError, match="num_envs"):
        ants(num_envs=0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        ants(device="cuda:0")
    env = ants()
    with pytest.raises(RuntimeError, match=r"action.*shape \[3, 7\]"):
        env.step(env.reset().set("action", torch.zeros(3, 7)))


def test_being_imported_after_torch_points_to_a_child():
    with stand_ins.importable(), pytest.raises(ImportError, match=r"(?s)before isaacgym.*python="):
        ants()
