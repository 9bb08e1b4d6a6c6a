"""Saves and edits of HDF5 files and zarr stores, when a call fails, at a kill and among writers."""

import contextlib
import fcntl
import gc
import json
import multiprocessing
import os
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch

from support import faults
from support.processes import run_code
from support.stores import BACKENDS, Place, plain
from tensorgrove import TensorDict

pytestmark = [
    pytest.mark.one_route,
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]

FORK = multiprocessing.get_context("fork")


def old():
    x = torch.arange(4.0)[:, None].repeat(1, 1500)  # several pages of an HDF5 file
    return TensorDict(x=x, n={"t": list("abcd")}, batch_size=[4])


EDITS = {
    "rows": lambda td: td.__setitem__([0, 3], {"x": -1.0, "n": {"t": "new"}}),
    "replace and add": lambda td: td.update({"x": torch.ones(4).long(), "m": {}}),
    "delete": lambda td: td.del_("n"),
    "rename": lambda td: td.rename_key_(("n", "t"), "x"),
}


def strike(backend, scratch):
    gc.freeze()  # or the collector would go through all of torch in each fork

    def prepare(folder):
        Place(backend, folder).save(old(), chunks=2).close()

    def checking(new):
        def check(folder, outcome):
            place = Place(backend, folder)
            with contextlib.closing(place.open()) as opened:
                found = plain(opened)
            assert found in (plain(old()), plain(new))
            assert outcome.ending != "returned" or found == plain(new)
            assert outcome.ending != "raised" or found == plain(old()) or new is saved
            if outcome.ending == "killed":
                # Once a writer has opened it, other tools read it too.
                place.open(mode="r+").close()
                root = place.raw()
                assert set(root.keys()) == set(found[2])
                if "x" in root and root["x"].dtype.kind in "if":
                    assert plain(torch.from_numpy(root["x"][...])) == found[2]["x"]

        return check

    saved = TensorDict(y=torch.ones(2), batch_size=[2])
    faults.sweep(scratch, prepare, lambda at: Place(backend, at).save(saved), checking(saved))
    for edit in EDITS.values():

        def action(folder, edit=edit):
            with contextlib.closing(Place(backend, folder).open(mode="r+")) as opened:
                try:
                    edit(opened)
                except OSError:
                    if plain(opened) != plain(old()):
                        os._exit(3)
                    raise

        edit(new := old())
        assert faults.sweep(scratch, prepare, action, checking(new)) >= 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_fault_at_every_call(backend, tmp_path):
    faults.preloaded(strike, backend, tmp_path)


def test_hdf5_without_room_raises_and_goes_on(tmp_path):
    code = """
        import os, resource, signal, h5py, pytest, torch
        from tensorgrove import PersistentTensorDict, TensorDict
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        def limit(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        large = TensorDict(x=torch.rand(100, 3000), batch_size=[100])
        for number, options in enumerate([{}, {"compression": "gzip"}, {}]):
            log = TensorDict(x=torch.ones(100), batch_size=[100]).to_h5(f"{number}.h5", **options)
            if number == 2:
                log.close()
                log = PersistentTensorDict(group=h5py.File("2.h5", "r+"), batch_size=[100])
            other = TensorDict.from_h5(f"{number}.h5")
            limit(os.path.getsize(f"{number}.h5") + 100_000)
            for write in (
                lambda: log.update(large),
                lambda: log.set("t", ["long" * 1000] * 100),
                lambda: large.to_h5(f"{number}.h5", **options),
            ):
                with pytest.raises(OSError, match=f"{number}.h5"):
                    write()
                assert log.to_dict().keys() == {"x"} and other["x"].sum() == 100
            log[0] = {"x": 2}
            limit(resource.RLIM_INFINITY)
        import ctypes
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(large.to_h5("left open.h5")))
    """
    run_code(code, cwd=tmp_path)
    for number in range(3):
        opened = TensorDict.from_h5(tmp_path / f"{number}.h5")
        assert (list(opened.keys()), opened["x"].sum()) == (["x"], 101)


@pytest.mark.parametrize(
    "index",
    [
        slice(3, None, 2),
        (slice(None), 1),
        (slice(1, None, 3), [0, 1, 4]),
        ([0, 1, 2, 5, 8, 13, 21, 34, 35, 39], slice(1, 3)),
    ],
    ids=str,
)
def test_scattered_pieces_of_hdf5_are_taken_in_slabs(tmp_path, monkeypatch, index):
    monkeypatch.setattr("tensorgrove._stores._hierarchy.SLAB_BYTES", 300)
    td = TensorDict(x=torch.rand(40, 5, 2), batch_size=[40, 5])
    stored = td.to_h5(tmp_path / "data.h5")
    assert stored[index]["x"].equal(td[index]["x"])
    stored[index] = td[index] = -td[index]
    assert stored["x"].equal(td["x"])


def in_processes(*functions):
    workers = [FORK.Process(target=function) for function in functions]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * len(workers)


