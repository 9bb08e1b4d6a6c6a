"""What a Composite says of a value beyond its leaves, and stacks of unlike Composites."""

import pickle

import pytest
import torch

from tensorgrove import TensorClass, TensorDict
from tensorgrove.envs import make_composite_from_td
from tensorgrove.specs import (
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    NonTensor,
    OneHot,
    Unbounded,
    check_no_exclusive_keys,
    consolidate_spec,
    contains_lazy_spec,
)


class Pose(TensorClass):
    place: torch.Tensor
    label: str


def named():
    inner = Composite(x=Unbounded((2, 3, 4)), shape=(2, 3, 4))
    return Composite(inner=inner, shape=(2, 3), names=["env", "time"])


def numbered(start, shape):
    low = torch.arange(start, start + torch.Size(shape).numel()).view(shape).float()
    return Bounded(low, low)


def unlike_rows():
    """Rows with a batch of their own, in which every element has other bounds."""
    extra = Composite(b=numbered(200, (2, 3)), shape=(2, 3))
    return [
        Composite(a=numbered(0, (2, 3, 1)), shape=(2, 3)),
        Composite(a=numbered(100, (2, 3, 2)), extra=extra, shape=(2, 3)),
    ]


def test_names_reach_nested_specs_and_samples():
    spec = named()
    assert spec["inner"].names == ["env", "time", None]
    assert spec.rand((5,)).names == [None, "env", "time"]
    spec.names = None
    assert spec.refine_names(..., "step")["inner"].names == [None, "step", None]
    with pytest.raises(RuntimeError, match="already named"):
        spec.refine_names(None, "time")
    with pytest.raises(ValueError, match="1 names"):
        spec.names = ["env"]


def test_names_follow_their_dimensions():
    spec = named()
    assert spec[0].names == spec.unbind(0)[1].names == ["time"]
    assert spec.unsqueeze(1).names == torch.stack([spec, spec], 1).names == ["env", None, "time"]
    assert spec.expand(7, 2, 3).names == [None, "env", "time"]
    assert pickle.loads(pickle.dumps(spec)).names == spec.clone().names == spec.empty().names


def test_values_have_the_class_of_their_spec():
    spec = make_composite_from_td(TensorDict(pose=Pose(place=torch.ones(2), label="up")))
    assert spec["pose"].data_cls is Pose
    assert spec.data_cls is None
    for variant in (spec.expand(3), torch.stack([spec, spec]), pickle.loads(pickle.dumps(spec))):
        assert isinstance(variant.rand()["pose"], Pose)
    assert spec.zero()["pose"].label == "up"
    with pytest.raises(TypeError, match="container class"):
        Composite(data_cls=dict)


def test_the_batch_size_may_vary():
    spec = Composite(
        word=NonTensor((-1,), example_data="a"), pair=MultiCategorical([2, 3], (-1, 2)), shape=(-1,)
    )
    assert spec.zero().shape == (1,)
    assert spec.clone() == spec
    assert spec.expand(4, -1)["word"].shape == torch.stack([spec] * 4).shape == (4, -1)
    assert spec.is_in(TensorDict(word=["a", "b"], pair=[[0, 2], [1, 0]], batch_size=[2]))
    with pytest.raises(ValueError, match="last size"):
        MultiCategorical([2], (-1,))


def test_project_replaces_entries_and_leaves_tensors_alone():
    spec = Composite(n={"a": Bounded(0, 1, 2)})
    outside = torch.tensor([-1.0, 5.0])
    data = TensorDict(n={"a": outside}, other=torch.ones(1))
    assert spec.project(data) is data
    assert data["n", "a"].tolist() == [0, 1]
    assert "other" in data
    assert outside.tolist() == [-1, 5]
    assert spec.project(data.lock_()) is data


def test_one_level_can_be_locked():
    spec = Composite(n={"a": Unbounded()}).lock_(recurse=False)
    spec["n", "b"] = Unbounded()
    with pytest.raises(RuntimeError, match="locked"):
        spec["b"] = Unbounded()
    assert spec.lock_().unlock_(recurse=False)["n"].locked


