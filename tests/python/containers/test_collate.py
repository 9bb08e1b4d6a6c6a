"""Containers as the data and as the samples of a DataLoader."""

import collections
import inspect

import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from support.containers import as_lists, assert_holds, numbered, traceable
from tensorgrove import LazyStackedTensorDict, TensorClass, TensorDict, collate, lazy_stack

Pair = collections.namedtuple("Pair", ["td", "label"])


class Sentence(TensorClass):
    ids: torch.Tensor
    mask: TensorDict = None


def sentences():
    return [TensorDict(ids=[1] * n, n={"points": torch.ones(n, 2)}, s=str(n)) for n in (1, 3)]


@pytest.mark.parametrize("form", [lambda td: td, list, lambda td: lazy_stack(list(td))])
@pytest.mark.parametrize("collate_fn", [None, collate])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_yields_each_row_once(form, collate_fn, workers):
    loader = DataLoader(
        form(traceable(numbered((7,)))),
        batch_size=3,
        shuffle=True,
        collate_fn=collate_fn,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    batches = list(loader)
    for batch in batches:
        assert_holds(batch, batch["id"])
    assert [len(batch) for batch in batches] == [3, 3, 1]
    assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(7))


def test_a_loader_takes_no_rows_and_a_length_of_a_subclass_s_own():
    class Counted(TensorDict):
        def __len__(self):
            return 4

    assert list(DataLoader(TensorDict(a=torch.zeros(0), batch_size=[0]))) == []
    assert len(DataLoader(Counted(), batch_size=2)) == 2
    assert "shuffle" in inspect.signature(DataLoader).parameters


def test_a_batch_is_fetched_with_one_index():
    fetched = []

    class Watched(TensorDict):
        def __getitems__(self, indices):
            fetched.append(super().__getitems__(indices))
            return fetched[-1]

    batches = list(DataLoader(Watched(a=[1, 2, 3], batch_size=[3]), batch_size=2))
    assert [id(batch) for batch in batches] == [id(batch) for batch in fetched]


@pytest.mark.parametrize("fn", [collate, default_collate])
def test_containers_inside_samples(fn):
    batch = fn([{"pair": Pair(Sentence(torch.tensor([n])), n)} for n in range(2)])["pair"]
    assert (type(batch), type(batch.td)) == (Pair, Sentence)
    assert (batch.td.ids.tolist(), batch.label.tolist()) == ([[0], [1]], [0, 1])
    assert type(fn(sentences())) is LazyStackedTensorDict


@pytest.mark.parametrize(
    "other", [1, Sentence(torch.ones(1)), TensorDict(batch_size=[1])], ids=type
)
def test_the_default_refuses_mixed_samples(other):
    with pytest.raises(TypeError, match="cannot collate"):
        default_collate([TensorDict(ids=torch.ones(1)), other])


def test_a_collate_function_for_a_base_class_wins(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, TensorClass, lambda batch, **_: len(batch))
    assert default_collate([Sentence(torch.ones(1))] * 3) == 3


def test_padding_and_jagged_entries():
    batch = collate(sentences(), pad_keys={"ids": 7}, nested_keys=[("n", "points")], mask_key="m")
    assert as_lists(batch.exclude("n")) == {
        "ids": [[1, 7, 7], [1, 1, 1]],
        "m": {"ids": [[True, False, False], [True, True, True]]},
        "s": ["1", "3"],
    }
    assert [row.shape for row in batch["n", "points"].unbind()] == [(1, 2), (3, 2)]
    batch = collate(
        [Sentence(td["ids"]) for td in sentences()], pad_keys={"ids": 0}, mask_key="mask"
    )
    assert (batch.ids.sum(), batch.mask["ids"].sum(), batch.batch_size) == (4, 4, (2,))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask_key": "m"}, ValueError, "needs pad_keys"),
        ({"pad_keys": {"ids": 0}, "nested_keys": [("ids",)]}, ValueError, "both"),
        ({"pad_keys": {"idz": 0}}, KeyError, "idz"),
        ({"pad_keys": {"ids": 0}, "mask_key": "s"}, ValueError, "taken"),
        ({"nested_keys": [("n", "points")]}, ValueError, "every entry that differs"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        collate(sentences(), **options)
