"""Pickling, copying, saving and sending containers of every kind."""

import copy
import pickle

import pytest
import torch
import torch.multiprocessing

from support.containers import as_lists, assert_holds, numbered, through_torch_save, traceable
from support.copies import pickled
from support.kinds import KINDS, Record, Subclass, Typed
from tensorgrove import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    UnbatchedTensor,
    is_tensor_collection,
    lazy_stack,
    tensorclass,
)


@tensorclass(frozen=True)
class Frozen:
    x: torch.Tensor
    name: str
    absent: torch.Tensor = None


class Tagged(TensorDict):
    def __init__(self, tag, **entries):
        super().__init__(entries, [2])
        self.tag = tag


class Team(LazyStackedTensorDict):
    pass


USER_CLASSES = [Frozen, Record, Subclass, Tagged, Team, Typed]


def make(kind):
    ids = numbered((2, 3, 4))
    text = traceable(numbered((2, 3, 4, 5))).get("text")
    nested = {"y": torch.randn(2, 3, 4, 5), "text": text, "note": "hi"}
    return KINDS[kind](TensorDict(id=ids, x=ids * 0.5, n=nested, batch_size=ids.shape))


def saved_as_weights(td):
    with torch.serialization.safe_globals(USER_CLASSES):
        return through_torch_save(td, weights_only=True)


DEEP_COPIES = {
    "pickle": pickled,
    "oldest pickle": lambda td: pickle.loads(pickle.dumps(td, protocol=0)),
    "deepcopy": copy.deepcopy,
    "torch.save": through_torch_save,
    "weights only": saved_as_weights,
}
deep_copies = pytest.mark.parametrize("duplicate", DEEP_COPIES.values(), ids=DEEP_COPIES)
all_copies = pytest.mark.parametrize(
    "duplicate", [*DEEP_COPIES.values(), copy.copy], ids=[*DEEP_COPIES, "copy"]
)


def headers(td):
    levels = [td, *filter(is_tensor_collection, td.values(include_nested=True))]
    return [(type(level), level.batch_size, level.names, level.device) for level in levels]


@deep_copies
@pytest.mark.parametrize("kind", KINDS)
def test_a_deep_copy_is_equal_and_apart(kind, duplicate):
    td = make(kind)
    before, again = as_lists(td), duplicate(td)
    assert (as_lists(again), headers(again), again.is_locked) == (before, headers(td), td.is_locked)
    again.zero_()
    assert as_lists(td) == before


def test_a_deep_copy_keeps_what_tensors_share_and_carry():
    td = TensorDict({key: torch.arange(4.0) for key in ("alone", "base", "noted", "learnt")})
    td["twice"], td["part"] = td["alone"], td["base"][1:]
    td["noted"].note, td["learnt"].grad = [1], torch.ones(4)
    before, again, after = copy.deepcopy((td["alone"], td, td["base"]))
    assert again["twice"] is again["alone"] is before is not td["alone"]
    assert again["base"] is after
    after.zero_()
    assert (again["part"].tolist(), td["part"].tolist()) == ([0, 0, 0], [1, 2, 3])
    assert (again["noted"].note, again["learnt"].grad.tolist()) == ([1], [1] * 4)
    first, later = copy.deepcopy((td, td["alone"]))
    assert later is first["alone"] is first["twice"]
    assert later.equal(td["alone"])
    assert not later.is_set_to(td["alone"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_shallow_copy_shares_tensors_and_not_keys(kind):
    td = make(kind)
    again = copy.copy(td)
    assert (type(again), as_lists(again)) == (type(td), as_lists(td))
    again.zero_()
    assert not td.get("x").any()
    if not td.is_locked:
        again.del_("x")
        assert td.get("x") is not None


@all_copies
def test_names_devices_and_locks_are_kept(duplicate):
    ids = numbered((2, 3))
    td = traceable(ids).to("cpu").refine_names("a", "b")
    for source in (td, lazy_stack(list(td.clone()), stack_dim_name="a")):
        again = duplicate(source.lock_())
        assert_holds(again, ids)
        assert (again.names, again.device) == (["a", "b"], torch.device("cpu"))
        with pytest.raises(RuntimeError, match="locked"):
            again["n", "new"] = ids


@all_copies
def test_non_tensor_data_on_its_own(duplicate):
    for data in (NonTensorData({"k": [1]}, batch_size=[2]), MetaData("m"), NonTensorStack("a", 1)):
        again = duplicate(data)
        assert (type(again), again.shape, again.tolist()) == (type(data), data.shape, data.tolist())


@all_copies
def test_unequal_members_and_special_leaves(duplicate):
    weight = torch.nn.Parameter(torch.ones(2))
    again = duplicate(Team(TensorDict(w=weight), TensorDict(u=UnbatchedTensor(torch.ones(3)))))
    assert (type(again), type(again[0]["w"])) == (Team, torch.nn.Parameter)
    assert isinstance(again[1].get("u"), UnbatchedTensor)


@all_copies
def test_subclasses_keep_their_attributes_without_init(duplicate):
    again = duplicate(Tagged("mine", a=torch.ones(2)))
    assert (type(again), again.tag, again.batch_size) == (Tagged, "mine", (2,))


@all_copies
def test_frozen_tensorclasses(duplicate):
    again = duplicate(Frozen(torch.ones(2), "Ada", batch_size=[2]))
    assert (again.x.tolist(), again.name, again.absent) == ([1, 1], "Ada", None)
    with pytest.raises(AttributeError):
        again.name = "Bob"


@deep_copies
def test_what_was_shared_stays_shared(duplicate):
    child = TensorDict(a=torch.zeros(2), log=NonTensorData([]))
    again = duplicate(TensorDict(one=child, two=child, a=child["a"]))
    assert again["one"] is again["two"]
    assert again["a"] is again["one", "a"]
    again["one", "log"].append(1)
    assert child["log"] == []


def test_weights_only_knows_our_classes_and_not_the_users():
    td = lazy_stack([traceable(numbered((2,))).set("note", "hi")] * 2)
    assert as_lists(through_torch_save(td, weights_only=True)) == as_lists(td)
    with pytest.raises(pickle.UnpicklingError, match="Subclass"):
        through_torch_save(Subclass(), weights_only=True)


def add_one_to_x(pipe):
    td = pipe.recv()
    before = (type(td), as_lists(td), td.is_consolidated())
    td.set_("x", td.get("x") + 1)
    pipe.send(before)


@pytest.mark.one_route
@pytest.mark.parametrize("kind", KINDS)
def test_another_process_writes_into_the_same_memory(kind):
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=add_one_to_x, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    td = make(kind)
    td = td if kind == "consolidated" else td.share_memory_()
    before = (type(td), as_lists(td), td.is_consolidated())
    ours.send(td)
    assert ours.poll(60)
    assert ours.recv() == before
    process.join()
    assert torch.equal(td.get("x"), td.get("id") * 0.5 + 1)
