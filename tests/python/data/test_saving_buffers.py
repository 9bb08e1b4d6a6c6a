"""Saving a replay buffer, and going on from the save."""

import copy
import io
import pickle
import resource
import shutil
from pathlib import Path

import pytest
import torch

import tensorgrove
from support.replay import Environments, draws, numbered, seeded
from tensorgrove import NonTensorStack, TensorDict, data, envs
from tensorgrove.data import LazyMemmapStorage, LazyTensorStorage, TensorDictReplayBuffer

FRAMES = data.StackedFrames("observation", 2, -1)
KINDS = {
    "uniform": lambda: {"storage": LazyMemmapStorage(30), "generator": seeded(5)},
    "passes": lambda: {"sampler": data.SamplerWithoutReplacement(drop_last=True)},
    "priorities": lambda: {"sampler": data.PrioritizedSampler(30, 0.7, 0.5)},
    "slices": lambda: {"sampler": data.SliceSampler(slice_len=2, fragmented=True)},
    "everything": lambda: {
        "storage": LazyTensorStorage(30, ndim=2, frames=FRAMES),
        "sampler": data.PrioritizedSliceSampler(30, 0.7, 0.5, slice_len=2),
        "transform": data.MultiStepTransform(3, 0.9),
    },
}


def made(kind):
    return TensorDictReplayBuffer(
        **{"storage": LazyTensorStorage(30), **KINDS[kind]()}, batch_size=4
    )


def use(buffer, source, rounds):
    seen = []
    for _ in range(rounds):
        rows = source.collect(4).set(("next", "id"), torch.zeros(3, 4))
        rows["text"] = NonTensorStack.from_list(
            [[f"{e}" for e in each] for each in rows["observation"].tolist()]
        )
        buffer.extend(rows if buffer.storage.ndim == 2 else rows.reshape(-1))
        seen.append(batch := draws(buffer, 2))
        batch["td_error"] = batch["next", "reward"].abs()
        buffer.update_tensordict_priority(batch[0])
    return tensorgrove.stack(seen)


def by_folder(buffer, fresh, path):
    buffer.dumps(path / "save")
    fresh.loads(path / "save")
    shutil.rmtree(path / "save")
    return fresh


def by_archive(buffer, fresh, path):
    buffer.save(path / "save.tdz")
    fresh.load(path / "save.tdz")
    return fresh


def by_state_dict(buffer, fresh, _):
    torch.save(buffer.state_dict(), file := io.BytesIO())
    use(fresh, Environments(3, 9), 3)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return fresh


def by_pickle(buffer, *_):
    pickled = pickle.dumps(buffer)
    assert b"tensorgrove.data._" not in pickled
    return pickle.loads(pickled)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", [by_folder, by_archive, by_state_dict, by_pickle])
@pytest.mark.parametrize("rounds", [0, 4])
def test_it_resumes_with_the_same_draws(tmp_path, kind, way, rounds):
    buffer, source = made(kind), Environments(3, 0)
    if rounds:
        use(buffer, source, rounds)
    resumed = way(buffer, made(kind), tmp_path)
    assert (len(resumed), resumed.write_count) == (len(buffer), buffer.write_count)
    assert (use(resumed, copy.deepcopy(source), 4) == use(buffer, source, 4)).all()


def filled(first, count=6, size=4, **options):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(size), **options)
    buffer.extend(numbered(first, count))
    return buffer


def prioritised(first):
    buffer = filled(
        first, sampler=data.PrioritizedSampler(4, 1, 1), batch_size=5, generator=seeded(first)
    )
    buffer.update_priority([0, 1], [first + 2, 3])
    return buffer


def test_a_save_of_the_first_version_opens():
    buffer = made("everything")
    buffer.loads(Path(__file__).parents[2] / "formats/v1/replay_buffer.tdz")
    expected, source = made("everything"), Environments(3, 0)
    expected.set_rng(seeded())
    use(expected, source, 4)
    assert (buffer[:] == expected[:]).all()
    assert (draws(buffer) == draws(expected)).all()


def test_a_save_is_not_changed_by_later_writes(tmp_path):
    buffer = TensorDictReplayBuffer(storage=LazyMemmapStorage(4, scratch_dir=tmp_path / "files"))
    buffer.extend(numbered(0, 4))
    state = buffer.state_dict()
    for _ in range(2):
        buffer.dumps(tmp_path)
    buffer.extend(numbered(4, 4))
    assert state["buffer"]["rows", "id"].tolist() == [0, 1, 2, 3]
    for _ in range(2):
        buffer.loads(tmp_path)
        assert buffer["id"].tolist() == [0, 1, 2, 3]
        buffer.extend(numbered(4, 4))
    with pytest.raises(ValueError, match="own files"):
        buffer.dumps(tmp_path / "files")


