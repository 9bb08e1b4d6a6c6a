"""VecNorm and VecNormV2 against a reference that keeps every sample."""

import copy
import math

import numpy as np
import pytest
import torch

from support.transforms import OBS, World, assert_same, play
from tensorgrove import TensorDict, envs
from tensorgrove.envs import EnvCreator, TransformedEnv, VecNorm, VecNormV2

FORMS = {
    "sums": lambda keys, **options: VecNorm(keys, **options),
    "pooled": lambda keys, **options: VecNormV2(keys, reduce_batch_dims=True, **options),
    "rows": lambda keys, **options: VecNormV2(keys, **options),
    "data": lambda keys, **options: VecNormV2(keys, stateful=False, **options),
}
STATEFUL = ["sums", "pooled", "rows"]


def moments_of(updates, decay, form):
    """The mean and variance of one element, in two passes. Each update is a list of samples."""
    values, weights = [], []
    for update in updates:
        finite = [value for value in update if math.isfinite(value)]
        if not finite:
            continue
        count = len(finite)
        ages = 1 if form == "sums" else count
        each = 1 if form == "sums" else sum(decay**age for age in range(count)) / count
        values += finite
        weights = [weight * decay**ages for weight in weights] + [each] * count
    if not values:
        return 0.0, 1.0
    mean = np.average(np.array(values) - values[0], weights=weights) + values[0]
    return mean, np.average((np.array(values) - mean) ** 2, weights=weights)


def reference(series, decay, form):
    """The last of `series`, which has the shape [steps, rows, size], normalised."""
    series = series.double()
    result = torch.empty_like(series[-1])
    for row, column in np.ndindex(*result.shape):
        own = series[:, :, column] if form in ("sums", "pooled") else series[:, [row], column]
        mean, variance = moments_of(own.tolist(), decay, form)
        least = 1e-4 if form == "sums" else 1e-8
        result[row, column] = (series[-1, row, column] - mean) / math.sqrt(max(variance, least))
    return result


def feed(norm, series):
    data = TensorDict(batch_size=series.shape[1:2])
    for value in series:
        data = norm._step(data, TensorDict(x=value, batch_size=data.batch_size))
    return data["x"]


def noise(mean=0.0, spread=3.0, steps=60):
    generator = torch.Generator(torch.get_default_device()).manual_seed(0)
    return mean + spread * torch.randn(steps, 3, 2, dtype=torch.float64, generator=generator)


def assert_near(actual, expected, tolerance):
    torch.testing.assert_close(
        actual.double(), expected.double(), atol=tolerance, rtol=tolerance, equal_nan=True
    )


@pytest.mark.parametrize("decay", [0.8, 0.9999, 1.0])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "mean", "spread", "tolerance"),
    [
        (torch.float64, 1e9, 3, 1e-6),
        (torch.float32, 1e4, 3, 2e-3),
        (torch.float16, 2e4, 900, 2e-3),
        (torch.bfloat16, 100, 9, 1e-2),
        (torch.uint16, 5e4, 99, 1e-3),
        (torch.uint8, 200, 9, 1e-4),
    ],
    ids=str,
)
def test_values_agree_with_the_reference(form, decay, dtype, mean, spread, tolerance):
    series = noise(mean, spread).to(dtype)
    for steps in (1, 2, 60):
        result = feed(FORMS[form](["x"], decay=decay), series[:steps])
        assert result.dtype == (dtype if dtype.is_floating_point else torch.float32)
        assert_near(result, reference(series[:steps], decay, form), tolerance)


