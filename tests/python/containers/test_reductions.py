import math

import pytest
import torch

from support.containers import as_lists
from support.plain import assert_leaves, mapped
from tensorgrove import TensorDict

BATCH = (3, 4)
STATISTICS = ["sum", "nansum", "mean", "nanmean", "std", "var"]


@pytest.fixture
def plain():
    return {
        "vector": torch.randn(*BATCH, 5),
        ("n", "matrix"): torch.randn(*BATCH, 2, 3, dtype=torch.float64),
    }


@pytest.fixture
def td(plain):
    return TensorDict(plain, BATCH, names=["row", "column"])


def close(td, expected, batch):
    assert_leaves(td, expected, batch, exact=False)
    assert td["n"].batch_size == batch


@pytest.mark.parametrize("name", [*STATISTICS, "prod", "amin", "amax", "min", "max", "norm"])
def test_with_no_dimension_each_leaf_gives_one_number(td, plain, name):
    close(getattr(td, name)(), mapped(getattr(torch, name), plain), ())


@pytest.mark.parametrize("name", [*STATISTICS, "prod", "amin", "amax", "logsumexp"])
@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [0, -1])
def test_along_a_batch_dimension(td, plain, name, dim, keepdim):
    def reduce(x):
        return getattr(x, name)(dim % 2, keepdim=keepdim)

    close(
        getattr(td, name)(dim, keepdim=keepdim),
        mapped(reduce, plain),
        reduce(torch.ones(BATCH)).shape,
    )


@pytest.mark.parametrize("name", [*STATISTICS, "logsumexp"])
def test_along_several_dimensions(td, plain, name):
    close(getattr(td, name)((-1, 0)), mapped(lambda x: getattr(x, name)((0, 1)), plain), ())


@pytest.mark.parametrize("name", [*STATISTICS, "prod"])
def test_over_features(td, plain, name):
    reduce, flat = getattr(torch, name), mapped(lambda x: x.flatten(2), plain)
    close(getattr(td, name)("feature"), mapped(lambda x: reduce(x, -1), flat), BATCH)
    together = reduce(torch.cat(list(flat.values()), -1), -1)
    torch.testing.assert_close(getattr(td, name)("feature", reduce=True), together)


def test_a_leaf_with_no_features_has_one_for_each_row():
    td = TensorDict(x=[1.0, 2.0], y=[[1.0, 2.0], [3.0, 4.0]], batch_size=[2])
    assert as_lists(td.sum("feature")) == {"x": [1, 2], "y": [3, 7]}
    assert td.sum("feature", reduce=True).tolist() == [4, 9]


@pytest.mark.parametrize("name", [*STATISTICS, "prod", "amin", "amax", "min", "max"])
def test_all_leaves_together(td, plain, name):
    everything = torch.cat([leaf.flatten() for leaf in plain.values()])
    torch.testing.assert_close(getattr(td, name)(reduce=True), getattr(torch, name)(everything))


def test_all_leaves_together_along_a_dimension():
    td = TensorDict(a=[[1.0, 2.0]], b=[[3.0, 8.0]], batch_size=[1, 2])
    assert td.mean(0, reduce=True).tolist() == [2, 5]
    assert td.max(1, reduce=True).values.tolist() == [8]


@pytest.mark.parametrize("name", ["min", "max", "cummin", "cummax"])
def test_values_with_their_indices(td, plain, name):
    result, expected = getattr(td, name)(-1), mapped(lambda x: getattr(x, name)(1), plain)
    batch = BATCH if name.startswith("cum") else (3,)
    close(result.values, mapped(lambda pair: pair.values, expected), batch)
    close(result.indices, mapped(lambda pair: pair.indices, expected), batch)
    assert (getattr(td, name)(1, return_indices=False) == result[0]).all()


def test_quantile(td, plain):
    close(td.quantile(0.3), mapped(lambda x: x.quantile(0.3), plain), ())
    lower = mapped(lambda x: x.quantile(0.3, 1, interpolation="lower"), plain)
    close(td.quantile(0.3, 1, interpolation="lower"), lower, (3,))
    td, several = td.double(), torch.tensor([0.1, 0.9], dtype=torch.float64)
    close(td.quantile(several, 0), mapped(lambda x: x.double().quantile(several, 0), plain), (2, 4))


def test_softmax(td, plain):
    close(td.softmax(-1), mapped(lambda x: x.softmax(1), plain), BATCH)


def test_logsumexp_never_reduces_features(td, plain):
    close(td.logsumexp(), mapped(lambda x: x.logsumexp((0, 1)), plain), ())


def test_options():
    td = TensorDict({"n": {"x": torch.tensor([1, 3], dtype=torch.uint8)}}, [2])
    assert td.sum().dtype == torch.int64
    assert td.mean(dtype=torch.float64).dtype == torch.float64
    assert as_lists(td.float().var(correction=0)) == {"n": {"x": 1}}
    assert as_lists(td.sum(key_transform=str.upper)) == {"N": {"X": 4}}


def test_nan_forms_skip_nan():
    td = TensorDict(x=[1.0, math.nan, 3.0], batch_size=[3])
    assert [td.nansum()["x"], td.nanmean(0)["x"], td.nanmean(reduce=True)] == [4, 2, 2]
    assert td.sum()["x"].isnan()


def test_names_follow_their_dimensions(td):
    assert td.sum(0).names == ["column"]
    assert td.sum(0, keepdim=True).names == td.sum("feature").names == ["row", "column"]


def test_a_child_keeps_the_batch_dimensions_of_its_own():
    td = TensorDict(n=TensorDict(x=torch.ones(2, 3, 4), batch_size=[2, 3]), batch_size=[2])
    assert_leaves(td.sum(-1)["n"], {"x": torch.full((3, 4), 2.0)}, (3,))


def test_an_empty_batch():
    td = TensorDict(x=torch.ones(0, 2), batch_size=[0])
    assert as_lists(td.sum(0)) == {"x": [0, 0]}
    assert (td.all(), td.any()) == (True, False)


@pytest.mark.parametrize(
    ("reduce", "error", "words"),
    [
        (lambda td: td.sum(2), (IndexError, ValueError), "dimension 2"),
        (lambda td: td.sum(-3), (IndexError, ValueError), "dimension -3"),
        (lambda td: td.sum("features"), (TypeError, ValueError), "features"),
        (lambda td: td.sum("feature", keepdim=True), TypeError, "keepdim"),
        (lambda td: td.int().mean(), RuntimeError, '"vector"'),
    ],
)
def test_bad_arguments_are_named(td, reduce, error, words):
    with pytest.raises(error, match=words):
        reduce(td)


def test_one_result_for_all_leaves_cannot_fill_a_container(td):
    with pytest.raises(ValueError, match="cannot fill out"):
        td.sum(reduce=True, out=td.clone())
