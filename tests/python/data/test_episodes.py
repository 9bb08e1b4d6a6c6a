"""Slices, n-step returns and stacks of frames, which all follow episodes through the storage."""

import collections
import ctypes
import random

import pytest
import torch

from support.replay import Environments, assert_distributed, episodes, numbered, places, seeded
from tensorgrove import TensorDict, data, envs
from tensorgrove.data import (
    LazyTensorStorage,
    MultiStepTransform,
    PrioritizedSliceSampler,
    SliceSampler,
    StackedFrames,
)

IDS = ("collector", "traj_ids")
# The number of environments, the storage's ndim, and the keys that the rows lack.
LAYOUTS = {
    "one": (1, 1, []),
    "side by side": (3, 2, []),
    "side by side without ids": (3, 2, ["collector"]),
    "flattened": (3, 1, []),
    "flattened with ids alone": (3, 1, [("next", "done"), ("next", "observation")]),
}


def buffer_of(size, sampler=None, ndim=1, **options):
    storage = LazyTensorStorage(size, ndim=ndim)
    return data.TensorDictReplayBuffer(
        storage=storage, sampler=sampler, generator=seeded(), **options
    )


def fill(buffer, layout, rounds=40):
    """Extends it again and again. After each time, gives the stored rows by (episode, step)."""
    count, ndim, lacking = LAYOUTS[layout]
    source, choose = Environments(count, seed=1), random.Random(2)
    for _ in range(rounds):
        batch = source.collect(choose.choice([1, 1, 2, 3, 7, 70])).exclude(*lacking)
        buffer.extend(batch if ndim == 2 else batch.reshape(-1))
        if choose.random() < 0.7:
            rows = buffer[:].reshape(-1)
            yield dict(zip(places(rows), range(len(rows)), strict=True)), rows


def windows(stored, length):
    return {(e, t) for e, t in stored if all((e, t + k) in stored for k in range(length))}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("prioritised", [False, True])
def test_the_slices_are_exactly_the_stored_runs(layout, prioritised):
    options = {"slice_len": 3, "fragmented": True}
    sampler = (
        PrioritizedSliceSampler(48, 1, 1, **options) if prioritised else SliceSampler(**options)
    )
    buffer = buffer_of(48, sampler, LAYOUTS[layout][1])
    for stored, _ in fill(buffer, layout):
        if not (expected := windows(stored, 3)):
            with pytest.raises(RuntimeError, match="longer than every episode"):
                buffer.sample(3)
            continue
        slices = buffer.sample(3 * 900)["observation"].view(-1, 3, 2)
        assert (slices.diff(dim=1) == torch.tensor([0, 1])).all()
        assert set(places({"observation": slices[:, 0].unique(dim=0)})) == expected


@pytest.mark.parametrize("lacking", [[], ["collector"]])
@pytest.mark.parametrize("steps", [1, 4])
def test_flattened_environments_are_never_joined(lacking, steps):
    buffer, source = (
        buffer_of(100, SliceSampler(slice_len=3, strict_length=False)),
        Environments(3, 0),
    )
    for _ in range(50):
        buffer.extend(source.collect(steps).reshape(-1).exclude(*lacking))
    batch = buffer.sample(900)
    goes_on = ~batch["next", "truncated"][:-1, 0]
    assert goes_on.any() == (steps > 1)
    assert torch.equal(
        batch["next", "observation"][:-1][goes_on], batch["observation"][1:][goes_on]
    )


def test_a_restarted_collector_may_reuse_ids():
    buffer = buffer_of(100, SliceSampler(slice_len=4, fragmented=True))
    for _ in range(2):
        buffer.extend(Environments(1, 0, longest=999).collect(3)[0])
    with pytest.raises(RuntimeError, match="the longest has 3"):
        buffer.sample(4)


def test_no_slice_crosses_the_write_position():
    buffer = buffer_of(10, SliceSampler(slice_len=4))
    buffer.extend(episodes(7))
    buffer.sample(4)
    buffer.extend(episodes(13)[7:])
    slices = buffer.sample(800)["id"].view(-1, 4)
    assert (slices.diff() == 1).all()
    assert set(slices[:, 0].tolist()) == set(range(3, 10))


def test_an_episode_is_drawn_and_then_a_start():
    buffer = buffer_of(20, SliceSampler(num_slices=9000))
    buffer.extend(episodes(3, 1, 6))
    assert_distributed(buffer.sample(18_000)["id"][::2], [5, 5, 0, 0, 2, 2, 2, 2, 2, 0])
    assert_distributed(buffer.sample(27_000)["id"][::3], [4, 0, 0, 0, 1, 1, 1, 1, 0, 0])


def test_a_start_is_drawn_by_its_priority():
    buffer = buffer_of(20, PrioritizedSliceSampler(20, 1, 1, eps=0, slice_len=2))
    buffer.extend(episodes(3, 1, 4))
    for priorities in (torch.arange(8.0) + 1, 8 - torch.arange(8.0)):
        buffer.update_priority(torch.arange(8), priorities)
        batch = buffer.sample(20_000).view(-1, 2)
        starts = batch["id"][:, 0]
        assert_distributed(starts, priorities * torch.tensor([1, 1, 0, 0, 1, 1, 1, 0]))
        torch.testing.assert_close(
            batch["priority_weight"].T, (1 / priorities[starts]).expand(2, -1)
        )
    buffer.update_tensordict_priority(batch.view(-1).set("td_error", torch.zeros(20_000)))
    with pytest.raises(RuntimeError, match="priority of zero"):
        buffer.sample(2)


