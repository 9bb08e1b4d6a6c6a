"""Damaged stores, failed saves and hostile keys."""

import json
import re
import shutil
import signal

import pytest
import torch

from support.processes import python
from support.stores import BACKENDS, Place, plain, sample
from tensorgrove import TensorDict, UnbatchedTensor

pytestmark = pytest.mark.one_route


@pytest.fixture(params=BACKENDS)
def place(request, tmp_path):
    return Place(request.param, tmp_path)


@pytest.fixture(params=BACKENDS[:1])
def h5(request, tmp_path):
    return Place(request.param, tmp_path)


@pytest.fixture(params=BACKENDS[1:])
def store(request, tmp_path):
    return Place(request.param, tmp_path)


def test_loading_changes_no_file(place):
    place.save(sample()).close()
    before = place.files()
    opened = place.open(auto_batch_size=True)
    assert plain(opened[[1, 0]]["obs"]) == plain(sample()["obs"][[1, 0]])
    opened.to_tensordict()
    opened.close()
    assert place.files() == before


def test_a_failed_save_leaves_the_old_data(place):
    place.save(sample()).close()
    before = place.files()
    with pytest.raises(TypeError, match=rf'"late" of .*{place.path.name}.*bfloat16'):
        place.save(TensorDict(early=torch.ones(2), late=torch.ones(2).bfloat16()))
    with pytest.raises(TypeError, match='"whole"'):
        place.save(TensorDict(whole=UnbatchedTensor(torch.ones(2)), batch_size=[5]))
    assert place.files() == before


def test_a_killed_save_leaves_the_old_data(tmp_path):
    places = [Place(backend, tmp_path) for backend in BACKENDS]
    for place in places:
        place.save(sample()).close()
    code = f"""
import os, signal, tensorgrove, torch
from tensorgrove._stores._hierarchy import Hierarchy
fill = Hierarchy._fill
Hierarchy._fill = lambda *args: (fill(*args), os.kill(os.getpid(), signal.SIGKILL))
for backend in {BACKENDS}:
    if (child := os.fork()) == 0:
        td = tensorgrove.TensorDict(obs=torch.ones(9), more=torch.ones(9))
        getattr(td, "to_" + backend)({str(tmp_path)!r} + "/data." + backend)
    print(os.waitpid(child, 0)[1])
"""
    assert python("-c", code).stdout.split() == [str(signal.SIGKILL.value)] * len(places)
    for place in places:
        assert plain(place.open()) == plain(sample())


def test_a_save_over_its_own_source(place):
    stored = place.save(sample())
    assert plain(place.save(stored, chunks=2)) == plain(sample())
    place.save(stored["next"])
    assert plain(stored) == plain(sample()["next"])
    stored.fill_("zero", 3)
    assert (place.open()["zero"] == 3).all()


def test_rows_of_data_that_changed_shape_are_refused(place):
    rows = place.save(sample())[[3, 1]]
    place.save(sample()[:2])
    with pytest.raises(RuntimeError, match="changed shape"):
        rows["obs"]


def test_a_save_drops_its_old_files_and_keeps_others(store):
    store.save(sample(), chunks=1)
    foreign = [store.path / name for name in ("README", "7", "plots/0.png", "next/notes.txt")]
    for file in foreign:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    stored = store.save(TensorDict(obs=torch.ones(1)))
    own = {store.path / name for name in ("zarr.json", "obs/zarr.json", "obs/c/0")}
    assert set(store.files()) == {*own, *foreign}
    with pytest.raises(FileExistsError, match="plots"):
        stored["plots"] = torch.ones(1)
    assert set(store.files()) == {*own, *foreign}
    assert list(store.open().keys()) == ["obs"]


def test_any_key_returns_and_stays_inside(place):
    keys = ["a/b", "..", "../out", ".", "", "/abs", "a\\b", "\0", "zarr.json", ".zattrs", "é %"]
    keys += ["%", "%%", "%a%2Fb", "%%25a%252Fb", "%..", "c"]
    td = TensorDict({key: torch.tensor(at) for at, key in enumerate(keys)})
    td["a"] = TensorDict({"b": torch.tensor(-1), "..": {"..": {"x": torch.tensor(-2)}}})
    place.save(td)
    assert plain(place.open()) == plain(td)
    assert list(place.path.parent.iterdir()) == [place.path]


