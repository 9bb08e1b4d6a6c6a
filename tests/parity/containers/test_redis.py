"""Redis stores, in both directions between tensordict 0.16 and tensorgrove."""

import inspect

import pytest
import redis
import tensordict
import torch

import tensorgrove
from support.redis_server import running

LIBRARIES = (tensordict, tensorgrove)


@pytest.fixture(scope="module")
def options():
    with running() as server:
        yield server.options


def tensors(td):
    return {key: (leaf.dtype, leaf.tolist()) for key, leaf in td.to_tensordict().items(True, True)}


def data(library, size=3):
    leaves = {"x": torch.rand(4, size), "n": {"done": torch.rand(4) < 0.5}, "no": torch.rand(4, 0)}
    return library.TensorDict(leaves, [4])


@pytest.mark.parametrize("maker", LIBRARIES)
def test_each_changes_the_store_of_either(maker, options):
    expected = data(maker)
    made = expected.to_store(**options)
    ours = tensorgrove.TensorDictStore.from_store(td_id=made._td_id, **options)
    for library in (*LIBRARIES, *LIBRARIES):
        store = library.TensorDictStore.from_store(td_id=made._td_id, **options)
        assert tensors(store) == tensors(expected)
        row, column = torch.rand(2, 3), torch.randint(9, (4, len(expected.keys())))
        name = f"new{len(expected.keys())}"
        for td in (store, expected):
            td[[3, 1]] = {"x": row}
            td[name, "y"] = column
            td.rename_key_("n", "m").rename_key_("m", "n")
        assert tensors(ours) == tensors(expected)
        assert tensors(store[1:3]) == tensors(expected[1:3])


def test_we_follow_its_change_of_dtype(options):
    theirs = data(tensordict).to_store(**options)
    ours = tensorgrove.TensorDictStore.from_store(td_id=theirs._td_id, **options)
    theirs["x"] = torch.ones(4, 3, dtype=torch.int32)
    assert tensors(ours[0])["x"] == (torch.int32, [1, 1, 1])


@pytest.mark.parametrize("maker", LIBRARIES)
def test_one_object_for_all_rows(maker, options):
    made = maker.TensorDict(note="héllo", batch_size=[2]).to_store(**options)
    for library in LIBRARIES:
        store = library.TensorDictStore.from_store(td_id=made._td_id, **options)
        assert store[1]["note"] == "héllo"


def test_we_read_its_rows_of_objects_and_it_refuses_ours(options):
    theirs = tensordict.TensorDictStore(batch_size=[3], **options)
    theirs[1] = {"note": "b"}
    ours = tensorgrove.TensorDictStore.from_store(td_id=theirs._td_id, **options)
    assert ours[1:].get("note").tolist() == ["b", None]
    ours[2] = {"note": "c"}
    assert ours.get("note").tolist() == [None, "b", "c"]
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        theirs[2]


@pytest.mark.parametrize("maker", LIBRARIES)
@pytest.mark.parametrize(("dim", "sizes"), [(0, (3, 3)), (0, (1, 3)), (1, (3, 3)), (1, (3,) * 4)])
def test_lazy_stacks(maker, dim, sizes, options):
    members = [data(maker, size).exclude("no") for size in sizes]
    made = maker.lazy_stack(members, dim).to_store(**options)
    for library in (*LIBRARIES, tensordict):
        store = library.LazyStackedTensorDictStore.from_store(td_id=made._td_id, **options)
        for at, member in enumerate(members):
            index = (slice(None), at) if dim else at
            assert tensors(store[index]) == tensors(member)
            member["x"] += 1
            store[index] = library.TensorDict(x=member["x"], batch_size=[4])


def test_the_same_arguments():
    def arguments(function):
        found = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in found if p.kind is not p.VAR_KEYWORD}

    for pick in (lambda side: side.TensorDictStore.__init__, lambda side: side.TensorDict.to_store):
        assert arguments(pick(tensordict)).items() <= arguments(pick(tensorgrove)).items()
