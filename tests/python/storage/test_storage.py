"""Saving and loading the built-in formats."""

import copy
import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorgrove
from support.containers import through_torch_save
from support.saved import CASES, FORMATS, Reading, assert_same, counted, files_in, plain, reading
from support.switches import direct_route
from tensorgrove import MemoryMappedTensor, NonTensorData, NonTensorStack, TensorDict, load

KEPT = Path(__file__).parents[2] / "formats/v1"


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind in CASES for case in CASES[kind]])
def test_round_trip(tmp_path, kind, case):
    save, read = FORMATS[kind]
    result = save(CASES[kind][case](), tmp_path / "data")
    assert_same(read(tmp_path / "data"), CASES[kind][case]())
    assert_same(pickle.loads(pickle.dumps(read(tmp_path / "data"))), CASES[kind][case]())
    if result is not None:
        assert_same(result, CASES[kind][case]())
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def kept_sample(kind):
    names = [
        name for name in CASES[kind] if kind != "folder" or name in ("plain", "lazy", "jagged")
    ]
    return TensorDict({name: CASES[kind][name]() for name in names})


@pytest.mark.parametrize("kind", FORMATS)
def test_files_of_format_version_1_open(kind):
    assert_same(FORMATS[kind][1](KEPT / f"sample.{kind}"), kept_sample(kind))


def test_a_pickle_of_format_version_1_opens():
    assert_same(pickle.loads((KEPT / "sample.pickle").read_bytes()), plain())


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(value=JSON_VALUES, key=st.text(max_size=8))
def test_any_json_value_under_any_key(tmp_path_factory, value, key):
    path = tmp_path_factory.mktemp("values") / "data.tdz"
    td = TensorDict({key: NonTensorData(value)})
    td.memmap(path)
    assert_same(load(path), td)
    with zipfile.ZipFile(path) as archive:
        written = json.loads(archive.read(archive.namelist()[1]))["data"]
    assert json.dumps(written) == json.dumps(value)


@pytest.mark.parametrize("method", ["stored", "deflate", "bzip2", "lzma"])
def test_archives_are_zip_files_both_ways(tmp_path, method):
    td = plain().set("large", torch.rand(3, 40_000))
    td.save(tmp_path / "ours.tdz", compression=method)
    td.save(tmp_path / "folder")
    with zipfile.ZipFile(tmp_path / "ours.tdz") as archive:
        assert {n: archive.read(n) for n in archive.namelist()} == files_in(tmp_path / "folder")
        number = archive.getinfo("large.memmap").compress_type
    assert (number == zipfile.ZIP_STORED) == (method == "stored")
    with zipfile.ZipFile(tmp_path / "theirs.zip", "w", number) as archive:
        archive.comment = b"with folders, and not aligned"
        for path in (tmp_path / "folder").rglob("*"):
            archive.write(path, path.relative_to(tmp_path / "folder"))
    for name in ("ours.tdz", "theirs.zip"):
        assert_same(load(tmp_path / name, num_threads=2), td)


def test_pack_and_unpack(tmp_path):
    plain().save(tmp_path / "a")
    (tmp_path / "a/README").write_text("mine")
    whole = files_in(tmp_path / "a")
    with (tmp_path / "a/obs.memmap").open("ab") as file:
        file.write(b"surplus")
    tensorgrove.pack_memmap(tmp_path / "a", tmp_path / "a.tdz", compression="deflate")
    assert files_in(tensorgrove.unpack_memmap(tmp_path / "a.tdz", tmp_path / "b")) == whole
    found = [tensorgrove.is_memmap_archive(tmp_path / n) for n in ("a.tdz", "a", "a/README", "no")]
    assert found == [True, False, False, False]


def test_writing_into_an_archive(tmp_path):
    path = tmp_path / "data.tdz"
    TensorDict(x=torch.ones(5, 3), batch_size=[5]).memmap_like(path)
    assert zipfile.ZipFile(path).testzip() is None
    load(path)["x"].add_(5)
    load(path, mode="r+")["x"][1] = 2
    assert load(path)["x"].sum(1).tolist() == [0, 6, 0, 0, 0]
    with pytest.raises(ValueError, match="x.memmap.*checksum"):
        tensorgrove.unpack_memmap(path, tmp_path / "folder")
    assert not (tmp_path / "folder").exists()
    assert zipfile.ZipFile(tensorgrove.refresh_archive_checksums(path)).testzip() is None


def test_safetensors_both_ways(tmp_path):
    import safetensors.torch

    td = CASES["safetensors"]["dtypes"]()
    tensorgrove.to_safetensors(TensorDict(all=td), tmp_path / "ours")
    theirs = safetensors.torch.load_file(tmp_path / "ours")
    for key, tensor in td.items():
        assert_same(theirs[f"all.{key}"], tensor)
    safetensors.torch.save_file(theirs, tmp_path / "theirs")
    for key, tensor in tensorgrove.from_safetensors(tmp_path / "theirs")["all"].items():
        assert_same(tensor, td.pop(key))
    assert td.is_empty()


