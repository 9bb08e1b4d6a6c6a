"""`torch.stack` of specs, and specs whose sizes vary."""

import copy
import pickle

import pytest
import torch

from support.copies import pickled
from tensorgrove import LazyStackedTensorDict, TensorDict
from tensorgrove.envs import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    Stacked,
    StackedComposite,
    Unbounded,
)

ALIKE = {
    "bounded": lambda: Bounded([-1.0, 0.0], 2.0),
    "unbounded": lambda: Unbounded((2, 1), dtype=torch.float64),
    "categorical": lambda: Categorical(5, (2,)),
    "one-hot": lambda: OneHot(3, (2, 3)),
    "multi": lambda: MultiCategorical([2, 3], (2, 2)),
    "multi one-hot": lambda: MultiOneHot([2, 3], (2, 5)),
    "binary": lambda: Binary(4, (2, 4)),
    "text": lambda: NonTensor((2,), example_data="hello"),
    "composite": lambda: Composite(a=OneHot(3, (2, 3)), n={"b": Bounded(0, 1, 2)}, shape=(2,)),
}


def agent(size, **others):
    return Composite(view=Bounded(0, size, (size,)), alive=Binary(1), **others)


UNLIKE = {
    "shapes": lambda: [Bounded(0, 1, (2,)), Bounded(5, 6, (3,))],
    "kinds": lambda: [Bounded(0, 1, (2,)), Unbounded(2)],
    "choices": lambda: [Categorical(2), Categorical(9)],
    "one-hots": lambda: [OneHot(2), OneHot(4)],
    "entries": lambda: [agent(2), agent(3)],
    "keys": lambda: [agent(2), agent(2, radio=Categorical(3))],
    "nested": lambda: [Composite(team=agent(2)), Composite(team=agent(3))],
}


@pytest.fixture(params=UNLIKE.values(), ids=UNLIKE)
def members(request):
    return request.param()


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("make", ALIKE.values(), ids=ALIKE)
def test_equal_specs_stack_to_their_own_kind(make, dim):
    member = make()
    spec = torch.stack([make(), make(), make()], dim)
    assert type(spec) is type(member)
    assert spec.shape == torch.stack([torch.empty(member.shape)] * 3, dim).shape
    assert list(spec.unbind(dim)) == [member] * 3
    assert spec.is_in(spec.rand())


def test_each_row_keeps_its_bounds():
    spec = torch.stack([Bounded(0, 1, (2,)), Bounded(5, 6, (2,))], -1)
    assert isinstance(spec, Bounded)
    assert spec.low.tolist() == [[0, 5], [0, 5]]
    assert spec.project(torch.full((2, 2), 3.0)).tolist() == [[1, 5], [1, 5]]
    assert spec[:, 1] == Bounded(5, 6, (2,))

    both = torch.stack([Composite(x=Bounded(0, 1, (1,))), Composite(x=Bounded(5, 6, (1,)))])
    assert type(both) is Composite
    assert both["x"].high.tolist() == [[1], [6]]


def test_each_row_keeps_its_mask():
    masks = torch.eye(3, dtype=torch.bool)
    spec = torch.stack([Categorical(3, mask=mask) for mask in masks])
    assert spec.rand((4,)).tolist() == [[0, 1, 2]] * 4


def test_unlike_members_come_back_by_index(members):
    spec = torch.stack(members)
    assert isinstance(spec, Composite if isinstance(members[0], Composite) else Stacked)
    assert spec.shape[0] == 2
    assert [spec[0], spec[-1]] == list(spec.unbind(0)) == members
    assert spec[1:][0] == members[1]
    assert spec != torch.stack(members[::-1])


@pytest.mark.parametrize("draw", ["rand", "zero"])
def test_each_row_of_a_value_fits_its_member(members, draw):
    value = getattr(torch.stack(members), draw)()
    for row, member in zip(value.unbind(0), members, strict=True):
        expected = member.zero()
        assert row.shape == expected.shape
        assert member.is_in(row) if draw == "rand" else (row == expected).all()


def test_samples_are_in_the_stack_and_survive_projection(members):
    spec = torch.stack(members)
    value = spec.rand()
    assert spec.is_in(value)
    for before, after in zip(value.unbind(0), spec.project(value).unbind(0), strict=True):
        assert (before == after).all()


