"""Grids of choices, boxes, locks, and the less common methods of specs."""

import pickle

import pytest
import torch

from tensorgrove.specs import (
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    Unbounded,
    consolidate_spec,
)


@pytest.mark.parametrize("sizes", [[[3, 2], [1, 4]], [[3, 2], [2, 2]], [[[2, 3], [4, 1]]] * 2])
def test_a_grid_of_sizes_converts_to_one_hot(sizes):
    spec, sizes = MultiCategorical(sizes), torch.tensor(sizes)
    rows = spec.to_one_hot(sizes - 1)
    assert spec.to_one_hot_spec().is_in(rows)
    # The last option of each choice is where the running total of the sizes ends.
    found = torch.stack([row.nonzero()[:, -1] for row in rows.unbind()]).view(sizes.shape)
    assert found.equal(sizes.cumsum(-1) - 1)


def test_a_batch_of_grids_converts_only_if_its_rows_have_one_length():
    value = torch.zeros(7, 2, 2, dtype=torch.int64)
    assert MultiCategorical([[3, 2], [1, 4]]).to_one_hot(value).shape == (7, 2, 5)
    with pytest.raises(RuntimeError, match="rows differ in length"):
        MultiCategorical([[3, 2], [2, 2]]).to_one_hot(value)
    with pytest.raises(RuntimeError, match=r"shape \[2\] does not end in"):
        MultiCategorical([[3, 2], [2, 2]]).to_one_hot(value[0, 0])


@pytest.mark.parametrize("rows", [(), (3,)])
def test_a_mask_over_a_board_has_a_flag_for_each_option(rows):
    board = torch.zeros(3, 4, dtype=torch.bool)
    board[2, 1] = True
    for mask in (board, board.expand(*rows, 3, 4)):
        assert Categorical(12, rows, mask=mask).rand((5,)).eq(9).all()
        assert OneHot(12, (*rows, 12), mask=mask).rand()[..., 9].all()


def test_safe_conversions_check_the_value():
    spec = OneHot(3)
    with pytest.raises(AssertionError, match="to_categorical: the value is not in the spec"):
        spec.to_categorical(torch.ones(3, dtype=torch.bool), safe=True)
    masked = Categorical(2, mask=torch.tensor([True, False]))
    assert masked.to_one_hot(torch.tensor(1)).tolist() == [False, True]
    with pytest.raises(AssertionError, match="to_one_hot"):
        masked.to_one_hot(torch.tensor(1), safe=True)


def test_index_picks_each_rows_own_options():
    values = torch.arange(10).view(2, 5)
    assert Categorical(5).index(torch.tensor([4, 1]), values).tolist() == [[4], [6]]
    assert OneHot(5).index(torch.eye(5)[[4, 1]], values).tolist() == [[4], [6]]
    spec = MultiOneHot([2, 3])
    assert spec.index(spec.encode([[1, 0], [0, 2]]), values).tolist() == [[1, 2], [5, 9]]
    with pytest.raises(NotImplementedError, match="no options"):
        Unbounded().index(values, values)


def test_a_varying_number_of_options():
    spec = Categorical(-1, (2,))
    with pytest.raises(RuntimeError, match="call set_provisional_n"):
        spec.rand()
    with pytest.raises(ValueError, match="positive integer"):
        spec.set_provisional_n(0)
    spec.set_provisional_n(3)
    torch.manual_seed(0)
    for made in (spec, spec.clone(), pickle.loads(pickle.dumps(spec))):
        assert Composite(a=made).rand((50,))["a"].unique().tolist() == [0, 1, 2]
        assert (made.n, made.space.n, made.cardinality(), len(made.enumerate())) == (3, -1, 3, 3)
    assert spec.to_one_hot(torch.tensor([0, 2])).shape == spec.to_one_hot_spec().shape == (2, 3)
    assert spec.is_in(torch.tensor([0, 99]))
    assert not spec.is_in(torch.tensor([0, -1]))


@pytest.mark.parametrize("spec", [Unbounded((2, 3)), Bounded(0, 1, (2, 3)), Categorical(2, (2, 3))])
def test_a_size_is_made_to_vary(spec):
    spec = spec.clone()
    spec.make_neg_dim(-2)
    assert spec.shape == (-1, 3)
    assert spec.is_in(torch.zeros(7, 3, dtype=spec.dtype))
    with pytest.raises(ValueError, match="no dimension 2"):
        spec.make_neg_dim(2)


def test_a_space_is_assigned_and_copied():
    spec, other = Bounded(0, 1, (2,)), Bounded(2, torch.tensor([3.0, 4.0]))
    copy = spec.space.clone()
    spec.space = other.space
    assert spec == other
    assert copy.high.tolist() == [1, 1]
    assert [box.high.item() for box in spec.space.to(torch.float64).unbind()] == [3, 4]
    with pytest.raises(TypeError, match="is a ContinuousBox"):
        spec.space = Categorical(2).space
    with pytest.raises(AttributeError, match=r"use spec\.to"):
        spec.device = "meta"
    with pytest.raises(AttributeError, match="follows its dtype"):
        spec.domain = "discrete"


def test_a_part_of_a_locked_composite_stays_locked():
    part = Composite(inner=Composite())
    first, second = Composite(part=part).lock_(), Composite(part=part).lock_()
    for spec in (part, part["inner"], first):
        with pytest.raises(RuntimeError, match="part of a locked Composite"):
            spec.unlock_()
        assert spec.locked
    second.unlock_(recurse=False)
    first.unlock_()
    assert not part["inner"].locked


def test_a_derived_spec_stays_a_unit():
    spec = Composite(unit=Composite(x=Unbounded(), step_mdp_static=True)).expand(2).clone()
    assert list(spec.keys(True, True, step_mdp_static_only=True)) == ["unit"]
    assert list(spec.keys(True, True)) == [("unit", "x")]


def test_a_torch_function_is_registered(monkeypatch):
    monkeypatch.setitem(Unbounded.SPEC_HANDLED_FUNCTIONS, torch.zeros_like, None)
    Unbounded.implements_for_spec(torch.zeros_like)(lambda spec: spec.zero())
    assert torch.zeros_like(Categorical(3, (2,))).tolist() == [0, 0]


def test_a_slice_runs_backwards():
    spec = Composite(x=Bounded(0, torch.arange(1.0, 5.0)), shape=(4,))
    assert spec[:0:-1]["x"].high.tolist() == [4, 3, 2]
    assert spec[0:2:-1].shape == (0,)


def test_a_missing_entry_is_filled_empty_only_where_the_others_differ():
    members = [Composite(x=Unbounded((2, size))) for size in (3, 4)]
    filled = consolidate_spec(torch.stack([*members, Composite()]))
    assert (filled["x"].shape, filled[2]["x"].shape) == ((3, 2, -1), (2, 0))
