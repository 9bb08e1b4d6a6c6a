"""Probabilistic modules and distributions."""

import math

import pytest
import torch
from torch.distributions import Categorical, Normal

from tensorgrove import TensorDict, nn
from tensorgrove.nn import ProbabilisticTensorDictModule as Sampler
from tensorgrove.nn import ProbabilisticTensorDictSequential as Sequence
from tensorgrove.nn.distributions import Delta


def data():
    return TensorDict(loc=torch.arange(3.0), scale=torch.ones(3), batch_size=[3])


def normal(loc="loc", out="a", **options):
    return Sampler({"loc": loc, "scale": "scale"}, out, distribution_class=Normal, **options)


def test_interaction_types():
    module = normal(return_log_prob=True, num_samples=2)
    assert module(data())["a"].tolist() == [[0, 1, 2]] * 2
    with nn.set_interaction_type("random"):
        out = module(data())
    assert out["a_log_prob"].equal(Normal(data()["loc"], 1.0).log_prob(out["a"]))
    assert not out["a"][0].equal(out["a"][1])
    with nn.set_interaction_type("median"), pytest.raises(NotImplementedError, match="no median"):
        module(data())


def test_gradients_equal_those_of_the_distribution():
    loc = torch.zeros(3, requires_grad=True)
    torch.manual_seed(0)
    ours = normal(default_interaction_type="random")(data().set("loc", loc))["a"]
    torch.manual_seed(0)
    plain = Normal(loc, 1.0).rsample()
    assert torch.equal(*(torch.autograd.grad(it.square().sum(), loc)[0] for it in (ours, plain)))


def test_bad_input():
    with pytest.raises(
        KeyError, match=r"ProbabilisticTensorDictModule.* lacks the inputs \['mu'\]"
    ):
        normal("mu")(data())
    with pytest.raises(ValueError, match="would overwrite"):
        normal(return_log_prob=True, log_prob_key=("a", "score"))
    with pytest.raises(TypeError, match="last module must be probabilistic"):
        Sequence(normal(), lambda td: td, return_composite=False)


def test_generators_leave_the_global_one_alone():
    state = torch.get_rng_state()
    own = normal(default_interaction_type="random", generator=5)
    by_key = normal(default_interaction_type="random", generator="seed")
    td = by_key(data().set_non_tensor("seed", 5))
    first = td["a"]
    assert own(data())["a"].equal(first)
    assert not own(data())["a"].equal(first)
    assert not by_key(td)["a"].equal(first)
    assert torch.get_rng_state().equal(state)


def test_a_chain_is_scored_on_its_own_samples():
    options = {"default_interaction_type": "random", "return_log_prob": True}
    chain = Sequence(normal(**options), normal("a", "b", log_prob_key="score", **options))
    td = chain(data())
    assert (chain.log_prob(td) == td.select("a_log_prob", "score")).all()
    assert list(chain.get_dist(data())) == ["a", "b"]


def test_a_sample_that_an_earlier_module_wrote_is_only_scored():
    shift = nn.TensorDictModule(lambda loc: loc + 1, "loc", "a")
    td = Sequence(shift, normal(return_log_prob=True))(data())
    assert td["a"].tolist() == [1, 2, 3]
    assert td["a_log_prob"].equal(Normal(0.0, 1.0).log_prob(torch.ones(3)))


def test_composite_parts_add_up():
    params = TensorDict(move=data(), n={"pick": {"logits": torch.randn(3, 2, 4)}}, batch_size=[3])
    kinds = {"move": Normal, ("n", "pick"): Categorical}
    dist = nn.CompositeDistribution(params, kinds, name_map={"move": "go"})
    sample, parts = dist.sample_and_log_prob((5,))
    assert (parts == dist.log_prob(sample)).all()
    with nn.set_composite_lp_aggregate():
        summed = dist.log_prob(sample)
    assert summed.equal(parts["go_log_prob"] + parts["n", "pick_log_prob"].sum(-1))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (2, 5), (-math.inf, 1), (15, 17), (-17, -15)])
def test_truncated_normal_agrees_with_integration(low, high):
    loc = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    dist = nn.TruncatedNormal(loc, 2.0, low, high)
    grid = torch.linspace(max(low, -20), high, 20001, dtype=torch.float64)
    log_density = dist.log_prob(grid)
    found = [1 + 0 * loc, dist.mean, dist.variance, dist.entropy()]
    for value, term in zip(found, [1, grid, (grid - dist.mean) ** 2, -log_density], strict=True):
        assert value.isclose(torch.trapezoid(term * log_density.exp(), grid))
    levels = torch.tensor([0.1, 0.7], dtype=torch.float64)
    assert dist.cdf(dist.icdf(levels)).allclose(levels)
    assert torch.autograd.grad(dist.rsample((9,)).sum(), loc)[0] > 0


def test_point_masses_and_one_hot_vectors():
    point = Delta(torch.ones(2, 3, 4), batch_shape=[2], event_shape=[3, 4])
    values = torch.stack([torch.ones(3, 4), torch.zeros(3, 4)])
    assert point.log_prob(values).tolist() == [math.inf, -math.inf]
    logits = torch.tensor([-99.0, 99.0, 0.0], requires_grad=True)
    dist = nn.OneHotCategorical(logits)
    for value in (dist.mode, dist.sample(), dist.rsample(), nn.rand_one_hot(logits)):
        assert value.tolist() == [0, 1, 0]
    assert dist.rsample().requires_grad


def test_independent_normal_is_a_diagonal_multivariate_one():
    loc, scale, value = torch.arange(6.0).view(2, 3), torch.tensor([0.5, 1, 2]), torch.ones(3)
    dist = nn.IndependentNormal(loc, scale).expand([4, 2])
    joint = torch.distributions.MultivariateNormal(loc, scale_tril=scale.diag()).expand([4, 2])
    torch.testing.assert_close(dist.log_prob(value), joint.log_prob(value))
    torch.testing.assert_close(dist.entropy(), joint.entropy())
    assert nn.IndependentNormal(loc, scale).deterministic_sample.equal(loc)
    assert nn.IndependentNormal(loc, 1.0, event_dim=2).event_shape == (2, 3)


def test_scales():
    assert nn.mappings("biased_softplus_200")(torch.zeros(())).item() == pytest.approx(200)
    assert nn.AddStateIndependentNormalScale(2)(torch.zeros(3, 2))[1].equal(torch.ones(3, 2))
    with pytest.raises(ValueError, match="even size"):
        nn.NormalParamExtractor()(torch.zeros(3))
