"""A row's text goes wherever its tensors go."""

import gc
import multiprocessing
import os
import pickle
import random
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch

import tensorgrove
from tensorgrove import NonTensorData, TensorDict, lazy_stack, load, load_memmap

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*")

FORK = multiprocessing.get_context("fork")


def row(number):
    return TensorDict(x=float(number), name=f"n{number}", more={"tag": NonTensorData((number,))})


def rows(count=6):
    return torch.stack([row(number) for number in range(count)])


def numbers(td):
    """The number of each row, which its tensor and its two texts must agree on."""
    found = [int(number) for number in td["x"].tolist()]
    assert [part["name"] for part in td] == [f"n{number}" for number in found]
    assert [part["more", "tag"] for part in td] == [(number,) for number in found]
    return found


def in_child(body):
    child = FORK.Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0


def sent(td):
    return pickle.loads(ForkingPickler.dumps(td))


SHARED = {
    "shared memory": lambda td, path: td.share_memory_(),
    "anonymous mapping": lambda td, path: td.memmap_(),
    "consolidated": lambda td, path: td.consolidate(share_memory=True),
    "folder": lambda td, path: td.memmap(path),
    "loaded and shared": lambda td, path: (td.save(path), load(path))[1].share_memory_(),
    "lazy stack": lambda td, path: lazy_stack(td.clone().unbind(0)).share_memory_(),
}


@pytest.fixture(params=SHARED)
def shared(request, tmp_path):
    return SHARED[request.param](rows(), tmp_path / "data")


def test_a_forked_child_writes_and_reads(shared):
    early_view = shared[1:]
    wrote, may_read = FORK.Event(), FORK.Event()

    def child():
        shared[1] = row(7)
        wrote.set()
        assert may_read.wait(120)
        assert numbers(shared) == [0, 7, 8, 3, 4, 5]

    process = FORK.Process(target=child)
    process.start()
    assert wrote.wait(120)
    shared[2] = row(8)
    may_read.set()
    process.join()
    assert (process.exitcode, numbers(early_view)) == (0, [7, 8, 3, 4, 5])


@pytest.mark.parametrize("index", [..., slice(2, 5), slice(1, None, 2)])
def test_a_part_that_is_sent_writes_through(shared, index):
    part = sent(sent(shared[index])[1:])
    part[0] = row(7)
    expected = torch.arange(6)
    expected[index][1] = 7
    assert numbers(shared) == expected.tolist()
    shared[index][2] = row(8)
    assert numbers(part)[:2] == [7, 8]
    part[:] = row(9)
    expected[index][1:] = 9
    assert numbers(shared) == expected.tolist()


def test_sending_shares_text_as_it_shares_tensors():
    td = rows()
    sent(td)[1] = row(7)
    assert numbers(td) == [0, 7, 2, 3, 4, 5]


@pytest.mark.parametrize("method", ["contiguous", "cpu"])
def test_a_result_that_keeps_the_tensors_keeps_the_text(tmp_path, method):
    for td in (rows(), rows().memmap(tmp_path)):
        getattr(td, method)()[1] = row(7)
        assert numbers(td) == [0, 7, 2, 3, 4, 5]


def test_copies_share_nothing(shared):
    for twin in (shared.clone(), pickle.loads(pickle.dumps(shared.clone()))):
        twin[0] = row(9)
    assert numbers(shared) == list(range(6))


def test_what_cannot_be_shared_changes_nothing(shared):
    with pytest.raises(TypeError, match="pickle"):
        shared[0] = row(9).set_non_tensor(("more", "tag"), threading.Lock())
    assert numbers(shared) == list(range(6))


def test_a_long_run_of_writes_takes_bounded_memory():
    def logs():
        files = filter(Path.exists, Path("/proc/self/fd").iterdir())
        return {file for file in files if "memfd:tensorgrove" in os.readlink(file)}

    gc.collect()
    before = logs()
    td = TensorDict(name="", batch_size=[50]).share_memory_()
    (log,) = logs() - before
    reader, expected, draw = sent(td), [""] * 50, random.Random(0)
    for step in range(3000):
        text = f"{step:0500}"
        if step % 1000 == 500:
            td.set_("name", text)
            expected = [text] * 50
        else:
            td[at := draw.randrange(50)] = {"name": text}
            expected[at] = text
        if step % 700 == 699:
            assert [part["name"] for part in reader] == expected
    assert log.stat().st_blocks * 512 < 300_000


