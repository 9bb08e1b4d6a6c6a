"""Saving, opening and indexing HDF5 files and zarr stores."""

import copy
import functools
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tensorgrove
from support.containers import assert_holds, numbered, traceable
from support.stores import BACKENDS, Place, plain, sample
from support.strategies import batches, indices
from tensorgrove import NonTensorData, NonTensorStack, PersistentTensorDict, TensorClass, TensorDict
from tensorgrove._stores._hierarchy import NUMPY_DTYPES

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]


@pytest.fixture(params=BACKENDS)
def place(request, tmp_path):
    return Place(request.param, tmp_path)


@pytest.fixture
def traffic(monkeypatch):
    """Starts to count the elements that a store reads and writes."""

    def watch(stored):
        library, counts = type(stored._catalog.backend), {"read": 0, "written": 0}
        get, put = library._get, library._put

        def counted_get(self, array, block):
            values = get(self, array, block)
            counts["read"] += values.size
            return values

        def counted_put(self, array, block, values):
            counts["written"] += values.size
            put(self, array, block, values)

        monkeypatch.setattr(library, "_get", counted_get)
        monkeypatch.setattr(library, "_put", counted_put)
        return counts

    return watch


def test_everything_returns(place):
    td = sample()
    assert plain(place.save(td)) == plain(td)
    opened = place.open()
    assert isinstance(opened, PersistentTensorDict)
    assert isinstance(opened["next"], PersistentTensorDict)
    assert plain(opened) == plain(opened.to_tensordict()) == plain(td)
    assert list(opened.keys(True)) == list(td.keys(True))
    assert repr(opened) == "Persistent" + repr(td)


@pytest.mark.parametrize("backend", BACKENDS)
def test_files_of_the_first_format_open(backend):
    opened = getattr(tensorgrove, f"from_{backend}")(ROOT / f"tests/formats/v1/sample.{backend}")
    assert plain(opened) == plain(sample())


def test_its_own_library_reads_it(place):
    place.save(sample()).close()
    root = place.raw()
    assert root["obs"][1].tolist() == [3, 4, 5]
    assert root["next/done"].dtype == bool
    assert root["each"].shape == (4,)
    assert "1" in str(root.attrs["__tensorgrove__"])


def test_every_dtype_and_odd_shapes(place):
    td = TensorDict({str(dtype): torch.arange(3).to(dtype) for dtype in NUMPY_DTYPES})
    td.update(scalar=torch.tensor(2.5), none=torch.zeros(0, 2), hollow=torch.zeros(2, 0), empty={})
    td.update(strided=torch.arange(6).view(2, 3).T, conjugate=torch.tensor([1j]).conj())
    stored = place.save(td, chunks=2)
    assert plain(place.open()) == plain(td)
    stored.set_at_("torch.uint16", torch.tensor([7, 8]).to(torch.uint16), [2, 0])
    assert stored.get_at("torch.uint16", [2, 2, 0]).tolist() == [7, 7, 8]
    assert stored.get_at("hollow", [1, 0, 1]).shape == (3, 0)


@pytest.mark.parametrize(
    "value",
    [None, 3, 2**70, 0.5, True, b"a\0", "a\0b", "\ud800", [1, "a"], {"k": [None]}, (1, 2), {1: 2}],
    ids=ascii,
)
def test_objects_return_with_their_types(place, value):
    rows = NonTensorStack(NonTensorData(value), NonTensorData(value))
    td = TensorDict({"one": NonTensorData(value, batch_size=[2]), "each": rows}, [2])
    place.save(td)
    opened = place.open(allow_pickle=True)
    assert repr([opened["one"], opened[1]["each"]]) == repr([value, value])


def test_pickles_need_permission(place):
    stored = place.save(TensorDict(x=torch.ones(2), odd=NonTensorData({1, 2}), batch_size=[2]))
    assert stored["odd"] == {1, 2}
    opened = place.open(mode="r+")
    assert "odd" in repr(opened)
    opened[0] = {"x": 3}
    opened.mul_(2).rename_key_("odd", "even")
    assert opened["x"].tolist() == [6, 2]
    with pytest.raises(RuntimeError, match=rf'"even" of .*{place.path.name}.*allow_pickle=True'):
        opened.to_tensordict()
    assert place.open(allow_pickle=True)["even"] == {1, 2}


class Pair(TensorClass):
    x: torch.Tensor
    label: str


