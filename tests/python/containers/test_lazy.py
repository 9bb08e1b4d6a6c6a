"""What only lazy stacks do. test_kinds.py has what they share with other containers."""

import pytest
import torch

from support.containers import as_lists, assert_holds, numbered, traceable
from support.copies import pickled
from support.kinds import lazily
from tensorgrove import LazyStackedTensorDict, TensorDict, lazy_stack, maybe_dense_stack

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


@pytest.fixture
def members():
    return [
        TensorDict(same=1.0, sized=[1.0], n={"sized": [4, 5]}, own=7.0),
        TensorDict(same=2.0, sized=[2.0, 3.0], n={"sized": [6]}),
    ]


@pytest.fixture
def stack(members):
    return lazy_stack(members)


@pytest.fixture
def ragged():
    return lazy_stack([TensorDict(x=torch.arange(1.0, n + 1), batch_size=[n]) for n in (1, 3, 2)])


def lists(tensors):
    return [tensor.tolist() for tensor in tensors]


def test_rows_are_the_members_themselves(stack, members):
    assert (stack.batch_size, stack.stack_dim) == ((2,), 0)
    for reversed_rows in (stack[[1, 0]], stack[torch.tensor([1, 0])]):
        assert [id(row) for row in reversed_rows] == [id(row) for row in members[::-1]]
    assert stack[-1] is stack.unbind(0)[1] is stack.tensordicts[1] is members[1]
    assert stack[torch.tensor([False, True])][0] is members[1]


def test_the_keys_are_those_that_all_members_have_now(stack, members):
    assert list(stack.keys()) == ["same", "sized", "n"]
    assert "own" not in stack
    members[1]["own"] = 8.0
    assert stack["own"].tolist() == [7, 8]


def test_a_key_that_only_some_members_have(stack):
    assert stack.get("own", "absent") == "absent"
    with pytest.raises(KeyError, match='"own"'):
        stack["own"]


def test_reading_gives_a_copy_and_writing_reaches_the_members(stack, members):
    stack["same"].zero_()
    assert stack["same"].tolist() == [1, 2]
    stack["n", "new"] = torch.tensor([5, 6])
    stack.set_("same", torch.tensor([3.0, 4.0]))
    assert [(member["n", "new"], member["same"]) for member in members] == [(5, 3), (6, 4)]
    del stack["sized"]
    assert not any("sized" in member for member in members)


def test_a_locked_stack_reads_what_its_members_hold_now(stack, members):
    assert stack.lock_()["same"].tolist() == [1, 2]
    members[0]["same"].fill_(9)
    assert stack["same"].tolist() == [9, 2]


def test_entries_of_unequal_shapes(stack):
    with pytest.raises(RuntimeError, match='"sized"'):
        stack["sized"]
    assert stack.get_item_shape("sized") == (2, -1)
    assert lists(stack.get("sized", as_list=True)) == [[1], [2, 3]]
    assert stack.get(("n", "sized"), as_padded_tensor=True).tolist() == [[4, 5], [6, 0]]
    left = stack.get("sized", as_padded_tensor=True, padding_side="left", padding_value=-1)
    assert left.tolist() == [[-1, 1], [2, 3]]
    for layout in (torch.jagged, torch.strided):
        nested = stack.get("sized", as_nested_tensor=True, layout=layout)
        assert (nested.layout, lists(nested.unbind())) == (layout, [[1], [2, 3]])


@pytest.mark.parametrize(
    "operation",
    [
        lambda td: td.clone(),
        lambda td: td.to(torch.float64),
        lambda td: td.apply(torch.clone),
        lambda td: (td + td) / 2,
        lambda td: td.unsqueeze(0).transpose(0, 1).squeeze(1),
        lambda td: td.flip(0)[[1, 0]],
        lambda td: td.reshape(2, 1).flatten(),
        lambda td: td.split(2)[0],
        lambda td: td.flatten_keys().unflatten_keys(),
        lambda td: td.clone().zero_().update_(td),
        pickled,
    ],
)
def test_unequal_members_stay_whole(stack, members, operation):
    result = operation(stack)
    assert isinstance(result, LazyStackedTensorDict)
    assert [as_lists(row) for row in result] == [as_lists(member) for member in members]


def test_in_place_arithmetic_reaches_every_entry_of_every_member(stack, members):
    stack *= torch.tensor([2, 10])
    assert (members[0]["own"], members[1]["sized"].tolist()) == (14, [20, 30])


def test_a_member_that_is_held_twice_is_updated_once(members):
    lazy_stack([members[0], members[0]]).add_(1)
    assert members[0]["same"] == 2


def test_a_write_that_one_member_refuses_reaches_none(stack, members):
    members[1].lock_()
    with pytest.raises(RuntimeError, match="lock"):
        stack["new"] = torch.ones(2)
    assert "new" not in members[0]


@pytest.mark.parametrize("convert", ["to_tensordict", "contiguous"])
def test_a_dense_copy_never_drops_a_key(stack, convert):
    assert as_lists(getattr(stack.select("same"), convert)()) == {"same": [1, 2]}
    with pytest.raises(RuntimeError, match='"own"'):
        getattr(stack.exclude("sized", "n"), convert)()


def test_maybe_dense_stack_is_dense_where_it_can_be(members):
    assert type(maybe_dense_stack([member.select("same") for member in members])) is TensorDict
    for keys in (["same", "own"], ["sized"]):
        parts = [member.select(*keys, strict=False) for member in members]
        assert [as_lists(row) for row in maybe_dense_stack(parts)] == list(map(as_lists, parts))


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_densify_nests_what_cannot_be_stacked(stack, layout):
    dense = TensorDict(inner=stack.exclude("own"), batch_size=[2]).densify(layout=layout)["inner"]
    assert (type(dense), type(dense["n"])) == (TensorDict, TensorDict)
    assert dense["same"].tolist() == [1, 2]
    assert (dense["sized"].layout, lists(dense["sized"].unbind())) == (layout, [[1], [2, 3]])