def test_expanding_adds_dimensions_in_front(members):
    spec = torch.stack(members)
    wide = spec.expand(4, *spec.shape)
    assert wide.shape == (4, *spec.shape)
    assert wide[3] == spec
    assert wide[:, 1] == members[1].expand(4, *members[1].shape)
    assert spec.unsqueeze(0).shape == (1, *spec.shape)
    assert spec.unsqueeze(0).squeeze(0) == spec


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled, lambda s: s.clone()])
def test_copies_are_equal(members, duplicate):
    spec = torch.stack(members)
    twin = duplicate(spec)
    assert type(twin) is type(spec)
    assert twin == spec
    assert repr(twin) == repr(spec)


def test_each_row_is_judged_by_its_own_member():
    spec = torch.stack([Categorical(2), Categorical(9)])
    assert spec.is_in(torch.tensor([1, 8]))
    assert not spec.is_in(torch.tensor([8, 1]))
    assert not spec.is_in(torch.tensor([1, 1, 1]))
    assert spec.project(torch.tensor([[5, 5], [20, 20]])).tolist() == [[1, 5], [1, 8]]
    assert spec.rand((200,)).amax(0).tolist() == [1, 8]


def test_sizes_that_differ_are_minus_one():
    assert torch.stack([Unbounded((2, 4)), Unbounded((3, 4))]).shape == (2, -1, 4)
    assert torch.stack([Unbounded((2, 4)), Unbounded((2, 5))], 1).shape == (2, 2, -1)


def test_a_stack_of_composites_shows_the_common_keys():
    spec = torch.stack([agent(2), agent(3, radio=Categorical(3))])
    assert isinstance(spec, StackedComposite)
    assert set(spec.keys()) == {"view", "alive"}
    assert spec["alive"] == Binary(1, (2, 1))
    assert spec["view"].shape == (2, -1)
    assert "radio" in spec[1]
    value = spec.rand((5,))
    assert isinstance(value, LazyStackedTensorDict)
    assert (value.batch_size, value[:, 1]["view"].shape) == ((5, 2), (5, 3))


def test_a_stack_of_composites_judges_and_projects_each_row():
    spec = torch.stack([agent(2), agent(3)])
    value = spec.zero()
    value[0]["view"] += 2.5
    value[1]["view"] += 2.5
    assert not spec.is_in(value)
    assert [row["view"].tolist() for row in spec.project(value)] == [[2, 2], [2.5, 2.5, 2.5]]


def test_an_entry_set_on_a_stack_reaches_every_member():
    spec = torch.stack([agent(2), agent(3)])
    spec["fuel"] = Bounded(torch.tensor([[0.0], [1.0]]), 2)
    assert spec[1]["fuel"] == Bounded(1, 2, (1,))
    del spec["view"]
    assert set(spec[0].keys()) == {"alive", "fuel"}


def test_a_stack_nests_in_a_composite():
    spec = Composite(agents=torch.stack([agent(2), agent(3)]), clock=Unbounded(1))
    value = spec.rand()
    assert value["agents"][1]["view"].shape == (3,)
    assert spec.is_in(value)
    assert spec["agents", "alive"].shape == (2, 1)
    assert spec.expand(4).zero()["agents"].batch_size == (4, 2)


@pytest.mark.parametrize(
    ("specs", "dim", "message"),
    [
        ([Unbounded(2), Unbounded(2)], 3, "3"),
        ([Unbounded(2), Composite(shape=(2,))], 0, "Composite"),
        ([Unbounded(2), torch.zeros(2)], 0, "Tensor"),
        ([Unbounded(2), Unbounded((2, 2))], 0, "2, 2"),
    ],
)
def test_what_cannot_be_stacked_is_named(specs, dim, message):
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError), match=message):
        torch.stack(specs, dim)


@pytest.mark.parametrize("spec", [Unbounded((-1, 2)), Bounded(0, 1, (-1, 2))], ids=["open", "box"])
def test_a_size_of_minus_one_admits_any(spec):
    assert spec.shape == (-1, 2)
    assert all(spec.is_in(torch.zeros(rows, 2)) for rows in (0, 1, 5))
    assert not spec.is_in(torch.zeros(5, 3))
    assert spec.is_in(spec.rand())
    assert spec.zero((3,)).shape == (3, 1, 2)
    assert spec.expand(4, -1, 2).shape == torch.stack([spec] * 4).shape == (4, -1, 2)
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert Composite(points=spec).is_in(TensorDict(points=torch.zeros(7, 2)))


def test_bounds_hold_at_any_size():
    spec = Bounded(0, 1, (-1, 2))
    value = torch.full((3, 2), 4.0)
    assert not spec.is_in(value)
    assert spec.project(value).tolist() == [[1, 1]] * 3
