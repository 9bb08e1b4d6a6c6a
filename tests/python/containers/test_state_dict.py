"""State dicts hold everything, and load whole or not at all."""

import collections

import pytest
import torch

from support.containers import as_lists, assert_holds, numbered, through_torch_save, traceable
from support.kinds import KINDS
from tensorgrove import MetaData, TensorClass, TensorDict, lazy_stack

layouts = pytest.mark.parametrize("flatten", [True, False])
modes = pytest.mark.parametrize("assign", [False, True])


class Person(TensorClass):
    height: torch.Tensor
    name: str = None
    friend: "Person" = None


@layouts
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_loads_in_place(kind, flatten):
    def make(ids):
        entries = {"id": ids, "x": ids * 0.5, "n": {"y": ids[..., None] + torch.arange(5)}}
        return KINDS[kind](TensorDict(entries, ids.shape))

    source, target = make(numbered((2, 3, 4))), make(-numbered((2, 3, 4)))
    view = target[0]
    assert target.load_state_dict(source.state_dict(flatten=flatten)) is target
    assert as_lists(target) == as_lists(source)
    assert as_lists(view) == as_lists(source[0])


@layouts
@modes
@pytest.mark.parametrize("lazy", [False, True])
def test_text_comes_along(flatten, assign, lazy):
    ids = numbered((2, 3))
    source, target = traceable(ids).set("note", "new"), traceable(ids + 10).set("note", "old")
    if lazy:
        source, target = lazy_stack(list(source)), lazy_stack([row.clone() for row in target])
    state = through_torch_save(source.state_dict(flatten=flatten), weights_only=True)
    target.load_state_dict(state, assign=assign)
    assert_holds(target.exclude("note"), ids)
    assert target[1, 2]["note"] == "new"


@layouts
def test_an_empty_tensordict_is_filled_with_copies_unless_strict(flatten):
    ids = numbered((2, 3))
    source = traceable(ids)
    state = source.state_dict(flatten=flatten)
    with pytest.raises(RuntimeError, match=r'Unexpected: \[.*"id"'):
        TensorDict().load_state_dict(state)
    target = TensorDict().load_state_dict(state, strict=False)
    source.zero_()
    assert_holds(target, ids)


def test_metadata_keeps_its_class():
    state = TensorDict(m=MetaData[int](1)).state_dict()
    entry = TensorDict().load_state_dict(state, strict=False).get("m")
    assert (type(entry), entry.data) == (MetaData, 1)


def test_the_layout():
    td = TensorDict(a=torch.ones(3, requires_grad=True), n={"b": torch.ones(3)}, batch_size=[3])
    state = td.state_dict()
    assert (list(state), state._metadata["n"]["batch_size"]) == (["a", "n.b"], (3,))
    assert not state["a"].requires_grad
    assert td.state_dict(keep_vars=True)["a"] is td["a"]
    assert list(td.state_dict(flatten=False)["n"]) == ["b"]
    destination = collections.OrderedDict(other=1)
    assert td.state_dict(destination, "td.") is destination
    assert list(destination) == ["other", "td.a", "td.n.b"]


def test_assign_replaces_and_parameters_are_otherwise_kept():
    weight = torch.nn.Parameter(torch.zeros(2))
    td, state = TensorDict(w=weight), {"w": torch.ones(2)}
    assert td.load_state_dict(state)["w"] is weight
    assert weight.tolist() == [1, 1]
    assert td.load_state_dict(state, assign=True)["w"] is state["w"]


@layouts
def test_keys_may_have_dots(flatten):
    def make(value):
        return TensorDict({"a.b": value, "n.m": {"c.d": value, "s.t": str(value)}})

    assert as_lists(make(0).load_state_dict(make(1).state_dict(flatten=flatten))) == as_lists(
        make(1)
    )


def test_keys_that_collide_are_refused():
    destination = collections.OrderedDict()
    with pytest.raises(KeyError, match="a.b"):
        TensorDict({"a.b": 1, "a": {"b": 2}}).state_dict(destination)
    assert not destination
    with pytest.raises(RuntimeError, match=r"exclusive keys \['b'\]"):
        lazy_stack([TensorDict(n={"a": 1}), TensorDict(n={"a": 1, "b": 2})]).state_dict()


def resized(state):
    state._metadata["n"]["batch_size"] = (2, 7)


@modes
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("n.odd"), 'Missing: \\["n.odd"'),
        (lambda state: state._metadata.pop("text"), 'Missing: \\["text"'),
        (lambda state: state.update({"n.extra": torch.ones(2)}), '"n.extra"'),
        (lambda state: state.update({"n.odd": torch.ones(5)}), "odd"),
        (lambda state: state.update({"id.x": torch.ones(2)}), '"id" is both'),
        (lambda state: state._metadata["text"]["_non_tensor"]["rows"].pop(), '"text"'),
        (lambda state: state._metadata[""].update(device=torch.device("meta")), "meta"),
        (resized, "7"),
    ],
)
def test_a_bad_state_dict_changes_nothing(damage, message, assign):
    ids = numbered((2,))
    target, state = traceable(ids).to("cpu"), traceable(ids + 5).state_dict()
    damage(state)
    with pytest.raises(RuntimeError, match=message):
        target.load_state_dict(state, assign=assign)
    assert_holds(target, ids)


def test_shapes_are_not_broadcast():
    with pytest.raises(ValueError, match=r'"a" has shape \[3\].*\[1\]'):
        TensorDict(a=torch.zeros(3)).load_state_dict({"a": torch.ones(1)})


@layouts
def test_tensorclasses(flatten):
    source = Person(torch.ones(2), "Ada", Person(torch.ones(2), None), batch_size=[2])
    target = Person(torch.zeros(2), None, Person(torch.zeros(2), "Bob"))
    state = source.state_dict(flatten=flatten)
    target.load_state_dict(state)
    assert (target.name, target.friend.name, target.batch_size) == ("Ada", None, (2,))
    assert target.friend.height.tolist() == [1, 1]
    with pytest.raises(KeyError, match='Person has no field "age"'):
        target.load_state_dict({**state, "age": torch.ones(2)})


def test_older_layouts_are_read():
    level = {"height": torch.ones(2), "__batch_size": (2,), "__device": None}
    assert TensorDict(height=torch.zeros(2)).load_state_dict(level).batch_size == (2,)
    state = {"_tensordict": level, "_non_tensordict": {"name": "Ada"}}
    assert Person(torch.zeros(2)).load_state_dict(state).name == "Ada"
