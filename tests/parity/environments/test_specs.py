"""TorchRL's pickled specs load as ours, and the same calls on both give the same."""

import pickle

import pytest
import tensordict
import torch
import torchrl.data

import tensorgrove
import tensorgrove.specs
from tensorgrove.compat import unpickling

MASK = torch.tensor([True, False, True])
GRID = [[3, 2], [1, 4]]


def nested(lib):
    inner = lib.Composite(x=lib.Bounded(0, torch.ones(2, 3)), shape=(2,), step_mdp_static=True)
    return lib.Composite(inner=inner, free=None, y=lib.Binary(2), shape=(2,), names=["agent"])


def text(lib, value):
    return (tensordict if lib is torchrl.data else tensorgrove).NonTensorData(value)


SPECS = {
    "bounded": lambda lib: lib.Bounded(-1, torch.tensor([1.0, 2.0])),
    "integers": lambda lib: lib.Bounded(0, 9, (2,), dtype=torch.uint8),
    "varying": lambda lib: lib.Bounded(0, 1, (-1, 2)),
    "unbounded": lambda lib: lib.Unbounded((2,), dtype=torch.int32),
    "categorical": lambda lib: lib.Categorical(3, (2,), mask=MASK),
    "open": lambda lib: lib.Categorical(-1),
    "binary": lambda lib: lib.Binary(2),
    "one-hot": lambda lib: lib.OneHot(3, dtype=torch.float32, mask=MASK),
    "multi-one-hot": lambda lib: lib.MultiOneHot([2, 3]),
    "grid": lambda lib: lib.MultiCategorical(GRID),
    "text": lambda lib: lib.NonTensor((2,), example_data="a"),
    "text for each row": lambda lib: lib.NonTensor((2,), batched=True),
    "choice": lambda lib: lib.Choice([lib.Categorical(2), lib.Categorical(5)]),
    "choice of text": lambda lib: lib.Choice([text(lib, "a"), text(lib, "b")]),
    "composite": nested,
    "locked": lambda lib: nested(lib).lock_(),
    "stacked": lambda lib: torch.stack([lib.OneHot(2), lib.OneHot(3)]),
    "stacked composite": lambda lib: torch.stack(
        [lib.Composite(a=lib.Binary(2)), lib.Composite(b=lib.Binary(3))]
    ),
}


@pytest.mark.parametrize("case", SPECS)
def test_its_pickle(case):
    loaded = unpickling.loads(pickle.dumps(SPECS[case](torchrl.data)))
    expected = SPECS[case](tensorgrove.specs)
    assert (type(loaded), loaded, vars(loaded)) == (type(expected), expected, vars(expected))
    for name in ("locked", "names", "batched", "feature_dims"):
        assert getattr(loaded, name, None) == getattr(expected, name, None)
    assert pickle.loads(pickle.dumps(loaded)) == expected


def keys(lib, **options):
    return list(nested(lib).keys(True, **options))


CALLS = {
    "view": lambda lib: lib.Unbounded((2, 3)).view(3, 2).shape,
    "index one-hot": lambda lib: lib.OneHot(3).index(MASK.logical_not(), torch.eye(3)).tolist(),
    "index positions": lambda lib: (
        lib.Categorical(3, (1,)).index(torch.tensor([2]), torch.eye(3)).tolist()
    ),
    "one-hot grid": lambda lib: [
        row.tolist()
        for row in lib.MultiCategorical(GRID).to_one_hot(torch.tensor([[2, 0], [0, 3]]))
    ],
    "grid's space": lambda lib: [[box.n for box in at] for at in lib.MultiCategorical(GRID).space],
    "board mask": lambda lib: lib.Categorical(6, mask=MASK.repeat(2, 1)).mask.tolist(),
    "cast mask": lambda lib: lib.MultiOneHot([1, 2], mask=MASK).to(torch.float32).mask.dtype,
    "equal boxes": lambda lib: [
        lib.Bounded(0, 1, (2,)).space.clone() == lib.Bounded(0, high, (2,)).space for high in (1, 2)
    ],
    "whole range": lambda lib: [
        lib.Unbounded(dtype=torch.int8) == lib.Bounded(-128, high, (1,), dtype=torch.int8)
        for high in (126, 127)
    ],
    "leaf test": lambda lib: keys(lib, leaves_only=True, is_leaf=lambda cls: cls is lib.Binary),
    "units": lambda lib: keys(lib, leaves_only=True, step_mdp_static_only=True),
    "a unit": lambda lib: nested(lib)["inner"].step_mdp_static,
}


@pytest.mark.parametrize("case", CALLS)
def test_the_same_result(case):
    assert CALLS[case](tensorgrove.specs) == CALLS[case](torchrl.data)
