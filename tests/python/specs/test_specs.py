import copy
import io
import math
import pickle
import re

import numpy as np
import pytest
import torch

from tensorgrove import TensorDict
from tensorgrove.envs import (
    Binary,
    Bounded,
    BoundedContinuous,
    BoundedDiscrete,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    Unbounded,
    UnboundedDiscrete,
)

T, F = True, False

SPECS = {
    "bounded": lambda: Bounded([-1.0, 0.0], 2.0),
    "half": lambda: Bounded(0, 1, (2,), dtype=torch.float16),
    "half open": lambda: Bounded([2, -math.inf, -math.inf], [math.inf, 3, math.inf]),
    "widest": lambda: Bounded(-3e38, 3e38, (2,)),
    "pixels": lambda: Bounded(0, 255, (2,), dtype=torch.uint8),
    "wide unsigned": lambda: Bounded(1, 60_000, (2,), dtype=torch.uint16),
    "huge integers": lambda: Bounded(2**62, 2**62 + 3, (2,), dtype=torch.int64),
    "open integers": lambda: Bounded(-math.inf, math.inf, (2,), dtype=torch.int64),
    "unbounded": lambda: Unbounded((2, 1), dtype=torch.float64),
    "unbounded integers": lambda: Unbounded(2, dtype=torch.int8),
    "categorical": lambda: Categorical(5),
    "flag": lambda: Categorical(2, (1,), dtype=torch.bool),
    "masked": lambda: Categorical(3, (2,), mask=torch.tensor([[T, F, F], [F, T, T]])),
    "one-hot": lambda: OneHot(3, (2, 3)),
    "masked one-hot": lambda: OneHot(3, dtype=torch.int64, mask=torch.tensor([F, T, T])),
    "multi": lambda: MultiCategorical([[2, 3], [4, 9]]),
    "masked multi": lambda: MultiCategorical([2, 3], mask=torch.tensor([F, T, T, F, T])),
    "multi one-hot": lambda: MultiOneHot([2, 3], mask=torch.tensor([T, T, F, F, T])),
    "binary": lambda: Binary(4),
    "text": lambda: NonTensor((), example_data="hello"),
    "composite": lambda: Composite({"a": OneHot(2), ("n", "b"): Bounded(0, 1, 2), "nothing": None}),
}


@pytest.fixture(params=SPECS.values(), ids=SPECS)
def spec(request):
    return request.param()


def same(a, b):
    return bool((a == b).all())


def test_samples_are_in_the_spec_and_survive_projection(spec):
    for lead in ((), (0,), (40, 2)):
        value = spec.rand(lead)
        assert value.shape == spec.zero(lead).shape == (*lead, *spec.shape)
        assert spec.is_in(value)
        assert same(spec.project(value), value)


def test_pickles_name_only_public_modules(spec):
    stacked = torch.stack([Composite(a=spec), Composite(b=spec)])
    data = pickle.dumps([spec, stacked, stacked.keys(), getattr(spec, "space", None)], protocol=2)
    modules = set(re.findall(rb"tensorgrove[\w.]*\n", data))
    assert b"tensorgrove.specs\n" in modules
    assert not [module for module in modules if b"._" in module]


def test_encode_undoes_to_numpy(spec):
    value = spec.rand()
    assert same(spec.encode(spec.to_numpy(value)), value)


def test_projection_brings_any_numbers_into_the_spec(spec):
    noise = (
        TensorDict(value=spec.zero((30,))).apply(lambda x: torch.randn(x.shape) * 300).get("value")
    )
    assert spec.is_in(spec.project(noise))


def test_shape_operations_round_trip(spec):
    batched = spec.expand(3, 2, *spec.shape)
    assert batched.shape == (3, 2, *spec.shape)
    assert batched != spec
    assert batched[1, -1] == batched.unbind(1)[0][0] == spec
    assert batched[[0, 2], :].shape == (2, 2, *spec.shape)
    assert batched.reshape(6, *spec.shape)[5] == spec.unsqueeze(0).squeeze(0) == spec
    assert type(batched) is type(spec)


def test_copies_are_equal(spec):
    file = io.BytesIO()
    torch.save(spec, file)
    file.seek(0)
    for twin in (spec.clone(), copy.deepcopy(spec), torch.load(file, weights_only=False)):
        assert twin == spec
        assert twin is not spec
        assert type(twin) is type(spec)


def test_samples_cover_the_range():
    assert Bounded(-1, 1, (), dtype=torch.int8).rand(200).unique().tolist() == [-1, 0, 1]
    assert MultiCategorical([2, 4]).rand(200).amax(0).tolist() == [1, 3]
    assert OneHot(3).rand(200).any(0).all()
    real = Bounded(2, 4, 1).rand(2000)
    assert real.mean() == pytest.approx(3, abs=0.1)
    assert SPECS["half open"]().rand(200).isfinite().all()


