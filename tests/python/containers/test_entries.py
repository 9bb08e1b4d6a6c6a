import numpy as np
import pytest
import torch

from support.containers import as_lists
from tensorgrove import TensorDict, is_leaf_nontensor


@pytest.fixture
def td():
    return TensorDict({"a": [1, 2], "n": {"b": [3, 4], "c": [5, 6]}, "text": "hi"}, [2])


def test_get_set_and_delete(td):
    td["m", ("deep", "x")] = [7, 8]
    assert td["m"]["deep"]["x"].tolist() == [7, 8]
    assert td["m"] is td.get("m")
    assert td.get(("m", "other")) is None
    assert td.get("other", 5) == 5
    del td["m", "deep"]
    assert ("m", "deep") not in td
    assert ("a", "below") not in td
    assert td.pop("a").tolist() == [1, 2]
    assert td.pop("a", None) is None
    assert td.setdefault("a", [0, 0]) is td.setdefault("a", [9, 9])


def test_any_text_is_a_key():
    keys = ["", "a.b", "a\0b", "é 日本", "x" * 10_000]
    td = TensorDict({key: position for position, key in enumerate(keys)})
    assert [(key, value.item()) for key, value in td.items()] == [
        (k, i) for i, k in enumerate(keys)
    ]


@pytest.mark.parametrize(
    "use",
    [
        lambda td, key: td[key],
        lambda td, key: td.pop(key),
        lambda td, key: td.select(key),
        lambda td, key: td.set_(key, 1.0),
        lambda td, key: td.update_({key: 1.0}),
        lambda td, key: td.rename_key_(key, "other"),
    ],
)
def test_a_misspelt_key_suggests_the_nearest(use):
    td = TensorDict({"next": {"reward": 0.0, "done": False}})
    with pytest.raises(KeyError, match=r'\("next", "rewrad"\) not found. Did you mean "reward"\?'):
        use(td, ("next", "rewrad"))


def test_an_entry_of_any_kind_is_renamed_where_it_is(td):
    nested = td["n"]
    td.rename_key_(("n", "b"), ("n", "d")).rename_key_("n", "m").rename_key_("text", "a")
    assert td["m"] is nested
    assert (list(td.keys(True)), td["a"]) == (["a", ("m", "c"), ("m", "d"), "m"], "hi")
    nested.lock_()
    with pytest.raises(RuntimeError, match=r'\("m", "c"\)'):
        td.rename_key_(("m", "c"), ("m", "e"))


def test_a_key_through_a_leaf_is_refused(td):
    with pytest.raises(ValueError, match='"a" is a tensor'):
        td["a", "b"]
    with pytest.raises(ValueError, match='"text" is non-tensor data'):
        td["text", "b"] = [1, 2]


def test_keys_items_and_values(td):
    assert list(td.keys(True)) == ["a", ("n", "b"), ("n", "c"), "n", "text"]
    assert [key for key, _ in td.items(True)] == ["a", "n", ("n", "b"), ("n", "c"), "text"]
    assert [value.tolist() for value in td.values(True, True)] == [[1, 2], [3, 4], [5, 6]]
    assert td.keys(True, True, is_leaf_nontensor) - td.keys(True, True) == {"text"}
    assert ("n", "b") in td.keys(True)
    assert ("n", "b") not in td.keys()  # noqa: SIM118
    assert "n" not in td.keys(True, True)


def test_the_container_may_change_while_it_is_walked(td):
    for key in td.keys():  # noqa: SIM118
        del td[key]
    assert td.is_empty()


def test_set_in_place_keeps_the_tensor(td):
    a = td["a"]
    td.set_("a", [7, 8]).set("a", [9, 9], inplace=True).set("new", [0, 0], inplace=True)
    assert td["a"] is a
    assert (a.tolist(), td["new"].tolist()) == ([9, 9], [0, 0])
    with pytest.raises(
        ValueError, match=r'"a" takes shape \[2\], but the value has shape \[2, 3\]'
    ):
        td.set_("a", torch.ones(2, 3))


def test_update_merges_nested_containers(td):
    source = TensorDict({"n": {"b": [0, 0]}, "z": [9, 9]}, [2])
    assert as_lists(td.update(source, w=[1, 1])["n"]) == {"b": [0, 0], "c": [5, 6]}
    assert td["z"] is source["z"]
    assert td.update(source, clone=True)["z"] is not source["z"]
    assert "y" not in td.update({"x": [1, 1], "y": [2, 2]}, keys_to_update=["x"])


def test_update_can_replace_containers_and_pass_a_lock(td):
    td.lock_().update({"n": {"z": [0, 0]}}, is_leaf=lambda cls: True, ignore_lock=True)
    assert list(td.keys(True, True)) == ["a", ("n", "z")]
    assert not td.unlock_().is_locked


def test_update_can_take_the_batch_size():
    td = TensorDict(a=torch.ones(2), batch_size=[2])
    td.update(TensorDict(a=torch.ones(5), batch_size=[5]), update_batch_size=True)
    assert td.batch_size == td["a"].shape == (5,)


def test_update_in_place_ignores_unknown_keys_if_any_is_known(td):
    b = td["n", "b"]
    td.update_({"n": {"b": [0, 1]}, "unknown": [1, 1]})
    assert b.tolist() == [0, 1]
    assert "unknown" not in td


