"""Random chains of operations on tensordict 0.16, on tensorgrove and on plain tensors.

Tensors settle what the values must be. Wherever the peer gets those right, its result is also the
oracle for all that a tensor does not have: classes, names, devices and the order of keys.
"""

import collections

import pytest
import tensordict
import torch
from hypothesis import given
from hypothesis import strategies as st

import tensorgrove
from support.containers import numbered
from support.moves import MOVES, a_dim, a_mask
from support.plain import aligned, assert_leaves, mapped

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Ours(tensorgrove.TensorClass):
    x: torch.Tensor
    n: tensorgrove.TensorDict


class Theirs(tensordict.TensorClass):
    x: torch.Tensor
    n: tensordict.TensorDict


def build(library, kind, plain, batch, named):
    names = [f"dim{dim}" for dim in range(len(batch))] if named else None
    td = library.TensorDict(mapped(torch.clone, plain), batch, device="cpu", names=names)
    if kind == "lazy":
        dim = len(batch) // 2
        return library.lazy_stack([row.clone() for row in td.unbind(dim)], dim)
    if kind == "tensorclass":
        return (Ours if library is tensorgrove else Theirs).from_tensordict(td)
    return td


# Each step gives a function of containers, and the leaves and batch size that it must give.


def moving(draw, plain, batch):
    function = MOVES[draw(st.sampled_from(list(MOVES)))](draw, batch)
    ids = function(numbered(batch))
    return function, mapped(lambda leaf: leaf.flatten(0, len(batch) - 1)[ids], plain), ids.shape


def pointwise(draw, plain, batch):
    functions = [
        lambda x: x * 2 - 1,
        lambda x: x.abs().clamp_max(9) + x,
        lambda x: x.clone().neg_().sub_(x),
        lambda x: (x > 3).double(),
        lambda x: x.to(torch.float32),
        lambda x: torch.full_like(x, 2) * x,
    ]
    function = draw(st.sampled_from(functions))
    return function, mapped(function, plain), batch


def masking(draw, plain, batch):
    mask = a_mask(draw, batch)
    function = draw(st.sampled_from([lambda td: td * ~mask, lambda td: td.masked_fill(mask, 0)]))
    return function, mapped(lambda leaf: leaf * ~aligned(mask, leaf), plain), batch


def reducing(draw, plain, batch):
    name, dim = draw(st.sampled_from(["sum", "amax"])), a_dim(draw, batch)
    keepdim = draw(st.booleans())

    def reduce(x, dim=dim):
        return getattr(x, name)(dim, keepdim=keepdim)

    expected = mapped(lambda leaf: reduce(leaf, dim % len(batch)), plain)
    return reduce, expected, reduce(numbered(batch)).shape


def described(td):
    is_record = isinstance(td, (Ours, Theirs))
    return is_record, td.device, list(td.keys(True, True))


def may_name_otherwise(function, ours, theirs):
    """The peer drops names at times, and has other rules for lazy stacks and index tensors."""
    if not any(theirs.names) or isinstance(theirs, tensordict.LazyStackedTensorDict):
        return True
    # We drop the name of a dimension that a 2-D tensor, or several tensors, index.
    pairs = zip(ours.names, theirs.names, strict=True)
    is_index = function.__qualname__.startswith("index.")
    return is_index and all(own in (None, other) for own, other in pairs)


def attempt(function, td, plain, batch):
    """The peer's result, or None if it fails, gets values wrong or loses a child's names."""
    try:
        result = function(td)
        assert_leaves(result, plain, batch)
        assert result.get("n").names == result.names
    except Exception:
        return None
    return result


@pytest.mark.parametrize("kind", ["dense", "lazy", "tensorclass"])
def test_chains(kind):
    peer_was_right = collections.Counter()

    @given(st.data(), st.sampled_from([(2, 3), (4,), (3, 1, 2), (2, 2, 2)]), st.booleans())
    def chain(data, batch, named):
        plain = {"x": numbered(batch).double(), ("n", "y"): numbered((*batch, 2)).float()}
        ours, theirs = (
            build(side, kind, plain, batch, named) for side in (tensorgrove, tensordict)
        )
        for _ in range(5):
            step = data.draw(st.sampled_from([moving] * 4 + [pointwise, masking, reducing]))
            function, plain, batch = step(data.draw, plain, batch)
            ours = function(ours)
            assert ours.batch_size == batch
            if 0 in batch:
                break
            assert_leaves(ours, plain)
            assert ours.get("n").names == ours.names
            if theirs is not None:
                theirs = attempt(function, theirs, plain, batch)
                peer_was_right[theirs is not None] += 1
            if theirs is not None:
                assert described(ours) == described(theirs)
                if ours.names != theirs.names:
                    assert may_name_otherwise(function, ours, theirs)
                    theirs = None
            if not (0 < ours.ndim <= 4 and ours.numel() <= 48):
                break

    chain()
    assert peer_was_right[True] > 4 * peer_was_right[False]