def test_is_in_rejects():
    assert not Bounded(0, 1, 2).is_in(torch.tensor([0.5, 1.5]))
    assert not Bounded(0, 1, 2).is_in(torch.tensor([0.5, math.nan]))
    assert not Bounded(0, 1, 2).is_in(torch.zeros(3))
    assert not Unbounded(2).is_in(torch.zeros(2, dtype=torch.float64))
    assert not OneHot(3).is_in(torch.tensor([T, T, F]))
    assert not OneHot(3, dtype=torch.int64).is_in(torch.tensor([2, 0, 0]))
    assert not SPECS["masked"]().is_in(torch.tensor([1, 1]))
    assert not Categorical(3).is_in(torch.tensor(-1))
    assert not Composite(a=Unbounded()).is_in(TensorDict(b=torch.zeros(1)))


def test_projection_finds_the_nearest():
    assert Bounded(-1, 1, 3).project(torch.tensor([-5, 0.5, 5])).tolist() == [-1, 0.5, 1]
    assert MultiCategorical([4, 2, 6]).project(torch.tensor([-3, 5, 2.6])).tolist() == [0, 1, 3]
    assert SPECS["masked one-hot"]().project(torch.tensor([9.0, 1.0, 2.0])).tolist() == [0, 0, 1]


def test_encode():
    assert MultiOneHot([2, 3]).encode(np.array([1, 0])).tolist() == [F, T, T, F, F]
    assert Unbounded(dtype=torch.float64).encode(0.1).tolist() == [0.1]
    encoded = Composite(pick=OneHot(2), note=NonTensor(())).encode({"pick": 1, "note": [1, 2]})
    assert (encoded["pick"].tolist(), encoded["note"]) == ([F, T], [1, 2])


def test_converting_between_encodings_keeps_the_mask():
    positions = SPECS["multi one-hot"]().to_categorical_spec()
    assert positions.rand(50)[:, 1].unique().tolist() == [2]
    assert positions.to_one_hot_spec() == SPECS["multi one-hot"]()


@pytest.mark.parametrize(
    ("low", "high"), [(1, -1), ([0.0, 2.0], 1.0), (torch.tensor([0.0, 2.0], device="cpu"), 1.0)]
)
def test_swapped_bounds_are_refused(low, high):
    with pytest.raises(ValueError, match="low is above high"):
        Bounded(low, high, shape=(2,))


def test_a_pickle_with_swapped_bounds_opens():
    box = Bounded(0, 1, 2)
    box.space.low = 2
    assert pickle.loads(pickle.dumps(box)) == box


def test_bounds_and_masks_can_change():
    box, choice = Bounded(0, 1, 2), Categorical(3)
    box.space.high = 0
    choice.update_mask(torch.tensor([F, F, T]))
    assert (box.rand().tolist(), choice.rand().item()) == ([0, 0], 2)
    choice.update_mask(None)
    assert choice.is_in(torch.tensor(0))


def test_the_class_follows_the_dtype():
    assert type(Bounded(0, 1, 1)) is BoundedContinuous
    assert type(Bounded(0, 1, 1).to(torch.int32)) is BoundedDiscrete
    assert type(Unbounded(dtype=torch.int32)) is UnboundedDiscrete


def test_a_composite_is_a_mapping_that_shares_its_specs():
    leaf = Unbounded((4, 2))
    spec = Composite({("n", "x"): leaf, "m": {"y": Binary(shape=(4, 1))}}, shape=4)
    assert spec["n", "x"] is spec["n"]["x"] is leaf
    assert spec["m"].shape == (4,)
    assert list(spec.keys(True, True)) == [("n", "x"), ("m", "y")]
    assert ("m", "y") in spec.update({"m": {"z": leaf}})
    assert spec.pop(("m", "z")) is leaf
    assert spec.to("meta").zero()["n", "x"].is_meta


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: Bounded(0, 1), RuntimeError, "shape must be given"),
        (lambda: Bounded(torch.zeros(2), 1, (3,)), RuntimeError, r"low has shape \[2\]"),
        (lambda: OneHot(3, (2, 4)), ValueError, "must end in 3"),
        (lambda: Categorical(0), ValueError, "positive"),
        (lambda: Categorical(300, dtype=torch.uint8), ValueError, "uint8 cannot tell 300"),
        (lambda: OneHot(3).encode(3), AssertionError, "outside"),
        (lambda: OneHot(3).expand(2, 4), ValueError, "must end in 3"),
        (lambda: OneHot(3, (2, 3))[..., 0], IndexError, "last dimension"),
        (lambda: Unbounded(2).encode([1, 2, 3]), RuntimeError, r"\[3\] does not fit"),
        (
            lambda: Categorical(2, mask=torch.tensor([F, F])).rand(),
            RuntimeError,
            "allows no option",
        ),
        (lambda: Categorical(2, mask=torch.tensor([T, T, T])), RuntimeError, "does not broadcast"),
        (lambda: Composite(a=Unbounded(2), shape=3), ValueError, r'"a" has shape \[2\]'),
        (lambda: Composite(speed=Unbounded())["sped"], KeyError, 'Did you mean "speed"'),
        (lambda: Composite().lock_().set("a", Unbounded()), RuntimeError, '"a" of a locked'),
        (lambda: Composite(a=3), TypeError, "expected a spec"),
    ],
)
def test_bad_input_is_named(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()