def slices_in(batch):
    ends = batch["next", "truncated"].flatten().nonzero().flatten() + 1
    return {tuple(each.tolist()) for each in batch["id"].tensor_split(ends[:-1].cpu())}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, set()),
        ({"strict_length": False}, {(0, 1)}),
        ({"span": (1, False)}, {(2, 3)}),
        ({"span": True}, {(2,), (2, 3), (4, 5), (5,)}),
    ],
)
def test_short_slices(options, expected):
    buffer = buffer_of(20, SliceSampler(slice_len=3, **options))
    buffer.extend(episodes(2, 4))
    assert slices_in(buffer.sample(600)) == {(2, 3, 4), (3, 4, 5)} | expected


def test_short_prioritised_slices():
    buffer = buffer_of(
        20, PrioritizedSliceSampler(20, 1, 1, slice_len=3, span=1, strict_length=False)
    )
    buffer.extend(episodes(1, 4))
    assert slices_in(buffer.sample(600)) == {(0,), (1, 2, 3), (2, 3, 4), (3, 4)}


def test_the_marks_of_slices():
    rows = episodes(2).set("is_init", torch.zeros(2, 1, dtype=torch.bool))
    options = {"slice_len": 3, "strict_length": False}
    buffer = buffer_of(9, SliceSampler(**options, pad_output=True))
    buffer.extend(rows)
    flags = {key: it.flatten().int().tolist() for key, it in buffer.sample(3).items(True, True)}
    assert flags["id"] == flags["index"] == [0, 1, 1]
    assert flags["next", "done"] == flags["next", "truncated"] == [0, 1, 0]
    assert (flags["is_init"], flags["collector", "mask"]) == ([1, 0, 0], [1, 1, 0])
    assert flags["next", "terminated"] == [0, 0, 0]
    buffer = buffer_of(9, SliceSampler(**options, output_layout="batch_time", counts_slices=True))
    buffer.extend(rows)
    batch = buffer.sample(2)
    assert (batch.names, batch["id"].tolist()) == ([None, "time"], [[0, 1, 1]] * 2)
    assert batch["collector", "slice_end"][..., 0].tolist() == [[False, True, False]] * 2
    assert ("next", "done") not in batch


def test_changes_in_place_are_seen():
    buffer = buffer_of(20, SliceSampler(slice_len=3))
    buffer.extend(episodes(6))
    assert len(slices_in(buffer.sample(300))) == 4
    buffer["episode"][3:] = 1
    assert slices_in(buffer.sample(300)) == {(0, 1, 2), (3, 4, 5)}
    buffer[0] = TensorDict(episode=5)
    buffer.extend(episodes(1))
    assert slices_in(buffer.sample(300)) == {(3, 4, 5)}


def test_bad_slices_draw_nothing():
    generator = seeded()
    buffer = buffer_of(20, SliceSampler(num_slices=2))
    buffer.set_rng(generator)
    buffer.extend(episodes(3, 2))
    with pytest.raises(RuntimeError, match="slices of 4 steps are longer than every episode"):
        buffer.sample(8)
    with pytest.raises(RuntimeError, match="not divisible"):
        buffer.sample(3)
    assert torch.equal(generator.get_state(), seeded().get_state())
    for rows, options, message in [
        (numbered(0, 4), {}, "to tell episodes apart"),
        (episodes(4), {"traj_key": "game"}, "game"),
        (episodes(4), {"end_key": "over"}, "over"),
        (episodes(4).view(2, 2), {}, "Give the storage ndim=2"),
    ]:
        buffer = buffer_of(20, SliceSampler(slice_len=2, **options))
        buffer.extend(rows)
        with pytest.raises((KeyError, ValueError), match=message):
            buffer.sample(2)
    with pytest.raises(TypeError, match="either num_slices or slice_len"):
        SliceSampler()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_n_step_returns_agree_with_a_loop(layout):
    buffer = buffer_of(48, ndim=LAYOUTS[layout][1], transform=MultiStepTransform(3, 0.5))
    for stored, rows in fill(buffer, layout, rounds=20):
        batch, rewards = buffer.sample(40), rows["next", "reward"].flatten().tolist()
        runs = [
            [stored[e, t + k] for k in range(3) if (e, t + k) in stored] for e, t in places(batch)
        ]
        sums = [sum(0.5**k * rewards[row] for k, row in enumerate(run)) for run in runs]
        assert batch["next", "reward"].flatten().tolist() == sums
        assert batch["next", "original_reward"].flatten().tolist() == [rewards[r[0]] for r in runs]
        assert batch["steps_to_next_obs"].tolist() == [len(run) for run in runs]
        assert batch["gamma"].tolist() == [0.5 ** len(run) for run in runs]
        lasts = rows["next"].exclude("reward")[[run[-1] for run in runs]]
        assert (batch["next"].exclude("reward", "original_reward") == lasts).all()