def test_every_kind_of_container_is_saved(place):
    pair = Pair(x=torch.ones(2), label="l", batch_size=[2])
    place.save(pair)
    back = getattr(Pair, f"from_{place.backend}")(place.path)
    assert (type(back), back.x.tolist(), back.label) == (Pair, [1, 1], "l")
    with pytest.raises(ValueError, match="cannot write"):
        getattr(Pair, f"from_{place.backend}")(place.path, mode="r+")
    ids = numbered((2, 3))
    assert_holds(place.save(traceable(ids).to_lazystack(1)).to_tensordict(), ids)
    assert_holds(place.save(place.open()[:, [2, 0]]).to_tensordict(), ids[:, [2, 0]])
    with pytest.raises(RuntimeError, match='"b"'):
        place.save(tensorgrove.lazy_stack([TensorDict(a=1), TensorDict(a=1, b=2)]))


def test_batch_sizes(place):
    place.save(TensorDict(x=torch.zeros(4, 3, 2), batch_size=[4], names=["n"])).close()
    before = place.files()
    assert place.open().batch_size == (4,)
    assert place.open(batch_size=[4, 3]).names == ["n", None]
    assert place.open(auto_batch_size=True).batch_size == (4, 3, 2)
    assert place.open(batch_dims=2).batch_size == (4, 3)
    with pytest.raises(ValueError, match=rf'{place.path.name}.*"x" has shape \[4, 3, 2\]'):
        place.open(batch_size=[5])
    reader = place.open()
    reader.batch_size = [4, 3]
    assert reader[0, 1]["x"].shape == (2,)
    reader.close()
    assert place.files() == before

    writer = place.open(mode="r+", batch_size=[4, 3])
    writer["y"] = torch.zeros(4, 3)
    assert place.open().batch_size == (4,)
    writer.names = ["a", "b"]
    assert (place.open().batch_size, place.open().names) == ((4, 3), ["a", "b"])
    place.open(mode="r+", batch_size=[])["z"] = torch.zeros(7)
    assert place.open().batch_size == ()


def test_what_other_tools_wrote(place):
    root = place.raw("w")
    arrays = {"x": np.arange(6, dtype=">i4").reshape(3, 2), "g/y": np.zeros((3, 5))}
    arrays |= {"word": np.array(["a", "b", "c"], "T"), "classes": np.array(["p", "q"], "T")}
    for name, array in arrays.items():
        is_h5_text = place.backend == "h5" and array.dtype.kind == "T"
        root[name] = array.tolist() if is_h5_text else array
    getattr(root, "close", list)()
    td = place.open(mode="r+")
    assert (td.batch_size, td["g"].batch_size) == ((3,), (3, 5))
    assert td[[2, 0]].to_tensordict().exclude("g").to_dict()["word"] == ["c", "a"]
    assert (td[1]["x"].tolist(), td[1]["classes"]) == ([2, 3], ["p", "q"])
    td[1] = {"word": "longer", "x": 9}
    assert (list(td["word"]), td["x"][1].tolist()) == (["a", "longer", "c"], [9, 9])


def test_modes(place):
    make = functools.partial(
        PersistentTensorDict, filename=place.path, backend=place.backend, batch_size=[2]
    )
    for mode in ("r", "r+"):
        with pytest.raises(FileNotFoundError, match=place.path.name):
            make(mode=mode)
    assert not place.path.exists()
    make(mode="x")["a"] = torch.ones(2)
    with pytest.raises(FileExistsError):
        make(mode="w-")
    assert "a" in make(mode="a")
    with pytest.raises(ValueError, match="reading only"):
        make(mode="r")[0] = 1
    emptied = make(mode="w")
    assert emptied.is_empty()
    emptied["b", "c"] = torch.ones(2)
    inner = PersistentTensorDict(group=emptied["b"].file, backend=place.backend, batch_size=[2])
    inner["d"] = inner["c"] + 1
    assert place.open()["b", "d"].tolist() == [2, 2]
    emptied.close()
    with pytest.raises(ValueError, match="closed"):
        emptied["b", "c"]