@pytest.mark.parametrize("form", STATEFUL)
def test_large_integers_do_not_pass_through_float32(form):
    series = noise(2.0**40).long()
    assert_near(feed(FORMS[form](["x"], decay=0.9), series), reference(series, 0.9, form), 1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_not_finite_passes_and_does_not_count(form, bad):
    series = noise(100)
    series[0, :, 0] = series[7, 1] = series[-1, 2, 1] = bad
    result = feed(FORMS[form](["x"], decay=0.9), series)
    assert result.isfinite().sum() == 5
    assert_near(result, reference(series, 0.9, form), 1e-9)


@pytest.mark.parametrize("form", STATEFUL)
def test_narrowing_the_module_leaves_the_statistics(form):
    norm, series = FORMS[form](["x"], decay=0.9), noise(1e6)
    feed(norm, series[:30])
    assert_near(feed(norm.half(), series[30:]), reference(series, 0.9, form), 1e-6)


@pytest.mark.parametrize("form", STATEFUL)
@pytest.mark.parametrize("begin", ["run", "copy", "load"])
def test_statistics_from_inference_mode_go_on_outside_it(form, begin):
    norm, series = FORMS[form](["x"], decay=0.9), noise()
    with torch.inference_mode():
        feed(norm, series[:30])
        if begin == "copy":
            norm = copy.deepcopy(norm)
        elif begin == "load":
            norm.load_state_dict(norm.state_dict())
    later = series[30:].clone().requires_grad_()
    result = feed(norm, later)
    result.sum().backward()
    assert later.grad[-1].ne(0).all()
    assert_near(result.detach(), reference(series, 0.9, form), 1e-9)


def plain_statistics(series, decay, form):
    """Sums, or averages that start at zero, of the values and of their squares."""
    if form == "sums":
        weights = decay ** torch.arange(len(series) - 1, -1, -1).double().view(-1, 1, 1)
        parts = (series * weights).sum((0, 1)), (series**2 * weights).sum((0, 1))
        return {"x_sum": parts[0], "x_ssq": parts[1], "x_count": 3 * weights.sum().view(1)}
    rows = 3 if form == "pooled" else 1
    first = second = 0
    for value in series:
        pair = (value.mean(0), (value**2).mean(0)) if form == "pooled" else (value, value**2)
        first, second = (
            decay**rows * old + (1 - decay**rows) * new
            for old, new in zip((first, second), pair, strict=True)
        )
    count = torch.full(() if form == "pooled" else (3,), rows * len(series))
    return {"loc": {"x": first}, "var": {"x": second}, "count": {"x": count}}


@pytest.mark.parametrize("form", STATEFUL)
@pytest.mark.parametrize("route", ["state dict", "pickle", "shared", "loaded into shared"])
def test_plain_sums_and_averages_go_on(form, route):
    series = noise(100)
    plain = TensorDict(plain_statistics(series[:30], 0.99, form))
    if "shared" in route:
        plain.share_memory_()
        options = {"shared_td" if form == "sums" else "shared_data": plain}
        norm = FORMS[form](["x"], decay=0.99, **options)
    else:
        norm = FORMS[form](["x"], decay=0.99)
    if route == "state dict":
        norm.load_state_dict({"_extra_state": plain.to_dict()})
    elif route == "pickle":
        norm.__setstate__({**norm.__getstate__(), "_state": plain})
    elif route == "loaded into shared":
        state = norm.frozen_copy().state_dict()
        plain.zero_()
        norm.load_state_dict(state)
    assert_near(feed(norm, series[30:]), reference(series, 0.99, form), 1e-5)
    if "shared" in route:
        assert_same(plain, TensorDict(plain_statistics(series, 0.99, form)))
    else:
        assert "variance" in norm.get_extra_state()


def test_sums_that_overflowed_start_anew():
    series = noise()
    plain = plain_statistics(series, 0.9, "sums")
    plain["x_ssq"][1] = math.inf
    norm = VecNorm(["x"], decay=0.9)
    norm.load_state_dict({"_extra_state": plain})
    result = feed(norm, series[:5])
    assert_near(result[:, 0], reference(torch.cat([series, series[:5]]), 0.9, "sums")[:, 0], 1e-5)
    assert_near(result[:, 1], reference(series[:5], 0.9, "sums")[:, 1], 1e-9)


@pytest.mark.parametrize("shares", [False, True])
def test_a_creator_loads_plain_sums(shares):
    creator = EnvCreator(lambda: TransformedEnv(World(), VecNorm(OBS)), share_memory=shares)
    earlier = creator()
    sums = {"sum": torch.full((3,), 8.0), "ssq": torch.full((3,), 50.0), "count": torch.tensor([2])}
    creator.load_state_dict({"_extra_state": {f"observation_{k}": v for k, v in sums.items()}})
    for env in (creator(), earlier)[: 1 + shares]:
        assert env.transform.loc["observation"].tolist() == [4] * 3
        assert env.transform.scale["observation"].tolist() == [3] * 3


def test_statistics_of_other_keys_are_refused():
    other = VecNorm(["x"])
    feed(other, noise())
    with pytest.raises(KeyError, match="observation"):
        VecNorm(OBS).load_state_dict(other.state_dict())


def test_an_entry_that_does_not_fit_leaves_all_statistics():
    norm = VecNorm(["a", "b"])
    norm(TensorDict(a=torch.ones(2), b=torch.ones(2)))
    with pytest.raises(RuntimeError, match=r'"b".*\[2\].*\[1\]'):
        norm(TensorDict(a=torch.zeros(2), b=torch.ones(1)))
    assert norm.loc["a"].tolist() == [1, 1]


def trained(lengths):
    env = TransformedEnv(World(lengths), VecNormV2(OBS))
    play(env)
    return env.transform


@pytest.mark.parametrize("lengths", [4, [4], [4, 4]], ids=str)
def test_frozen_statistics_of_rows_refuse_another_batch(lengths):
    norm = trained([3, 4, 5])
    for frozen in (norm.frozen_copy(), norm.to_observation_norm()):
        with pytest.raises(RuntimeError, match="observation"):
            TransformedEnv(World(lengths), frozen).reset()


def test_frozen_statistics_of_rows_do_not_line_up_with_time():
    frozen, rollout = trained([3, 4, 5]).frozen_copy(), play(World([3, 4, 5]), 3)
    for method in (frozen, frozen.denorm):
        with pytest.raises(RuntimeError, match="apply_to_rollout"):
            method(rollout)


def test_frozen_statistics_of_one_row_suit_any_batch():
    frozen = trained([4]).frozen_copy()
    single, batch = (TransformedEnv(World(lengths), frozen.clone()) for lengths in (4, [4, 4]))
    assert single.reset()["observation"].shape == (3,)
    single.set_seed(0)
    batch.set_seed(0)
    assert_same(play(batch)[0], play(single))


def test_measured_statistics_suit_a_wide_spread_and_outlive_inference_mode():
    stretch, norm = envs.ObservationNorm(0.0, 1e8, OBS), envs.ObservationNorm(in_keys=OBS)
    env = TransformedEnv(World(), envs.Compose(stretch, norm))
    with torch.inference_mode():
        norm.init_stats(200)
    norm.load_state_dict(norm.state_dict())
    assert play(env, 200)["observation"].std().item() == pytest.approx(1, abs=0.2)
