"""Random chains of operations give the same under torch.compile as in eager code."""

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.compiling import assert_same_as_eager
from support.containers import numbered, texts_for
from support.kinds import lazily
from support.moves import MOVES, a_dim
from tensorgrove import TensorClass, TensorDict

pytestmark = pytest.mark.one_route


class Rows(TensorClass):
    id: torch.Tensor
    nested: TensorDict


def dense(ids):
    nested = {"wide": torch.stack([ids, -ids], -1).float()}
    return TensorDict({"id": ids.clone(), "nested": nested}, ids.shape)


BY_VALUE = {"index", "assign", "masked_select", "repeat_interleave"}
KINDS = {
    "dense": lambda ids, dim: dense(ids),
    "tensorclass": lambda ids, dim: Rows(**dense(ids), batch_size=ids.shape),
    "lazy": lambda ids, dim: lazily(dense(ids), dim),
    "text": lambda ids, dim: dense(ids).set(("nested", "rows"), texts_for(ids)).set("note", "x"),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 25, phases=[Phase.generate])
@given(data=st.data())
def test_a_compiled_chain_equals_the_eager_one(kind, data):
    start = ids = numbered(data.draw(st.sampled_from([(2, 3), (4,), (3, 1, 2)])))
    stack_dim = a_dim(data.draw, ids.shape) % ids.ndim
    chain = []
    names = data.draw(st.permutations(list(MOVES)))[:4]
    for name in names:
        function = MOVES[name](data.draw, ids.shape)
        moved = function(ids)
        if 0 < moved.numel() <= 24 and 0 < moved.ndim <= 4:
            chain, ids = [*chain, function], moved

    def run(td):
        for function in chain:
            td = function(td)
        return td.clone()

    # Where values choose the rows, the graph may break.
    is_whole = kind in ("dense", "tensorclass") and not BY_VALUE.intersection(names)
    assert_same_as_eager(run, lambda: KINDS[kind](start, stack_dim), fullgraph=is_whole)
