"""A save is all or nothing, and a damaged file is an error that names it."""

import contextlib
import json
import multiprocessing
import os
import random
import resource
import signal
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tensorgrove
from support.saved import CASES, FORMATS, assert_same, counted, files_in, outline, plain
from tensorgrove import NonTensorData, TensorDict, lazy_stack, load

pytestmark = [
    pytest.mark.one_route,
    pytest.mark.filterwarnings("ignore:.*use of fork.*", "ignore:no tensorclass"),
]

FORK = multiprocessing.get_context("fork")
every_format = pytest.mark.parametrize("kind", FORMATS)


def version(number):
    leaves = {f"{number}-{at}": torch.full((50,), number) for at in range(4)}
    return TensorDict(leaves | {"both": {"x": torch.full((number,), number), "n": f"v{number}"}})


def in_child(body):
    child = FORK.Process(target=body)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def folder_with_notes(path):
    version(1).save(path)
    (path / "notes.txt").write_text("mine")
    (path / "both/more").mkdir()
    (path / "both/more/notes.txt").write_text("mine too")


@pytest.mark.parametrize("kind", [*FORMATS, "shared folder"])
def test_readers_and_kills_find_one_whole_version(tmp_path, kind):
    save, read = FORMATS[kind.split()[-1]]
    path = tmp_path / "data"
    folder_with_notes(path) if kind == "shared folder" else save(version(1), path)
    versions = [version(1), version(2)]
    outlines = list(map(outline, versions))

    def keep_saving():
        while True:
            for td in versions:
                save(td, path)

    for attempt in range(12):
        child = FORK.Process(target=keep_saving)
        child.start()
        try:
            until = time.monotonic() + 0.03 + attempt / 400
            while time.monotonic() < until:
                assert outline(read(path)) in outlines
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL
        assert outline(read(path)) in outlines
    save(version(3), path)
    fresh = tmp_path / "fresh"
    if kind == "shared folder":
        folder_with_notes(fresh)
    save(version(3), fresh)
    assert files_in(path) == files_in(fresh)
    assert sorted(os.listdir(tmp_path)) == ["data", "fresh"]


def test_a_commit_in_place_that_stopped_halfway(tmp_path):
    path = tmp_path / "data"
    folder_with_notes(path)
    committed = path / ".tensorgrove-committed"
    version(2).save(tmp_path / "new")
    committed.mkdir()
    (tmp_path / "new").rename(committed / "new")
    (tmp_path / "outside").write_text("safe")
    listed = ["meta.json", *(f"1-{at}.memmap" for at in range(4)), "both", "../outside"]
    (committed / "previous").write_text("\0".join(listed))
    (path / "meta.json").unlink()
    before = files_in(path)
    td = load(path, mode="r+")
    assert_same(td, version(2))
    assert files_in(path) == before
    td["both"].set_("n", "written")
    td["2-0"].zero_()
    assert not committed.exists()
    assert not list(path.glob("1-*"))
    assert_same(load(path), td)
    assert (tmp_path / "outside").read_text() == "safe"


@every_format
def test_a_full_disk_keeps_the_old_data(tmp_path, kind):
    save, read = FORMATS[kind]
    save(plain(), tmp_path / "data")
    before = files_in(tmp_path)

    def body():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(OSError, match="too large"):
            save(TensorDict(a=counted(2), b=counted(5000)), tmp_path / "data")

    in_child(body)
    assert files_in(tmp_path) == before
    assert_same(read(tmp_path / "data"), plain())


@every_format
def test_saving_over_the_source(tmp_path, kind):
    save, read = FORMATS[kind]
    path = tmp_path / "data"
    save(TensorDict(a=counted(40, 40), b=-counted(40, 40), c=counted(9)), path)
    td = read(path)
    save(TensorDict(a=td["b"], b=td["a"].T, c=td["c"][2:], d=td["b"]), path)
    expected = TensorDict(a=-counted(40, 40), b=counted(40, 40).T, c=counted(9)[2:])
    assert_same(td["a"], counted(40, 40))
    td = load(path, mode="r+") if kind in ("folder", "tdz") else read(path)
    td["d"].zero_()
    assert_same(td.exclude("d"), expected)