def test_settings_and_transforms_are_saved(tmp_path):
    def normalised(loc):
        transform = envs.ObservationNorm(loc, 1.0, in_keys=[("next", "x")])
        return prioritised(0).append_transform(transform)

    buffer, fresh = normalised(7.0), normalised(0.0)
    buffer.sampler.alpha, buffer.sampler.beta = 0.25, 0.75
    for resumed in (by_folder(buffer, fresh, tmp_path), copy.deepcopy(buffer)):
        assert (resumed.sampler.alpha, resumed.sampler.beta) == (0.25, 0.75)
        assert (resumed[:] == buffer[:]).all()
    assert len(copy.deepcopy(buffer.storage)) == 4
    with pytest.raises(TypeError, match="only with its buffer"):
        pickle.dumps(buffer.sampler)


@pytest.mark.parametrize("through_files", [False, True])
@pytest.mark.parametrize(("width", "size"), [(3, 9), (2, 2)], ids=["transform", "rows"])
def test_a_state_that_does_not_fit_changes_nothing(width, size, through_files, tmp_path):
    def normalised(loc, size, rows):
        transform = envs.ObservationNorm(loc, 1.0, in_keys=["x"])
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(size), transform=transform)
        buffer.extend(TensorDict(x=torch.zeros(rows, len(loc)), batch_size=[rows]))
        return buffer

    saved, target = normalised(torch.ones(2), 9, 5), normalised(torch.zeros(width), size, 1)
    saved.dumps(tmp_path)
    with pytest.raises((RuntimeError, ValueError)):
        target.loads(tmp_path) if through_files else target.load_state_dict(saved.state_dict())
    assert target[:]["x"].tolist() == [[0] * width]


def test_other_objects_need_permission(tmp_path):
    buffer = TensorDictReplayBuffer()
    buffer.add(TensorDict(where=Path("here")))
    buffer.dumps(tmp_path)
    with pytest.raises(RuntimeError, match="allow_pickle"):
        TensorDictReplayBuffer().loads(tmp_path)
    (fresh := TensorDictReplayBuffer()).loads(tmp_path, allow_pickle=True)
    assert fresh["where"] == [Path("here")]


def test_a_save_fits_another_size_unless_it_has_wrapped():
    larger = filled(9, size=8)
    larger.load_state_dict(filled(0, count=4).state_dict())
    assert larger.add(numbered(4, 1)[0]) == 4
    with pytest.raises(ValueError, match="need a storage with max_size=4"):
        larger.load_state_dict(filled(0).state_dict())
    assert larger["id"].tolist() == [0, 1, 2, 3, 4]


def test_frames_may_be_stored_otherwise_than_they_were_saved():
    rows = Environments(1, 0).collect(600)[0]
    once, plain = (
        data.ReplayBuffer(storage=LazyTensorStorage(600, frames=it)) for it in (FRAMES, ())
    )
    plain.extend(rows)
    once.load_state_dict(plain.state_dict())
    plain.empty()
    plain.load_state_dict(once.state_dict())
    assert (plain[:] == rows).all()
    damaged = once.state_dict()
    damaged["buffer"]["rows", "observation"][-1] = 10**6
    with pytest.raises(IndexError, match="out of range"):
        once.load_state_dict(damaged)
    assert (once[:] == rows).all()


DAMAGE = {
    "replay_version": (2, "Upgrade tensorgrove"),
    "cursor": (4, '"cursor" is 4'),
    "length": (1.5, '"length" of dtype int64'),
    "ndim": (2, "ndim=2"),
    "generator": (torch.zeros(3, dtype=torch.uint8), "state"),
    ("rows", "other"): (torch.zeros(4), 'the entry "other"'),
    ("rows", "id"): (torch.zeros(4), "dtype float32"),
    ("sampler_state", "priorities"): (-torch.ones(4).double(), "negative"),
    ("sampler_state", "alpha"): (torch.tensor(torch.nan).double(), '"alpha" is nan'),
}


@pytest.mark.parametrize("key", DAMAGE, ids=str)
def test_a_damaged_save_changes_nothing(tmp_path, key):
    value, message = DAMAGE[key]
    prioritised(10).state_dict()["buffer"].set(key, value).memmap(tmp_path)
    buffer = prioritised(0)
    with pytest.raises(ValueError, match=f"cannot load {tmp_path}.*{message}"):
        buffer.loads(tmp_path)
    assert (draws(buffer) == draws(prioritised(0))).all()


def test_a_cut_or_missing_file_is_named(tmp_path):
    prioritised(10).dumps(tmp_path)
    (tmp_path / "rows/id.memmap").write_bytes(b"short")
    with pytest.raises(ValueError, match=r"id\.memmap"):
        prioritised(0).loads(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        prioritised(0).loads(tmp_path / "nowhere")


def test_a_failed_save_leaves_the_old_one(tmp_path):
    prioritised(0).dumps(tmp_path / "save")
    large = TensorDictReplayBuffer()
    large.extend(TensorDict(x=torch.ones(9, 9999), batch_size=9))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (99_999, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            large.dumps(tmp_path / "save")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["save"]
    (buffer := prioritised(10)).loads(tmp_path / "save")
    assert (draws(buffer) == draws(prioritised(0))).all()
