"""Counting, listing and checking the values of a spec, and the Choice spec."""

import math
import pickle

import pytest
import torch

from tensorgrove import NonTensorData, TensorDict
from tensorgrove.specs import (
    Binary,
    Bounded,
    Categorical,
    Choice,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    Unbounded,
)

COUNTABLE = {
    "categorical": (lambda: Categorical(3, (2, 1)), 3),
    "boolean": (lambda: Categorical(2, dtype=torch.bool), 2),
    "binary": (lambda: Binary(4), 2),
    "one-hot": (lambda: OneHot(3, (2, 3)), 3),
    "multi": (lambda: MultiCategorical([2, 3], (4, 2)), 6),
    "single multi": (lambda: MultiCategorical([5]), 5),
    "multi one-hot": (lambda: MultiOneHot([2, 3, 2], (1, 7)), 12),
}


def words(*items):
    return Choice([NonTensorData(item) for item in items])


@pytest.mark.parametrize("kind", COUNTABLE)
def test_enumerate_gives_each_value_once(kind):
    make, count = COUNTABLE[kind]
    spec = make()
    values = spec.enumerate()
    assert spec.cardinality() == count
    assert values.shape == (count, *spec.shape)
    assert spec.is_in(values)
    assert len(values.unique(dim=0)) == count


def test_a_composite_enumerates_every_combination():
    spec = Composite(a=Categorical(2, (5,)), n={"b": Categorical(3, (5,))}, c=None, shape=(5,))
    values = spec.enumerate()
    assert spec.cardinality() == 6
    assert values.shape == values["n"].shape == (6, 5)
    assert values["a"][:, 4].tolist() == [0, 0, 0, 1, 1, 1]
    assert values["n", "b"][:, 4].tolist() == [0, 1, 2, 0, 1, 2]
    assert Composite().cardinality() == len(Composite().enumerate()) == 0


def test_a_mask_leaves_what_every_row_allows():
    mask = torch.tensor([[True, True, False, True], [False, True, True, True]])
    spec = Categorical(4, (2,), mask=mask)
    assert spec.enumerate(use_mask=True).tolist() == [[1, 1], [3, 3]]
    assert len(spec.enumerate()) == 4
    pairs = MultiCategorical([2, 2], mask=mask[0])
    assert pairs.enumerate(use_mask=True).tolist() == [[0, 1], [1, 1]]


def test_numbers_and_objects_cannot_be_listed():
    assert Bounded(0, 1, 2).cardinality() == math.inf
    for spec in (Bounded(0, 1, 2), Unbounded(), NonTensor(), Composite(a=Unbounded())):
        with pytest.raises(NotImplementedError, match="cannot be counted"):
            spec.enumerate()
    with pytest.raises(NotImplementedError, match="Unbounded"):
        Unbounded().cardinality()


def test_type_check_names_the_entry():
    spec = Composite(a=Unbounded(2), n={"b": Categorical(3)}, text=NonTensor(()))
    data = spec.zero()
    spec.type_check(data)
    data["n", "b"] = torch.tensor(0.5)
    spec.type_check(data, ["a"])
    spec.type_check(data["a"], "a")
    with pytest.raises(TypeError, match="b.* is float32, but its spec is int64"):
        spec.type_check(data)
    with pytest.raises(KeyError):
        spec.type_check(TensorDict())


def test_type_check_follows_the_rows_of_a_stack():
    spec = torch.stack([Composite(a=Unbounded(2)), Composite(b=Categorical(3))])
    data = spec.zero()
    spec.type_check(data)
    data[1]["b"] = torch.tensor(0.5)
    with pytest.raises(TypeError, match="float32"):
        spec.type_check(data)


def test_memoizing_changes_nothing():
    spec = OneHot(3)
    assert spec.memoize_encode().encode(2).tolist() == [False, False, True]
    spec.erase_memoize_cache()
    assert spec.encode(0).tolist() == [True, False, False]


def test_a_choice_samples_every_option_and_nothing_between():
    spec = Choice([Bounded(0, 1, ()), Bounded(5, 6, ())])
    torch.manual_seed(0)
    samples = [spec.rand() for _ in range(60)]
    assert {int(sample) for sample in samples} == {0, 5}
    assert all(map(spec.is_in, samples))
    assert not spec.is_in(torch.tensor(3.0))
    with pytest.raises(NotImplementedError):
        spec.project(torch.tensor(3.0))


def test_a_choice_of_objects():
    spec = words("left", "right")
    assert "right" in spec
    assert "up" not in spec
    assert spec.num_choices == 2
    assert spec.enumerate().tolist() == ["left", "right"]
    assert spec.cardinality() == 2
    assert spec.zero((2,)).tolist() == ["left", "left"]
    assert spec != words("left", "up")
    torch.manual_seed(0)
    assert {Composite(word=spec).rand()["word"] for _ in range(60)} == {"left", "right"}


@pytest.mark.parametrize(
    "make", [lambda: words("a", "b"), lambda: Choice([Categorical(2), Categorical(4)])]
)
def test_a_choice_is_reshaped_and_pickled_like_any_spec(make):
    spec = make()
    stacked = torch.stack([spec, spec.clone()])
    assert isinstance(stacked, Choice)
    assert stacked == spec.expand(2)
    assert stacked[1] == spec
    assert stacked.is_in(stacked.rand((3,)))
    assert pickle.loads(pickle.dumps(stacked)) == stacked


@pytest.mark.parametrize(
    ("choices", "error"),
    [
        ((Categorical(2),), TypeError),
        (["text"], TypeError),
        ([TensorDict()], TypeError),
        ([Categorical(2), NonTensorData("a")], TypeError),
        ([], ValueError),
        ([Unbounded(1), Unbounded(2)], ValueError),
        ([Unbounded(1), Unbounded(1, dtype=torch.float64)], ValueError),
    ],
)
def test_the_options_of_a_choice_must_be_alike(choices, error):
    with pytest.raises(error):
        Choice(choices)