def test_two_threads_save_to_one_path(tmp_path):
    def save(number):
        for _ in range(10):
            version(number).memmap(tmp_path / "data")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, (1, 2)))
    assert outline(load(tmp_path / "data")) in [outline(version(1)), outline(version(2))]


def test_only_its_own_files_are_replaced(tmp_path, monkeypatch):
    folder_with_notes(path := tmp_path / "data")
    monkeypatch.chdir(path)
    TensorDict(x=counted(2)).save(".")
    assert set(files_in(Path())) == {"meta.json", "x.memmap", "notes.txt", "both/more/notes.txt"}
    before = files_in(path)
    with pytest.raises(RuntimeError, match="notes.txt.*not part"):
        TensorDict({"notes.txt": {"x": counted(1)}}).save(path)
    assert files_in(path) == before
    (path / "meta.json").write_text('{"model": "mine"}')
    with pytest.raises(RuntimeError, match="meta.json.*not part"):
        plain().save(path)


def test_a_linked_folder_is_not_emptied(tmp_path):
    version(1).save(tmp_path / "data")
    (tmp_path / "data/both").rename(tmp_path / "elsewhere")
    (tmp_path / "data/both").symlink_to(tmp_path / "elsewhere")
    before = files_in(tmp_path / "elsewhere")
    version(2).save(tmp_path / "data")
    assert files_in(tmp_path / "elsewhere") == before
    assert_same(load(tmp_path / "data"), version(2))


def test_nothing_is_written_through_a_linked_file(tmp_path):
    (outside := tmp_path / "outside").write_bytes(bytes(8))
    td = TensorDict(x=counted(2), batch_size=[2])
    mapped = td.memmap(folder := tmp_path / "data")
    (folder / "x.memmap").unlink()
    for name in "xy":
        (folder / f"{name}.memmap").symlink_to(outside)
    with pytest.raises(RuntimeError, match='"x".*link'):
        tensorgrove.append_memmap(folder, td)
    with pytest.raises(RuntimeError, match="x.memmap is a link"):
        tensorgrove.MemoryMappedTensor.ones(2, filename=folder / "x.memmap", existsok=True)
    with pytest.raises(RuntimeError, match="y.memmap is in the way"):
        mapped.make_memmap_from_tensor("y", counted(2))
    td.memmap_like(folder)["x"].fill_(1)
    assert outside.read_bytes() == bytes(8)


def test_a_smaller_stack_leaves_no_members(tmp_path):
    for count in (3, 1):
        lazy_stack([plain()] * count).save(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["0", "meta.json"]


@every_format
def test_read_only_files(kind):
    save, read = FORMATS[kind]
    with tempfile.TemporaryDirectory() as name:  # tmp_path is closed to other users
        Path(name).chmod(0o777)
        save(plain(), path := Path(name) / "data")
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            file.chmod(0o444)
        before = files_in(path)

        def body():
            if os.geteuid() == 0:
                os.setuid(65534)
            assert read(path)["obs"].add_(1).sum() == 21
            with pytest.raises(PermissionError, match="data"):
                save(version(1), path)

        in_child(body)
        assert files_in(path) == before


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"meta.json": {"x": counted(1)}}, "meta.json.*another use"),
        ({"a": counted(1), "a.memmap": {}}, "a.memmap.*another use"),
        ({".tensorgrove-committed": {}}, "another use"),
        ({"k" * 250: counted(1)}, "too long"),
        ({"a": {"m": counted(1).to("meta")}}, '"a", "m".*meta'),
        ({"s": counted(2).to_sparse()}, '"s".*sparse'),
        ({"lock": NonTensorData(threading.Lock())}, "pickle"),
    ],
)
def test_what_cannot_be_saved_changes_nothing(tmp_path, entries, problem):
    plain().save(tmp_path / "data")
    before = files_in(tmp_path)
    with pytest.raises((ValueError, RuntimeError, TypeError), match=problem):
        TensorDict(entries).save(tmp_path / "data")
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("key", ["..", ".", "../up", "/root", "a/b"])
def test_keys_stay_in_their_folder(tmp_path, key):
    td = TensorDict({key: {key: counted(1)}})
    assert_same(td.save(tmp_path / "data"), load(tmp_path / "data"))
    with pytest.raises(ValueError, match="no file name"):
        td.save(tmp_path / "data", robust_key=False)
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("name", ["../up", "/root/up", "a/../../up"])
def test_archive_entries_stay_in_their_folder(tmp_path, name):
    plain().save(tmp_path / "data.tdz")
    with zipfile.ZipFile(tmp_path / "data.tdz", "a") as archive:
        archive.writestr(name, "x")
    with pytest.raises(ValueError, match="data.tdz.*up.*outside"):
        tensorgrove.unpack_memmap(tmp_path / "data.tdz", tmp_path / "out")
    assert os.listdir(tmp_path) == ["data.tdz"]