def test_members_of_unequal_batch_sizes(ragged):
    assert (ragged.batch_size, ragged[1].batch_size) == ((3, -1), (3,))
    assert ragged[:, 0]["x"].tolist() == [1, 1, 1]
    assert lists((ragged[1:] * 2).get("x", as_list=True)) == [[2, 4, 6], [2, 4]]
    with pytest.raises(RuntimeError, match="batch sizes differ"):
        LazyStackedTensorDict(*ragged.tensordicts, strict_shape=True)


def test_text_in_a_ragged_batch_is_read_from_the_members(ragged):
    for member in ragged.tensordicts:
        member["task"] = "walk"
    for read in (lambda: ragged["task"], ragged.densify):
        with pytest.raises(
            RuntimeError, match='entry "task" is non-tensor data whose shape differs'
        ):
            read()
    assert ragged[1]["task"] == "walk"


def test_padding_a_ragged_batch(ragged):
    padded = ragged.densify(layout=torch.jagged).to_padded_tensor(-1.0, mask_key="valid")
    assert padded.batch_size == (3, 3)
    assert padded["x"].tolist() == [[1, -1, -1], [1, 2, 3], [1, 2, -1]]
    assert torch.equal(padded["valid"], padded["x"] > 0)


@pytest.mark.parametrize("dim", [0, 1])
def test_growing(dim):
    ids = numbered((5, 5))
    rows = traceable(ids).unbind(dim)
    stack = lazy_stack([rows[1]], dim)
    stack.append(rows[2])
    stack.insert(0, rows[0])
    stack.extend(lazy_stack(rows[4:], dim))
    stack.insert(-1, rows[3])
    assert_holds(stack, ids)


def test_an_empty_stack_takes_its_shape_from_the_first_member():
    stack = LazyStackedTensorDict()
    assert (len(stack), list(stack.keys())) == (0, [])
    stack.append(traceable(numbered((3,))))
    assert_holds(stack, numbered((1, 3)))


@pytest.mark.parametrize(
    ("grow", "error", "words"),
    [
        (lambda stack: stack.append(torch.ones(3)), TypeError, "Tensor"),
        (lambda stack: stack.append(stack.clone()), ValueError, r"\[2, 3\]"),
        (lambda stack: stack.append(stack[0].to("meta")), ValueError, "device"),
        (lambda stack: stack.extend([stack[0], stack[0, 0]]), ValueError, r"\[\]"),
        (lambda stack: stack.lock_().append(stack[0].clone()), RuntimeError, "lock"),
    ],
)
def test_a_member_that_does_not_fit_is_refused(grow, error, words):
    stack = lazily(traceable(numbered((2, 3))).to("cpu"))
    with pytest.raises(error, match=words):
        grow(stack)
    assert_holds(stack, numbered((2, 3)))


def test_a_stack_cannot_come_to_contain_itself():
    stack = lazy_stack([TensorDict()])
    with pytest.raises(ValueError, match="contain itself"):
        stack[0]["loop"] = stack


def test_locks_reach_the_members_and_come_from_them(stack, members):
    stack.lock_()
    with pytest.raises(RuntimeError, match="lock"):
        members[0].unlock_()
    stack.unlock_()
    assert not members[0].is_locked
    assert lazy_stack([member.lock_() for member in members]).is_locked


def test_the_stack_dimension_moves_with_the_others():
    stack = lazily(traceable(numbered((2, 3, 4))), 1)
    results = [stack[0], stack[None], stack[..., 0], stack.permute(2, 0, 1), stack.unsqueeze(1)]
    assert [result.stack_dim for result in results] == [0, 2, 1, 2, 2]


def test_a_subclass_survives_operations(members):
    class Episodes(LazyStackedTensorDict):
        def total(self):
            return self["same"].sum()

    episodes = Episodes(*members)
    results = [episodes.clone(), episodes[1:], episodes * 2, episodes.unsqueeze(0)]
    assert [result.total() for result in results] == [3, 2, 6, 3]


def test_a_loader_fetches_batches_of_unequal_rows(ragged):
    batches = list(torch.utils.data.DataLoader(ragged, batch_size=2, collate_fn=lambda rows: rows))
    assert [lists(batch.get("x", as_list=True)) for batch in batches] == [
        [[1], [1, 2, 3]],
        [[1, 2]],
    ]


@pytest.mark.parametrize("shape", [(2,), (4,), (2, 1)])
def test_a_mask_must_span_the_members_of_a_ragged_stack(ragged, shape):
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[0] = True
    with pytest.raises(IndexError, match=r"does not match the batch size \[3, -1\]"):
        ragged[mask]
    with pytest.raises(IndexError, match="does not match the batch size"):
        ragged[mask] = 0
    assert lists(ragged.get("x", as_list=True)) == [[1], [1, 2, 3], [1, 2]]


@pytest.mark.parametrize("where", [slice(2), [0, 1], torch.tensor([True, True, False])])
def test_a_write_to_a_ragged_stack_takes_one_row_for_each_member(ragged, where):
    for rows in (ragged, ragged[:1]):
        with pytest.raises(RuntimeError, match=r"selects \[2\] members"):
            ragged[where] = -rows
    ragged[where] = -ragged[:2]
    assert lists(ragged.get("x", as_list=True)) == [[-1], [-1, -2, -3], [1, 2]]
