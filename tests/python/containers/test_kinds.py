"""One suite for every kind of container, with plain tensors as the oracle."""

import copy
import itertools
import operator

import numpy as np
import pytest
import torch

from support.containers import numbered
from support.copies import pickled
from support.kinds import INDIRECT_KINDS, KINDS, Record
from support.plain import aligned, assert_leaves, leaves_of, mapped
from tensorgrove import PersistentTensorDict, TensorDict, TensorDictStore

BATCH = (3, 4, 2)
IDS = numbered(BATCH)
COLUMN = IDS.unsqueeze(-1)
MASK = IDS % 3 == 1
LEAVES = {
    "id": IDS,
    "x": (numbered((*BATCH, 2)) * 7 % 48) / 4 - 3,
    ("n", "y"): (numbered((*BATCH, 1, 3)) * 5 % 72).double() / 8 + 1,
}


@pytest.fixture(params=[*KINDS, *INDIRECT_KINDS])
def kind(request):
    return request.param


@pytest.fixture
def td(kind, request):
    source, numbers = TensorDict(mapped(torch.clone, LEAVES), BATCH), itertools.count()

    def save(td, backend="h5"):
        if backend == "redis":
            return td.to_store(**request.getfixturevalue("server").options)
        path = request.getfixturevalue("tmp_path") / str(next(numbers))
        return getattr(td, f"to_{backend}")(path)

    return KINDS[kind](source) if kind in KINDS else INDIRECT_KINDS[kind](source, save)


@pytest.fixture
def plain(kind):
    return {key: LEAVES[key].clone() for key in (["id", "x"] if kind == "dense" else LEAVES)}


def rows(plain, ids):
    """The rows of each leaf that have the numbers `ids`."""
    return mapped(lambda leaf: leaf.flatten(0, len(BATCH) - 1)[ids], plain)


def dense(plain, batch=BATCH):
    return TensorDict(plain, batch)


def cases(**functions):
    return pytest.mark.parametrize("operation", functions.values(), ids=functions)


@cases(
    reshape=lambda x: x.reshape(4, -1),
    view=lambda x: x.view(12, 2),
    flatten=lambda x: x.flatten(1, 2),
    unflatten=lambda x: x.unflatten(1, (2, 2)),
    unsqueeze=lambda x: x.unsqueeze(1).unsqueeze(-1),
    squeeze=lambda x: x[:, 1:2].squeeze(1),
    squeeze_all=lambda x: x[:1, :, 1:].squeeze(),
    permute=lambda x: x.permute(1, 2, 0),
    transpose=lambda x: x.transpose(0, -1),
    movedim=lambda x: x.movedim((0, 1), (2, 0)),
    expand=lambda x: x[:, :1].expand(2, 3, 5, 2),
    expand_as=lambda x: x[0].expand_as(x),
    repeat=lambda x: x.repeat(2, 1, 3),
    tile=lambda x: x.tile((2, 1)),
    repeat_interleave=lambda x: x.repeat_interleave(torch.tensor([2, 0, 1, 3]), 1),
    flip=lambda x: x.flip((0, -2)),
    roll=lambda x: x.roll((1, -1), (0, 1)),
    roll_flat=lambda x: x.roll(5),
    rot90=lambda x: x.rot90(1, (1, 2)),
    narrow=lambda x: x.narrow(1, 1, 2),
    atleast_2d=lambda x: torch.atleast_2d(x[0, :, 0]),
    split=lambda x: x.split([1, 3], 1)[1],
    chunk=lambda x: x.chunk(2)[-1],
    tensor_split=lambda x: x.tensor_split(3, 1)[0],
    unbind=lambda x: x.unbind(-2)[2],
    iterate=lambda x: list(x)[2],
    stack=lambda x: torch.stack([x, x.flip(0)], 2),
    cat=lambda x: torch.cat([x[:, 2:], x], 1),
    gather=lambda x: x.gather(1, (IDS * 5 % 4)[:, :3]),
    masked_select=lambda x: x.masked_select(MASK),
    where=lambda x: torch.where(MASK, x, x.flip(1)),
)
def test_rows_move_as_in_a_tensor(td, plain, operation):
    ids, result = operation(IDS), operation(td)
    assert_leaves(result, rows(plain, ids), ids.shape)
    assert_leaves(td, plain, BATCH)
    assert isinstance(result, Record) == isinstance(td, Record)


