"""CatFrames updates a history of its own in place, and can stack in a replay buffer instead."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from support.transforms import OBS, World, assert_same, play
from tensorgrove import TensorDict, data, envs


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


@pytest.mark.parametrize("lengths", [6, [5, 7]], ids=str)
@pytest.mark.parametrize("out_key", ["bytes", "stack"])
@pytest.mark.parametrize("kind", [data.ReplayBuffer, data.TensorDictReplayBuffer])
def test_a_buffer_stores_frames_and_returns_the_stacks_of_the_environment(kind, out_key, lengths):
    frames = envs.CatFrames(3, -3, ["bytes"], [out_key])
    chain = envs.Compose(envs.StepCounter(), envs.InitTracker(), frames)
    env = envs.TransformedEnv(World(lengths, ["bytes"]), chain)
    steps = play(env, 20)
    steps["row"] = torch.arange(steps.numel()).view(steps.shape)
    transform, sampler = pickle.loads(pickle.dumps(frames.make_rb_transform_and_sampler()))
    storage = data.LazyTensorStorage(steps.numel(), ndim=steps.ndim)
    buffer = kind(storage=storage, sampler=sampler, transform=transform, dim_extend=steps.ndim - 1)
    buffer.extend(steps)
    sample = buffer.sample(500)
    assert_same(sample.select(*steps.keys(True, True)), steps.reshape(-1)[sample["row"]], 0)
    assert sample["step_count"].min() == 2
    stored = data.ReplayBuffer(storage=storage)[:]
    assert "stack" not in stored
    assert stored["next", "bytes"].shape[-3:] == env.base_env.observation_spec["bytes"].shape[-3:]


def test_frames_that_the_buffer_makes_anew_are_not_stored():
    frames = envs.CatFrames(2, -3, ["image"])
    env = envs.TransformedEnv(
        World(9, ["pixels"]), envs.Compose(envs.ToTensorImage(out_keys=["image"]), frames)
    )
    steps = play(env).set("row", torch.arange(7))
    stack, sampler = frames.make_rb_transform_and_sampler()
    convert = envs.ToTensorImage(
        in_keys=["pixels", ("next", "pixels")], out_keys=["image", ("next", "image")]
    )
    storage = data.LazyTensorStorage(7)
    buffer = data.ReplayBuffer(
        storage=storage, sampler=sampler, transform=envs.Compose(convert, stack)
    )
    buffer.extend(steps)
    sample = buffer.sample(9)
    assert "image" not in data.ReplayBuffer(storage=storage)[:]
    assert_same(sample.select(*steps.keys(True, True)), steps[sample["row"]], 0)
    with pytest.raises(ValueError, match="slices of 2"):
        buffer[torch.tensor([4, 1])]


@pytest.mark.parametrize("options", [{"strict_length": False}, {"span": True}], ids=str)
def test_stacks_need_whole_slices(options):
    with pytest.raises(ValueError, match="whole slice"):
        started().make_rb_transform_and_sampler(**options)