def test_chunks_and_compression(place):
    packing = {"compression": "gzip"} if place.backend == "h5" else {"compressors": "auto"}
    td = TensorDict(x=torch.zeros(64, 1000), n={"y": torch.ones(64)}, batch_size=[64])
    stored = place.save(td, chunks=(16,), **packing)
    stored["z"] = td["x"]
    stored.rename_key_("n", "m").close()
    root = place.raw()
    assert [root[name].chunks for name in ("x", "m/y", "z")] == [(16, 1000), (16,), (16, 1000)]
    assert sum(len(data) for data, _ in place.files().values()) < 64_000


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=settings().max_examples // 5, phases=[Phase.generate])
@given(data=st.data(), batch=batches(min_dims=1, min_side=1).map(lambda sizes: sizes[:3]))
def test_any_index_reads_and_writes_as_in_memory(tmp_path_factory, backend, data, batch):
    def an_index(shape):
        index = data.draw(indices(tuple(shape)))
        try:
            TensorDict(batch_size=shape)[index]
        except IndexError:  # its tensors do not broadcast
            return ...
        return index

    td = TensorDict(id=numbered(batch), batch_size=batch, names=[*"abc"][: len(batch)])
    td.update(pair=torch.rand(*batch, 2), text=traceable(td["id"]).get("text"))
    first, deep = an_index(batch), an_index((*batch, 2))
    second = an_index(td[first].batch_size)
    stored = Place(backend, tmp_path_factory.mktemp("index")).save(td, chunks=(2, 3))
    assert plain(stored[first][second]) == plain(td[first][second])
    assert plain(stored.get_at("pair", deep)) == plain(td.get_at("pair", deep))

    ids = td["id"][first][second]
    stored[first][second] = {"pair": -ids[..., None].expand(*ids.shape, 2), "text": "new"}
    hit = torch.isin(td["id"], ids)
    td[hit] = {"pair": -td["id"][hit][:, None].expand(-1, 2), "text": "new"}
    assert plain(stored) == plain(td)


@pytest.mark.parametrize("index", [4, -5, [0, 4], (0, 0), torch.ones(3, dtype=bool), 0.5])
def test_a_bad_index_fails_as_in_memory(place, index):
    stored = place.save(sample())
    with pytest.raises(IndexError):
        sample()[index]
    with pytest.raises(IndexError):
        stored[index]


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (-1, 20),
        ([40, 3, 40, -1, 7], 80),
        (slice(5, 45, 10), 80),
        ((torch.tensor([1, 30, 7]), torch.tensor([0, 19, 2])), 3),
        ((slice(None), 4), 50),
        (numbered((50, 20)) % 333 == 0, 4),
    ],
)
def test_only_the_selected_rows_are_touched(place, traffic, index, rows):
    text = NonTensorData("t").expand(50, 20)
    stored = place.save(TensorDict(x=torch.ones(50, 20, 3), text=text, batch_size=[50, 20]))
    counts = traffic(stored)
    repr(stored), len(stored), list(stored.keys(True)), stored.bytes(), stored[index].shape
    pickle.loads(pickle.dumps(stored[index])), stored.is_memmap(), copy.copy(stored)
    assert counts == {"read": 0, "written": 0}
    stored[index].to_tensordict()
    assert counts == {"read": rows * 4, "written": 0}
    stored[index] = {"x": 2, "text": "u"}
    assert counts == {"read": rows * 8, "written": rows * 4}


def test_rows_of_text_and_new_entries(place):
    td = sample()
    stored = place.save(td)
    for target in (td, stored):
        target[1] = {"note": "other", "each": NonTensorData(None), "count": NonTensorData(0.5)}
        target[[3, 0]] = TensorDict(fresh={"x": torch.ones(2, 5), "t": "new"}, batch_size=[2])
        target.set_at_("each", "again", 1)
        target[2:]["next"][:, 1] = {"zero": 7}
    assert plain(place.open()) == plain(td)


def test_cuts_write_through(place):
    ids = numbered((4, 2))
    td = traceable(ids)
    stored = place.save(td)
    for target in (td, stored):
        target.unbind(1)[1]["n"].zero_()
        torch.split(target, 3)[1].fill_("id", -1)
        next(iter(target)).set_("id", torch.tensor([8, 9]))
    assert plain(stored) == plain(td)


def test_from_schema(place):
    schema = {"image": ([1024, 1024], torch.uint8), ("next", "done"): ([], torch.bool)}
    tracemalloc.start()
    stored = TensorDict.from_schema(
        schema, batch_size=[100], storage=place.backend, filename=place.path
    )
    stored[7] = {"image": 3, "next": {"done": True}}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 << 20
    assert place.open()[6:9]["image"][:, 0, 0].tolist() == [0, 3, 0]
    assert stored["next", "done"].nonzero().tolist() == [[7]]


@pytest.mark.parametrize("storage", [None, "shared", "memmap"])
def test_from_schema_outside_stores(storage, tmp_path):
    options = {"prefix": tmp_path} if storage == "memmap" else {}
    td = TensorDict.from_schema(
        {"x": ([2], torch.int8)}, batch_size=[3], storage=storage, **options
    )
    td[1] = 1
    assert td["x"].tolist() == [[0, 0], [1, 1], [0, 0]]
    assert (td.is_shared(), td.is_memmap()) == (storage == "shared", storage == "memmap")


