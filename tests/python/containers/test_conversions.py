"""Python's and NumPy's structures to containers, and back."""

import collections
import dataclasses

import numpy as np
import pytest
import torch

import tensorgrove
from support.containers import as_lists, assert_holds, leaves_for, numbered, texts_for, traceable
from support.kinds import Subclass
from tensorgrove import (
    LazyStackedTensorDict,
    NonTensorStack,
    TensorClass,
    TensorDict,
    TensorDictBase,
    is_tensorclass,
    lazy_stack,
)

Pair = collections.namedtuple("Pair", ["a", "b"])


@dataclasses.dataclass
class Point:
    a: object
    b: object


class Record(TensorClass):
    a: torch.Tensor
    b: torch.Tensor


class Person(TensorClass["nocast"]):
    height: torch.Tensor
    age: int
    friend: "Person" = None


A, B = torch.zeros(3, 2), torch.ones(3, 2, 4)
RECORDS = np.zeros((3, 2), dtype=[("a", "f4"), ("b", "f4", 4)])
RECORDS["b"] = 1
SOURCES = {
    "from_dict": {"a": A, "b": B},
    "from_any": Pair(A, B),
    "from_namedtuple": Pair(A, B),
    "from_dataclass": Point(A, B),
    "from_struct_array": RECORDS,
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("cls", [TensorDict, TensorDictBase, Subclass, Record])
def test_constructors_give_their_class(name, cls):
    td = getattr(cls, name)(SOURCES[name], batch_size=[3], device="cpu")
    assert type(td) is (TensorDict if cls is TensorDictBase else cls)
    assert (td.batch_size, td.device) == ((3,), torch.device("cpu"))
    assert as_lists(td) == {"a": A.tolist(), "b": B.tolist()}


@pytest.mark.parametrize("name", [*SOURCES, "from_tuple", "from_pytree"])
def test_automatic_batch_size(name):
    make, source = getattr(TensorDict, name), SOURCES.get(name, (A, B))
    assert make(source).batch_size == ((3, 2) if name == "from_struct_array" else ())
    assert make(source, auto_batch_size=True).batch_size == (3, 2)
    assert make(source, auto_batch_size=True, batch_dims=1).batch_size == (3,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: TensorDict.from_dict({}, batch_size=[1], batch_dims=1), ValueError, "not both"),
        (lambda: TensorDict.from_tuple((), batch_size=[], auto_batch_size=True), TypeError, "both"),
        (lambda: TensorDict.from_dict([A]), TypeError, "mapping, not list"),
        (lambda: TensorDict.from_dict({"a": A}, batch_size=[4]), RuntimeError, '"a"'),
        (lambda: TensorDict.from_namedtuple((A,)), TypeError, "named tuple, not tuple"),
        (lambda: TensorDict.from_dataclass(Point), TypeError, "instance"),
        (lambda: TensorDict.from_struct_array(np.zeros(2)), TypeError, "float64"),
        (lambda: TensorDict.from_list([{}], batch_size=[2]), ValueError, "1 items"),
        (lambda: TensorDict.from_schema({}, storage="tape", reel=1), ValueError, "tape"),
        (lambda: TensorDict(a=A.bfloat16()).to_struct_array(), TypeError, '"a"'),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_from_dict_converts_every_level_and_leaves_its_input_alone():
    source = {"n": {"a": A}, ("n", "b"): B, "pair": (A, Point(A, "hi")), "count": 7}
    td = tensorgrove.from_dict(source, batch_size=[3], names=["row"])
    assert td["n", "b"] is B
    assert td["pair", "1"].batch_size == (3,)
    assert (td["pair", "1", "b"], td["count"], td["n"].names) == ("hi", 7, ["row"])
    assert list(source["n"]) == ["a"]
    assert TensorDict.from_dict(td) is td


@pytest.mark.parametrize("values", [[], [1, 2], [[0.5], [1.5]], [True]])
def test_even_lists_of_numbers_are_tensors(values):
    assert torch.equal(tensorgrove.from_any(values), torch.tensor(values))


@pytest.mark.parametrize("values", [["a", "b"], [1, 2.5], [1, None], [[1], [2, 3]], [[], [1]]])
def test_other_lists_are_kept_as_they_are(values):
    stack = tensorgrove.from_any(values)
    assert (type(stack), stack.tolist()) == (NonTensorStack, values)


@pytest.mark.parametrize("value", [A, "text", None, 3, Point, TensorDict()], ids=type)
def test_from_any_passes_the_rest_through(value):
    assert tensorgrove.from_any(value) is value


def test_from_dict_instance_undoes_to_dict():
    person = Person(A[0], 30, Person(A[1], 31))
    td = TensorDict(person=person, extra=Subclass(a=A)).set_non_tensor("tags", [1, 2])
    again = td.from_dict_instance(td.to_dict())
    assert [type(again[key]) for key in ("person", "extra", "tags")] == [Person, Subclass, list]
    assert (type(again["person"].age), again["person"].friend.age) == (int, 31)
    assert again["person"].friend.friend is None
    ids = numbered((2, 3))
    td = traceable(ids)
    assert_holds(td.from_dict_instance(td.to_dict(), batch_size=[2, 3]), ids)


def test_from_list():
    ids = numbered((2, 3))
    rows = [{**leaves_for(row), "text": texts_for(row)} for row in ids]
    td = TensorDict.from_list(rows, batch_size=[2, 3], names=["x", "y"])
    assert_holds(td, ids)
    assert (type(td), td.names) == (TensorDict, ["x", "y"])
    assert TensorDict.from_list(rows, batch_dims=2).batch_size == (2, 3)
    assert type(TensorDict.from_list(rows, lazy=True)) is LazyStackedTensorDict
    assert type(Record.from_list([{"a": 1, "b": 2}])) is Record
    uneven = [{"a": [1]}, {"a": [2, 3]}]
    assert [as_lists(row) for row in TensorDict.from_list(uneven)] == uneven
    with pytest.raises(RuntimeError, match='"a"'):
        TensorDict.from_list(uneven, lazy=False)


def test_lazy_stacks_take_an_item_for_each_member():
    td = LazyStackedTensorDict.from_dict(
        {"1": {"a": A + 1}, "0": {"a": A}}, batch_size=[3], stack_dim=1, stack_dim_name="agent"
    )
    assert (type(td), td.batch_size, td.names) == (LazyStackedTensorDict, (3, 2), [None, "agent"])
    assert torch.equal(td["a"], torch.stack([A, A + 1], 1))
    assert LazyStackedTensorDict.from_list([{"a": 1}, {"b": 2}])[1]["b"] == 2


def test_named_tuples():
    td = TensorDict(a=A, b={"a": "hi", "b": {"c": B}})
    pair = td.to_namedtuple(Pair)
    assert (type(pair), type(pair.b), pair.b.a, pair.b.b._fields) == (Pair, Pair, "hi", ("c",))
    assert as_lists(tensorgrove.from_namedtuple(pair)) == as_lists(td)
    assert list(tensorgrove.from_namedtuple(A.max(0)).keys()) == ["values", "indices"]
    assert lazy_stack([TensorDict(a=1), TensorDict(a=2)]).to_namedtuple().a.tolist() == [1, 2]


def test_from_dataclass_can_make_a_tensorclass():
    assert is_tensorclass(TensorDict.from_dataclass(Point(A, B), as_tensorclass=True))
    assert TensorDict.from_dataclass(Point(A, B), as_tensorclass=True, dest_cls=Record).b.all()


def test_pytrees_come_back_as_they_were():
    keys = [1, ("a", "b"), None, "_pytree_type", "<key 0>", "plain"]
    tree = [Pair((A, []), "text"), collections.OrderedDict.fromkeys(keys, B), {}, None]
    td = tensorgrove.from_pytree(tree)
    assert td["1", "plain"] is B
    assert td.to_pytree() == tree
    assert type(td.to_pytree()[0]) is Pair
    assert type(td.to_pytree()[1]) is collections.OrderedDict


def test_pytrees_can_be_indexed_and_stacked():
    td = tensorgrove.from_pytree({0: (A, B)}, batch_size=[3])
    assert td[0].to_pytree()[0][1].shape == (2, 4)
    assert torch.stack([td, td]).to_pytree()[0][0].shape == (2, 3, 2)
    mixed = torch.stack([tensorgrove.from_pytree([A]), tensorgrove.from_pytree((A,))])
    with pytest.raises(ValueError, match="different structure"):
        mixed.to_pytree()


@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (0,)])
def test_structured_arrays_keep_rows_together(batch):
    ids = numbered(batch)
    array = traceable(ids).to_struct_array()
    assert (array.shape, array["n"]["pair"].shape) == (batch, (*batch, 2))
    assert_holds(tensorgrove.from_struct_array(array), ids)


