import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from support.containers import as_lists, assert_holds, numbered, traceable
from support.strategies import batches, indices
from tensorgrove import TensorDict, lazy_stack


def picked(ids, index):
    try:
        return ids[index]
    except IndexError:
        assume(False)  # index tensors that do not broadcast


@given(st.data(), batches())
def test_reading_matches_a_tensor(data, batch):
    ids, index = numbered(batch), data.draw(indices(batch))
    expected = picked(ids, index)
    td = traceable(ids)
    part = td[index]
    assert_holds(part, expected)
    if expected.numel():
        is_view = expected.untyped_storage().data_ptr() == ids.untyped_storage().data_ptr()
        assert (
            part["id"].untyped_storage().data_ptr() == td["id"].untyped_storage().data_ptr()
        ) == is_view


@given(st.data(), batches(min_side=1), st.booleans(), st.booleans())
def test_writing_matches_a_tensor(data, batch, transposed, broadcast):
    ids = numbered(batch)
    td = traceable(ids)
    if transposed and len(batch) > 1:
        ids, td = ids.transpose(0, 1), td.transpose(0, 1)
    index = data.draw(indices(ids.shape))
    old = picked(ids, index)
    # Where an index repeats, each write carries the same value.
    new = (old[0] if broadcast and old.ndim and old.numel() else old) + 1000
    assume(not broadcast or len(old.unique()) == old.numel())
    td[index] = traceable(new)
    ids[index] = new
    assert_holds(td, ids)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[::2],
        lambda x: x[:, ::2],
        lambda x: x[:, 1:3],
        lambda x: x[1:2, 1:],
        lambda x: x[:, 2:3],
        lambda x: x[:, :, :0],
        lambda x: x.transpose(0, 1),
        lambda x: x.transpose(1, 2),
    ],
)
@pytest.mark.parametrize("dims", [2, 3])
def test_an_index_over_several_dimensions_follows_the_strides(view, dims):
    whole = torch.arange(4 * 4 * 3 * 2.0).view(4, 4, 3, 2)
    expected = whole.clone()
    td = TensorDict(x=view(whole), batch_size=view(whole).shape[:3])
    mask = view(whole)[..., 0].sum(-1) % 4 < 3 if dims == 2 else view(whole)[..., 0] % 3 < 2
    broadcast = (torch.tensor([[-1], [0]]), torch.arange(td.shape[1]).flip(0))
    for index in (mask, broadcast):
        assert torch.equal(td[index]["x"], view(expected)[index])
        view(expected)[index] = -view(expected)[index]
        td[index] = -td[index]
        assert torch.equal(whole, expected)
    td[mask] = view(expected)[mask] = 7
    assert torch.equal(whole, expected)
    td.fill_("x", 2.5)
    view(expected).fill_(2.5)
    assert torch.equal(whole, expected)


