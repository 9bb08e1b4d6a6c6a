"""Writing rows to a replay buffer, and reading them back."""

import concurrent.futures
import gc
import os
import random
import weakref

import pytest
import torch

from support.batches import in_child
from support.replay import assert_whole, numbered, seeded
from tensorgrove import NonTensorStack, TensorClass, TensorDict, data, envs, lazy_stack, nn
from tensorgrove.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
)

STORAGES = pytest.mark.parametrize("kind", [LazyTensorStorage, LazyMemmapStorage])


def buffer_of(size, kind=LazyTensorStorage, **options):
    return TensorDictReplayBuffer(storage=kind(size), **options)


@STORAGES
@pytest.mark.parametrize("seed", range(3))
def test_random_use_agrees_with_a_list(kind, seed):
    choose, size = random.Random(seed), 7 + seed
    buffer, model, written, fresh = buffer_of(size, kind), {}, 0, 0
    for _ in range(150):
        action = choose.choice(["add", "extend", "extend", "sample", "set", "empty"])
        count = 1 if action == "add" else choose.choice([1, 2, 5, size, 2 * size + 3])
        rows = numbered(fresh, count)
        rows["text"] = NonTensorStack(*map(str, range(fresh, fresh + count)))
        if action in ("add", "extend"):
            index = [buffer.add(rows[0])] if action == "add" else buffer.extend(rows).tolist()
            assert index == [(written + i) % size for i in range(count)]
            assert "index" not in rows
            model |= {at: fresh + i for i, at in enumerate(index)}
            written += count
        elif action == "empty" and choose.random() < 0.3:
            buffer.empty()
            model, written = {}, 0
        elif action == "set" and model:
            buffer[at := choose.choice(list(model))] = rows[0]
            model[at] = fresh
        elif model:
            batch = buffer.sample(count)
            assert batch["id"].tolist() == [model[at] for at in batch["index"].tolist()]
            assert batch["text"] == [str(each) for each in batch["id"].tolist()]
            assert_whole(batch)
        fresh += count
        assert (len(buffer), buffer.write_count) == (len(model), written)
        assert not model or buffer["id"].tolist() == [model[at] for at in sorted(model)]


@STORAGES
def test_tensors_wrap_around_the_end(kind):
    buffer = buffer_of(5, kind)
    for first in (0, 3, 6):
        buffer.extend(numbered(first, 3))
    assert buffer["id"].tolist() == [5, 6, 7, 8, 4]
    assert_whole(buffer[:])
    buffer.extend(buffer[1:4])
    assert buffer["id"].tolist() == [7, 8, 7, 8, 6]
    assert_whole(buffer[:])


def test_environments_side_by_side():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(11, ndim=2))
    index = buffer.extend(numbered(0, 6).view(3, 2))
    assert index.tolist() == [[time, env] for time in range(2) for env in range(3)]
    assert (len(buffer), buffer.storage.max_size) == (6, 12)
    assert buffer.add(numbered(6, 3)).tolist() == [[2, 0], [2, 1], [2, 2]]
    buffer.extend([numbered(9, 3), numbered(12, 3)])
    assert buffer["id"].tolist() == [[12, 1, 6, 9], [13, 3, 7, 10], [14, 5, 8, 11]]
    assert buffer[1]["id"].tolist() == [13, 3, 7, 10]
    batch = buffer.sample(50)
    time, env = batch["index"].unbind(-1)
    assert torch.equal(batch["id"], buffer["id"][env, time])
    assert_whole(batch)


def test_a_row_may_be_a_batch():
    buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, eps=0, reduction="sum")
    buffer.extend(numbered(0, 6).view(2, 3))
    batch = buffer.sample(40)
    assert batch.shape == batch["index"].shape == batch["priority_weight"].shape == (40, 3)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert buffer.state_dict()["buffer"]["sampler_state", "priorities"].tolist() == [3, 12]