def test_a_cleared_device_lets_entries_stay_where_they_are():
    spec = Composite(n={"a": Unbounded()}, device="cpu").clear_device_()
    spec["n", "b"] = Unbounded(device="meta")
    assert spec.device is spec["n"].device is None
    assert spec["n", "b"].device.type == "meta"


def test_an_attribute_is_not_set_through_its_name():
    spec = Composite(shape=())
    with pytest.raises(AttributeError, match="shape"):
        spec["shape"] = (3,)
    with pytest.raises(RuntimeError, match="only keys"):
        spec[0] = Unbounded(3)
    spec["shape"] = Unbounded(3)
    assert spec.shape == ()
    assert spec.zero()["shape"].shape == (3,)


def test_keys_in_any_spelling():
    keys = Composite(a={"b": {"c": Unbounded()}}).keys(True)
    assert all(key in keys for key in [("a",), ("a", ("b", ("c",)))])
    assert ("a", "c") not in keys


def test_separates_and_updates():
    spec = Composite(a=Unbounded(2), n={"b": Unbounded(1)})
    taken = spec.separates(("n", "b"), "absent")
    assert list(taken.keys(True, True)) == [("n", "b")]
    assert list(spec.keys(True, True)) == ["a"]
    assert spec.separates("absent") is None
    data = TensorDict(kept=torch.ones(1))
    assert spec.ones_update(data) is data
    assert data["a"].tolist() == [1, 1]
    assert "kept" in data


def test_examples_tell_specs_apart():
    assert NonTensor(example_data="a") == NonTensor(example_data="a") != NonTensor(example_data="b")


def test_more_shape_operations_move_the_bounds():
    spec = numbered(0, (2, 3))
    picks = torch.tensor([2, 0])
    assert torch.equal(torch.index_select(spec, 1, picks).low, spec.low.index_select(1, picks))
    assert spec.flatten(0, 1) == numbered(0, (6,))
    assert spec.flatten().unflatten(0, (2, 3)) == spec
    for change in (lambda s: s.unbind(-1), lambda s: s.index_select(1, picks), torch.flatten):
        with pytest.raises(ValueError, match="cannot change"):
            change(OneHot(3, (2, 3)))
    with pytest.raises(IndexError):
        spec.index_select(0, picks)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_unlike_rows_with_a_batch_of_their_own(dim):
    rows = unlike_rows()
    spec = torch.stack(rows, dim)
    assert spec.dim == dim
    assert len(spec) == spec.shape[0]
    assert list(spec.keys()) == ["a"]
    assert list(spec.unbind(dim)) == rows
    sample = spec.rand((4,))
    assert spec.is_in(sample)
    for row, part in zip(rows, sample[0].unbind(dim), strict=True):
        assert (part == row.rand()).all()


def test_a_stack_is_indexed_in_any_dimension_that_its_rows_share():
    rows = unlike_rows()
    spec = torch.stack(rows)
    assert spec[:, 1, [2, 0]] == torch.stack([row[1, [2, 0]] for row in rows])
    assert torch.stack([spec, spec])[1, :, 0] == spec[:, 0]
    assert spec["a"].unsqueeze(-1).shape == (2, 2, 3, -1, 1)
    assert spec["a"].unsqueeze(-1).squeeze(-1) == spec["a"]


def test_consolidating_gives_all_rows_the_same_keys():
    team = Composite(radio=Bounded(0, 1, (3, 4)), vote=Categorical(2, (3,)), shape=(3,))
    spec = torch.stack([Composite(team=team, x=Unbounded(2)), Composite(x=Unbounded(2))])
    assert contains_lazy_spec(spec)
    assert not contains_lazy_spec(team)
    whole = consolidate_spec(spec)
    assert check_no_exclusive_keys(whole)
    assert not check_no_exclusive_keys(spec)
    assert whole[0] == spec[0]
    assert whole.zero()[1]["team", "radio"].shape == (3, 0)
    assert whole.expand(5, 2).rand()[4, 1]["team", "vote"].shape == (3,)
