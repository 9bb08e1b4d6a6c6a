import collections
import copy
import pickle
import types

import numpy as np
import pytest
import torch

from support.containers import as_lists, assert_holds, numbered, through_torch_save, traceable
from tensorgrove import NonTensorData, TensorCollection, TensorDict, TensorDictBase


class Tagged(TensorDict):
    def __init__(self, *args, tag, **kwargs):
        super().__init__(*args, **kwargs)
        self.tag = tag


def test_every_form_of_source_gives_the_same_container():
    x = torch.ones(3)
    nested = {"a": x, "n": {"b": x}}
    for td in (
        TensorDict(nested, [3]),
        TensorDict({"a": x, (("n",), "b"): x}, 3),
        TensorDict(**nested, batch_size=torch.Size([3])),
        TensorDict(types.MappingProxyType(nested), np.array([3])),
        TensorDict(TensorDict(nested), (3,)),
        TensorDict.from_dict(nested, auto_batch_size=True),
    ):
        assert td.batch_size == td["n"].batch_size == (3,)
        assert td["a"] is x
        assert td["n", "b"] is x


def outcome(build):
    try:
        td = build()
    except Exception as error:
        return type(error), str(error)
    return [(key, repr(entry)) for key, entry in td.items(True)], td.shape, td.names, td.device


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"a": torch.ones(2, 3), "n": {"b": torch.ones(2), "text": "hello"}},
        {"a": torch.ones(2), ("n", "b"): torch.ones(2), "n": {}, "z": [1, 2]},
        {"m": {}, "n": TensorDict({}, [2], names=["row"]), "o": {}},
        {"a": torch.ones(2), "short": torch.ones(1)},
        {3: torch.ones(2)},
    ],
)
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        (([2],), {}),
        ((None, "meta"), {}),
        ((), {"device": "cpu", "batch_size": 2}),
        (([2],), {"batch_size": [2]}),
        (([2],), {"names": ["row"]}),
        (([-2],), {}),
        (([2], "nowhere"), {}),
    ],
)
def test_calling_the_class_is_new_and_init(source, args, kwargs):
    def in_two_steps():
        td = TensorDict.__new__(TensorDict)
        td.__init__(source, *args, **kwargs)
        return td

    assert outcome(lambda: TensorDict(source, *args, **kwargs)) == outcome(in_two_steps)


def test_a_patched_init_is_called(monkeypatch):
    plain = TensorDict.__init__
    monkeypatch.setattr(TensorDict, "__init__", lambda td, source: plain(td, source, [2]))
    assert TensorDict({"a": torch.ones(2)}).batch_size == (2,)
    monkeypatch.undo()
    assert TensorDict({"a": torch.ones(2)}).batch_size == ()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, torch.tensor(1)),
        (True, torch.tensor(True)),
        (0.5, torch.tensor(0.5)),
        (np.float64(0.1), torch.tensor(0.1, dtype=torch.float64)),
        ([[1, 2], [3, 4]], torch.tensor([[1, 2], [3, 4]])),
        ((0.1, 2.0), torch.tensor([0.1, 2.0], dtype=torch.float64)),
        ([torch.ones(2), np.zeros(2, np.float32)], torch.tensor([[1.0, 1.0], [0.0, 0.0]])),
        (np.arange(3)[::-1], torch.tensor([2, 1, 0])),
        (np.arange(2, dtype=">i4"), torch.tensor([0, 1], dtype=torch.int32)),
    ],
)
def test_numbers_become_tensors(value, expected):
    torch.testing.assert_close(TensorDict(x=value)["x"], expected, rtol=0, atol=0)


def test_arrays_are_shared_unless_read_only():
    shared, frozen = np.zeros(2), np.zeros(2)
    frozen.flags.writeable = False
    TensorDict(shared=shared, frozen=frozen).apply_(lambda x: x + 1)
    assert (shared.tolist(), frozen.tolist()) == ([1, 1], [0, 0])


