"""A save changes only the files that its metadata names, and a folder has one writer at a time."""

import fcntl
import mmap
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import tensorgrove
from support.saved import CASES, assert_same, counted, files_in, plain, reading
from tensorgrove import MemoryMappedTensor, TensorDict, append_memmap, lazy_stack, load, load_memmap

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("ignore:.*use of fork.*")]

FORK = multiprocessing.get_context("fork")


def exit_codes(*bodies):
    children = [FORK.Process(target=body) for body in bodies]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    return [child.exitcode for child in children]


@pytest.mark.parametrize("case", ["plain", "tensorclass", "lazy", "lazy_tensorclass", "text"])
def test_saves_in_subfolders_stay(tmp_path, case):
    CASES["folder"][case]().save(tmp_path)
    names = [
        n for n in ("0", "1", "2", "3", "_source", "_tensordict") if not (tmp_path / n).exists()
    ]
    for name in names:
        plain().save(tmp_path / name)
    CASES["folder"][case]().save(tmp_path)
    TensorDict(x=counted(1)).save(tmp_path)
    for name in names:
        assert_same(load(tmp_path / name), plain())


@pytest.mark.parametrize(
    "change",
    [
        lambda path: lazy_stack([plain()]).save(path),
        lambda path: TensorDict({"0": {"other": counted(1)}}).save(path),
        lambda path: TensorDict(lone=counted(2)).save(path),
        lambda path: TensorDict().memmap(path).make_memmap("lone", [2]),
        lambda path: TensorDict().memmap(path).make_memmap(("0", "other"), [2]),
        lambda path: tensorgrove.unpack_memmap(path.parent / "stack.tdz", path),
    ],
)
def test_files_in_the_way_are_an_error(tmp_path, change):
    lazy_stack([plain()[1:]]).save(tmp_path / "stack.tdz")
    TensorDict().save(path := tmp_path / "run")
    plain().save(path / "0")
    MemoryMappedTensor.ones(2, filename=path / "lone.memmap")
    before = files_in(path)
    with pytest.raises(RuntimeError, match=r"run/(0|lone).*Move it"):
        change(path)
    assert files_in(path) == before


def test_a_container_that_was_mapped_in_its_place_joins_the_save(tmp_path):
    td = plain()
    td["next"].memmap_(tmp_path / "next")
    td["step"] = MemoryMappedTensor.from_tensor(td["step"], filename=tmp_path / "step.memmap")
    td.memmap(tmp_path)
    td["next", "done"].fill_(True)
    td["step"].zero_()
    assert_same(load(tmp_path), td)


def test_saving_again_mends_damaged_metadata(tmp_path):
    plain().save(tmp_path)
    (tmp_path / "meta.json").write_text('{"_ty')
    plain().save(tmp_path)
    assert_same(load(tmp_path), plain())


def test_two_saves_never_share_bytes(tmp_path):
    inner = plain().save(tmp_path / "run/best")
    with pytest.raises(RuntimeError, match="copy_existing"):
        inner.save(tmp_path / "run")
    inner.save(tmp_path / "run", copy_existing=True).zero_()
    assert_same(load(tmp_path / "run/best"), plain())


def test_appends_to_folders_that_are_hard_links_of_each_other(tmp_path):
    plain().save(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link)
    for at, name in enumerate("ab"):
        append_memmap(tmp_path / name, plain()[[at]])
    for at, name in enumerate("ab"):
        assert_same(load(tmp_path / name), plain()[[0, 1, 2, at]])


@pytest.mark.parametrize(
    ("make", "part"),
    [(plain, "next"), (reading, "_tensordict"), (lambda: lazy_stack([plain()] * 2), "1")],
)
def test_a_part_of_a_save_must_go_on_fitting_it(tmp_path, make, part):
    make().save(tmp_path)
    inner, before = load(tmp_path / part).clone(), files_in(tmp_path)
    for change in (
        lambda: append_memmap(tmp_path / part, inner),
        lambda: inner[0].save(tmp_path / part),
    ):
        with pytest.raises(ValueError, match=f"{part} is a part of the save above"):
            change()
    assert files_in(tmp_path) == before
    inner.save(tmp_path / part)
    assert_same(load(tmp_path), make())


def test_a_mapping_from_before_an_append_cannot_drop_its_rows(tmp_path):
    td = plain().memmap(tmp_path)
    append_memmap(tmp_path, plain())
    with pytest.raises(RuntimeError, match="another batch size"):
        td.make_memmap("new", [3])
    with pytest.raises(RuntimeError, match="has grown"):
        td.save(tmp_path)
    assert len(load(tmp_path)) == 6


def test_a_new_buffer_has_no_earlier_rows(tmp_path):
    like = TensorDict(x=torch.ones(2, 3), batch_size=[2])
    earlier = like.save(tmp_path)
    assert not like.memmap_like(tmp_path)["x"].any()
    assert earlier["x"].all()


def test_concurrent_appends_keep_every_row(tmp_path):
    def rows(*numbers):
        texts = tensorgrove.NonTensorStack(*map(str, numbers))
        return TensorDict(x=list(numbers), name=texts, batch_size=[len(numbers)])

    def appender(first):
        return lambda: [append_memmap(tmp_path / "data", rows(n)) for n in range(first, 31, 3)]

    rows(0).save(tmp_path / "data")
    assert exit_codes(*map(appender, (1, 2, 3))) == [0, 0, 0]
    td = load(tmp_path / "data")
    assert sorted(td["x"].tolist()) == list(range(31))
    assert_same(td, rows(*td["x"].tolist()))


def test_ctrl_c_ends_the_wait_for_the_lock_file(tmp_path):
    def interrupt_once(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

    def body():
        signal.signal(signal.SIGALRM, interrupt_once)
        signal.siginterrupt(signal.SIGALRM, False)  # as Polars has it for SIGINT
        with (tmp_path / ".data.tensorgrove-saving.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, 0.1, 1)
                plain().save(tmp_path / "data")

    assert exit_codes(body) == [0]
    assert not (tmp_path / "data").exists()


def test_running_out_of_mappings_keeps_the_old_data(tmp_path):
    plain().save(tmp_path / "data")
    wide = TensorDict({str(at): counted(1) for at in range(400)})
    wide.memmap(tmp_path / "wide")
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())

    def body():
        used = len(Path("/proc/self/maps").read_text().splitlines())
        held = [mmap.mmap(-1, 1) for _ in range(limit - used - 200)]
        for call in (lambda: wide.save(tmp_path / "data"), lambda: load_memmap(tmp_path / "wide")):
            with pytest.raises(OSError, match="max_map_count.*archive"):
                call()
        assert_same(wide.save(tmp_path / "wide.tdz"), wide)
        held.clear()

    assert exit_codes(body) == [0]
    assert_same(load(tmp_path / "data"), plain())
