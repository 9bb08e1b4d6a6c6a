"""Whatever moves rows moves their text with them."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorgrove.utils
from support.containers import numbered, texts_for
from support.kinds import lazily
from support.moves import MOVES, a_dim, a_mask, an_index, some_below
from tensorgrove import TensorDict

PADDING = -1


# These have no twin on tensors, so each gives the result and the ids that it must hold.


def pad(draw, td, ids):
    widths = some_below(draw, 2, [ids.ndim, 2])
    expected = torch.nn.functional.pad(ids, widths.flip(0).flatten().tolist(), value=PADDING)
    return td.pad(widths.flatten().tolist(), PADDING), expected


def pad_sequence(draw, td, ids):
    side = draw(st.sampled_from(["left", "right"]))
    options = {"padding_value": PADDING, "padding_side": side}
    expected = torch.nn.utils.rnn.pad_sequence([ids[-1:], ids], batch_first=True, **options)
    return tensorgrove.pad_sequence([td[-1:], td], **options), expected


def unpad_sequence(draw, td, ids):
    side = draw(st.sampled_from(["left", "right"]))
    padded = tensorgrove.pad_sequence([td[-1:], td], return_mask=True, padding_side=side)
    return torch.cat(tensorgrove.unpad_sequence(padded).unbind(0)), torch.cat([ids[-1:], ids])


def stack_otherwise(draw, td, ids):
    stack = draw(st.sampled_from([tensorgrove.lazy_stack, tensorgrove.maybe_dense_stack]))
    source, target = a_dim(draw, ids.shape), a_dim(draw, ids.shape)
    return stack(td.unbind(source)[::-1], target), torch.stack(ids.unbind(source)[::-1], target)


def grow_a_lazy_stack(draw, td, ids):
    stack = lazily(td)
    stack.insert(0, td[-1])
    stack.append(td[0])
    stack.extend(list(td.flip(0)))
    return stack, torch.cat([ids[-1:], ids, ids[:1], ids.flip(0)])


def join_into_out(draw, td, ids):
    dim = a_dim(draw, ids.shape)
    out = torch.cat([td, td], dim).clone()
    torch.cat([td.flip(dim), td], dim, out=out)
    return out, torch.cat([ids.flip(dim), ids], dim)


def fill_row_by_row(draw, td, ids):
    filled = TensorDict(batch_size=ids.shape)
    for row in draw(st.permutations(range(len(ids)))):
        filled[row] = td[-1 - row]
    return filled, ids.flip(0)


def update(draw, td, ids):
    name = draw(st.sampled_from(["update", "update_", "copy_"]))
    return getattr(td.clone(), name)(td.flip(0)), ids.flip(0)


def update_at(draw, td, ids):
    index, expected = an_index(draw, ids.shape), ids.clone()
    expected[index] = ids.flip(0)[index]
    return td.clone().update_at_(td.flip(0)[index], index), expected


def shift_over_itself(draw, td, ids):
    td = td.clone()
    td[1:] = td[:-1]
    return td, torch.cat([ids[:1], ids[:-1]])


def write_back(draw, td, ids):
    td = td.clone()
    with td.transpose(0, -1) as transposed:
        transposed.update(transposed.flip(-1))
    return td, ids.flip(0)


def choose_whole_rows(draw, td, ids):
    mask = a_mask(draw, ids.shape[:1])
    expected = ids.flip(0)
    expected[mask] = ids[mask]
    return td.where(mask, td.flip(0)), expected


def group_by(draw, td, ids):
    _, groups = tensorgrove.group_by(td.reshape(-1), "id")
    return torch.cat(groups), ids.flatten().sort().values


def remove_duplicates(draw, td, ids):
    return tensorgrove.utils.remove_duplicates(td.reshape(-1), "id"), ids.unique()


def convert(draw, td, ids):
    conversions = [
        lambda: pickle.loads(pickle.dumps(td)),
        lambda: copy.deepcopy(td),
        lambda: td.flatten_keys().unflatten_keys(),
        lambda: td.apply(torch.clone),
        lambda: td.to(torch.int32).to(torch.int64),
        lambda: td.clone().consolidate().unlock_(),
        td.to_tensordict,
        td.to_lazystack,
        td.densify,
        td.contiguous,
    ]
    return draw(st.sampled_from(conversions))(), ids


def on_both(move):
    def operation(draw, td, ids):
        function = move(draw, ids.shape)
        return function(td), function(ids)

    return operation


OPERATIONS = {name: on_both(move) for name, move in MOVES.items()} | {
    operation.__name__: operation
    for operation in (
        *(pad, pad_sequence, unpad_sequence, stack_otherwise, grow_a_lazy_stack, join_into_out),
        *(fill_row_by_row, update, update_at, shift_over_itself, write_back, choose_whole_rows),
        *(group_by, remove_duplicates, convert),
    )
}


def labelled(ids):
    td = TensorDict({"id": ids.clone(), "n": {"id": ids.clone()}}, ids.shape)
    td["text"] = td["n", "text"] = texts_for(ids)
    return td


def assert_labelled(td, ids):
    assert td.batch_size == ids.shape
    if ids.numel():
        texts = np.where(ids.cpu().numpy() == PADDING, None, texts_for(ids)).tolist()
        for level in (td, td["n"]):
            assert level["id"].tolist() == ids.tolist()
            assert level.get("text").tolist() == texts


@pytest.mark.parametrize("last", OPERATIONS)
@settings(max_examples=settings().max_examples // 10)
@given(data=st.data())
def test_text_follows_its_row(last, data):
    ids = numbered(data.draw(st.sampled_from([(2, 3), (4,), (3, 1, 2), (2, 2, 2), (1,)])))
    td = labelled(ids)
    if data.draw(st.booleans(), label="lazy"):
        td = lazily(td, a_dim(data.draw, ids.shape) % ids.ndim)
    for name in [*data.draw(st.lists(st.sampled_from(list(OPERATIONS)), max_size=3)), last]:
        result, moved = OPERATIONS[name](data.draw, td, ids)
        assert_labelled(result, moved)
        assert_labelled(td, ids)
        if 0 < moved.numel() <= 48 and 0 < moved.ndim <= 4:
            td, ids = result, moved