@pytest.mark.parametrize("name", ["folder", "data.tdz"])
def test_pickles_load_only_when_allowed(tmp_path, name):
    td = TensorDict(one=NonTensorData({1, 2}), each=NonTensorStack(b"a", "\ud800"), batch_size=[2])
    assert_same(td.save(tmp_path / name), td)
    for key in ("one", "each"):
        with pytest.raises(RuntimeError, match=f"{key}.*allow_pickle=True"):
            load(tmp_path / name, subpath=key)
    with pytest.raises(TypeError, match="allow_pickle"):
        load(tmp_path / name, allow_pickle="False")
    assert_same(load(tmp_path / name, allow_pickle=True), td)


@pytest.mark.parametrize("name", ["folder", "data.tdz"])
def test_loading_options(tmp_path, name):
    path = tmp_path / name
    TensorDict(a={"b": reading()}, c=counted(2), batch_size=[2]).save(path)
    for subpath in ("a/b", ("a", "b")):
        assert_same(load(path, subpath=subpath), reading())
    assert load(path, subpath=("a", "b", "site")).data == "site 0"
    with pytest.raises(ValueError, match="no tensordict under.*c"):
        load(path, subpath="c")
    assert load(path, device="meta")["c"].is_meta
    out = TensorDict(a={}, stale=counted(2), batch_size=[2])
    inner = out["a"]
    assert out.load_memmap_(path) is out
    assert out["a"] is inner
    assert_same(out, load(path))


def test_an_unknown_class_loads_as_its_entries(tmp_path):
    reading().save(tmp_path)
    (tmp_path / "meta.json").write_text('{"_type": "<class \'os.Gone\'>"}')
    with pytest.warns(UserWarning, match="os.Gone"):
        td = load(tmp_path)
    assert_same(td, reading().to_tensordict())
    assert type(Reading.load(tmp_path / "_tensordict")) is Reading


