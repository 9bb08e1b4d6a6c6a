"""The same returns from TorchRL and from tensorgrove. Run with .peers/torchrl on the path."""

import inspect

import pytest
import tensordict
import torch
from torchrl.objectives import value as their_modules
from torchrl.objectives.value import functional as their_functions

import tensorgrove
import tensorgrove.nn
from support.returns import entries, transitions
from tensorgrove import data

FUNCTIONS = [name for name in data.__all__ if hasattr(their_functions, name) and name.islower()]
LAMBDA = {"lmbda": 0.8}


def parameters(function):
    return [
        (it.name, it.kind, it.default) for it in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("shape", "time_dim"), [((30, 1), -2), ((2, 15, 3), -2), ((15, 3, 1), 0)])
def test_functions(name, shape, time_dim):
    ours, theirs = getattr(data, name), getattr(their_functions, name)
    assert parameters(ours) == parameters(theirs)
    given = {"gamma": 0.9, **LAMBDA, **transitions(*shape), "time_dim": time_dim}
    given = {key: it for key, it in given.items() if key in inspect.signature(ours).parameters}
    torch.testing.assert_close(ours(**given), theirs(**given))


def test_gae_has_the_bits_of_torchrls_loop():
    results = [
        side.generalized_advantage_estimate(*torch.tensor([0.99, 0.95]), **transitions(3, 200, 1))
        for side in (data, their_functions)
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "options", "keys"),
    [
        ("TD0Estimator", {}, {}),
        ("TD1Estimator", {"time_dim": 0}, {"advantage": ("out", "a")}),
        ("TDLambdaEstimator", {**LAMBDA, "num_chunks": 2}, {}),
        ("GAE", LAMBDA, {}),
        ("GAE", LAMBDA, {"steps_to_next_obs": "task"}),
        ("GAE", {**LAMBDA, "average_gae": True, "vectorized": True}, {}),
        ("GAE", {**LAMBDA, "average_gae": True, "group_key": "task"}, {"valid": "mask"}),
        ("GAE", {**LAMBDA, "auto_reset_env": True}, {}),
    ],
)
@pytest.mark.parametrize("has_network", [False, True])
def test_modules(name, options, keys, has_network):
    def run(containers, estimators):
        torch.manual_seed(0)
        steps = transitions(4, 20, 1)
        batch = containers.TensorDict(entries(steps), [4, 20])
        batch["x"], batch["next", "x"] = torch.randn(2, 4, 20, 3)
        batch["next", "truncated"] = steps["done"] & ~steps["terminated"]
        batch["task"] = torch.randint(1, 4, (4, 20))
        batch["mask"] = torch.arange(20) < torch.tensor([[20], [3], [11], [19]])
        network = containers.nn.TensorDictModule(torch.nn.Linear(3, 1), ["x"], ["state_value"])
        estimator = getattr(estimators, name)(
            gamma=0.9, value_network=network if has_network else None, **options
        )
        estimator.set_keys(**keys)
        in_keys = estimator.in_keys if has_network else None
        return estimator(batch).to_dict(), (in_keys, estimator.out_keys, [*estimator.state_dict()])

    ours, theirs = run(tensorgrove, data), run(tensordict, their_modules)
    torch.testing.assert_close(ours[0], theirs[0])
    assert ours[1] == theirs[1]


@pytest.mark.parametrize("name", ["GAE", "TD0Estimator", "TD1Estimator", "TDLambdaEstimator"])
def test_modules_take_torchrls_keywords(name):
    def keywords(cls):
        return set(inspect.signature(cls.__init__).parameters)

    ours = keywords(getattr(data, name)) | keywords(data.ValueEstimatorBase)
    # TorchRL lists these only to refuse them.
    refused = {"advantage_key", "value_key", "value_target_key"}
    assert keywords(getattr(their_modules, name)) - ours == refused