INDICES = {
    "integer": -1,
    "element": (1, 2, 0),
    "slices": (slice(1, None), slice(None, None, 2)),
    "ellipsis": (..., 1),
    "new dimensions": (None, 1, None),
    "list": [2, 0],
    "range": (slice(None), range(1, 3)),
    "array": (slice(None), np.array([3, 1])),
    "matrix": (slice(None), torch.tensor([[0, 3], [2, 1]])),
    "neighbours": (torch.tensor([0, 2]), torch.tensor([3, 1])),
    "apart": (torch.tensor([0, 2]), slice(None), torch.tensor([1, 0])),
    "mask": MASK,
    "leading mask": MASK[:, :, 0],
    "inner mask": (slice(None), MASK[0]),
}
for_each_index = pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)


@for_each_index
def test_reading(td, plain, index):
    assert_leaves(td[index], rows(plain, IDS[index]), IDS[index].shape)


@for_each_index
def test_writing(td, plain, index):
    ids, source = IDS.clone(), IDS.flip(0, 1, 2)[index]
    ids[index] = source
    td[index] = dense(rows(plain, source), source.shape)
    assert_leaves(td, rows(plain, ids))
    td[index] = 7
    written = ids != IDS
    assert_leaves(td, mapped(lambda leaf: leaf.masked_fill(aligned(written, leaf), 7), plain))


def view_at(td, *index):
    """`td[index]`, for integers and open slices. Brackets give a copy of a Redis store's rows."""
    if not isinstance(td, TensorDictStore):
        return td[index]
    for dim, item in reversed(list(enumerate(index))):
        td = (
            td.unbind(dim)[item] if isinstance(item, int) else td.tensor_split([item.start], dim)[1]
        )
    return td


def test_a_write_into_a_view_reaches_its_source(td, plain):
    view_at(td, slice(1, None), 2).permute(1, 0).zero_()
    for leaf in plain.values():
        leaf[1:, 2] = 0
    assert_leaves(td, plain)


def test_one_entry_at_an_index(td, plain):
    td.set_at_("x", torch.tensor([8.0, 9.0]).expand(3, 2, 2), (slice(None), 1))
    plain["x"][:, 1] = torch.tensor([8.0, 9.0])
    assert_leaves(td, plain)
    assert torch.equal(td.get_at("x", (2, slice(2))), plain["x"][2, :2])


@pytest.mark.parametrize(
    "write",
    [
        lambda td, bad: td.update_(bad),
        lambda td, bad: td.__setitem__(slice(1, None), bad[1:]),
        lambda td, bad: td.add_(bad),
    ],
    ids=["update_", "assign", "add_"],
)
def test_a_failed_write_changes_nothing(td, plain, write):
    bad = dense(mapped(torch.ones_like, plain) | {"x": torch.ones(*BATCH, 5)})
    with pytest.raises(RuntimeError, match='"x"'):
        write(td, bad)
    assert_leaves(td, plain)


def test_masks(td, plain):
    filled = mapped(lambda leaf: leaf.masked_fill(aligned(MASK, leaf), -1), plain)
    assert_leaves(td.masked_fill(MASK, -1), filled, BATCH)
    assert_leaves(td.where(~MASK, -1), filled, BATCH)
    assert_leaves(td, plain)
    assert td.masked_fill_(MASK, -1) is td
    assert_leaves(td, filled)


def test_pad(td, plain):
    def padded(leaf):
        result = leaf.new_full((4, 7, *leaf.shape[2:]), 9)
        result[1:, 2:6] = leaf
        return result

    assert_leaves(td.pad([1, 0, 2, 1], 9), mapped(padded, plain), (4, 7, 2))


@cases(
    unary=lambda x, y: (-x).abs().sqrt(),
    scalar=lambda x, y: 1 - x * 2.5,
    binary=lambda x, y: (x + y) * y,
    division=lambda x, y: x / (y + 100),
    power=lambda x, y: x**2 % 5,
    maximum=lambda x, y: torch.maximum(x, y),
    clamp=lambda x, y: x.clamp(0, 4),
    equal=lambda x, y: x == y,
    ordered=lambda x, y: (x < y) | (x >= 5),
    logic=lambda x, y: ~(x != y) ^ (x > 2) & (y <= 9),
    cast=lambda x, y: x.to(torch.float16),
    named_cast=lambda x, y: x.int().double(),
    like=lambda x, y: torch.ones_like(x) + torch.full_like(x, 3),
)
def test_pointwise(td, plain, operation):
    other = rows(plain, IDS.flip(1).roll(1, 1))
    expected = mapped(operation, plain, other)
    assert_leaves(operation(td, dense(other)), expected, BATCH, exact=False)
    assert_leaves(operation(td, td.flip(1).roll(1, 1)), expected, BATCH, exact=False)
    assert_leaves(operation(dense(other), td), mapped(operation, other, plain), exact=False)
    assert_leaves(td, plain)


