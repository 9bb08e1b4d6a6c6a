import numpy as np
import pytest
import torch

from support.containers import as_lists, assert_holds, numbered, traceable
from tensorgrove import NonTensorData, NonTensorStack, TensorDict


@pytest.fixture
def td():
    return TensorDict({"a": [1.0, 0.0], "n": {"b": [[1, 2], [3, 4]]}}, [2])


def test_clone_shares_nothing_and_copy_shares_leaves():
    td = traceable(numbered((2,))).set_non_tensor("notes", ["first"])
    deep, shallow = td.clone(), td.copy()
    td["notes"].append("second")
    td[0] = td[1]
    del td["n", "odd"]
    assert deep.pop("notes").data == ["first"]
    assert shallow.pop("notes").data == ["first", "second"]
    assert_holds(deep, torch.tensor([0, 1]))
    assert_holds(shallow, torch.tensor([1, 1]))


def test_to(td):
    assert td.to(torch.float64).dtype == torch.float64
    assert td.dtype is None
    moved = td.to("meta", dtype=torch.int8)
    assert (moved["n"].device.type, moved["n", "b"].device.type, moved.dtype) == (
        "meta",
        "meta",
        torch.int8,
    )
    assert moved.to("meta") is moved
    assert td.to(moved)["a"].is_meta
    with pytest.raises(TypeError, match='"devcie"'):
        td.to(devcie="cpu")


def test_zero_and_fill_write_in_place(td):
    b = td["n", "b"]
    assert td.fill_("n", 7)["n", "b"].tolist() == [[7, 7], [7, 7]]
    assert not td.expand(3, 2).zero_().any()
    assert not b.any()


def test_apply(td):
    assert as_lists(td.apply(lambda x, y: x + y, td.select("n", "a"))) == {
        "a": [2, 0],
        "n": {"b": [[2, 4], [6, 8]]},
    }
    assert list(td.apply(lambda x: x if x.ndim == 1 else None).keys()) == ["a"]
    assert list(td.apply(lambda x: None, filter_empty=False).keys()) == ["n"]
    assert td.apply(lambda x: None) is None
    assert td.apply(torch.sum, batch_size=[])["n"].batch_size == ()
    assert as_lists(td.apply(lambda x, y: x * y, td.select("a"), default=0))["n"] == {
        "b": [[0, 0], [0, 0]]
    }
    seen = []
    td.named_apply(lambda key, _: seen.append(key), nested_keys=True)
    assert seen == ["a", ("n", "b")]
    with pytest.raises(RuntimeError, match=r'"a" has shape \[\]'):
        td.apply(torch.sum)
    with pytest.raises(KeyError, match='"n" not found'):
        td.apply(torch.add, td.select("a"))


def test_apply_in_place_keeps_the_tensors(td):
    a = td["a"]
    assert td.lock_().apply_(lambda x: x + 1) is td
    assert a.tolist() == [2, 1]


def test_a_callback_may_empty_the_container(td):
    def destructive(tensor):
        td.select(inplace=True)
        return tensor

    assert as_lists(td.apply(destructive))["n"] == {"b": [[1, 2], [3, 4]]}


def test_comparison(td):
    assert (td == td.select("n", "a").to_dict()).all()
    assert as_lists(td != 1) == {"a": [False, True], "n": {"b": [[False, True], [True, True]]}}
    assert as_lists(np.array([1, 4]) == td)["n"] == {"b": [[True, False], [False, True]]}
    assert (TensorDict(x=torch.tensor(0.1)) == 0.1).all()
    assert (td == "text") is False
    with pytest.raises(KeyError, match='"n" not found'):
        _ = td == td.select("a")
    with pytest.raises(RuntimeError, match="no truth value"):
        bool(td)


def test_all_and_any(td):
    assert (td.all(), td.any(), TensorDict().all(), TensorDict().any()) == (
        False,
        True,
        True,
        False,
    )
    assert as_lists(td.set("text", "kept").all(0)) == {
        "a": False,
        "n": {"b": [True, True]},
        "text": "kept",
    }
    assert as_lists(td.any(-1))["a"] is True


def test_one_shared_value_becomes_a_stack_when_a_row_differs():
    td = TensorDict(text="same", batch_size=[3])
    td[0] = {"text": "same"}
    assert (td["text"], type(td.get("text"))) == ("same", NonTensorData)
    td[1:][0] = {"text": "other"}
    assert (td["text"], type(td.get("text"))) == (["same", "other", "same"], NonTensorStack)
    assert as_lists(td == TensorDict(text="same", batch_size=[3])) == {"text": [True, False, True]}
    assert td.set_("text", "again")["text"] == "again"


def test_results_with_new_tensors_do_not_share_text_with_their_source():
    td = traceable(numbered((2,)))
    for result in (td.apply(torch.clone), td[[0, 1]], torch.cat([td])):
        result[0] = traceable(torch.tensor(7))
    assert_holds(td, numbered((2,)))


def test_non_tensor_leaves_on_their_own():
    red = NonTensorData("red", batch_size=[2])
    assert isinstance(torch.cat([red, red]), NonTensorData)
    mixed = torch.cat([NonTensorStack("cyan", NonTensorData(("a", "tuple"))), red])
    mixed[3] = None
    assert mixed.tolist() == ["cyan", ("a", "tuple"), "red", None]
    assert mixed[0].data == "cyan"
    mixed[:2] = [1, 2]
    assert mixed[:3].tolist() == [1, 2, "red"]
    with pytest.raises(TypeError, match="non-tensor data into part of a tensordict"):
        TensorDict({}, [1])[0] = "text"
    assert repr(red) == "NonTensorData(data=red, batch_size=torch.Size([2]), device=None)"


def test_values_that_merely_compare_equal_are_not_merged():
    parts = [NonTensorData(value, batch_size=[1]) for value in (1, True, 1.0)]
    assert [type(value) for value in torch.cat(parts).tolist()] == [int, bool, float]
    arrays = [NonTensorData(np.array(value), batch_size=[1]) for value in (["a"], ["a", "a"])]
    assert [len(value) for value in torch.cat(arrays).tolist()] == [1, 2]
