"""The fast paths behind TorchRL's replay buffers, beside its own code."""

import copy
import inspect
import pickle
import random
import sys

import numpy as np
import pytest
import torch
from torchrl import data

from support.replay import Environments, assert_distributed, episodes, numbered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLERS = {
    "uniform": (data.RandomSampler, {}),
    "passes": (data.SamplerWithoutReplacement, {}),
    "priorities": (data.PrioritizedSampler, {"max_capacity": 40, "alpha": 0.7, "beta": 0.5}),
    "slices": (data.SliceSampler, {"slice_len": 3}),
    "slices by flag": (data.SliceSampler, {"num_slices": 2, "end_key": ("next", "done")}),
    "short slices": (data.SliceSampler, {"slice_len": 6, "strict_length": False}),
    "slices that span": (data.SliceSampler, {"slice_len": 3, "span": (True, False)}),
}
if "output_layout" in inspect.signature(data.SliceSampler.__init__).parameters:
    SAMPLERS["by time"] = (data.SliceSampler, {"slice_len": 3, "output_layout": "batch_time"})


def subclass(cls):
    """It runs TorchRL's own code."""
    return type(cls.__name__, (cls,), {})


def made(kind, storage, sampler, ndim=1, change=lambda cls: cls):
    cls, options = SAMPLERS[sampler]
    return change(kind)(
        storage=storage(40, ndim=ndim), sampler=change(cls)(**options), batch_size=6
    )


def counters(buffer):
    storage = buffer.storage
    own = (storage._last_cursor_index, storage._mutation_revision, buffer.writer._cursor)
    return buffer.stats(), own, torch.as_tensor(storage._last_cursor).tolist()


def history(buffer, ndim):
    torch.manual_seed(0)
    np.random.seed(0)
    source, choose, seen = Environments(ndim, 0), random.Random(0), []
    for round, steps in enumerate([15, *choose.choices([ndim, ndim, 3, 9], k=30)]):
        if round == 20:
            buffer.empty()
            steps = 15
        batch = source.collect(steps)
        batch = batch.set("is_init", batch["observation"][..., 1:] == 0)[0 if ndim == 1 else ...]
        index = buffer.add(batch[..., 0]) if steps == 1 else buffer.extend(batch)
        seen.append((index, str(counters(buffer)), len(list(batch.keys()))))
        if round % 7 == 3:
            buffer.storage[2] = buffer.storage[len(buffer) // ndim - 1].clone()
        rows, info = buffer.sample(return_info=True)
        seen.append((rows.to_dict(), info, str((rows.names, rows.device, rows.is_locked))))
        if isinstance(buffer.sampler, data.PrioritizedSampler):
            buffer.update_priority(info["index"], torch.rand(6) * round)
    return [*seen, buffer[:].to_dict()]


def assert_same(fast, general):
    flat = [torch.utils._pytree.tree_flatten_with_path(each)[0] for each in (fast, general)]
    fast, general = ({str(path): value for path, value in each} for each in flat)
    assert fast.keys() == general.keys()
    for path, value in general.items():
        assert type(fast[path]) is type(value), path
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(fast[path], value, rtol=0, atol=0, msg=path)
        else:
            assert fast[path] == value, path


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("kind", "storage", "ndim"),
    [
        (data.TensorDictReplayBuffer, data.LazyTensorStorage, 1),
        (data.TensorDictReplayBuffer, data.LazyTensorStorage, 2),
        (data.ReplayBuffer, data.LazyMemmapStorage, 1),
    ],
)
def test_a_seeded_program_gives_the_same_run(kind, storage, ndim, sampler):
    assert_same(
        history(made(kind, storage, sampler, ndim), ndim),
        history(made(kind, storage, sampler, ndim, subclass), ndim),
    )


def functions_run_by(action):
    names = set()
    sys.setprofile(lambda frame, *_: names.add(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("sampler", ["uniform", "priorities", "slices"])
def test_the_fast_paths_run_unless_something_is_changed(sampler):
    buffer, rows = made(data.TensorDictReplayBuffer, data.LazyTensorStorage, sampler), episodes(9)
    buffer.extend(rows)
    general = {"_add", "_extend", "_sample"}
    names = functions_run_by(lambda: (buffer.add(rows[0]), buffer.extend(rows), buffer.sample()))
    assert not names & {*general, "_get_stop_and_length"}
    get, calls = buffer.storage.get, []
    buffer.storage.get = lambda index: calls.append(index) or get(index)
    buffer.sample()
    assert calls
    del buffer.storage.get
    buffer.append_transform(lambda td: td.set("seen", td["id"]))
    assert "seen" in buffer.sample()


def starts_of(buffer):
    return set(buffer.sample(900)["id"][::3].tolist())


def test_slices_follow_copies_loads_and_changes(tmp_path):
    def fresh():
        sampler = data.SliceSampler(slice_len=3)
        return data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(8), sampler=sampler)

    buffer = fresh()
    buffer.extend(episodes(11)[:6])
    assert starts_of(buffer) == {0, 1, 2, 3}
    buffer.extend(episodes(11)[6:])
    buffer.dumps(tmp_path)
    (loaded := fresh()).loads(tmp_path)
    for each in (buffer, loaded, copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))):
        assert starts_of(each) == set(range(3, 9))
    buffer[:]["episode"][5] = 1
    assert starts_of(buffer) == {6, 7, 8}
    buffer.storage._storage["episode"] = torch.arange(8)
    with pytest.raises(RuntimeError, match="sufficient length"):
        buffer.sample(3)


def test_prioritised_slices_keep_their_distribution():
    torch.manual_seed(0)
    sampler = data.PrioritizedSliceSampler(20, 1, 1, slice_len=2)
    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(20), sampler=sampler, generator=torch.default_generator
    )
    priorities = torch.arange(8.0) + 1
    buffer.update_priority(buffer.extend(episodes(3, 1, 4)), priorities)
    assert "_preceding_stop_idx" not in functions_run_by(lambda: buffer.sample(200))
    batch = buffer.sample(20_000).view(-1, 2)
    starts = batch["id"][:, 0]
    assert_distributed(starts, priorities * torch.tensor([1, 1, 0, 0, 1, 1, 1, 0]))
    assert torch.equal(batch["id"][:, 1], starts + 1)
    torch.testing.assert_close(batch["priority_weight"].T, (1 / priorities[starts]).expand(2, -1))
    assert batch["next", "truncated"][..., 0].unique(dim=0).tolist() == [[False, True]]


def test_a_refused_write_changes_nothing():
    buffer = made(data.TensorDictReplayBuffer, data.LazyTensorStorage, "uniform")
    buffer.extend(numbered(0, 3))
    before = counters(buffer)
    with pytest.raises(RuntimeError, match='"x"'):
        buffer.extend(numbered(3, 2).set(("next", "x"), torch.ones(2, 5)))
    assert counters(buffer) == before


@pytest.mark.parametrize("bad", [-1.0, torch.nan])
def test_a_bad_priority_is_refused(bad):
    buffer = made(data.TensorDictReplayBuffer, data.LazyTensorStorage, "priorities")
    index = buffer.extend(numbered(0, 2))
    with pytest.raises(ValueError, match="negative or NaN"):
        buffer.update_priority(index, torch.tensor([5, bad]))
    assert buffer.sample()["priority_weight"].tolist() == [1] * 6
