import ctypes.util
import os
import sys

import numpy
import pytest
import torch

from support.processes import run_code
from tensorgrove import TensorDict
from tensorgrove.envs import OneHot, ParallelEnv
from tensorgrove.envs.libs.dm_control import DMControlEnv, DMControlWrapper
from tensorgrove.envs.testing import check_conformance

SMALL = {"height": 24, "width": 32}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*DISPLAY environment variable is missing", "ignore:Setting the shape on a NumPy array"
)


def load(domain, task, **options):
    from dm_control import suite

    return suite.load(domain, task, task_kwargs=options)


@pytest.mark.parametrize("options", [{}, {"from_pixels": True, "render_kwargs": SMALL}])
def test_conformance(options):
    check_conformance(
        lambda: DMControlEnv("reacher", "easy", time_limit=0.3, frame_skip=2, **options),
        ends_by="truncated",
    )


@pytest.mark.parametrize(("domain", "task"), [("cartpole", "swingup"), ("walker", "walk")])
def test_the_trajectory_is_the_simulators(domain, task):
    env, raw = (
        DMControlEnv(domain, task, time_limit=0.1),
        load(domain, task, time_limit=0.1, random=3),
    )
    env.set_seed(3)
    data = env.rollout(25, break_when_any_done=False)
    raw.reset()
    now = raw.reset()
    assert data["next", "truncated"].sum() >= 2
    for step in data:
        after = raw.step(step["action"].numpy())
        for name in now.observation:
            assert step[name].tolist() == numpy.ravel(now.observation[name]).tolist()
            assert step["next", name].tolist() == numpy.ravel(after.observation[name]).tolist()
        assert step["next", "reward"].tolist() == [after.reward]
        assert step["next", "truncated"].item() == after.last()
        now = raw.reset() if after.last() else after
    assert not data["next", "terminated"].any()


def test_pixels_are_the_rendering_after_the_skipped_frames():
    env = DMControlEnv(
        "cartpole", "swingup", from_pixels=True, camera_id=1, render_kwargs=SMALL, frame_skip=3
    )
    env.set_seed(0)
    data = env.rollout(4)
    raw = load("cartpole", "swingup", random=0)
    raw.reset()
    raw.reset()
    for step in data:
        reward = sum(raw.step(step["action"].numpy()).reward for _ in range(3))
        assert step["next", "reward"].item() == pytest.approx(reward)
        assert numpy.array_equal(step["next", "pixels"], raw.physics.render(camera_id=1, **SMALL))
    assert len(data["pixels"].unique()) > 20
    raw.physics.free()


def test_pixels_only_and_the_simulators_own_pixel_wrapper():
    env = DMControlEnv("cartpole", "balance", from_pixels=True, pixels_only=True)
    assert env.observation_keys == ["pixels"]
    from dm_control.suite.wrappers import pixels

    wrapped = pixels.Wrapper(load("cartpole", "balance"), pixels_only=False, render_kwargs=SMALL)
    check_conformance(lambda: DMControlWrapper(wrapped, from_pixels=True))


def test_a_task_that_ends_is_terminated():
    raw = load("cartpole", "balance")
    raw.task.get_termination = lambda physics: 0.0 if physics.time() > 0.075 else None
    check_conformance(lambda: DMControlWrapper(raw), ends_by="terminated")


def test_discrete_actions_are_one_hot():
    from dm_env.specs import DiscreteArray

    raw, played = load("cartpole", "balance"), []
    raw.task.action_spec = lambda physics: DiscreteArray(3)
    raw.task.before_step = lambda action, physics: played.append(action)
    env = DMControlWrapper(raw)
    assert isinstance(env.action_spec, OneHot)
    assert env.rollout(6)["action"].argmax(-1).tolist() == played


