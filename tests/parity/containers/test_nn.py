"""`tensordict.nn`: its names are here, and the same programs give the same results."""

import importlib
import inspect
import random

import pytest
import tensordict
import tensordict.nn
import torch
from torch import distributions

import tensorgrove
import tensorgrove.nn
from support.plain import leaves_of
from tensorgrove.compat._modules import SOURCES, contents

DEPRECATED = {"device", "get_source", "is_functional"}
# What every container lacks is listed in test_names.py.
LISTED = set(dir(tensordict.TensorDict)) - set(dir(tensorgrove.TensorDict))


@pytest.mark.parametrize("path", [path for path in SOURCES if path.startswith("tensordict.nn")])
def test_names_and_arguments(path):
    theirs, ours = importlib.import_module(path), contents(path)
    for name in set(theirs.__all__):
        original = getattr(theirs, name)
        if inspect.ismodule(original):
            assert f"{path}.{name}" in SOURCES
            continue
        members = {member for member in dir(original) if not member.startswith("_")}
        assert members - DEPRECATED - LISTED <= set(dir(ours[name])), name
        if name not in ("InteractionType", "dispatch"):
            arguments = [list(inspect.signature(it).parameters) for it in (original, ours[name])]
            assert arguments[0] == arguments[1], name


def assert_same(program):
    results = []
    for library in (tensordict, tensorgrove):
        torch.manual_seed(0)
        results.append(program(library, library.nn))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_random_sequences(seed):
    def outcome(library):
        rng, nn, names = random.Random(seed), library.nn, [*"abcde", ("n", "f")]

        def step():
            reads, writes = rng.sample(names, 2), rng.sample(names, 2)
            return nn.TensorDictModule(lambda x, y: (x + y, 2 * x - y), reads, writes)

        model = nn.TensorDictSequential(
            step(),
            nn.TensorDictSequential(step(), step()),
            step(),
            inplace=rng.choice([None, True, False, "empty"]),
        )
        model = model.select_subsequence(out_keys=rng.sample(model.out_keys, 2))
        if rng.random() < 0.5:
            model.select_out_keys(rng.choice(model.out_keys))
        td = library.TensorDict({key: 10**i for i, key in enumerate(model.in_keys)})
        out = model(td)
        return model.in_keys, model.out_keys, out is td, leaves_of(out), leaves_of(td)

    assert outcome(tensorgrove) == outcome(tensordict)


@pytest.mark.parametrize("aggregate", [False, True])
@pytest.mark.parametrize("interaction", ["random", "mode", "deterministic"])
def test_composite_policies(interaction, aggregate):
    def program(library, nn):
        kinds = {"go": distributions.Normal, ("n", "pick"): nn.OneHotCategorical}
        outputs = [("p", "go", "loc"), ("p", "go", "scale"), ("p", "n", "pick", "logits")]
        with nn.set_composite_lp_aggregate(aggregate), nn.set_interaction_type(interaction):
            policy = nn.ProbabilisticTensorDictSequential(
                nn.TensorDictModule(nn.NormalParamExtractor(), ["x", "x"], outputs),
                nn.ProbabilisticTensorDictModule(
                    {"params": "p"},
                    distribution_class=nn.CompositeDistribution,
                    distribution_kwargs={"distribution_map": kinds},
                    return_log_prob=True,
                ),
            )
            td = policy(library.TensorDict(x=torch.randn(5, 4), batch_size=[5]))
            scores = [policy.log_prob(td), policy.get_dist(td).entropy()]
        return [leaves_of(td), *(scores if aggregate else map(leaves_of, scores))]

    assert_same(program)


def test_distributions_and_mappings():
    def program(library, nn):
        x = torch.randn(6)
        dist = nn.TruncatedNormal(x, 1.5, -1.0, 2.0)
        sample = dist.rsample((3,))
        names = ("softplus", "exp", "expln", "relu", "none", "biased_softplus_2_0.5")
        return [
            *(sample, dist.log_prob(sample), dist.cdf(sample), dist.mean, dist.variance),
            *(dist.entropy(), nn.rand_one_hot(x), nn.OneHotCategorical(x).rsample((4,))),
            *(nn.mappings(name)(x) for name in names),
        ]

    assert_same(program)
