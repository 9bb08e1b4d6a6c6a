import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tensorgrove
from support.containers import as_lists, assert_holds, numbered, traceable
from support.strategies import batches, shape_operations
from tensorgrove import TensorDict


@given(st.data(), batches(min_side=1))
def test_chains_of_shape_operations_match_a_tensor(data, batch):
    ids = numbered(batch)
    td = traceable(ids)
    for _ in range(3):
        name, arguments = data.draw(shape_operations(ids.shape))
        ids, td = getattr(ids, name)(*arguments), getattr(td, name)(*arguments)
        assert_holds(td, ids)


@given(st.data(), batches(min_dims=1), st.integers(1, 5))
def test_cutting_matches_a_tensor_and_joining_undoes_it(data, batch, size):
    dim = data.draw(st.integers(-len(batch), len(batch) - 1))
    ids = numbered(batch)
    td = traceable(ids)
    sizes = [batch[dim] // 2, 0, batch[dim] - batch[dim] // 2]
    for name, arguments in [
        ("unbind", ()),
        ("split", (size,)),
        ("split", (sizes,)),
        ("chunk", (size,)),
    ]:
        parts = getattr(td, name)(*arguments, dim)
        for part, expected in zip(parts, getattr(ids, name)(*arguments, dim), strict=True):
            assert_holds(part, expected)
        if parts:
            join = torch.stack if name == "unbind" else torch.cat
            assert_holds(join(parts, dim), ids)
            assert_holds(join([part.clone() for part in parts], dim), ids)


def test_views_share_memory_and_view_never_copies():
    td = traceable(numbered((2, 3)))
    td.view(-1).unsqueeze(0).permute(1, 0).unbind(0)[4][0] = traceable(torch.tensor(9))
    assert_holds(td, torch.tensor([[0, 1, 2], [3, 9, 5]]))
    with pytest.raises(RuntimeError, match='view: at entry "id"'):
        td.transpose(0, 1).view(6)


def test_names_follow_their_dimensions():
    td = TensorDict({}, [2, 1], names=["a", "b"])
    assert td.permute(1, 0).names == ["b", "a"]
    assert td.expand(3, 2, 5).names == [None, "a", "b"]
    assert td.squeeze().names == td.unbind(1)[0].names == ["a"]
    assert torch.stack([td, td], 1).names == ["a", None, "b"]
    assert td.flatten().names == [None]


@pytest.mark.parametrize(
    ("operation", "error", "words"),
    [
        (lambda td: td.reshape(4), RuntimeError, r"\[4\] does not fit the 6 elements"),
        (lambda td: td.view(-1, -1), RuntimeError, "negative"),
        (lambda td: td.expand(4, 3), RuntimeError, r"\[2, 3\] cannot be expanded to \[4, 3\]"),
        (lambda td: td.expand(-1, 2, 3), RuntimeError, "negative"),
        (lambda td: td.permute(0, 0), ValueError, "no permutation"),
        (lambda td: td.squeeze(2), IndexError, "dimension 2 is out of range"),
        (lambda td: td.flatten(1, 0), ValueError, "comes after"),
        (lambda td: td.split([1, 2]), RuntimeError, "do not add up to 2"),
        (lambda td: td.split(0), ValueError, "positive"),
        (lambda td: torch.stack([td, td[0]]), RuntimeError, r"item 1 .* \[3\]"),
        (
            lambda td: torch.stack([td.exclude(("n", "odd")), td]),
            RuntimeError,
            r'item 1 has the key \("n", "odd"\)',
        ),
        (lambda td: torch.cat([td, td.exclude("id")]), KeyError, 'item 0 has the key "id"'),
        (
            lambda td: torch.cat([td, td.clone().set("id", "text")]),
            RuntimeError,
            '"id" is a tensor in item 0',
        ),
        (
            lambda td: torch.stack([td, td.clone().set("id", torch.ones(2, 3, 4))]),
            RuntimeError,
            'at entry "id"',
        ),
        (lambda td: torch.cat([td, td.get("text")]), RuntimeError, "item 1 is non-tensor data$"),
        (lambda td: torch.stack([td, torch.ones(2, 3)]), TypeError, "got Tensor"),
        (lambda td: tensorgrove.stack([]), RuntimeError, "at least one"),
    ],
)
def test_bad_shapes_are_named(operation, error, words):
    with pytest.raises(error, match=words):
        operation(traceable(numbered((2, 3))))


def test_joining_pairs_leaves_by_key_and_promotes_dtypes():
    first, second = TensorDict(a=1, b=2), TensorDict(b=0.5, a=3)
    assert as_lists(torch.stack([first, second])) == {"a": [1, 3], "b": [2, 0.5]}


def test_joining_into_out():
    out = TensorDict(a=torch.zeros(2), batch_size=[2])
    a = out["a"]
    assert torch.stack([TensorDict(a=1.0), TensorDict(a=2.0)], out=out) is out
    assert a.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="`out` has"):
        torch.cat([out, out], out=out)