def test_a_tensor_operand_has_the_shape_of_the_batch(td, plain):
    expected = mapped(lambda leaf: leaf * aligned(IDS, leaf), plain)
    assert_leaves(td * IDS, expected, BATCH)
    assert_leaves(td.mul_(IDS), expected)


@cases(
    unary=lambda x, y: x.neg_(),
    scalar=lambda x, y: operator.imul(x, 3),
    binary=lambda x, y: operator.isub(x, y),
    itself=lambda x, y: x.add_(x),
    clamp=lambda x, y: x.clamp_max_(y),
    copy=lambda x, y: x.copy_(y),
    zero=lambda x, y: x.zero_(),
)
def test_in_place_forms_write_into_the_same_memory(td, plain, operation):
    other, row = rows(plain, IDS.flip(1)), view_at(td, 1, 2, 0)
    assert operation(td, dense(other)) is td
    assert_leaves(td, mapped(operation, plain, other))
    assert_leaves(row, rows(plain, IDS[1, 2, 0]))


@pytest.mark.parametrize("name", ["sum", "mean", "std", "amax"])
def test_reductions(td, plain, name):
    td, plain, reduce = td.double(), mapped(torch.Tensor.double, plain), getattr(torch, name)
    method = getattr(td, name)
    assert_leaves(method(), mapped(reduce, plain), (), exact=False)
    assert_leaves(method(-2), mapped(lambda x: reduce(x, 1), plain), (3, 2), exact=False)
    kept = mapped(lambda x: reduce(x, 0, keepdim=True), plain)
    assert_leaves(method(0, keepdim=True), kept, (1, 4, 2), exact=False)
    everything = torch.cat([leaf.flatten() for leaf in plain.values()])
    torch.testing.assert_close(method(reduce=True), reduce(everything))


def test_reductions_of_features_and_with_indices(td, plain):
    per_row = sum(leaf.reshape(*BATCH, -1).sum(-1) for leaf in plain.values())
    assert torch.equal(td.sum("feature", reduce=True), per_row)
    values, positions = td.min(1)
    assert_leaves(values, mapped(lambda x: x.min(1).values, plain), (3, 2))
    assert_leaves(positions, mapped(lambda x: x.min(1).indices, plain), (3, 2))


def test_all_and_any(td, plain):
    assert [(td > -9).all(), (td > 0).all(), (td > 20).any(), (td > 99).any()] == [1, 0, 1, 0]
    assert_leaves((td > 4).any(1), mapped(lambda x: (x > 4).any(1), plain), (3, 2))


def test_moving_to_a_device(td, plain):
    moved = td.to("meta")
    assert (moved.device, moved.batch_size) == (torch.device("meta"), BATCH)
    assert mapped(lambda x: (x.is_meta, x.shape), leaves_of(moved)) == mapped(
        lambda x: (True, x.shape), plain
    )


def test_new_containers_have_the_features_of_the_old(td, plain):
    expected = mapped(lambda leaf: leaf.new_full((5, 2, *leaf.shape[3:]), 4), plain)
    assert_leaves(td.new_full((5, 2), 4), expected, (5, 2))


def test_apply(td, plain):
    other = rows(plain, IDS.flip(0))
    assert_leaves(td.apply(torch.sub, dense(other)), mapped(torch.sub, plain, other), BATCH)
    only_x = td.named_apply(lambda key, leaf: -leaf if key == "x" else None, nested_keys=True)
    assert_leaves(only_x, {"x": -plain["x"]})
    assert td.apply_(lambda leaf: leaf + 1) is td
    assert_leaves(td, mapped(lambda leaf: leaf + 1, plain))


@cases(
    clone=lambda td: td.clone(),
    deepcopy=copy.deepcopy,
    pickle=pickled,
)
def test_a_copy_keeps_the_class_and_shares_nothing(td, plain, operation, request):
    duplicate = operation(td)
    td.zero_()
    is_store = isinstance(td, (PersistentTensorDict, TensorDictStore))
    if is_store and request.node.callspec.id.endswith("pickle"):
        plain = mapped(torch.zeros_like, plain)  # it opens the same store
    assert type(duplicate) is type(td) or (is_store and type(duplicate) is TensorDict)
    assert_leaves(duplicate, plain, BATCH)


def test_conversions(td, plain):
    assert type(td.to_tensordict()) is TensorDict
    for converted in (td.to_tensordict(), td.contiguous(), dense(td.to_dict()), td.consolidate()):
        assert_leaves(converted, plain, BATCH)
    assert_leaves(td.apply(torch.zeros_like).load_state_dict(td.state_dict()), plain)
    assert td.tolist(convert_tensors=True)[2][1][0]["x"] == plain["x"][2, 1, 0].tolist()
    assert td.numpy()["x"].tolist() == plain["x"].tolist()