class TestMapped:
    def test_writes_reach_the_files_unless_private(self, tmp_path):
        mapped = plain().memmap(tmp_path)
        assert (mapped.is_memmap(), mapped.is_locked, mapped.saved_path) == (True, True, tmp_path)
        assert mapped["next"].saved_path == tmp_path / "next"
        assert mapped[1:]["obs"].filename == str(tmp_path / "obs.memmap")
        assert type(mapped[[0]]["obs"]) is torch.Tensor
        mapped[0] = mapped[2]
        load(tmp_path, mode="r")[1] = mapped[2]
        assert_same(load(tmp_path), plain()[[2, 1, 2]])
        assert not mapped.unlock_().is_memmap()

    def test_text_written_through_two_handles(self, tmp_path):
        first = plain().memmap_like(tmp_path)
        second = pickle.loads(pickle.dumps(first))
        first[0] = TensorDict(note=NonTensorData((1, 2)))
        second[2] = TensorDict(note="last")
        assert load(tmp_path)["note"] == [(1, 2), "héllo", "last"]
        assert first.memmap_refresh_()["note"] == [(1, 2), "héllo", "last"]
        assert first.is_memmap()

    def test_text_of_a_replaced_save_is_refused(self, tmp_path):
        stale = plain().memmap(tmp_path)
        plain().save(tmp_path)
        with pytest.raises(RuntimeError, match="saved again"):
            stale[0] = TensorDict(note="lost")
        assert_same(load(tmp_path), plain())

    def test_in_place_keeps_containers(self, tmp_path):
        td = plain()
        inner = td["next"]
        assert td.memmap_(tmp_path, num_threads=2, return_early=True).result() is td
        assert td["next"] is inner
        assert isinstance(inner["done"], MemoryMappedTensor)
        td.unlock_()["more"] = counted(3)
        assert_same(load(td.memmap_().saved_path), td)

    def test_saving_to_its_own_folder_keeps_mappings_live(self, tmp_path):
        mapped = plain().memmap(tmp_path)
        other = load(tmp_path, mode="r+")
        mapped.save(tmp_path)
        other["obs"].zero_()
        mapped[0] = TensorDict(step=9, note="new")
        td = load(tmp_path)
        assert (td["obs"].sum(), td["step"][0], td["note"][0]) == (0, 9, "new")

    def test_a_second_copy_must_be_asked_for(self, tmp_path):
        mapped = plain().memmap(tmp_path / "a")
        with pytest.raises(RuntimeError, match="obs.*copy_existing"):
            mapped.memmap(tmp_path / "b")
        with pytest.raises(RuntimeError, match="obs.memmap.*existsok"):
            plain().memmap(tmp_path / "a", existsok=False)
        assert [path.name for path in tmp_path.iterdir()] == ["a"]

    def test_a_buffer_larger_than_memory_opens_at_once(self, tmp_path):
        row = TensorDict(x=torch.zeros(2**20), y=torch.zeros(()))
        row.expand(2**18).memmap_like(tmp_path)[-1] = row + 1
        assert load(tmp_path, mode="r")[[5, -1]]["x"].sum(1).tolist() == [0, 2**20]

    @pytest.mark.parametrize("case", CASES["folder"])
    def test_anonymous(self, case):
        mapped = CASES["folder"][case]().memmap()
        assert (mapped.is_memmap(), mapped.saved_path) == (True, None)
        assert_same(mapped, CASES["folder"][case]())

    @pytest.mark.parametrize("has_folder", [True, False])
    def test_making_entries(self, tmp_path, has_folder):
        td = plain().memmap_(tmp_path if has_folder else None)
        td.make_memmap(("new", "deep"), (3, 2), dtype=torch.int8).fill_(4)
        td.make_memmap_from_tensor("shape", counted(3))
        td.make_memmap("rows", torch.tensor([[1], [2], [0]])).fill_(1)
        td.make_memmap_from_storage("bytes", counted(3).untyped_storage(), [3], dtype=torch.float)
        td[1] = TensorDict(note="after")
        assert [td["new", "deep"].sum(), td["shape"].sum(), td["bytes"].sum()] == [24, 3, 3]
        assert td["new"].is_memmap()
        if has_folder:
            assert_same(load(tmp_path), td)
        with pytest.raises(RuntimeError, match="obs.*already"):
            td.make_memmap("obs", [3])
        with pytest.raises(RuntimeError, match="wrong"):
            td.make_memmap("wrong", [4])

    def test_appending(self, tmp_path):
        plain()[:0].save(tmp_path)
        tensorgrove.append_memmap(tmp_path, plain()[:1])
        earlier = load(tmp_path)
        tensorgrove.append_memmap(tmp_path, plain()[1:])
        assert_same(load(tmp_path), plain())
        assert len(earlier["obs"]) == 1
        before = files_in(tmp_path)
        for bad in (plain().exclude("step"), plain().float(), plain().set("step", counted(3, 2))):
            with pytest.raises((KeyError, TypeError), match="step|done"):
                tensorgrove.append_memmap(tmp_path, bad)
        assert files_in(tmp_path) == before

    def test_checkpoints_and_deep_copies_hold_values(self, tmp_path):
        mapped = plain().memmap(tmp_path)
        torch.save(mapped, checkpoint := io.BytesIO())
        twin = copy.deepcopy(mapped)
        mapped[0] = mapped[1]
        twin[2] = twin[2].clone()
        assert_same(torch.load(io.BytesIO(checkpoint.getvalue())), plain())
        assert_same(twin, plain())
        assert_same(load(tmp_path), plain()[[1, 1, 2]])


def test_a_consolidated_file(tmp_path):
    td = plain().consolidate().consolidate(tmp_path / "data")
    td["step"].add_(1)
    loaded = tensorgrove.from_consolidated(tmp_path / "data")
    assert (td.is_consolidated(), loaded.is_consolidated()) == (True, True)
    assert loaded["step"].add_(1).tolist() == [2, 3, 4]
    assert tensorgrove.from_consolidated(tmp_path / "data")["step"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("part", [0, slice(1, None)])
def test_torch_saves_rows_of_a_consolidated_container(part):
    rows = plain().consolidate()[part].lock_()
    loaded = through_torch_save(rows, weights_only=True)
    assert_same(loaded, plain()[part])
    assert loaded.is_locked
    assert all(entry.is_locked for entry in loaded.values() if isinstance(entry, TensorDict))


class TestPickles:
    def test_a_row_takes_only_its_own_bytes(self):
        td = TensorDict(x=torch.zeros(1000, 100), batch_size=[1000])
        with direct_route(True):
            assert len(pickle.dumps(td[3])) < 1000

    def test_dtypes_that_torch_cannot_unpickle(self):
        td = CASES["folder"]["dtypes"]()
        assert_same(pickle.loads(pickle.dumps(td.copy())), td)

    def test_layouts_and_shared_tensors_are_kept(self):
        outside, tied = counted(2), counted(2)
        td = TensorDict(a=outside, b=tied, c={"d": tied}, t=counted(2, 3).T, noted=counted(2))
        td["wide"] = counted(1).expand(10**9)
        td["noted"].note = "kept"
        del tied
        twin, other = pickle.loads(pickle.dumps((td, outside)))
        assert twin["a"] is other
        assert twin["b"] is twin["c", "d"]
        assert (twin["t"].stride(), twin["wide"].stride()) == ((1, 3), (0,))
        assert twin["noted"].note == "kept"
        assert_same(twin.exclude("wide"), td.exclude("wide"))
