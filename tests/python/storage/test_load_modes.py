"""Loading puts no file at risk, and a write reaches its file or raises."""

import multiprocessing
import pickle
import shutil

import pytest
import torch

import tensorgrove
from support.saved import assert_same, counted, files_in, plain
from tensorgrove import MemoryMappedTensor, TensorDict, load, load_memmap
from tensorgrove.nn import TensorDictParams

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*")

ROW = TensorDict(obs=[9.0, 9.0])
STORES = {
    "row": lambda td: td.__setitem__(0, ROW),
    "rows by a tensor": lambda td: td.__setitem__(torch.tensor([0]), ROW[None]),
    "set_": lambda td: td.set_("obs", counted(3, 2) + 9),
    "set in place": lambda td: td.set("obs", counted(3, 2) + 9, inplace=True),
    "set_at_": lambda td: td.set_at_("obs", ROW["obs"], 0),
    "update_": lambda td: td.update_({"obs": counted(3, 2) + 9}),
    "update_at_": lambda td: td.update_at_(ROW, 0),
    "fill_": lambda td: td.fill_("obs", 9),
    "masked_fill_": lambda td: td.select("obs").masked_fill_(torch.tensor([True] * 3), 9),
    "view's row": lambda td: td[:2].__setitem__(0, ROW),
    "out": lambda td: torch.stack([ROW] * 3, out=td.select("obs")),
    "state dict": lambda td: td.select("obs").load_state_dict({"obs": counted(3, 2) + 9}),
    "leaf's row": lambda td: td["obs"].__setitem__(0, 9),
    "leaf's copy_": lambda td: td["obs"][0].copy_(ROW["obs"]),
}
THROUGH_VIEWS = {
    "reshaped leaf": lambda td: td["obs"].view(-1).narrow(0, 0, 2).fill_(9),
    "diagonal": lambda td: td["obs"].diagonal().fill_(9),
    "swapped axes": lambda td: td["obs"].swapaxes(0, 1).__setitem__(0, 9),
    "transposed": lambda td: td["obs"].T.mT.__setitem__(0, 9),
}
ARITHMETIC = {
    "container": lambda td: td.select("obs").add_(9),
    "leaf": lambda td: td["obs"].add_(9),
    "operator": lambda td: td["obs"].__iadd__(9),
}
TEXT = {
    "row": lambda td: td.__setitem__(0, {"each": "new"}),
    "list": lambda td: td["each"].__setitem__(0, "new"),
    "with tensors": lambda td: td.__setitem__(0, {"obs": ROW["obs"], "each": "new"}),
}


def each(table):
    return pytest.mark.parametrize("write", table.values(), ids=table)


@pytest.fixture(params=["folder", "data.tdz"])
def path(tmp_path, request):
    plain().save(tmp_path / request.param)
    return tmp_path / request.param


@pytest.fixture
def folder(tmp_path):
    plain().save(tmp_path / "folder")
    return tmp_path / "folder"


@each({**STORES, **THROUGH_VIEWS})
def test_a_store_needs_a_mode(path, write):
    td = load(path)
    with pytest.raises(RuntimeError, match=r'mode="r\+".*mode="r"'):
        write(td)
    assert_same(td, plain())
    write(private := load(path, mode="r"))
    assert private["obs"][0, 0] == 9
    assert_same(load(path), plain())
    write(load(path, mode="r+"))
    assert_same(load(path), private)


@each(TEXT)
def test_so_does_text(folder, write):
    for td in (load(folder), pickle.loads(pickle.dumps(load(folder)))):
        with pytest.raises(RuntimeError, match="mode="):
            write(td)
        assert_same(td, plain())
    write(private := load(folder, mode="r"))
    assert (private["each"][0], load(folder)["each"][0]) == ("new", "a")
    write(load_memmap(folder))
    assert_same(load(folder), private)


@each(ARITHMETIC)
def test_arithmetic_stays_in_memory(path, write):
    before = files_in(path)
    write(td := load(path))
    assert_same(td["obs"], counted(3, 2) + 9)
    assert files_in(path) == before


def test_other_ways_to_what_has_no_mode(folder, tmp_path):
    with pytest.raises(ValueError, match="read-only"):
        load(folder)["obs"].numpy()[0] = 9
    with pytest.raises(RuntimeError, match="no path.*mode="):
        load(folder).save()
    archive = plain().save(tmp_path / "data.tdz")
    for td in (plain().load_(folder), archive, load_memmap(tmp_path / "data.tdz")):
        with pytest.raises(RuntimeError, match="mode="):
            td[0] = ROW
    assert_same(load(folder).save(tmp_path / "copy"), plain())


