import copy
import random
import sys

import dmlab2d
import numpy
import pytest
import torch
from meltingpot import substrate

from tensorgrove.envs.libs.meltingpot import MeltingpotEnv, MeltingpotWrapper
from tensorgrove.envs.testing import check_conformance
from tensorgrove.envs.utils import MarlGroupMapType

# Two players in a small room, which is quick to build.
SMALL = "collaborative_cooking__cramped"


def build(name):
    return substrate.build(name, roles=substrate.get_config(name).default_player_roles)


def test_the_example():
    env = MeltingpotEnv("commons_harvest__open", device="cpu")
    td = env.reset()
    td = env.rollout(max_steps=20)
    seen = td["agents", "observation"]
    assert (seen["RGB"].shape, seen["RGB"].dtype) == ((20, 7, 88, 88, 3), torch.uint8)
    assert seen["READY_TO_SHOOT"].shape == td["next", "agents", "reward"].shape == (20, 7, 1)
    assert td["agents", "action"].shape == (20, 7)
    assert torch.equal(env.get_rgb_image(), td["next", "RGB"][-1])


def test_conformance():
    # Melting Pot itself does not replay an episode from a seed.
    check_conformance(lambda: MeltingpotEnv(SMALL, max_steps=6), seeds=False, ends_by="terminated")


def test_a_trajectory_is_the_simulators():
    """No second simulator would play the same episode, so this listens to the wrapped one."""
    raw, actions, results = build("commons_harvest__open"), [], []
    raw.observables().action.subscribe(actions.append)
    raw.observables().timestep.subscribe(lambda result: results.append(copy.deepcopy(result)))
    backwards = {"all": [f"player_{at}" for at in reversed(range(7))]}
    data = MeltingpotWrapper(raw, categorical_actions=False, group_map=backwards).rollout(150)
    assert data["all", "action"].argmax(-1).flip(-1).tolist() == actions
    assert numpy.array_equal(data["RGB"][0], results[0].observation[0]["WORLD.RGB"])
    for step, result in zip(data["next"], results[1:], strict=True):
        assert numpy.array_equal(step["RGB"], result.observation[0]["WORLD.RGB"])
        assert step["all", "reward"].flatten().tolist()[::-1] == list(result.reward)
        for name, values in step["all", "observation"].items():
            seen = numpy.stack([own[name] for own in result.observation[::-1]])
            assert numpy.array_equal(values.squeeze(-1), seen)
    assert data["next", "all", "reward"].any()


def test_the_seed_reaches_the_engine(monkeypatch):
    env, seeds, engine = MeltingpotEnv(substrate.get_config(SMALL)), [], dmlab2d.Lab2d
    monkeypatch.setattr(
        dmlab2d, "Lab2d", lambda root, own: seeds.append(own["env_seed"]) or engine(root, own)
    )
    before = random.getstate()
    for seed in (3, 4, 3):
        with pytest.warns(UserWarning, match="may still differ"):
            env.set_seed(seed)
    assert seeds[0] == seeds[2] != seeds[1]
    assert random.getstate() == before
    assert not env.rand_step()["next", "done"]


def test_a_wrapped_substrate():
    env = MeltingpotWrapper(
        build(SMALL), group_map=MarlGroupMapType.ONE_GROUP_PER_AGENT, max_steps=2
    )
    data = env.rollout(5, break_when_any_done=False)
    assert data["next", "terminated"].flatten().tolist() == [False, True, False, True, False]
    assert data["player_1", "action"].shape == (5, 1)
    with pytest.raises(NotImplementedError, match="MeltingpotEnv"):
        env.set_seed(0)


def test_bad_input(monkeypatch):
    assert SMALL in MeltingpotEnv.available_envs
    with pytest.raises(ValueError, match="Did you mean 'commons_harvest__open'"):
        MeltingpotEnv("commons_harvest_open")
    with pytest.raises(TypeError, match="Substrate"):
        MeltingpotWrapper(SMALL)
    env = MeltingpotEnv(SMALL)
    td = env.reset()
    for action, message in [([0, 8], "0 to 7"), ([[0, 1]] * 2, "shape")]:
        with pytest.raises(RuntimeError, match=f"action.*{message}"):
            env.step(td.set(("agents", "action"), torch.tensor(action)))
    assert env.num_cycles == 0
    monkeypatch.setitem(sys.modules, "meltingpot", None)
    with pytest.raises(ImportError, match=r"tensorgrove\[meltingpot\]"):
        MeltingpotEnv(SMALL)