def test_update_in_place_can_swap_entries(td):
    td.update_({"a": td["n", "b"], ("n", "b"): td["a"]})
    assert (td["a"].tolist(), td["n", "b"].tolist()) == ([3, 4], [1, 2])


GOOD = {"a": [0, 0], "text": "changed", ("fresh", "x"): [1, 1]}


@pytest.mark.parametrize(
    "change",
    [
        lambda td: td.update({**GOOD, ("n", "c"): [1, 2, 3]}),
        lambda td: td.update({**GOOD, ("n", "c"): torch.ones(2, 3)}, inplace=True),
        lambda td: td.update_({**GOOD, ("n", "c"): [1, 2, 3]}),
        lambda td: td.update_({**GOOD, ("n", "c"): "no tensor"}),
        lambda td: td.set(("fresh", "deeper", "x"), [1, 2, 3]),
        lambda td: td.rename_key_("a", ("text", "x")),
        lambda td: td.apply_(lambda x: x * 0 if x[0] < 5 else torch.ones(7)),
        lambda td: (td["n"].lock_(), td.update({**GOOD, ("n", "c"): [0, 0]})),
        lambda td: (td["n"].lock_(), td.exclude("a", ("n", "c"), inplace=True)),
        lambda td: (td["n"].lock_(), td.rename_key_("a", ("n", "a"))),
    ],
)
def test_a_failed_change_changes_nothing(td, change):
    before = as_lists(td)
    with pytest.raises((RuntimeError, ValueError)):
        change(td)
    assert list(as_lists(td).items()) == list(before.items())


@pytest.mark.parametrize(
    "unwritable",
    [
        lambda: torch.zeros(2, requires_grad=True),
        lambda: torch.zeros(3, requires_grad=True)[1:],
        lambda: torch.zeros(1).expand(2),
        torch.inference_mode()(lambda: torch.zeros(2)),
    ],
)
def test_a_tensor_that_torch_would_not_write_stops_the_whole_update(unwritable):
    td = TensorDict(first=torch.zeros(2), second=unwritable(), batch_size=[2])
    with pytest.raises(RuntimeError, match='"second"'):
        td.update_({"first": torch.ones(2), "second": torch.ones(2)})
    assert not td["first"].any()


def test_select_and_exclude(td):
    assert list(td.select(("n", "c"), "a").keys(True, True)) == [("n", "c"), "a"]
    assert td.select(("n", "b"), "n", ("n", "c"))["n"] is td["n"]
    assert list(td.select("a", "absent", strict=False).keys()) == ["a"]
    assert list(td.exclude("a", ("n", "b"), "absent").keys(True, True)) == [("n", "c")]
    assert ("n", "b") in td
    child = td["n"]
    assert td.select(("n", "b"), inplace=True) is td
    assert (list(td.keys()), list(child.keys())) == (["n"], ["b"])


def test_rename_key(td):
    assert as_lists(td.rename_key_("n", ("n", "inner")))["n"] == {
        "inner": {"b": [3, 4], "c": [5, 6]}
    }
    assert td.rename_key_(("n", "inner", "b"), "n")["n"].tolist() == [3, 4]
    with pytest.raises(KeyError, match='already an entry "a"'):
        td.rename_key_("n", "a", safe=True)


def test_flatten_keys_and_back(td):
    flat = td.flatten_keys("::")
    assert list(flat.keys()) == ["a", "n::b", "n::c", "text"]
    assert as_lists(flat.unflatten_keys("::")) == as_lists(td)
    with pytest.raises(KeyError, match='both become "n.b"'):
        td.set("n.b", [0, 0]).flatten_keys()
    with pytest.raises(KeyError, match="would overwrite"):
        td.unflatten_keys()


@pytest.mark.parametrize(
    "change",
    [
        lambda td: td.set(("n", "b"), [0, 0]),
        lambda td: td.pop(("n", "b")),
        lambda td: td.update({"n": {"b": [0, 0]}}),
        lambda td: td.rename_key_(("n", "b"), "z"),
    ],
)
def test_a_lock_refuses_changes_of_structure_by_name(td, change):
    with pytest.raises(RuntimeError, match=r'\("n", "b"\) of a locked'):
        change(td.lock_())
    change(td.unlock_())


def test_a_lock_allows_writes_and_passes_to_views_of_the_whole(td):
    td.lock_()[0] = TensorDict(a=9)
    assert td["a"].tolist() == [9, 2]
    assert td.unsqueeze(0)["n"].is_locked
    assert not td.clone().is_locked


def test_a_shared_child_stays_locked_while_any_locked_parent_lives(td):
    other = TensorDict(n=td["n"]).lock_()
    with pytest.raises(RuntimeError, match="shares an entry"):
        td.lock_().unlock_()
    other.self_reference = other
    del other
    assert not td.unlock_()["n"].is_locked


def test_to_dict(td):
    assert td.to_dict()["n"]["b"] is td["n", "b"]
    assert isinstance(td.to_dict(convert_tensors="numpy")["a"], np.ndarray)
    assert TensorDict(a=None, b="x").to_dict(retain_none=False) == {"b": "x"}


def test_repr(td):
    assert repr(td.exclude("n")) == "TensorDict(batch_size=[2], fields={a: i64[], text: str})"
    assert str(
        TensorDict({"k" * 40: torch.ones(2, 3, device="meta"), "n": TensorDict({}, [2, 5])}, [2])
    ) == (f"TensorDict(batch_size=[2], fields={{\n    {'k' * 40}: f32[3]@meta,\n    n: [5]{{}}}})")