@each(TEXT)
@pytest.mark.parametrize("method", ["memmap_like", "consolidate"])
def test_text_cannot_be_written_into_one_file(tmp_path, method, write):
    td = getattr(plain(), method)(tmp_path / "data.tdz")
    before = td.clone()
    with pytest.raises(RuntimeError, match="one file.*data.tdz"):
        write(td)
    assert_same(td, before)


@each({**STORES, **ARITHMETIC, **{f"text {name}": write for name, write in TEXT.items()}})
def test_a_write_to_a_replaced_file_raises(folder, write):
    stale = load_memmap(folder)
    stale[1] = stale[1].clone()  # starts a lease
    plain().save(folder)
    with pytest.raises(RuntimeError, match="saved again"):
        write(stale)
    assert_same(stale, plain())
    assert_same(load(folder), plain())


def test_what_counts_as_replaced(tmp_path):
    dropped = plain().memmap(tmp_path / "a")
    plain().exclude("obs").save(tmp_path / "a")
    lone = MemoryMappedTensor.ones(2, filename=tmp_path / "lone")
    MemoryMappedTensor.from_tensor(counted(2), filename=tmp_path / "lone", existsok=True)
    for tensor in (dropped["obs"], lone):
        with pytest.raises(RuntimeError, match="saved again"):
            tensor[0] = 9
    moved = plain().memmap(tmp_path / "b")
    (tmp_path / "b").rename(tmp_path / "c")
    moved[0] = ROW
    assert load(tmp_path / "c")["obs"][0, 0] == 9


@pytest.mark.parametrize("reader", [load, load_memmap])
@pytest.mark.parametrize("holder", ["module", "parameters", "parameters by to_module"])
def test_training_leaves_the_checkpoint(tmp_path, reader, holder):
    model = torch.nn.BatchNorm1d(2)
    tensorgrove.from_module(model).data.save(tmp_path)
    before = files_in(tmp_path)
    if holder == "module":
        reader(tmp_path).to_module(model)
    elif holder == "parameters":
        model = TensorDictParams(reader(tmp_path))
    else:
        reader(tmp_path).to_module(
            model := TensorDictParams(tensorgrove.from_module(model).clone())
        )
    for tensor in model.state_dict().values():
        tensor.data.add_(1)
    assert model.state_dict()["weight"].tolist() == [2, 2]
    assert files_in(tmp_path) == before
    model.load_state_dict(model.state_dict())


def test_weights_in_anonymous_memory_stay_shared():
    weights = tensorgrove.from_module(torch.nn.Linear(2, 1)).data.memmap()
    weights.to_module(model := torch.nn.Linear(2, 1))
    weights.zero_()
    assert not model.weight.any()


class TestPickles:
    @pytest.mark.parametrize(
        "dumps", [pickle.dumps, multiprocessing.reduction.ForkingPickler.dumps]
    )
    @pytest.mark.parametrize(
        "change",
        [lambda x: x.data.add_(1), lambda x: x.numpy().__iadd__(1), lambda x: x.add_(1)],
        ids=["data", "numpy", "add_"],
    )
    def test_they_hold_changes_by_any_route(self, tmp_path, change, dumps):
        TensorDict(x=torch.zeros(4, 5000), batch_size=[4]).save(tmp_path)
        td = load(tmp_path, mode="r")
        assert td["x"].sum() == 0
        assert len(pickle.dumps(td)) < 2000
        change(td["x"][3])
        assert pickle.loads(dumps(td))["x"].sum(1).tolist() == [0, 0, 0, 5000]
        assert len(pickle.dumps(td[:2])) < 2000

    @pytest.mark.parametrize("later", [torch.ones(2, 3).int(), torch.ones(3, 2), torch.ones(4, 3)])
    def test_they_refuse_a_later_save_of_another_form(self, tmp_path, later):
        pickled = pickle.dumps(TensorDict(x=torch.zeros(2, 3)).save(tmp_path))
        for _ in range(2):  # the second gets the first one's inode
            TensorDict(x=later).save(tmp_path)
            with pytest.raises(ValueError, match="x.memmap.*replaced"):
                pickle.loads(pickled)

    def test_they_open_a_copy_of_the_folder_with_its_text(self, folder, tmp_path):
        pickled = pickle.dumps(load_memmap(folder)[1:])
        plain()[[2, 1, 0]].save(tmp_path / "other")
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "other", folder)
        assert_same(pickle.loads(pickled), plain()[[2, 1, 0]][1:])


def test_a_flipped_bit_in_an_archive_is_found(tmp_path):
    TensorDict(a=counted(2), b=torch.full((64,), 7).byte()).save(path := tmp_path / "data.tdz")
    tensorgrove.verify_archive(path)
    path.write_bytes(path.read_bytes().replace(b"\7" * 64, b"\7" * 63 + b"\6"))
    with pytest.raises(ValueError, match="data.tdz/b.memmap.*checksum"):
        tensorgrove.verify_archive(path)
