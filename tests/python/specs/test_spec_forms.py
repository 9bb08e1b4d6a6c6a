"""Assigning the shape and dtype of a leaf spec, and sizes that vary."""

import pickle

import pytest
import torch

from support.envs import Clocks
from tensorgrove import NonTensorData, NonTensorStack
from tensorgrove.envs import Transform, check_env_specs
from tensorgrove.specs import (
    Bounded,
    BoundedContinuous,
    Categorical,
    Choice,
    Composite,
    NonTensor,
    OneHot,
    Stacked,
    Unbounded,
)


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: Bounded(-1, 1, shape),
        Unbounded,
        lambda shape: Categorical(4, shape),
        lambda shape: OneHot(2, shape),
        NonTensor,
    ],
)
def test_a_leaf_takes_another_shape(make):
    spec = make((3, 2))
    spec.shape = (4, 5, 2)
    assert spec == make((4, 5, 2))
    assert spec.rand().shape == (4, 5, 2)
    with pytest.raises(RuntimeError, match="negative"):
        spec.shape = (-2, 2)
    assert spec == make((4, 5, 2))


@pytest.mark.parametrize("change", [lambda x: x[:1], lambda x: x[:, 1:], torch.t, torch.flatten])
def test_the_bounds_can_go_ahead_of_the_shape(change):
    low = torch.arange(6.0).view(2, 3)
    for spec in (Bounded(low, low + 1), Unbounded((2, 3))):
        spec.space.low = change(spec.space.low)
        spec.space.high = change(spec.space.high)
        spec.shape = spec.space.low.shape
        assert spec.rand().shape == change(low).shape
        assert isinstance(spec, Unbounded) or spec == Bounded(change(low), change(low) + 1)


def test_a_bound_that_does_not_fit_is_not_ignored():
    spec = Bounded(0, 1, 2)
    with pytest.raises(RuntimeError, match=r"low has shape \[3\]"):
        spec.low = torch.zeros(3)
    spec.space.low = torch.zeros(3)
    for use in (spec.rand, spec.clone, lambda: spec.is_in(torch.zeros(2))):
        with pytest.raises(RuntimeError, match=r"space.low has shape \[3\]"):
            use()
    spec.low = -1
    assert spec == Bounded(-1, 1, 2)


def test_the_bounds_can_go_ahead_of_the_dtype():
    spec = Bounded(0, 255, 2, dtype=torch.uint8)
    spec.space.high = spec.space.high / 510
    spec.dtype = torch.float32
    assert type(spec) is BoundedContinuous
    assert spec == Bounded(0, 0.5, 2)


def test_a_form_that_cannot_be_changes_nothing():
    box, choice = Bounded([0, 1], 2), Categorical(300)
    with pytest.raises(RuntimeError, match="broadcast"):
        box.shape = (3,)
    with pytest.raises(ValueError, match="300 options"):
        choice.dtype = torch.int8
    with pytest.raises(AttributeError, match="parts"):
        Composite().dtype = torch.int8
    assert box == Bounded([0, 1], 2)
    assert choice == Categorical(300)


def test_what_holds_a_leaf_keeps_the_form_that_it_relies_on():
    specs = Composite(x=Unbounded((2, 3)), shape=[2])
    specs["x"].shape = (2, 4)
    assert specs.zero()["x"].shape == (2, 4)
    with pytest.raises(ValueError, match=r"start with \[2\]"):
        specs["x"].shape = (3, 4)
    held = Clocks(3).action_spec, Stacked(Unbounded(1))._specs[0], Choice([Unbounded(1)]).choices[0]
    for spec in held:
        for name, value in (("shape", (2,)), ("dtype", torch.float64)):
            with pytest.raises(RuntimeError, match="clone"):
                setattr(spec, name, value)
            setattr(spec.clone(), name, value)


def test_a_transform_edits_its_copy_of_the_specs():
    class Twice(Transform):
        def _apply_transform(self, time):
            return time.repeat(2).double()

        def _reset(self, tensordict, tensordict_reset):
            return self._call(tensordict_reset)

        def transform_observation_spec(self, specs):
            specs["time"].shape, specs["time"].dtype = (2,), torch.float64
            return specs

    env = Clocks(9).append_transform(Twice(["time"], ["time"]))
    check_env_specs(env)
    assert env.base_env.observation_spec["time"] == Unbounded(1)


@pytest.mark.parametrize(
    ("change", "shape"),
    [
        (lambda spec: spec[0], (-1, 1)),
        (lambda spec: spec[:, :, 0], (3, -1)),
        (lambda spec: spec[:, 0], (3, 1)),
        (lambda spec: spec.squeeze(), (3, -1)),
        (lambda spec: spec.unsqueeze(2), (3, -1, 1, 1)),
        (lambda spec: spec.unbind(2)[0], (3, -1)),
        (lambda spec: spec.unflatten(2, (1, 1)), (3, -1, 1, 1)),
        (lambda spec: spec.expand(2, -1, -1, 4), (2, 3, -1, 4)),
        (lambda spec: spec.expand(-1, 3, -1, -1), (-1, 3, -1, -1)),
    ],
)
def test_a_size_that_varies_goes_where_its_dimension_does(change, shape):
    lead = (3, -1, 1)
    assert change(Bounded(0, 1, lead)) == Bounded(0, 1, shape)
    specs = change(Composite(a=OneHot(2, (*lead, 2)), b=Unbounded((*lead, -1)), shape=lead))
    assert specs == Composite(a=OneHot(2, (*shape, 2)), b=Unbounded((*shape, -1)), shape=shape)


def test_a_size_that_varies_cannot_be_cut_merged_or_fixed():
    spec = Unbounded((-1, 2))
    assert OneHot(2, (3, -1, 2))[0].shape == (-1, 2)
    for change in (lambda: spec[1:2], spec.flatten):
        with pytest.raises(IndexError, match="varies"):
            change()
    with pytest.raises(ValueError, match="expanded"):
        spec.expand(3, 2)


def test_samples_of_objects_can_be_stacks():
    spec = NonTensor((2, 3), example_data="a", feature_dims=1)
    for each in (spec, spec.clone(), pickle.loads(pickle.dumps(spec))):
        assert each.feature_dims == 1
        assert isinstance(each.zero(), NonTensorStack)
        assert isinstance(each.zero()[0], NonTensorData)
        assert each.rand([4]).shape == (4, 2, 3)
    words = NonTensor(2, example_data="a", batched=True).rand()
    words[0] = NonTensorData("b")
    assert words.tolist() == ["b", "a"]
    assert NonTensor((2, 3)).feature_dims == 2
    with pytest.raises(ValueError, match="not both"):
        NonTensor(batched=True, feature_dims=0)
