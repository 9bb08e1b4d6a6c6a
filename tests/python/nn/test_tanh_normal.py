"""TanhNormal, against closed forms in double precision and against integration."""

import math

import numpy as np
import pytest
import torch
from torch import distributions

from support.dispatch import Recording
from support.switches import direct_route
from tensorgrove.nn import TanhNormal

BOUNDS = {
    "default": {},
    "numbers": {"low": 0, "high": 0.3},
    "tensors": {"low": torch.tensor([-0.4, 0.1, 10.0]), "high": torch.tensor([0.4, 0.7, 11.0])},
    "mixed": {"low": -2.0, "high": np.array([0.1, 1, 300], dtype=np.float32)},
}
with_bounds = pytest.mark.parametrize("bounds", BOUNDS.values(), ids=BOUNDS)


pytestmark = pytest.mark.usefixtures("validating")


def reference(loc, scale, low=-1.0, high=1.0):
    """torch's own, in double precision, on the bounds as float32 has them."""
    low, high = (torch.as_tensor(it, dtype=torch.float32).double() for it in (low, high))
    stretch = distributions.AffineTransform((low + high) / 2, (high - low) / 2)
    steps = [distributions.TanhTransform(cache_size=1), stretch.with_cache()]
    normal = distributions.Normal(loc.double(), scale.double())
    return distributions.TransformedDistribution(normal, steps)


@with_bounds
def test_samples_and_densities(bounds):
    loc, scale = torch.randn(200, 3), torch.rand(200, 3) + 0.1
    dist, exact = TanhNormal(loc, scale, **bounds), reference(loc, scale, **bounds)
    noise = torch.randn(200, 3, generator=torch.Generator().set_state(torch.get_rng_state()))
    sample, squash = dist.sample(), distributions.ComposeTransform(exact.transforms)
    assert sample.double().allclose(squash((loc + noise * scale).double()), atol=3e-5)
    assert dist.deterministic_sample.double().allclose(squash(loc.double()), atol=3e-5)
    assert (
        dist.log_prob(sample).double().allclose(exact.log_prob(sample.double()).sum(-1), atol=1e-4)
    )


def test_the_density_is_accurate_close_to_the_bounds():
    values = 1 - torch.logspace(-5.8, -1, 20)
    values, loc, scale = torch.cat([values, -values]), torch.tensor(3.0), torch.tensor(2.0)
    found = TanhNormal(loc, scale).log_prob(values)
    assert found.double().allclose(reference(loc, scale).log_prob(values.double()), atol=1e-5)


@pytest.mark.parametrize(("loc", "scale"), [(0.3, 0.5), (7.0, 1.0), (-20.0, 0.1), (1.0, 30.0)])
def test_the_density_and_the_tails_add_up_to_one(loc, scale):
    dist = TanhNormal(loc, scale, low=-3.0, high=3.0)
    edge = math.atanh(1 - 1e-6)
    grid = 3 * torch.linspace(-edge + 1e-7, edge - 1e-7, 20001, dtype=torch.float64).tanh()
    inside = torch.trapezoid(dist.log_prob(grid).exp(), grid).item()
    tails = 3e-6 * dist.log_prob(torch.tensor([-3.0, 3.0])).exp()
    assert inside + tails.sum().item() == pytest.approx(1, abs=1e-4)
    counted = (dist.sample((20000,)).abs() >= 3 - 3e-6).float().mean()
    assert tails.sum().item() == pytest.approx(counted.item(), abs=0.02)


@pytest.mark.parametrize("scale", [1e-4, 0.1, 5.0])
def test_a_value_on_a_bound_has_the_mass_of_its_tail(scale):
    loc = torch.tensor([-50.0, 0.0, 7.0, 8.0, 50.0], requires_grad=True)
    found = TanhNormal(loc, scale, event_dims=0).log_prob(torch.ones(5))
    z = (loc.double() - math.atanh(1 - 1e-6)) / scale
    assert found.double().allclose(torch.special.log_ndtr(z) - math.log(1e-6), atol=1e-4)
    slope = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2)) / scale
    gradient = torch.autograd.grad(found.sum(), loc)[0]
    assert gradient.double().allclose(slope, rtol=1e-4, atol=1e-5 / scale)


@with_bounds
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_stored_action_has_a_ratio_of_one(bounds, dtype):
    loc = (torch.randn(300, 3) * 8).to(dtype).requires_grad_()
    scale = (10 ** torch.empty(300, 3).uniform_(-3, 1)).to(dtype).requires_grad_()
    for has_gradient in (False, True):
        with torch.set_grad_enabled(has_gradient):
            action, stored = TanhNormal(loc, scale, **bounds).rsample_and_log_prob()
        again = TanhNormal(loc, scale, **bounds).log_prob(action.detach())
        assert stored.isfinite().all()
        assert again.equal(stored)
    if dtype is not torch.float16:  # which cannot hold such gradients
        assert all(it.isfinite().all() for it in torch.autograd.grad(again.sum(), (loc, scale)))