BAD_ROWS = {
    'the data has the entry \\("next", "y"\\)': lambda td: td.set(("next", "y"), td["id"]),
    'the data lacks the entry "id"': lambda td: td.exclude("id"),
    r'entry \("next", "x"\) has shape \[1\]': lambda td: td.set(("next", "x"), torch.ones(2, 1)),
    'entry "id" is non-tensor data': lambda td: td.set_non_tensor("id", "text"),
    'entry "next" is a tensor': lambda td: td.set("next", td["id"]),
    '"id"': lambda td: td.set("id", torch.tensor([0.5, 1.0])),
    "no steps": lambda td: td[:0],
    "call add": lambda td: td[0],
    "takes tensordicts": lambda td: td.to_dict(),
}


@STORAGES
@pytest.mark.parametrize("message", BAD_ROWS)
def test_rows_of_another_structure_change_nothing(kind, message):
    buffer = buffer_of(4, kind)
    buffer.extend(numbered(0, 3))
    with pytest.raises((KeyError, ValueError, TypeError, RuntimeError), match=message):
        buffer.extend(BAD_ROWS[message](numbered(10, 2)))
    assert (buffer["id"].tolist(), buffer.write_count) == ([0, 1, 2], 3)
    assert_whole(buffer[:])
    assert buffer.add(numbered(3, 1)[0]) == 3


def test_bad_calls():
    buffer = buffer_of(4)
    with pytest.raises(RuntimeError, match="the buffer is empty"):
        buffer.sample(1)
    buffer.extend(numbered(0, 2))
    with pytest.raises(RuntimeError, match="give a batch_size"):
        buffer.sample()
    with pytest.raises(RuntimeError, match="give it a batch_size"):
        next(iter(buffer))
    for size in (0, -1, 2**40):
        with pytest.raises(ValueError, match="batch_size must be"):
            buffer.sample(size)
    with pytest.raises(IndexError):
        buffer[2]
    with pytest.raises(TypeError, match="not prioritised"):
        buffer.update_priority(0, 1.0)
    with pytest.raises(ValueError, match="max_size"):
        LazyTensorStorage(0)
    with pytest.raises(ValueError, match="gives no rows"):
        ReplayBuffer(storage=LazyTensorStorage(4, ndim=2)).add(numbered(0, 1)[0])
    with pytest.raises(TypeError, match="storage must be one from tensorgrove.data"):
        ReplayBuffer(storage=[])
    rows = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged)
    with pytest.raises(ValueError, match="jagged"):
        buffer_of(4).extend(TensorDict(x=rows, batch_size=2))


def test_any_layout_of_the_same_rows_is_taken():
    buffer = buffer_of(20)
    with torch.inference_mode():
        buffer.extend(numbered(0, 2))
    buffer.extend(lazy_stack(list(numbered(2, 2))))
    buffer.extend(numbered(4, 4)[::2])
    buffer.extend(numbered(8, 2).select("next", "id").double())
    with_gradient = numbered(10, 2)
    with_gradient["next", "x"].requires_grad_()
    buffer.extend(with_gradient)
    buffer.extend(buffer.sample(2)[:1].update(numbered(12, 1)))
    assert buffer["id"].tolist() == [0, 1, 2, 3, 4, 6, 8, 9, 10, 11, 12]
    assert_whole(buffer[:])
    assert not buffer.sample(3).requires_grad


def test_samples_and_writes_are_copies():
    buffer, rows = buffer_of(2), numbered(1, 2)
    buffer.extend(rows)
    rows.zero_()
    buffer.sample(2).zero_()
    assert buffer["id"].tolist() == [1, 2]


def test_existing_data_is_the_storage():
    rows = numbered(0, 6).view(2, 3).transpose(0, 1)
    buffer = TensorDictReplayBuffer(storage=TensorStorage(rows, ndim=2))
    assert len(buffer) == 6
    buffer.add(numbered(7, 2))
    assert rows["id"].tolist() == [[7, 8], [1, 4], [2, 5]]
    batch = buffer.sample(20)
    assert torch.equal(batch["id"], rows["id"][batch["index"].unbind(-1)])


def test_a_resized_tensor_is_refused():
    rows = numbered(0, 4)
    buffer = ReplayBuffer(storage=TensorStorage(rows))
    rows["id"].resize_(400)
    for call in (lambda: buffer.sample(9), lambda: buffer.extend(numbered(0, 2))):
        with pytest.raises(RuntimeError, match="was resized"):
            call()