def test_from_schema_says_what_is_wrong():
    for storage, kind in {
        "tape": ValueError,
        "h5": TypeError,
    }.items():
        with pytest.raises(kind, match=storage):
            TensorDict.from_schema({}, storage=storage)


def test_results_are_in_memory(place):
    stored = place.save(sample().filter_non_tensor_data())
    doubled = torch.utils._pytree.tree_map(lambda x: x * 2, stored[1:])
    assert type(doubled) is TensorDict
    assert plain(doubled) == plain(stored.to_tensordict()[1:].apply(lambda x: x * 2))
    assert plain(torch.cat([stored[:1], stored[1:]])) == plain(stored)


def test_from_any_reads_an_hdf5_group(tmp_path):
    file = sample().to_h5(tmp_path / "data.h5").file
    assert plain(TensorDict.from_any({"in": file})["in", "next"]) == plain(sample()["next"])


def test_no_rows(place):
    assert plain(place.save(sample()[:0])) == plain(sample()[:0])


def test_copies(place, tmp_path):
    stored = place.save(sample()).lock_()
    part = pickle.loads(pickle.dumps(stored["next"][[3, 1]]))
    assert part.is_locked
    part.fill_("zero", 1)
    copy.copy(stored).fill_("obs", 1)
    copy.deepcopy(stored).zero_()
    stored.clone(newfile=tmp_path / "clone").zero_()
    assert stored["next", "zero"][:, 0].tolist() == [0, 1, 0, 1]
    assert (stored["obs"] == 1).all()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start, tmp_path):
    ids = numbered((12,))
    stores = [Place(backend, tmp_path).save(traceable(ids), chunks=5) for backend in BACKENDS]
    for stored in stores:
        stored[0].to_tensordict()
    both = torch.utils.data.StackDataset(*stores)
    both.__getitems__ = None
    loader = DataLoader(
        both, 5, shuffle=True, num_workers=1 + (start == "fork"), multiprocessing_context=start
    )
    for parts in zip(*loader, strict=True):
        joined = torch.cat(parts)
        assert_holds(joined[joined["id"].argsort()], ids)
    for stored in stores:
        workers = {"num_workers": 1, "multiprocessing_context": start} if start == "fork" else {}
        assert_holds(torch.cat(list(DataLoader(stored, 5, **workers))), ids)


def doubled(td):
    return TensorDict(id=td["id"] * 2, batch_size=td.batch_size)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_map_from_a_store_into_it(place):
    stored = place.save(traceable(numbered((6,))))
    stored.map(doubled, num_workers=1, chunksize=2, out=stored, mp_start_method="fork")
    assert place.open()["id"].tolist() == [0, 2, 4, 6, 8, 10]


@pytest.fixture(params=BACKENDS[1:])
def store(request, tmp_path):
    return Place(request.param, tmp_path)


def test_large_arrays_get_chunks_of_rows(store):
    store.save(TensorDict(x=torch.zeros(1000, 1000), batch_size=[1000]))
    assert store.raw()["x"].chunks == (250, 1000)


def test_other_kinds_of_zarr_store(store):
    import zarr

    memory = sample().to_zarr(zarr.storage.MemoryStore(), chunks=1, shards=2)
    memory.rename_key_("next", "last")["obs"] = torch.ones(4)
    again = memory.to_zarr(memory.file.store)
    expected = sample().rename_key_("next", "last").set("obs", torch.ones(4))
    assert plain(again) == plain(expected)

    sample().to_zarr(zarr.storage.ZipStore(store.path, mode="w")).close()
    zipped = TensorDict.from_zarr(zarr.storage.ZipStore(store.path, mode="r"))
    assert plain(zipped) == plain(sample())
    zipped.close()
    store.path.unlink()

    zarr.open_group(store.path, mode="w", zarr_format=2)["x"] = np.arange(3)
    store.open(mode="r+")["y"] = torch.ones(3)
    assert (store.open()[1]["x"], store.open()[1]["y"]) == (1, 1)


def test_hdf5_keeps_tuples_without_a_pickle(tmp_path):
    value = {"shape": (2, 3), "parts": [("é", (1.5,)), []]}
    rows = NonTensorStack(NonTensorData((1, 2)), NonTensorData([3, 4]))
    td = TensorDict(one=NonTensorData(value), each=rows, batch_size=[2])
    td.to_h5(tmp_path / "data.h5").close()
    opened = TensorDict.from_h5(tmp_path / "data.h5")
    assert (opened["one"], opened[0]["each"], opened[1]["each"]) == (value, (1, 2), [3, 4])