@with_bounds
def test_pathwise_gradients_survive_saturation(bounds):
    loc = torch.tensor([[0.2, -1.0, 3.0], [7.0, 30.0, -30.0]], requires_grad=True)
    scale = torch.full((2, 3), 0.3, requires_grad=True)
    action, log_prob = TanhNormal(loc, scale, **bounds).rsample_and_log_prob()
    torch.manual_seed(0)
    normal, exact = (loc + torch.randn(2, 3) * scale).double(), reference(loc, scale, **bounds)
    # The transforms remember the value before tanh.
    value = distributions.ComposeTransform(exact.transforms)(normal)
    for ours, theirs in ((action, value), (log_prob, exact.log_prob(value))):
        pair = [
            torch.autograd.grad(it.sum(), (loc, scale), retain_graph=True) for it in (ours, theirs)
        ]
        torch.testing.assert_close(*pair, atol=1e-4, rtol=1e-4)


def test_gradients_agree_with_finite_differences():
    def log_prob(loc, scale, value):
        return TanhNormal(loc, scale, low=-1.0, high=2.0).log_prob(torch.cat([value, ends]))

    ends = torch.tensor([-1.0, 2.0], dtype=torch.float64)
    given = [[0.0, 1.0, -17.0, 18.0], [0.5, 1.0, 2.0, 0.7], [0.5, 1.9]]
    inputs = [torch.tensor(it, dtype=torch.float64, requires_grad=True) for it in given]
    assert torch.autograd.gradcheck(log_prob, inputs)


@with_bounds
def test_both_routes_give_the_same_bits(bounds):
    loc, scale, results = torch.randn(50, 3), torch.rand(50, 3) + 0.1, []
    for direct in (True, False):
        torch.manual_seed(0)
        with direct_route(direct):
            results.append(TanhNormal(loc, scale, **bounds).rsample_and_log_prob())
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_recording_has_the_same_operators_for_all_values():
    seen = []
    for loc in (torch.zeros(3), torch.full((3,), 50.0)):
        with Recording() as recording:
            TanhNormal(loc, 1.0, **BOUNDS["tensors"]).rsample_and_log_prob()
        seen.append(recording.operators)
    assert seen[0] == seen[1]
    assert torch.ops.aten.special_erfcx.default in seen[0]


def test_shapes_and_options():
    loc = torch.zeros(4, 2, 3)
    for event_dims, shape in [(None, (4, 2)), (0, (4, 2, 3)), (2, (4,))]:
        sample, log_prob = TanhNormal(loc, 1.0, event_dims=event_dims).rsample_and_log_prob((5,))
        assert (sample.shape, log_prob.shape) == ((5, 4, 2, 3), (5, *shape))
    wide = TanhNormal(0.0, 1.0, high=torch.ones(3)).expand([2])
    assert (wide.batch_shape, wide.event_shape) == ((2,), (3,))
    assert len(wide.sample().unique()) == 6
    limited = TanhNormal(1000.0, 1.0, upscale=0.5, low=0.0, high=2.0, tanh_loc=True)
    assert limited.median.item() == pytest.approx(1 + math.tanh(0.5))
    score = lambda loc: TanhNormal(loc, 1.0, high=torch.ones(3)).log_prob(torch.ones(3))  # noqa: E731
    assert torch.vmap(score)(loc).allclose(score(loc))


def test_bad_input():
    zero, one = torch.zeros(2), torch.ones(2)
    for low, high in [(1, 1), (0, math.inf), (math.nan, 1), (one, zero), (one * -math.inf, 1)]:
        with pytest.raises(RuntimeError, match="bounds must be finite, and low must be less"):
            TanhNormal(zero, one, low=low, high=high)
    for name, parameters in [("loc", (zero / 0, one)), ("scale", (zero, zero))]:
        with pytest.raises(ValueError, match=f"parameter {name}"):
            TanhNormal(*parameters)
    with pytest.raises(ValueError, match="within the support"):
        TanhNormal(zero, one).log_prob(one * 1.01)
    distributions.Distribution.set_default_validate_args(False)
    with pytest.raises(RuntimeError, match="bounds must be finite"):
        TanhNormal(zero, one, low=one, high=zero)
    with pytest.raises(ValueError, match=r"event_dims is 2.*\[2\]"):
        TanhNormal(zero, one, event_dims=2)