def test_closing_one_environment_leaves_anothers_pixels():
    env, other = (
        DMControlEnv("reacher", "easy", from_pixels=True, render_kwargs=SMALL) for _ in range(2)
    )
    env.set_seed(0)
    before = env.reset()["pixels"]
    other.close()
    env.set_seed(0)
    assert torch.equal(env.reset()["pixels"], before)


def test_available_envs():
    tasks = dict(DMControlEnv.available_envs)
    assert tasks["cheetah"] == ["run"]
    assert "fetch" in tasks["dog"]


def test_workers_render_though_their_parent_has():
    options = {"from_pixels": True, "render_kwargs": SMALL, "time_limit": 0.2}
    single = DMControlEnv("reacher", "easy", **options)
    single.set_seed(0)
    env = DMControlEnv("reacher", "easy", num_workers=2, **options)
    assert isinstance(env, ParallelEnv)
    env.set_seed(0)
    assert torch.equal(env.reset()["pixels"][0], single.reset()["pixels"])
    check_conformance(lambda: env, ends_by="truncated")


EXAMPLE = """
import torch
from tensorgrove.envs.libs.dm_control import DMControlEnv

print(DMControlEnv.available_envs[0][0])  # Imports the simulator before pixels are asked for.
env = DMControlEnv(
    env_name="cheetah", task_name="run", from_pixels=True, frame_skip=4, device="cpu"
)
td = env.rand_step()
print(td["next", "pixels"].shape)
print(td["next", "reward"].shape)
torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # Imports Triton, which Mesa can crash.
"""


ESCAPE = """
from dm_control import suite
from tensorgrove.envs.libs.dm_control import DMControlWrapper

print(DMControlWrapper(suite.load("quadruped", "escape")).rollout(2).shape)
"""


def without_display(code):
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    return run_code(code, env=variables)


def test_a_task_that_needs_opengl_to_reset_needs_no_display():
    run = without_display(ESCAPE)
    assert run.stdout == "torch.Size([2])\n"
    assert "Traceback" not in run.stderr


def test_the_example_needs_no_display_and_exits_quietly():
    run = without_display(EXAMPLE)
    assert run.stdout.splitlines() == ["acrobot", "torch.Size([240, 320, 3])", "torch.Size([1])"]
    assert "Traceback" not in run.stderr
    assert "DISPLAY" not in run.stderr


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("", "no display and no libOSMesa or libEGL.*apt-get install libosmesa6"),
        ("egl", "needs libEGL for MUJOCO_GL=egl"),
        ("glfw", "needs a display for MUJOCO_GL=glfw"),
        ("off", "MUJOCO_GL=off turns off"),
    ],
)
def test_pixels_without_opengl_say_what_is_missing(monkeypatch, backend, words):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MUJOCO_GL", backend)
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    with pytest.raises(RuntimeError, match=words):
        DMControlEnv("cartpole", "balance", from_pixels=True)


def test_bad_input(monkeypatch):
    with pytest.raises(RuntimeError, match="no 'cheeta'. Did you mean 'cheetah'"):
        DMControlEnv("cheeta", "run")
    with pytest.raises(RuntimeError, match="walker has no 'wak'. Did you mean 'walk'"):
        DMControlEnv("walker", "wak")
    with pytest.raises(TypeError, match="use DMControlEnv"):
        DMControlWrapper("cheetah")
    with pytest.raises(ValueError, match="Try num_workers"):
        DMControlEnv("cartpole", "balance", batch_size=[2])
    env = DMControlEnv("reacher", "easy")
    env.reset()
    with pytest.raises(RuntimeError, match=r"action.* has shape \[1\].* \[2\]"):
        env.step(TensorDict(action=torch.zeros(1)))
    assert env.physics.time() == 0
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        DMControlEnv("reacher", "easy", device="cuda:0")
    monkeypatch.setitem(sys.modules, "dm_control", None)
    assert DMControlEnv.available_envs == []
    with pytest.raises(ImportError, match=r"tensorgrove\[dm-control\]"):
        DMControlEnv("cheetah", "run")