class TestFolder:
    def test_a_save_keeps_what_a_worker_wrote(self, tmp_path):
        td = rows().memmap(tmp_path)
        in_child(lambda: td.__setitem__(1, row(7)))
        td.save(tmp_path)
        assert numbers(load(tmp_path)) == [0, 7, 2, 3, 4, 5]

    def test_a_part_that_is_sent_does_not_read_the_text_again(self, tmp_path):
        td, file = rows().memmap(tmp_path), tmp_path / "name/meta.json"
        status = file.stat()
        file.write_bytes(b"?" * status.st_size)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert numbers(sent(td[2:4])) == [2, 3]

    def test_a_mapping_outlasts_an_append(self, tmp_path):
        td = rows(2).memmap(tmp_path)
        tensorgrove.append_memmap(tmp_path, rows(1))
        td[1] = row(7)
        load_memmap(tmp_path)[0] = row(8)
        assert (numbers(td), numbers(load(tmp_path))) == ([8, 7], [8, 7, 0])

    @pytest.mark.parametrize("mode", [None, "r"])
    def test_a_private_mapping_shows_writes_but_not_saves(self, tmp_path, mode):
        writer, reader = rows(2).memmap(tmp_path), load(tmp_path, mode=mode)
        writer[0] = row(7)
        assert numbers(reader) == [7, 1]
        rows(4)[2:].save(tmp_path)
        assert numbers(reader) == [7, 1]

    def test_writers_of_different_rows_keep_each_others(self, tmp_path):
        td = rows(12).memmap(tmp_path / "data")

        def write(first):
            for at in range(first, 12, 2):
                td[at] = row(at + 20)

        writers = [FORK.Process(target=write, args=(first,)) for first in (0, 1)]
        for writer in writers:
            writer.start()
        for _ in range(3):
            tensorgrove.append_memmap(tmp_path / "data", rows(1))
        for writer in writers:
            writer.join()
        assert [writer.exitcode for writer in writers] == [0, 0]
        assert numbers(load(tmp_path / "data")) == [*range(20, 32), 0, 0, 0]


def renumber(chunk):
    for at, number in enumerate(chunk["x"].tolist()):
        chunk[at] = row(int(number) + 10)


def double(chunk):
    chunk["x"].data.mul_(2)


def draw(chunk):
    return TensorDict(x=torch.rand(len(chunk)), batch_size=chunk.batch_size)


class TestMap:
    OPTIONS = (("num_workers", 2), ("num_chunks", 3), ("mp_start_method", "fork"))

    @pytest.mark.parametrize("kind", ["memory", "r+", "r", "archive"])
    def test_rows_that_the_function_writes(self, tmp_path, kind):
        td = rows()
        if kind != "memory":
            td.save(path := tmp_path / ("data.tdz" if kind == "archive" else "data"))
            td = load(path, mode="r+" if kind == "r+" else "r")
        td.map(renumber, **dict(self.OPTIONS))
        assert numbers(td) == list(range(10, 16))
        if kind != "memory":
            assert numbers(load(path))[0] == (10 if kind == "r+" else 0)

    def test_data_with_no_mode(self, tmp_path):
        rows().save(tmp_path)
        td = load(tmp_path)
        with pytest.raises(RuntimeError, match="mode="):
            td.map(renumber, **dict(self.OPTIONS))
        td.map(double, **dict(self.OPTIONS))
        assert (td["x"].sum(), load(tmp_path)["x"].sum()) == (30, 15)

    def test_each_call_draws_its_own_numbers_from_the_seed(self):
        def drawn():
            return rows().map(draw, num_workers=1, mp_start_method="fork")["x"].tolist()

        torch.manual_seed(0)
        first, second = drawn(), drawn()
        torch.manual_seed(0)
        assert drawn() == first != second