def test_a_newer_format_is_refused(place):
    place.save(sample()).close()
    root = place.raw("r+")
    root.attrs["__tensorgrove__"] = '{"version": 2}' if place.backend == "h5" else {"version": 2}
    getattr(root, "close", list)()
    with pytest.raises(OSError, match=rf"{place.path.name}.*format 2"):
        place.open()


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_file(h5, kept):
    h5.save(sample()).close()
    data = h5.path.read_bytes()
    h5.path.write_bytes(data[: int(len(data) * kept)])
    before = h5.files()
    with pytest.raises(OSError, match=re.escape(str(h5.path))):
        h5.open()
    assert h5.files() == before


def test_a_damaged_compressed_chunk(h5):
    stored = h5.save(TensorDict(x=torch.rand(8, 99), batch_size=[8]), chunks=4, compression="gzip")
    offset = stored.file["x"].id.get_chunk_info(1).byte_offset
    stored.close()
    with h5.path.open("r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(20))
    assert h5.open()[3]["x"].shape == (99,)
    with pytest.raises(OSError, match=rf'"x" of {re.escape(str(h5.path))}'):
        h5.open()[4]["x"]


@pytest.mark.parametrize("kind", ["link", "storage", "virtual", "loop"])
def test_hdf5_that_leads_elsewhere_is_refused(h5, kind, tmp_path):
    import h5py

    other = str(tmp_path / "other.h5")
    TensorDict(x=torch.ones(4)).to_h5(other).close()
    with h5.raw("w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif kind == "storage":
            file.create_dataset("x", (4,), "u1", external=[(other, 0, 4)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((4,), "f4")
            layout[:] = h5py.VirtualSource(other, "x", (4,))
            file.create_virtual_dataset("x", layout)
        else:
            file["a"] = file["b"] = file
    with pytest.raises(OSError, match=r"data.h5.*(another file|limits)"):
        h5.open()


@pytest.mark.parametrize("damage", ["lose", "cut"])
def test_every_file_of_a_store_is_missed(store, damage):
    store.save(sample(), chunks=3)
    files = store.files()
    assert store.path / "next/zero/c/1/0" in files
    for file, (data, _) in files.items():
        # The second chunk of rows ends in padding, which zarr need not read.
        short = data[:1] if "/c/1" in str(file) else data[:-1]
        file.unlink() if damage == "lose" else file.write_bytes(short)
        with pytest.raises(OSError, match=re.escape(str(file))):
            store.open().to_tensordict()
        file.write_bytes(data)


def test_a_lost_array_is_missed(store):
    store.save(sample())
    shutil.rmtree(store.path / "next/done")
    with pytest.raises(OSError, match="next/done/zarr.json is missing"):
        store.open()


def test_a_lost_chunk_spoils_only_its_rows(store):
    stored = store.save(sample(), chunks=2)
    (store.path / "obs/c/1/0").unlink()
    assert stored[1]["obs"].tolist() == [3, 4, 5]
    with pytest.raises(OSError, match="obs/c/1/0 is missing"):
        stored[2] = 0
    assert not (store.path / "obs/c/1/0").exists()


def test_chunks_that_other_writers_leave_out_or_zero(store):
    store.raw("w").create_array("x", shape=(4,), chunks=(2,), dtype="i4")
    assert store.open()["x"].tolist() == [0, 0, 0, 0]
    store.save(torch.zeros_like(sample()))
    for name in ("obs", "next/zero", "next/done"):
        store.raw("r+")[name][...] = 0
    assert not store.open().to_tensordict().filter_non_tensor_data().any()


def test_metadata_that_disagrees(store):
    store.save(sample())
    file = store.path / "obs/zarr.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "shape": [3, 3]}))
    with pytest.raises(ValueError, match=r'data.zarr.*"obs" has shape \[3, 3\]'):
        store.open()
