"""Non-tensor entries and their switches. test_text_follows_rows.py has what moves them."""

import pickle

import pytest
import torch

import tensorgrove
from support.containers import as_lists
from tensorgrove import MetaData, NonTensorData, NonTensorStack, TensorDict, lazy_stack


@pytest.fixture
def td():
    return TensorDict(x=[0, 1, 2], text=["a", "b", "c"], batch_size=[3])


def test_brackets_unwrap_and_get_does_not(td):
    td["shared"] = "all"
    assert (td["shared"], td.get_non_tensor("shared"), td[1]["text"]) == ("all", "all", "b")
    assert (type(td.get("shared")), type(td.get("text"))) == (NonTensorData, NonTensorStack)
    assert td.get("shared").tolist() == ["all"] * 3
    assert [td.is_non_tensor(key) for key in ("x", "text", "shared")] == [False, True, True]


def test_they_are_leaves_only_on_request(td):
    assert list(td.keys(True, True)) == list(td.filter_non_tensor_data().keys()) == ["x"]
    assert list(td.keys(True, True, is_leaf=tensorgrove.is_leaf_nontensor)) == ["x", "text"]
    assert [key for key, _ in td.non_tensor_items()] == ["text"]


def test_a_list_that_is_one_value_is_not_taken_for_rows(td):
    td.set_non_tensor("tags", ["p", "q", "r"])
    assert td[0]["tags"] == td.flip(0)[:2]["tags"] == ["p", "q", "r"]
    assert torch.stack([td[0], td[1]]).get("tags").tolist() == [["p", "q", "r"]] * 2


def test_objects_keep_their_identity_as_rows_move():
    objects = [object(), object()]
    td = torch.stack([TensorDict(item=NonTensorData(item)) for item in objects])
    assert torch.cat([td.roll(1), td])[[0, 2]]["item"] == objects[::-1]


def test_a_list_of_the_wrong_length_is_refused(td):
    with pytest.raises((RuntimeError, ValueError), match='"text"'):
        td["text"] = ["too", "short"]
    assert td["text"] == ["a", "b", "c"]


class TestTheListOfAStack:
    def test_writes_back(self, td):
        texts = td["text"]
        texts[1] = "changed"
        assert texts == td.get("text").tolist() == ["a", "changed", "c"]

    def test_writes_back_from_an_inner_list(self):
        td = TensorDict(text=[["a", "b"], ["c", "d"]], batch_size=[2, 2])
        td["text"][1][0] = "changed"
        assert td["text"] == [["a", "b"], ["changed", "d"]]

    @pytest.mark.parametrize(
        "resize", [lambda texts: texts.insert(0, "z"), lambda texts: texts.pop(0)]
    )
    def test_lets_go_when_its_length_changes(self, td, resize):
        texts = td["text"]
        resize(texts)
        texts[0] = "changed"
        assert td["text"] == ["a", "b", "c"]

    def test_has_plain_copies(self, td):
        for texts in (td["text"].tolist(), td.get("text").tolist(), td.to_dict()["text"]):
            texts[0] = "changed"
        assert td["text"] == ["a", "b", "c"]


class TestMetaData:
    @pytest.mark.parametrize(
        "operation",
        [
            lambda td: td[0],
            lambda td: td[[2, 0]],
            lambda td: td.unsqueeze(0).expand(2, 3).reshape(6),
            lambda td: torch.stack([td, td], 1),
            lambda td: torch.cat([td, td]),
            lambda td: torch.stack(td.unbind(0)),
        ],
    )
    def test_stays_one_object(self, td, operation):
        config = {"rate": 0.1}
        result = operation(td.set("config", MetaData(config, batch_size=[3])))
        assert (type(result.get("config")), result.get("config").shape) == (MetaData, result.shape)
        assert result["config"] is config

    def test_different_objects_stack(self):
        stacked = torch.stack([TensorDict(name=MetaData(name)) for name in ("p", "q")])
        assert (type(stacked.get("name")), stacked["name"]) == (NonTensorStack, ["p", "q"])

    def test_survives_pickle(self):
        restored = pickle.loads(pickle.dumps(TensorDict(name=MetaData("p")))).get("name")
        assert (type(restored), restored.data) == (MetaData, "p")

    def test_can_check_a_type(self):
        assert MetaData[str]("p").data == "p"
        with pytest.raises(TypeError, match="str.*int"):
            MetaData[str](1)


def test_a_lazy_stack_reads_and_writes_the_text_of_its_members():
    members = [TensorDict(text="a"), TensorDict(text="b")]
    stack = lazy_stack(members)
    assert stack["text"] == ["a", "b"]
    stack["text"] = ["c", "d"]
    assert [member["text"] for member in members] == ["c", "d"]


def test_a_stack_grows():
    stack = NonTensorStack("b")
    stack.append(NonTensorData("c"))
    stack.insert(0, NonTensorData("a"))
    assert (stack.batch_size, stack.tolist()) == ((3,), ["a", "b", "c"])


def test_state_dicts_carry_text(td):
    blank = TensorDict(x=[0, 0, 0], text=["", "", ""], batch_size=[3])
    assert as_lists(blank.load_state_dict(td.state_dict())) == as_lists(td)


class TestSwitches:
    def test_list_to_stack(self):
        with tensorgrove.set_list_to_stack(False):
            whole = TensorDict(text=["a", "b"], batch_size=[2])
        assert list(whole[0]["text"]) == ["a", "b"]
        assert TensorDict(text=["a", "b"], batch_size=[2])[0]["text"] == "a"

    def test_capture_non_tensor_stack(self):
        rows = [TensorDict(text="same"), TensorDict(text="same")]
        with tensorgrove.set_capture_non_tensor_stack(True):
            assert torch.stack(rows)["text"] == "same"
        assert torch.stack(rows)["text"] == ["same", "same"]

    def test_get_defaults_to_none(self, td):
        tensorgrove.set_get_defaults_to_none(False)
        try:
            with pytest.raises(KeyError, match='"absent"'):
                td.get("absent")
        finally:
            tensorgrove.set_get_defaults_to_none(True)
        assert td.get("absent") is None

    @pytest.mark.parametrize("name", ["list_to_stack", "capture_non_tensor_stack", "lazy_legacy"])
    def test_a_decorator_sets_for_one_call_even_if_it_fails(self, name):
        read, seen = getattr(tensorgrove, name), []
        before = read()

        @getattr(tensorgrove, f"set_{name}")(not before)
        def fail():
            seen.append(read())
            raise ZeroDivisionError

        assert read() == before
        with pytest.raises(ZeroDivisionError):
            fail()
        assert (seen, read()) == ([not before], before)


def test_a_pickled_stack_gives_each_container_its_one_value_back():
    stack = torch.stack([TensorDict(note=note, batch_size=3) for note in "ab"])
    assert pickle.loads(pickle.dumps(stack))[1]["note"] == stack[1]["note"] == "b"


@pytest.mark.parametrize(
    "method", ["select", "exclude", "flatten_keys", "unflatten_keys", "to_padded_tensor"]
)
def test_a_leaf_keeps_its_values_where_there_is_nothing_to_do(td, method):
    assert getattr(td.get("text"), method)().tolist() == ["a", "b", "c"]
    assert getattr(NonTensorData("all", batch_size=[2]), method)().data == "all"


@pytest.mark.parametrize("dim", [None, 0])
def test_a_stack_of_values_is_not_reduced_to_its_first(td, dim):
    with pytest.raises(TypeError, match="sum: a stack of non-tensor values"):
        td.get("text").sum(dim)
