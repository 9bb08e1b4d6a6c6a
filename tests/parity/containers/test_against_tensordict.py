"""The same calls on tensordict 0.16 and on tensorgrove. Run with .peers/tensordict on the path."""

import numpy as np
import pytest
import tensordict
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import tensorgrove
from support.containers import leaves_for, numbered
from support.strategies import batches, indices, shape_operations

LIBRARIES = (tensorgrove, tensordict)


def test_the_oracle_is_the_real_one():
    assert tensordict.TensorDict is not tensorgrove.TensorDict
    assert tensordict.__version__.startswith("0.16")


def described(value):
    if isinstance(value, (tensorgrove.TensorDict, tensordict.TensorDict)):
        entries = {key: described(value[key]) for key in value.keys()}  # noqa: SIM118
        return entries, value.batch_size, value.names, value.device, value.is_locked
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return value.tolist(), value.dtype, value.shape
    if isinstance(value, (tuple, list)):
        return [described(item) for item in value]
    return value


def both(batch, named=False):
    names = [f"dim{dim}" for dim in range(len(batch))] if named else None
    return [
        library.TensorDict(leaves_for(numbered(batch)), batch, names=names) for library in LIBRARIES
    ]


@given(st.data(), batches(min_dims=1))
def test_indexing(data, batch):
    index = data.draw(indices(batch))
    ours, theirs = both(batch)
    try:
        expected = theirs[index]
        # Where the peer departs from plain tensors, it is no oracle.
        assume(expected.batch_size == numbered(batch)[index].shape)
    except (IndexError, RuntimeError):
        assume(False)
    assert described(ours[index]) == described(expected)
    for td in (ours, theirs):
        td[index] = td[index].apply(torch.zeros_like)
    assert described(ours) == described(theirs)


@given(st.data(), batches(min_dims=1, min_side=1), st.booleans())
def test_shape_operations(data, batch, named):
    name, arguments = data.draw(shape_operations(batch))
    assume((name, arguments) != ("squeeze", ()))  # see docs/differences.md
    ours, theirs = (getattr(td, name)(*arguments) for td in both(batch, named))
    assert described(ours) == described(theirs)


keys = st.text("abc._", min_size=1, max_size=30)
trees = st.recursive(
    st.just(0.5) | st.just([1, 2]) | st.just("text"),
    lambda inner: st.dictionaries(keys, inner, max_size=4),
)


@given(st.dictionaries(keys, trees, max_size=5), st.sampled_from([None, "cpu"]))
def test_repr(tree, device):
    ours, theirs = (repr(library.TensorDict(tree, device=device)) for library in LIBRARIES)
    assert ours == theirs


def setting(td, key, value):
    td[key] = value
    return td


CALLS = [
    lambda td: type(td)(a=[1, 2], b=(1.0, 2.0), c=1, d=1.5, e=True, f=None, g=np.zeros(2), h=b"x"),
    lambda td: type(td)(td, [3]),
    lambda td: type(td)({"n": td["n"]}, [3], device="cpu", names=["row"], lock=True),
    lambda td: [
        list(td.keys(nested, leaves)) for nested in (False, True) for leaves in (False, True)
    ],
    lambda td: [list(td.items(True)), list(td.keys(True, sort=True))],
    lambda td: (
        td.get("absent"),
        td.pop("absent", 3),
        ("id", "x") in td,
        len(td),
        td.numel(),
        td.dtype,
    ),
    lambda td: td.select(("n", "odd"), "id"),
    lambda td: td.select(("n", "absent"), strict=False),
    lambda td: td.exclude(("n", "odd"), "absent"),
    lambda td: list(td.rename_key_("id", ("n", "id")).keys(True)),
    lambda td: td.flatten_keys("/"),
    lambda td: td.flatten_keys().unflatten_keys(),
    lambda td: td.update({"n": {"more": td["id"]}}),
    lambda td: td.update_({"id": td["id"] * 2, "absent": td["id"]}),
    lambda td: td.apply(lambda x, y: x == y if x.ndim > 2 else None, td),
    lambda td: td.apply(lambda x: x[0], batch_size=[2]),
    lambda td: td.to("cpu", torch.float64),
    lambda td: td.zero_(),
    lambda td: (td == 1, td != td, td == torch.arange(2), td.all(), td.any(), td.any(1)),
    lambda td: (
        torch.stack([td, td], -1),
        torch.cat([td, td[:1]]),
        td.split(2),
        td.unbind(1),
        td.chunk(2),
    ),
    lambda td: [
        x.is_locked
        for x in (
            td.lock_()[0],
            td.clone(),
            td.view(6),
            td.detach(),
            td.select("id"),
            td.split(1)[0],
        )
    ],
    lambda td: setting(td, 0, 1),
    lambda td: setting(td, 0, {"id": torch.tensor([7, 8]), "new": torch.ones(2, 5)}),
    lambda td: setting(td, slice(2), td[2]),
    lambda td: torch.stack([setting(td[0, i], "text", f"t{i}") for i in range(2)])["text"],
    lambda td: td[:, 0].exclude(("n", "pair"), ("n", "odd")).to_pandas(separator=".").to_dict(),
]
REFUSED_CALLS = [
    lambda td: td["absent"],
    lambda td: td["id", "x"],
    lambda td: td[3],
    lambda td: td[0, 0, 0],
    lambda td: td[0, 0][0],
    lambda td: td[::-1],
    lambda td: 3 in td,
    lambda td: bool(td),
    lambda td: hash(td),
    lambda td: td.set("x", torch.ones(5)),
    lambda td: td.set_("id", torch.ones(3, 2, 4)),
    lambda td: td.lock_().set("x", td["id"]),
    lambda td: td.lock_()["n"].unlock_(),
    lambda td: td.update_({"absent": td["id"]}),
    lambda td: td.reshape(5),
    lambda td: td.unsqueeze(5),
    lambda td: td.permute(0, 0),
    lambda td: td.unbind(2),
    lambda td: torch.stack([td, td.select("id")]),
    lambda td: torch.cat([td, td.select("id")]),
    lambda td: td == td.select("id"),
    lambda td: td.to_pandas(),
]


@pytest.mark.parametrize("call", CALLS)
def test_the_same_result(call):
    ours, theirs = (described(call(td)) for td in both((3, 2)))
    assert ours == theirs


@pytest.mark.parametrize("call", REFUSED_CALLS)
def test_the_same_kind_of_error(call):
    def kinds(td):
        try:
            call(td)
        except Exception as error:
            return [cls for cls in type(error).__mro__ if cls.__module__ == "builtins"]
        pytest.fail(f"{type(td)} raised nothing")

    ours, theirs = map(kinds, both((3, 2)))
    assert ours == theirs