def test_a_structured_array_becomes_a_nested_container():
    rows = np.array([(1, 0.5), (2, 1.5)], dtype=[("id", "i1"), ("x", "f8")])
    assert as_lists(TensorDict(rows=rows)) == {"rows": {"id": [1, 2], "x": [0.5, 1.5]}}


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (
            lambda: TensorDict({"n": {"a": torch.ones(3)}}, [2]),
            RuntimeError,
            r'\("n", "a"\) has shape \[3\].*\[2\]',
        ),
        (lambda: TensorDict({"text": ["a", "b", "c"]}, [2]), RuntimeError, '"text" has shape'),
        (lambda: TensorDict({1: 2}), KeyError, "must be a string"),
        (lambda: TensorDict({(): 2}), KeyError, "non-empty"),
        (lambda: TensorDict({"a": 1}, b=2), ValueError, "not both"),
        (lambda: TensorDict(3), ValueError, "got int"),
        (lambda: TensorDict({}, "three"), ValueError, "got str"),
        (lambda: TensorDict({}, [-1]), RuntimeError, "negative"),
        (lambda: TensorDict({}, [2**40, 2**40]), RuntimeError, "too many elements"),
        (lambda: TensorDict({}, [2], names=["a", "b"]), ValueError, "2 names"),
        (lambda: TensorDict({}, [2, 2], names=["a", "a"]), ValueError, '"a" is used twice'),
        (lambda: TensorDict(x=2**70), OverflowError, "too"),
        (TensorDictBase, TypeError, "abstract"),
    ],
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_bad_arguments_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_a_child_that_fits_is_stored_itself_and_one_that_does_not_is_left_unchanged():
    fits, loose = TensorDict(a=torch.ones(2, 3), batch_size=[2, 3]), TensorDict(a=torch.ones(2, 3))
    td = TensorDict(fits=fits, loose=loose, batch_size=[2])
    assert td["fits"] is fits
    assert (td["loose"].batch_size, loose.batch_size) == ((2,), ())
    assert td["loose", "a"] is loose["a"]


def test_batch_size_changes_whole_or_not_at_all():
    td = TensorDict({"n": {"a": torch.ones(2, 3)}, "text": "same", "b": torch.ones(2, 4)})
    with pytest.raises(RuntimeError, match='"b"'):
        td.batch_size = [2, 3]
    assert td.batch_size == td["n"].batch_size == ()
    assert td.auto_batch_size_().batch_size == (2,)
    assert td["n"].batch_size == (2, 3)
    assert td.get("text").tolist() == ["same", "same"]


def test_names_reach_children_and_parents():
    td = TensorDict(n=TensorDict({}, [2, 3], names=["row", "col"]), m={}, batch_size=[2])
    assert td.names == td["m"].names == ["row"]
    assert td.rename(row="batch")["n"].names == ["batch", "col"]
    assert td["n"].names == ["row", "col"]
    assert TensorDict({}, [1, 2]).refine_names(..., "time").names == [None, "time"]
    with pytest.raises(RuntimeError, match='already named "row"'):
        td.refine_names("other")


def test_a_device_moves_entries_as_they_come_in():
    td = TensorDict({"n": {"a": torch.ones(2)}}, [2], device="meta")
    td["n", "b"] = torch.ones(2)
    assert td["n"].device == td["n", "a"].device == td["n", "b"].device == torch.device("meta")
    assert td.clear_device_().set("c", torch.ones(2))["c"].device == torch.device("cpu")


def test_results_keep_a_subclass_without_running_its_init():
    td = Tagged(a=torch.ones(2), batch_size=[2], tag="mine")
    assert {type(part) for part in (td[0], td.clone(), torch.stack([td, td]))} == {Tagged}
    outer = TensorDict(inner=td)
    del td
    assert outer["inner"].tag == "mine"


def test_overriding_a_special_method_works_with_super():
    class Shouting(TensorDict):
        def __getitem__(self, key):
            return super().__getitem__(key.lower())

    class Quiet(Shouting):
        pass

    assert Shouting(a=1)["A"] == Quiet(a=1)["A"] == 1


def test_abstract_bases():
    assert isinstance(TensorDict(), TensorDictBase)
    assert isinstance(TensorDict(), collections.abc.MutableMapping)
    assert isinstance(NonTensorData("x"), TensorCollection)
    assert dict(TensorDict(a=1)) == {"a": 1}


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        through_torch_save,
        *(lambda td, p=p: pickle.loads(pickle.dumps(td, p)) for p in (0, 2, 5)),
    ],
)
def test_pickle_and_copy_keep_everything(duplicate):
    td = traceable(numbered((2, 3))).to("cpu").refine_names("row", None).lock_()
    twin = duplicate(td)
    assert_holds(twin, numbered((2, 3)))
    assert (twin.names, twin.device, twin["n"].is_locked) == (["row", None], td.device, True)
    with pytest.raises(RuntimeError, match="part of a locked"):
        twin["n"].unlock_()
    assert duplicate(Tagged(tag=7)).tag == 7


def test_a_pickle_of_format_1_opens():
    stored = (
        b"ctensorgrove\nTensorDict\n)\x81(Vversion\nI1\nVentries\n(Vnote\n"
        b"ctensorgrove\nNonTensorData\n)\x81(Vversion\nI1\nVentries\n}Vbatch\n(I2\ntVnames\nN"
        b"Vdevice\nNVpayload\n(Vhello\ntVlocked\nI00\nVattributes\n}dbd"
        b"Vbatch\n(I2\ntVnames\n(Vtime\ntVdevice\nNVpayload\nNVlocked\nI01\nVattributes\n}db."
    )
    td = pickle.loads(stored)
    assert (td["note"], td.batch_size, td.names, td.is_locked) == ("hello", (2,), ["time"], True)
    with pytest.raises(ValueError, match="format 9"):
        pickle.loads(stored.replace(b"Vversion\nI1", b"Vversion\nI9"))