@pytest.mark.parametrize("kind", ["tdz", "consolidated", "safetensors"])
def test_every_truncation_is_an_error(tmp_path, kind):
    save, read = FORMATS[kind]
    save(plain(), path := tmp_path / "data")
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match=str(path)):
            read(path)
        assert path.stat().st_size == size


def test_each_missing_or_short_file_is_named(tmp_path):
    cases = CASES["folder"]
    TensorDict({n: cases[n]() for n in ("plain", "lazy_tensorclass", "jagged")}).save(tmp_path)
    for name, data in files_in(tmp_path).items():
        (tmp_path / name).write_bytes(data[:-1])
        with pytest.raises(ValueError, match=name):
            load(tmp_path)
        assert (tmp_path / name).read_bytes() == data[:-1]
        (tmp_path / name).unlink()
        with pytest.raises(ValueError, match=name):
            load(tmp_path)
        (tmp_path / name).write_bytes(data)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"shape": [4]}, "obs"),
        ({"_names": ["a", "b"]}, "2 names for 1"),
        ({"_format_version": 2}, "version 2.*Upgrade"),
        ({"_type": "Other"}, "Other"),
        ({"obs": {"shape": [3, -2], "dtype": "torch.float32"}}, "obs.*negative"),
        ({"obs": {"shape": [3, 2**62], "dtype": "torch.float32"}}, "obs"),
        ({"obs": {"shape": [3, 2], "dtype": "torch.float128"}}, "obs.*float128"),
        ({"obs": {"shape": [3, 2]}}, "obs.*dtype"),
    ],
)
def test_inconsistent_metadata(tmp_path, change, problem):
    plain().save(tmp_path)
    meta = tmp_path / "meta.json"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | change))
    with pytest.raises(ValueError, match=f"meta.json.*{problem}"):
        load(tmp_path)


def test_limits_of_metadata(tmp_path):
    meta = tmp_path / "meta.json"
    meta.write_text("[" * 10**6)
    with pytest.raises(ValueError, match="meta.json.*deeper than 400"):
        load(tmp_path)
    os.truncate(meta, 2**30 + 1)
    with pytest.raises(ValueError, match="meta.json.*limit"):
        load(tmp_path)
    meta.write_text('{"_type": "<class \'tensordict._td.TensorDict\'>", "a": {"type": ""}}')
    (tmp_path / "a").symlink_to(".")
    with pytest.raises((ValueError, OSError), match="meta.json"):
        load(tmp_path)


@pytest.mark.parametrize("kind", ["tdz", "consolidated", "safetensors"])
def test_damaged_bytes_never_crash(tmp_path, kind):
    save, read = FORMATS[kind]
    save(TensorDict({name: make() for name, make in CASES[kind].items()}), tmp_path / "whole")
    data, draw, refused = (tmp_path / "whole").read_bytes(), random.Random(0), 0
    for attempt in range(300):
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] = draw.choice(b'0129-[]{}",\xff\0')
        (path := tmp_path / str(attempt)).write_bytes(damaged)
        try:
            td = read(path)
        except ValueError as error:
            refused += str(path) in str(error)
            continue
        with contextlib.suppress(RuntimeError, ValueError):
            repr(td.clone())
    assert refused > 100
