import copy
import ctypes.util
import gc
import os
import sys

import gymnasium
import numpy
import pytest
import torch

from support.processes import run_code
from tensorgrove import TensorDict
from tensorgrove.envs import GymEnv, check_env_specs
from tensorgrove.envs.testing import check_conformance

PIXELS = {"from_pixels": True, "width": 32, "height": 24}


def test_the_example():
    env = GymEnv("HalfCheetah-v4", device="cpu", frame_skip=4, from_pixels=False)
    check_env_specs(env)
    td = env.rollout(max_steps=200)
    assert td.shape == (200,)
    assert td["next", "reward"].mean().isfinite()


@pytest.mark.parametrize(
    ("name", "options", "ends_by"),
    [
        ("Hopper-v5", {}, "terminated"),
        ("HalfCheetah-v5", {"max_episode_steps": 9}, "truncated"),
        ("InvertedPendulum-v5", {**PIXELS, "pixels_only": False}, "terminated"),
        ("ALE/Pong-v5", {"frame_skip": 4, "max_episode_steps": 9}, "truncated"),
    ],
)
def test_conformance(name, options, ends_by):
    check_conformance(lambda: GymEnv(name, **options), ends_by=ends_by, steps=6)


@pytest.mark.parametrize(
    ("name", "key", "options"),
    [("Hopper-v5", "observation", {}), ("ALE/Breakout-v5", "pixels", {"frameskip": 4})],
)
def test_the_trajectory_is_the_simulators(name, key, options):
    env = GymEnv(name, categorical_action_encoding=True, frame_skip=options.get("frameskip", 1))
    env.set_seed(1)
    data = env.rollout(300, break_when_any_done=False)
    raw = gymnasium.make(name, **options)
    raw.reset(seed=1)
    now, _ = raw.reset()
    assert data["next", "terminated"].any()
    for step in data:
        assert numpy.array_equal(step[key], now)
        now, reward, terminated, truncated, _ = raw.step(step["action"].numpy())
        assert numpy.array_equal(step["next", key], now)
        assert step["next", "reward"].item() == numpy.float32(reward)
        assert (step["next", "terminated"], step["next", "truncated"]) == (terminated, truncated)
        if terminated or truncated:
            now, _ = raw.reset()


def first_frame(env):
    env.set_seed(0)
    return env.reset()["pixels"]


def test_mujoco_environments_render_side_by_side():
    env = GymEnv("Hopper-v5", **PIXELS)
    alone = first_frame(env)
    assert numpy.array_equal(alone, env.render())
    assert len(alone.unique()) > 20
    closed, dropped = (GymEnv("Reacher-v5", **PIXELS) for _ in range(2))
    twin = copy.deepcopy(env)
    assert torch.equal(first_frame(env), alone)
    closed.close()
    del closed, dropped
    gc.collect()
    assert torch.equal(first_frame(env), alone)
    assert torch.equal(first_frame(twin), alone)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_renders_though_its_parent_has(mode):
    alone = first_frame(GymEnv("Hopper-v5", **PIXELS))
    env = GymEnv("Hopper-v5", num_envs=2, vectorization_mode=mode, **PIXELS)
    assert torch.equal(first_frame(env)[0], alone)
    env.close()


PROGRAM = """
from tensorgrove.envs import GymEnv

for name in ("CartPole-v1", "HalfCheetah-v5", "PongNoFrameskip-v4"):
    env = GymEnv(name, from_pixels=True)
    pixels = env.rand_step()["next", "pixels"]
    print(*pixels.shape, len(pixels.unique()) > 2)
"""


def test_pixels_need_no_display():
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM", "SDL_VIDEODRIVER")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    run = run_code(PROGRAM, env=variables)
    assert run.stdout.splitlines() == ["400 600 3 True", "480 480 3 True", "210 160 3 True"]
    assert "Traceback" not in run.stderr


def test_bad_input(monkeypatch):
    with pytest.raises(gymnasium.error.NameNotFound, match="Did you mean: `Pong`"):
        GymEnv("ALE/Pongg-v5")
    env = GymEnv("ALE/Pong-v5", categorical_action_encoding=True)
    with pytest.raises((RuntimeError, ValueError), match="action"):
        env.step(TensorDict(action=torch.tensor(6)))
    with pytest.raises(RuntimeError, match="action"):
        GymEnv("Hopper-v5").step(TensorDict(action=torch.zeros(2)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        GymEnv("Hopper-v5", device="cuda:0")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    with pytest.raises(RuntimeError, match="no display and no libOSMesa or libEGL"):
        GymEnv("Hopper-v5", from_pixels=True)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ImportError, match=r"tensorgrove\[atari\]"):
        GymEnv("ALE/Pong-v5")