def test_structured_arrays_share_memory_where_they_can():
    array = np.zeros(2, dtype=[("shared", "i4"), ("swapped", ">i4"), ("packed", "f8"), ("x", "i4")])
    array["swapped"], array["packed"] = 5, 0.5
    td = tensorgrove.from_struct_array(array)
    array["shared"] += 1
    assert as_lists(td.exclude("x")) == {"shared": [1, 1], "swapped": [5, 5], "packed": [0.5, 0.5]}


def test_structured_arrays_lose_no_objects():
    td = TensorDict(long=["x" * 50, "y"], odd=NonTensorStack({"k": 1}, 2), batch_size=[2])
    array = td.set_non_tensor("same", (1, 2)).to_struct_array()
    assert array.tolist() == [("x" * 50, {"k": 1}, (1, 2)), ("y", 2, (1, 2))]
    times = np.array([("2020-01-01",)], dtype=[("at", "M8[ns]")])
    assert tensorgrove.from_struct_array(times)[0]["at"] == np.datetime64("2020-01-01")


def test_fromkeys_and_make_tensordict():
    assert as_lists(tensorgrove.fromkeys(["a", ("n", "b")], 2)) == {"a": 2, "n": {"b": 2}}
    source = TensorDict(n={"a": A})
    td = tensorgrove.make_tensordict(source, b=B, auto_batch_size=True)
    assert (td.batch_size, set(td.keys()), source["n"].batch_size) == ((3, 2), {"n", "b"}, ())


@pytest.mark.parametrize("storage", [None, "shared"])
def test_from_schema(storage):
    schema = {"a": ([2], torch.int8), ("n", "b"): ([], torch.bool)}
    td = TensorDict.from_schema(schema, batch_size=[3], storage=storage)
    assert as_lists(td) == {"a": [[0, 0]] * 3, "n": {"b": [False] * 3}}
    assert (td["a"].dtype, td["a"].is_shared()) == (torch.int8, storage == "shared")