def test_an_entry_is_set_in_place():
    buffer = buffer_of(9)
    buffer.extend(numbered(0, 3))
    buffer["id"] = torch.tensor([5, 6, 7])
    buffer[1:] = TensorDict(id=[1, 2], batch_size=2)
    assert buffer["id"].tolist() == [5, 1, 2]
    with pytest.raises(KeyError, match="other"):
        buffer["other"] = torch.zeros(3)


def test_samples_are_on_the_storages_device():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9, device="meta"))
    buffer.extend(numbered(0, 3))
    assert all(leaf.is_meta for leaf in buffer.sample(2).values(True, True))


def test_a_captured_function_that_uses_a_buffer_stays_eager():
    def steps(wrap):
        buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, generator=seeded())
        buffer.extend(numbered(0, 50))

        def step(scale):
            batch = buffer.sample(4)
            buffer.update_priority(batch["index"], batch["id"] * scale)
            return batch["id"] * scale

        step = wrap(step)
        with torch.no_grad():
            return torch.stack([step(torch.tensor(2.0)) for _ in range(12)])

    assert torch.equal(steps(nn.capture), steps(lambda step: step))


def test_tensors_and_their_dicts_and_tuples():
    buffer = ReplayBuffer(storage=LazyTensorStorage(5))
    x = torch.arange(3)
    buffer.extend({"a": (x, [x + 1]), "td": numbered(0, 3)})
    buffer.add({"a": (3, [4]), "td": numbered(3, 1)[0]})
    batch, info = buffer.sample(9, return_info=True)
    first, (second,) = batch["a"]
    assert (type(batch["a"]), type(batch["a"][1])) == (tuple, list)
    assert first.tolist() == (second - 1).tolist() == info["index"].tolist()
    assert torch.equal(batch["td"]["id"], first)
    plain = ReplayBuffer()
    plain.extend([torch.ones(2), torch.zeros(2)])
    assert plain[1].tolist() == [0, 0]
    with pytest.raises(TypeError, match="cannot hold a str"):
        plain.add("text")


class Step(TensorClass):
    value: torch.Tensor


def test_a_tensorclass_keeps_its_class():
    buffer = buffer_of(4)
    buffer.extend(Step(torch.arange(3), batch_size=3))
    batch, info = buffer.sample(5, return_info=True)
    assert type(batch) is Step
    assert torch.equal(batch.value, info["index"])


def test_transforms_run_in_both_directions():
    scale = envs.ObservationNorm(loc=0.0, scale=2.0, in_keys=["x"], in_keys_inv=["x"])
    buffer = buffer_of(4, transform=scale, batch_size=3)
    buffer.append_transform(lambda td: td.select("x"))
    buffer.append_transform(lambda td: td if td["x"].sum() > 0 else None, invert=True)
    rows = TensorDict(x=torch.tensor([2.0, 4.0]), y=torch.zeros(2), batch_size=2)
    buffer.extend(rows)
    assert buffer.extend(-rows).numel() == 0
    assert rows["x"].tolist() == [2, 4]
    assert buffer.state_dict()["buffer"]["rows", "x"].tolist() == [1, 2]
    batch = buffer.sample()
    assert set(batch.keys()) == {"x", "index"}
    assert torch.equal(batch["x"], rows["x"][batch["index"]])


def test_a_collate_function():
    buffer = ReplayBuffer(collate_fn=lambda rows: rows["id"].tolist())
    buffer.extend(numbered(4, 1))
    assert buffer.sample(2) == [4, 4]


def test_buffers_may_share_a_storage():
    writer = buffer_of(4)
    reader = TensorDictReplayBuffer(
        storage=writer.storage, sampler=data.PrioritizedSampler(4, 1, 1, 0)
    )
    writer.extend(numbered(0, 4))
    reader.update_priority(torch.arange(4), 0)
    writer.add(numbered(9, 1)[0])
    assert set(reader.sample(20)["id"].tolist()) == {9}
    with pytest.raises(ValueError, match="serves another storage"):
        buffer_of(4, sampler=reader.sampler)