def test_bad_n_steps():
    with pytest.raises(ValueError, match="n_steps must be positive"):
        buffer_of(9, transform=MultiStepTransform(0, 0.5))
    buffer = buffer_of(9, transform=MultiStepTransform(2, 0.5))
    buffer.extend(Environments(1, 0).collect(5)[0])
    twice = buffer_of(9, transform=MultiStepTransform(2, 0.5))
    twice.extend(buffer.sample(4))
    with pytest.raises(ValueError, match="n-step transitions already"):
        twice.sample(1)
    inside = buffer_of(9, transform=envs.Compose(MultiStepTransform(2, 0.5)))
    inside.extend(episodes(3))
    with pytest.raises(TypeError, match="give it to the buffer itself"):
        inside.sample(1)


def filmed(padding, dim, steps=120):
    """A rollout of two environments whose "pixels" are stacks of three frames."""
    env = envs.TransformedEnv(
        envs.NativeEnv("CartPole-v1", num_envs=2),
        envs.Compose(
            envs.UnsqueezeTransform(-2, in_keys=["observation"], out_keys=["pixels"]),
            envs.CatFrames(3, dim, in_keys=["pixels"], padding=padding),
        ),
    )
    torch.manual_seed(env.set_seed(0))
    return env.rollout(steps, break_when_any_done=False).select("pixels", "next")


@pytest.mark.parametrize("kind", [LazyTensorStorage, data.LazyMemmapStorage])
@pytest.mark.parametrize(("padding", "dim", "ndim"), [("same", -2, 1), ("constant", -1, 2)])
def test_frames_are_stored_once_and_come_back_exactly(kind, padding, dim, ndim):
    rollout = filmed(padding, dim)
    plain = buffer_of(50, ndim=ndim)
    storage = kind(50, ndim=ndim, frames=StackedFrames("pixels", 3, dim))
    buffer = data.TensorDictReplayBuffer(storage=storage, generator=seeded())
    for batch in rollout.split([2] * 30 + [60], -1):
        if batch.shape[-1] == 60:
            # The rows' own frames, and a few before each environment's first and each episode.
            assert len(buffer.state_dict()["buffer"]["frames", "pixels"]) < 50 + 20
        for each in (buffer, plain):
            each.extend(batch if ndim == 2 else batch.reshape(-1))
        assert (buffer.sample(20) == plain.sample(20)).all()
    for each in (buffer, plain):
        each[..., 3] = plain[..., 9].clone()
        each.append_transform(MultiStepTransform(3, 0.9))
    with pytest.raises(KeyError, match="lacks"):
        buffer.extend(plain[..., :4].exclude(("next", "done")).apply(torch.zeros_like))
    assert (buffer[:] == plain[:]).all()
    assert (buffer.sample(20)["next", "pixels"] == plain.sample(20)["next", "pixels"]).all()


def test_stacks_that_share_no_frame_are_exact_too():
    buffer = data.ReplayBuffer(storage=LazyTensorStorage(5, frames=StackedFrames("x", 2, -1)))
    for _ in range(9):
        rows = TensorDict(x=torch.rand(5, 6), next={"x": torch.rand(5, 6)}, batch_size=5)
        buffer.extend(rows)
        assert (buffer[:] == rows).all()
    with pytest.raises(ValueError, match="not 2 frames along dimension -1"):
        buffer.extend(rows.set("x", torch.rand(5, 7)))
    with pytest.raises(ValueError, match="given twice"):
        LazyTensorStorage(5, frames=[StackedFrames(key, 2, -1) for key in ("x", ("next", "x"))])


class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def bytes_allocated(measure):
    measure.restype = MallocInfo
    counts = measure().counts
    return counts[4] + counts[7]


@pytest.mark.one_route
@pytest.mark.parametrize("length", [3, 10**9], ids=["short episodes", "one endless episode"])
def test_a_long_run_has_flat_memory(length):
    sampler = PrioritizedSliceSampler(500, 0.6, 0.4, slice_len=2, fragmented=True)
    storage = LazyTensorStorage(500, frames=StackedFrames("pixels", 2, -1))
    buffer = data.TensorDictReplayBuffer(
        storage=storage, sampler=sampler, transform=MultiStepTransform(3, 0.9)
    )
    rows = TensorDict(next={"reward": torch.ones(100, 1)}, batch_size=100)
    sizes, measure = collections.deque(maxlen=1000), ctypes.CDLL(None).mallinfo2
    for first in range(0, 120_000, 100):
        steps = torch.arange(first, first + 100)
        buffer.extend(
            rows.update({IDS: steps // length, "pixels": steps[:, None] + steps[:2] - first})
        )
        buffer.update_priority(buffer.sample(20)["index"], 2.0)
        sizes.append(bytes_allocated(measure))
    # A leak of one byte a row would be 100 kB.
    assert min(list(sizes)[-50:]) - min(list(sizes)[:50]) < 50_000