def test_hdf5_has_one_writer_whose_readers_keep_up(tmp_path):
    place = Place("h5", tmp_path)
    stored, turn = place.save(old()), FORK.Barrier(2, timeout=60)

    def read():
        with pytest.raises(OSError, match="data.h5"):
            place.open(mode="r+")
        reader = place.open()
        assert plain(reader) == plain(stored) == plain(old())
        turn.wait(), turn.wait()
        assert reader["x"].tolist() == stored["x"].tolist() == [1] * 4

    (worker := FORK.Process(target=read)).start()
    turn.wait()
    stored["x"] = torch.ones(4)
    turn.wait()
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_readers_can_tell_apart_edits_in_one_tick_of_the_system(backend, tmp_path, monkeypatch):
    place = Place(backend, tmp_path)
    stored, watched = place.save(old()), place.path / ("" if backend == "h5" else "zarr.json")
    for now in (10**18 + 1, 10**18 + 2):
        monkeypatch.setattr("time.time_ns", lambda now=now: now)
        stored[str(now)] = torch.ones(4)
        assert watched.stat().st_mtime_ns == now


def test_closing_hdf5_by_any_means_frees_it(tmp_path):
    place = Place("h5", tmp_path)
    first, second = place.save(old()), place.open(mode="r+")
    first.close()
    second[0] = {"x": 7}
    second.file.close()
    place.raw("r+").close()
    place.open(mode="r+").file.attrs["note"] = "kept"
    with place.raw("r+") as file:
        assert (file["x"][0, 0], file.attrs["note"]) == (7, "kept")


@pytest.fixture(params=BACKENDS[1:])
def store(request, tmp_path):
    return Place(request.param, tmp_path)


def test_zarr_writers_of_one_chunk_and_of_keys_lose_nothing(store):
    store.save(TensorDict(x=torch.zeros(24), t=[""] * 24, batch_size=[24]))

    def write(first, opened):
        for row in range(first, 24, 4):
            opened[row] = {"x": row, "t": str(row)}
        opened[f"by {first}"] = torch.ones(24)

    def in_threads(first):
        opened = store.open(mode="r+")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, (first, first + 1), (opened, opened)))

    in_processes(lambda: in_threads(0), lambda: in_threads(2))
    result = store.open()
    assert result["x"].tolist() == list(range(24))
    assert list(result["t"]) == list(map(str, range(24)))
    assert {file.name for file in store.path.iterdir()} == {"zarr.json", *result.keys()}
    assert len(result.keys()) == 6


def test_a_thread_waits_while_another_catches_up_with_new_keys(store, monkeypatch):
    stored = store.save(old())
    store.open(mode="r+")["new"] = torch.ones(4)
    backend, asked = stored._catalog.backend, []
    describe = backend.describe

    def interrupted():
        if not asked:
            asked.append(pool.submit(stored.get, "new"))
            assert wait(asked, timeout=0.3).not_done
        return describe()

    monkeypatch.setattr(backend, "describe", interrupted)
    with ThreadPoolExecutor(1) as pool:
        assert "new" in stored
    assert asked[0].result().tolist() == [1] * 4


def test_two_writers_may_read_each_others_store(tmp_path):
    stores = [TensorDict(x=torch.ones(2), batch_size=[2]).to_zarr(tmp_path / it) for it in "ab"]
    both = threading.Barrier(2, timeout=60)

    def add(own, other):
        def function(x):
            both.wait()
            total = x + other["x"]
            both.wait()
            return total

        own.apply_(function)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, stores, reversed(stores)))
    assert [own["x"].tolist() for own in stores] == [[2, 2], [2, 2]]


@pytest.mark.parametrize("is_save", [False, True])
def test_ctrl_c_ends_the_wait_for_a_zarr_writer(store, is_save, monkeypatch, request):
    stored, log = store.save(old()), store.path / ".tensorgrove-edit"
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGALRM, previous))
    signal.siginterrupt(signal.SIGALRM, False)  # as Polars has it for SIGINT
    flock = fcntl.flock

    def start_the_timer(*arguments):
        monkeypatch.undo()
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        flock(*arguments)

    with log.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert stat.S_ISREG(log.stat().st_mode)
        monkeypatch.setattr(fcntl, "flock", start_the_timer)
        with pytest.raises(KeyboardInterrupt):
            store.save(old()[:1]) if is_save else stored.zero_()
    assert plain(store.open()) == plain(old())


def test_zarr_opens_whole_while_its_keys_change(store, monkeypatch):
    stored = store.save(old())
    library = type(stored._catalog.backend)
    manifest = library._manifest

    def change_then_list(backend):
        monkeypatch.undo()
        stored.rename_key_("x", "y")
        return manifest(backend)

    monkeypatch.setattr(library, "_manifest", change_then_list)
    assert plain(store.open()) == plain(old().rename_key_("x", "y"))


def test_a_zarr_edit_can_make_another(store):
    stored, other = store.save(old()), store.open(mode="r+")

    def negate(x):
        other.set_at_(("n", "t"), "inner", 0)
        return -x

    stored.apply_(negate)
    assert store.open()["x"].equal(-old()["x"])
    assert store.open()[0]["n", "t"] == "inner"


@pytest.mark.parametrize("name", ["../other", "link/other", "x/../.."])
def test_notes_that_came_with_a_zarr_store_stay_inside_it(store, name):
    store.save(old())
    (other := store.path.with_name("other")).write_text("mine")
    (store.path / "link").symlink_to(store.path.parent)
    (store.path / ".tensorgrove-edit").write_text(json.dumps([None, name]) + "\n")
    with pytest.raises(OSError, match="outside the folder"):
        store.open()
    assert other.read_text() == "mine"