@pytest.mark.parametrize(
    ("index", "error", "words"),
    [
        (3, IndexError, r"index 3 is out of bounds for dimension 0 of the batch size \[3, 2\]"),
        (10**30, IndexError, "out of bounds"),
        ([0, -4], IndexError, "index -4"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((..., ...), IndexError, "one ellipsis"),
        (torch.ones(2, dtype=torch.bool), IndexError, r"mask of shape \[2\]"),
        (([0, 1, 2], [0, 1]), IndexError, "do not broadcast"),
        (torch.ones(1), IndexError, "integers or booleans"),
        (0.5, IndexError, "got float"),
        (["a"], IndexError, "anything but numbers"),
        ((0, "id"), TypeError, "cannot be mixed"),
        (slice(None, None, -1), ValueError, "positive"),
    ],
)
def test_a_bad_index_is_named_and_writes_nothing(index, error, words):
    td = traceable(numbered((3, 2)))
    with pytest.raises(error, match=words):
        td[index]
    with pytest.raises(error, match=words):
        td[index] = 0
    assert_holds(td, numbered((3, 2)))


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    ids, index = numbered((3,)), np.array([2**64 - 1], np.uint64)
    for td in (traceable(ids), lazy_stack(traceable(ids).unbind(0))):
        for use in (lambda td: td[index], lambda td: td.set_at_("id", 0, index)):
            with pytest.raises(IndexError, match="out of bounds"):
                use(td)
        assert_holds(td[np.array([2], np.uint64)], ids[2:])


def test_other_spellings_of_an_index():
    ids = numbered((4,))
    td = traceable(ids)
    for index in (
        range(1, 3),
        np.int8(2),
        [],
        [True, False, True, False],
        slice(-(10**30), 10**30, 10**30),
    ):
        assert_holds(td[index], torch.as_tensor(ids.numpy()[index].copy()))
    assert td[...] is td[:] is td[()] is td


def test_iteration_goes_over_rows():
    td = traceable(numbered((3,)))
    assert [row["text"] for row in td] == ["t0", "t1", "t2"]
    assert (len(td), len(td[0])) == (3, 0)
    with pytest.raises(TypeError, match="no rows"):
        iter(td[0])


def test_names_follow_their_dimensions():
    td = TensorDict(n=TensorDict({}, [2, 3, 4]), batch_size=[2, 3], names=["a", "b"])
    td["n"].names = ["a", "b", "c"]
    assert td[0, None]["n"].names == [None, "b", "c"]
    assert td[:, [0]].names == ["a", "b"]
    assert td[[0], [1]].names == [None]


def test_an_empty_container_fills_row_by_row():
    td = TensorDict({}, [3])
    for row in (2, 0):
        td[row] = {"x": torch.full((2,), row + 1.0), "n": {"flag": True}, "text": f"row {row}"}
    assert as_lists(td) == {
        "x": [[1, 1], [0, 0], [3, 3]],
        "n": {"flag": [True, False, True]},
        "text": ["row 0", None, "row 2"],
    }


def test_numbers_and_tensors_go_to_every_leaf():
    td = TensorDict(
        a=torch.zeros(3, dtype=torch.float64), b=torch.zeros(3, 2, dtype=torch.int8), batch_size=[3]
    )
    td[0] = 1.0
    td[[2]] = torch.tensor(5)
    assert as_lists(td) == {"a": [1, 0, 5], "b": [[1, 1], [0, 0], [5, 5]]}
    with pytest.raises(RuntimeError, match='"b"'):
        td[1] = 1000
    assert td["a"][1] == 0


def test_a_failed_assignment_writes_and_creates_nothing():
    td = traceable(numbered((3,)))
    with pytest.raises(
        RuntimeError, match=r'\("n", "pair"\) takes shape \[2\], but the value has shape \[5\]'
    ):
        td[0] = {"id": 9, "text": "new", "fresh": 1, "n": {"pair": torch.ones(5)}}
    with pytest.raises(
        RuntimeError, match=r"batch of size \[2\], but the value has batch size \[3\]"
    ):
        td[:2] = td
    with pytest.raises(RuntimeError, match='"fresh" of a locked'):
        td.lock_()[0] = {"id": 9, "fresh": 1}
    assert_holds(td, numbered((3,)))


@pytest.mark.parametrize(
    ("to", "source"), [(slice(1, None), slice(None, -1)), ([3, 2, 1, 0], slice(None))]
)
def test_a_source_that_overlaps_its_target_is_read_first(to, source):
    ids = numbered((4,))
    td = traceable(ids)
    td[to] = td[source]
    ids[to] = ids[source].clone()
    assert_holds(td, ids)


def test_an_index_that_is_itself_overwritten_is_read_first():
    td = TensorDict(order=[2, 0, 1], value=[0, 0, 0], batch_size=[3])
    td[td["order"]] = TensorDict(order=[0, 0, 0], value=[1, 2, 3], batch_size=[3])
    assert td["value"].tolist() == [2, 3, 1]


def test_set_at_writes_one_entry():
    td = TensorDict({"a": [0, 0], "n": {"b": [0, 0]}}, [2])
    assert as_lists(td.set_at_(("n", "b"), torch.tensor(4), 1)) == {"a": [0, 0], "n": {"b": [0, 4]}}


def test_set_at_writes_a_number_past_the_batch():
    td = TensorDict(a=torch.zeros(2, 2, dtype=torch.float64), batch_size=[2])
    assert td.set_at_("a", 0.1, (0, 1))["a"].tolist() == [[0, 0.1], [0, 0]]
