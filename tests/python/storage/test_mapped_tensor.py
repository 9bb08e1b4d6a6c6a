"""MemoryMappedTensor, and mapped data in other processes."""

import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch.utils.data import DataLoader

import tensorgrove
from support.copies import pickled
from support.saved import assert_same, counted, plain, rows
from tensorgrove import MemoryMappedTensor, TensorDict


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


def test_it_is_formatted_and_transposed_as_a_tensor_is():
    mapped = MemoryMappedTensor.from_tensor(counted(3, 2))
    assert f"{mapped[1, 1]:.2f} {mapped[1, 1]}" == "3.00 3.0"
    assert f"{mapped}" == str(mapped)
    assert mapped.T.tolist() == mapped.mT.tolist() == counted(3, 2).T.tolist()


@pytest.mark.parametrize("is_named", [True, False])
def test_constructors(tmp_path, is_named):
    names = (tmp_path / str(n) if is_named else None for n in range(99))
    like = torch.ones(2, 3, dtype=torch.int8)
    made = [
        (MemoryMappedTensor.zeros(2, 3, dtype=torch.int8, filename=next(names)), 0),
        (MemoryMappedTensor.ones((2, 3), dtype=torch.int8, filename=next(names)), 1),
        (MemoryMappedTensor.full([2, 3], fill_value=7, dtype=torch.int8, filename=next(names)), 7),
        (MemoryMappedTensor.zeros_like(like, filename=next(names)), 0),
        (MemoryMappedTensor.full_like(like, 3, filename=next(names)), 3),
        (MemoryMappedTensor.from_tensor(like.T.contiguous().T * 5, filename=next(names)), 5),
    ]
    for tensor, value in made:
        assert type(tensor) is MemoryMappedTensor
        assert_same(tensor, like * value)
        if is_named:
            assert_same(
                MemoryMappedTensor.from_filename(tensor.filename, torch.int8, (2, 3)), tensor
            )


def test_views_keep_the_class_and_results_do_not(tmp_path):
    mapped = MemoryMappedTensor.from_tensor(counted(4, 2), filename=tmp_path / "x")
    for view in (mapped[1], mapped[:, 1], mapped.unbind(0)[1], mapped.chunk(2)[1]):
        assert view.filename == str(tmp_path / "x")
    assert {type(result) for result in (mapped + 1, mapped[[0]], mapped.clone())} == {torch.Tensor}


def test_refusals(tmp_path):
    mapped = MemoryMappedTensor.from_tensor(counted(4), filename=tmp_path / "x")
    with pytest.raises(RuntimeError, match="x already exists"):
        MemoryMappedTensor.zeros(4, filename=tmp_path / "x")
    with pytest.raises(RuntimeError, match="copy_existing"):
        MemoryMappedTensor.from_tensor(mapped, filename=tmp_path / "y")
    with pytest.raises(ValueError, match="x: it has 16 bytes, but its tensor needs 20"):
        MemoryMappedTensor.from_filename(tmp_path / "x", torch.float32, [5])
    with pytest.raises(FileNotFoundError, match="y"):
        MemoryMappedTensor.from_filename(tmp_path / "y", torch.float32, [5])
    with pytest.raises(ValueError, match="shape"):
        MemoryMappedTensor.empty(-1, filename=tmp_path / "y")
    with pytest.raises(RuntimeError, match="anonymous"):
        _ = MemoryMappedTensor.empty(2).filename
    assert (os.listdir(tmp_path), mapped.tolist()) == (["x"], [0, 1, 2, 3])


def test_a_view_replaces_its_own_file(tmp_path):
    mapped = MemoryMappedTensor.from_tensor(counted(3, 3), filename=tmp_path / "x")
    again = MemoryMappedTensor.from_tensor(mapped.T, filename=tmp_path / "x", existsok=True)
    assert_same(again, counted(3, 3).T)
    for travel in (sent, pickled):
        assert_same(travel(mapped), counted(3, 3))
        assert_same(travel(mapped.view(9)), counted(9))


@pytest.mark.parametrize("is_named", [True, False])
def test_what_is_sent_shares_its_memory(tmp_path, is_named):
    name = tmp_path / "x" if is_named else None
    mapped = MemoryMappedTensor.zeros(4, 2, filename=name)
    sent(mapped[1:, 1])[0] = 1
    sent(mapped.view(8))[0] = 2
    mapped.detach().share_memory_()[3, 0] = 3
    assert mapped.flatten().tolist() == [2, 0, 0, 1, 0, 0, 3, 0]
    if is_named:
        assert_same(MemoryMappedTensor.from_filename(name, torch.float32, (4, 2)), mapped)


def test_private_writes_travel_with_the_tensor(tmp_path):
    plain().save(tmp_path)
    td = tensorgrove.load(tmp_path, mode="r")
    td[0]["obs"].add_(10)
    for twin in (sent(td), pickle.loads(pickle.dumps(td))):
        assert_same(twin, td)
        assert twin["step"].filename == str(tmp_path / "step.memmap")


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_ragged_rows_travel(tmp_path, layout):
    assert_same(sent(rows(layout).memmap(tmp_path)), rows(layout))


def file_of_dataset(batch):
    dataset = torch.utils.data.get_worker_info().dataset
    return dataset["x"].filename, batch


@pytest.mark.one_route
@pytest.mark.parametrize("name", ["folder", "data.tdz"])
def test_loader_workers_map_the_files(tmp_path, name):
    TensorDict(x=counted(64, 4096), batch_size=[64]).save(tmp_path / name)
    dataset = tensorgrove.load(tmp_path / name)
    assert len(ForkingPickler.dumps(dataset)) < 1000
    loader = DataLoader(dataset, batch_size=16, num_workers=1, collate_fn=file_of_dataset)
    files, batches = zip(*loader, strict=True)
    assert set(files) == {dataset["x"].filename}
    assert_same(torch.cat(batches), dataset)


def doubled(chunk):
    return chunk * 2


@pytest.mark.one_route
def test_map_fills_a_mapped_result(tmp_path):
    source = TensorDict(x=counted(8, 2), batch_size=[8]).memmap(tmp_path / "in")
    out = source.memmap_like(tmp_path / "out")
    source.map(doubled, num_workers=2, chunksize=3, out=out, mp_start_method="fork", pbar=True)
    assert_same(tensorgrove.load(tmp_path / "out")["x"], counted(8, 2) * 2)