def test_the_generator():
    def drawn(seed, between=lambda: None, **options):
        torch.manual_seed(seed)
        buffer = buffer_of(99, **options)
        buffer.extend(numbered(0, 99))
        return [(buffer.sample(5)["id"].tolist(), between())[0] for _ in range(2)]

    assert drawn(0) == drawn(0, lambda: torch.rand(1)) != drawn(1)
    expected = torch.randint(99, (2, 5), generator=seeded(3)).tolist()
    assert drawn(0, generator=seeded(3)) == drawn(3, generator=torch.default_generator) == expected


@pytest.mark.parametrize("width", [2, 1 << 15], ids=["with the GIL", "without"])
def test_threads_add_and_sample_together(width):
    buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=LazyTensorStorage(16))

    def write(first):
        for number in range(first, first + 60):
            buffer.extend(TensorDict(x=torch.full((5, width), number), batch_size=5))

    def read():
        for _ in range(60):
            batch = buffer.sample(5)
            assert (batch["x"] == batch["x"][:, :1]).all()
            buffer.update_priority(batch["index"], 2.0)

    write(0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for job in [
            pool.submit(write, 100),
            pool.submit(read),
            pool.submit(write, 200),
            pool.submit(read),
        ]:
            job.result(timeout=120)
    assert buffer.write_count == 900


def test_replaced_text_is_freed_and_cannot_reenter():
    class Note:
        def __del__(self):
            try:
                buffer.sample(1)
            except RuntimeError as error:
                errors.append(str(error))

    buffer, errors, notes = buffer_of(2), [], weakref.WeakSet()
    for _ in range(4):
        notes.add(note := Note())
        buffer.add(TensorDict(note=note))
    del note
    assert len(notes) == len(errors) == 2
    assert "inside one of its own calls" in errors[0]
    del Note.__del__


def test_mapped_files_take_room_only_for_what_is_written(tmp_path):
    storage = LazyMemmapStorage(1 << 28, scratch_dir=tmp_path)
    buffer = ReplayBuffer(storage=storage)
    buffer.extend(rows := TensorDict(x=torch.rand(3, 1024), batch_size=3))
    status = (tmp_path / "x.memmap").stat()
    assert status.st_size == 1 << 40
    assert status.st_blocks < 1 << 16
    assert (buffer[:] == rows).all()
    with pytest.raises(RuntimeError, match="existsok"):
        ReplayBuffer(storage=LazyMemmapStorage(4, scratch_dir=tmp_path)).extend(rows)
    with pytest.raises(ValueError, match="has other files"):
        LazyMemmapStorage(4, scratch_dir=tmp_path, auto_cleanup=True)
    (tmp_path / "x.memmap").unlink()


def test_a_file_without_room_is_an_error(tmp_path):
    buffer = ReplayBuffer(storage=LazyMemmapStorage(99, scratch_dir=tmp_path))
    buffer.add(row := TensorDict(x=torch.ones(4096)))
    # The pages of a file that is cut short fail as those on a full disk do.
    os.truncate(tmp_path / "x.memmap", 4 * 4096)
    with pytest.raises(OSError, match=r"No space left.*x\.memmap"):
        buffer.add(row)
    assert len(buffer) == 1


@pytest.mark.filterwarnings("ignore:.*use of fork.*")
def test_temporary_files_belong_to_one_process_and_go_with_the_storage():
    buffer = buffer_of(4, LazyMemmapStorage)
    buffer.extend(numbered(0, 4))
    # A forked child cannot use an accelerator.
    rows = numbered(5, 1).cpu()

    def write_and_drop():
        nonlocal buffer
        with pytest.raises(RuntimeError, match="belong to the process that made the buffer"):
            buffer.extend(rows)
        storage = weakref.ref(buffer.storage)
        buffer = None
        assert storage() is None

    in_child(write_and_drop)
    assert buffer["id"].tolist() == [0, 1, 2, 3]
    folder = buffer.storage.scratch_dir
    assert folder.exists()
    buffer = None
    gc.collect()
    assert not folder.exists()
