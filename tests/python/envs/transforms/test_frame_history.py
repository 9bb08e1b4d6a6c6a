"""CatFrames updates its history in place, and shares that memory with nothing."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from support.transforms import OBS, World, play
from tensorgrove import TensorDict, envs


def push(frames, value, **options):
    return frames._call(TensorDict(x=torch.tensor([float(value)], **options)))["x"]


def started():
    frames = envs.CatFrames(3, -1, ["x"])
    push(frames, 1)
    return frames


def test_steps_and_resets_keep_the_tensor_of_the_history():
    env = envs.TransformedEnv(World([2, 3]), envs.CatFrames(2, -1, OBS))
    env.reset()
    history = env.transform._state["observation"]
    last = play(env, 5)["next", "observation"][:, -1]
    assert env.transform._state["observation"] is history
    assert history.equal(last)


@pytest.mark.parametrize("dim", [-1, -2, -3])
@pytest.mark.parametrize("count", [1, 3])
def test_windows_are_the_latest_frames_and_stay_as_they_were(dim, count):
    values, frames = torch.arange(5 * 24).view(5, 2, 3, 4), envs.CatFrames(count, dim, ["x"])
    windows = [frames._call(TensorDict(x=value))["x"] for value in values]
    for time, window in enumerate(windows):
        latest = [values[max(step, 0)] for step in range(time - count + 1, time + 1)]
        assert window.equal(torch.cat(latest, dim))


def test_a_write_to_a_window_does_not_reach_the_history():
    push(frames := started(), 2).zero_()
    assert push(frames, 3).tolist() == [1, 2, 3]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, envs.CatFrames.clone])
def test_a_copy_has_a_history_of_its_own(duplicate):
    twin = duplicate(frames := started())
    push(frames, 2)
    assert push(twin, 5).tolist() == [1, 1, 5]
    assert push(frames, 3).tolist() == [1, 2, 3]


def test_the_history_stays_out_of_shared_memory():
    frames = started().share_memory()
    received = pickle.loads(ForkingPickler.dumps(frames))
    assert not frames._state["x"].is_shared()
    assert not received._state["x"].is_shared()
    assert push(received, 2).tolist() == [1, 1, 2]


def test_a_history_from_inference_mode_serves_outside_it():
    with torch.inference_mode():
        push(frames := started(), 2)
    assert push(frames, 3).tolist() == [1, 2, 3]


def test_gradients_reach_earlier_frames():
    frames, x = started(), torch.ones(1, requires_grad=True)
    frames._call(TensorDict(x=2 * x))
    push(frames, 3).square().sum().backward()
    assert x.grad == 8


def test_a_frame_of_a_wider_dtype_keeps_its_digits():
    push(frames := started(), 0.1, dtype=torch.float64)
    assert push(frames, 3, dtype=torch.float64).tolist() == [1, 0.1, 3]