def test_sizes(td, plain):
    assert (td.shape, td.ndim, td.numel(), len(td), td.size(-1)) == (BATCH, 3, 24, 3, 2)
    assert td.bytes() == sum(leaf.nbytes for leaf in plain.values())


def test_reading_keys(td, plain):
    assert set(td.keys(True, True)) == set(plain)
    assert ("x" in td.keys(), "absent" in td.keys()) == (True, False)  # noqa: SIM118
    assert td.get("absent", 3) == 3
    assert_leaves(td.select("x"), {"x": plain["x"]}, BATCH)
    assert_leaves(td.exclude("x"), {key: plain[key] for key in plain if key != "x"}, BATCH)
    flat = td.to_tensordict().flatten_keys("/")
    assert set(flat.keys()) == {key if isinstance(key, str) else "/".join(key) for key in plain}


def test_changing_keys(td, plain):
    td.unlock_().set("x", -IDS).set(("n", "deep", "z"), COLUMN + 1)
    td.update({"n": {"w": COLUMN + 2}})
    td.rename_key_(("n", "w"), ("n", "v"))
    assert_leaves(td, plain | {"x": -IDS, ("n", "deep", "z"): COLUMN + 1, ("n", "v"): COLUMN + 2})
    assert torch.equal(td.pop(("n", "v")), COLUMN + 2)
    td.del_(("n", "deep"))
    assert_leaves(td, plain | {"x": -IDS})
    with pytest.raises(RuntimeError, match='"x"'):
        td.set("x", torch.ones(3, 5, 2))
    assert_leaves(td, plain | {"x": -IDS})


def test_names(td):
    td.unlock_().names = ["a", "b", "c"]
    assert td.permute(2, 0, 1).names == ["c", "a", "b"]
    assert td[:, 0].names == td.unbind(1)[0].names == td.sum(1).names == ["a", "c"]
    assert td.unsqueeze(1).names == ["a", None, "b", "c"]
    assert td.clone().names == (td + 1).names == ["a", "b", "c"]
    assert td.rename(b="z").names == ["a", "z", "c"]
    assert td.names == ["a", "b", "c"]
    with pytest.raises(ValueError, match='"a"'):
        td.names = ["a", "a", "c"]


@cases(
    set=lambda td: td.set("x", IDS),
    set_nested=lambda td: td.set(("n", "new"), COLUMN),
    update=lambda td: td.update({"x": IDS}),
    delete=lambda td: td.del_("x"),
    pop=lambda td: td.pop("x"),
    select=lambda td: td.select("x", inplace=True),
    clear=lambda td: td.clear(),
)
def test_a_lock_refuses_changes_of_structure(td, plain, operation):
    with pytest.raises(RuntimeError, match="lock"):
        operation(td.lock_())
    assert_leaves(td, plain)


def test_a_lock_allows_writes_and_can_be_lifted_for_a_while(td, plain):
    td.lock_().set_("id", -IDS)
    assert not td.clone().is_locked
    with td.unlock_():
        td.set("x", IDS)
    assert td.is_locked
    assert_leaves(td, plain | {"id": -IDS, "x": IDS})


@pytest.mark.parametrize("locked", [False, True], ids=["unlocked", "locked"])
@cases(
    permute=lambda x: x.permute(2, 0, 1),
    transpose=lambda x: x.transpose(0, 1),
    movedim=lambda x: x.movedim(0, 2),
    view=lambda x: x.view(-1),
    flatten=lambda x: x.flatten(0, 1),
    unflatten=lambda x: x.unflatten(1, (2, 2)),
    unsqueeze=lambda x: x.unsqueeze(1),
    flip=lambda x: x.flip(1),
    roll=lambda x: x.roll(1, 0),
    rot90=lambda x: x.rot90(),
)
def test_a_with_block_writes_back(td, plain, operation, locked):
    td = td.lock_() if locked else td.unlock_()
    with operation(td) as changed:
        changed.set_("id", operation(IDS) * 2)
        if not locked:
            changed.set(("n", "new"), operation(IDS).unsqueeze(-1))
    assert_leaves(td, plain | {"id": IDS * 2} | ({} if locked else {("n", "new"): COLUMN}), BATCH)
    assert td.is_locked == locked


def test_a_with_block_that_fails_writes_nothing_back(td, plain):
    def fail():
        with td.unlock_().flip(0) as flipped:
            flipped.set("x", IDS)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert_leaves(td, plain)
