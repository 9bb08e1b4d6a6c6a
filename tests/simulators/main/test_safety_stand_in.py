"""Safety-Gymnasium's adapter on a stand-in, in this process and in a child."""

import importlib
import pickle

import numpy
import pytest
import torch

from support import stand_ins
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv, SafetyGymnasiumWrapper
from tensorgrove.envs.testing import check_conformance

TASK = "SafetyPointGoal1-v0"


@pytest.fixture
def library():
    with stand_ins.importable():
        yield importlib.import_module("safety_gymnasium")


@pytest.fixture(params=["here", "child"])
def make(request, library, tmp_path):
    python = stand_ins.interpreter(tmp_path) if request.param == "child" else None
    return lambda name=TASK, **options: SafetyGymnasiumEnv(name, python=python, **options)


def push(env, force, steps, start=0.0):
    data = env.reset(options={"start": start})
    actions = torch.full((steps, 1), force)
    return env.rollout(steps, actions=actions, auto_reset=False, tensordict=data)


def test_conformance(make):
    check_conformance(lambda: make(max_episode_steps=3), ends_by="truncated")


def test_the_wrapper_follows_the_simulator(library):
    env, raw = SafetyGymnasiumWrapper(library.make(TASK)), library.make(TASK)
    env.set_seed(3)
    raw.reset(seed=3)
    data = env.rollout(12)
    assert data["observation"][0].tolist() == raw.reset()[0].tolist()
    for step in data:
        observation, _, cost, *_ = raw.step(step["action"].numpy())
        assert step["next", "observation"].tolist() == observation.tolist()
        assert step["next", "cost"] == cost


def test_skipped_frames_sum_costs_and_stop_at_the_end(make):
    env = make(frame_skip=3, max_episode_steps=5)
    data = push(env, 1.0, 4)
    assert data["cost"].tolist() == [0, 2]
    assert data["next", "cost"].tolist() == [2, 2]
    assert data["next", "reward"].tolist() == [[3], [4.5]]
    assert data["next", "truncated"].flatten().tolist() == [False, True]
    fallen = push(env, -1.0, 4, start=-1.2)["next"][-1]
    assert (fallen["terminated"], fallen["truncated"]) == (True, False)


def test_pixels_and_vision(make):
    pixels = make(from_pixels=True).rollout(2)["next"]
    assert "observation" not in pixels
    assert pixels["pixels"][1, :, 0, 0].tolist() == [5, 4, 3, 2]
    vision = make("SafetyPointGoal1Vision-v0").rollout(2)
    assert (vision["vision"].shape, vision["vision"].dtype) == ((2, 4, 6, 3), torch.uint8)
    assert vision["sensors"].shape == (2, 2)


def test_the_cost_may_be_in_the_info_of_a_step_of_five_items(library):
    raw, info = library.make(TASK), {"cost": 0.25}
    raw.step = lambda action: (numpy.zeros(2), 1.0, False, False, info)
    env = SafetyGymnasiumWrapper(raw)
    assert env.rand_step()["next", "cost"] == 0.25
    info.clear()
    with pytest.raises(TypeError, match="no cost"):
        env.rand_step()


def test_a_pickle_goes_on_as_the_original_does(library):
    env = SafetyGymnasiumEnv(TASK)
    data = env.rand_action(env.reset())
    twin = pickle.loads(pickle.dumps(env))
    assert (twin.step(data.clone()) == env.step(data)).all()


def test_bad_input(make):
    with pytest.raises(ValueError, match="Did you mean 'SafetyPointGoal1-v0'"):
        make("SafetyPointGaol1-v0")
    with pytest.raises(RuntimeError, match="needs OpenGL"):
        make(from_pixels=True, has_gl=False)
    env = make()
    with pytest.raises(RuntimeError, match=r"action.*shape \[3\]"):
        env.step(env.reset().set("action", torch.zeros(3)))


def test_bad_wrapping(library):
    with pytest.raises(TypeError, match="got a str"):
        SafetyGymnasiumWrapper(TASK)
    with pytest.raises(ValueError, match="rgb_array"):
        SafetyGymnasiumWrapper(library.make(TASK), from_pixels=True)
    with pytest.raises(ValueError, match="batch size"):
        SafetyGymnasiumWrapper(library.make(TASK), batch_size=[2])


def test_a_missing_package_names_both_ways_to_get_it(monkeypatch):
    monkeypatch.delenv("TENSORGROVE_SAFETY_GYMNASIUM_PYTHON", raising=False)
    assert SafetyGymnasiumEnv.available_envs == []
    with pytest.raises(ImportError, match=r"(?s)tensorgrove\[safety-gymnasium\].*python=PATH"):
        SafetyGymnasiumEnv(TASK)


def test_a_closed_simulator_is_launched_again(make):
    env = make()
    env.close()
    assert len(env.rollout(2)) == 2
    env.close()
