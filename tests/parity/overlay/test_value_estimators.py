"""TorchRL's estimators give the defined results, on our kernels or on their own code."""

import pickle

import pytest
import torch
import torchrl.envs
from tensordict import TensorDict
from torchrl.objectives import value
from torchrl.objectives.value import functional

import tensorgrove.envs
from support.returns import advantages, entries, lambda_returns, transitions

HAS_OVERLAY = torchrl.envs.EnvBase is tensorgrove.envs.EnvBase


@pytest.mark.parametrize(
    ("estimator", "lmbda"),
    [
        (value.GAE(gamma=0.9, lmbda=0.8, value_network=None), None),
        (value.GAE(gamma=0.9, lmbda=0.8, value_network=None, vectorized=True), None),
        (value.TDLambdaEstimator(gamma=0.9, lmbda=0.8, value_network=None), 0.8),
        (value.TDLambdaEstimator(gamma=0.9, lmbda=0.8, value_network=None, vectorized=False), 0.8),
        (value.TD1Estimator(gamma=0.9, value_network=None), 1),
        (value.TD0Estimator(gamma=0.9, value_network=None), 0),
    ],
)
def test_estimators_run_our_kernel(estimator, lmbda):
    steps = transitions(2, 20, 3, 1)
    if lmbda is None:
        expected = advantages(0.9, 0.8, steps, 1)
    else:
        expected = lambda_returns(0.9, lmbda, steps, 1) - steps["state_value"]
    batch = TensorDict(entries(steps), [2, 20])
    torch.testing.assert_close(estimator(batch)["advantage"], expected.float())
    # TorchRL's own code would pass these on.
    steps["next_state_value"][steps["terminated"]] = torch.nan
    assert estimator(batch)["advantage"].isfinite().all() == HAS_OVERLAY


def test_other_calls_run_torchrls_code():
    ones, flags = torch.ones(2, 1), torch.zeros(2, 1, dtype=torch.bool)
    assert functional.reward2go(ones, flags, 2.0).tolist() == [[3], [1]]
    gamma = torch.tensor([[0.5], [0.25]])
    fixed = functional.td_lambda_return_estimate(gamma, 1, ones, ones, flags, rolling_gamma=False)
    assert fixed.tolist() == [[1.75], [1.25]]
    with pytest.raises(RuntimeError, match="unique shape"):
        functional.generalized_advantage_estimate(0.9, 0.8, ones, ones, ones[:1], flags)


@pytest.mark.parametrize("prefix", ["", "vec_"])
def test_gradients_flow(prefix):
    function = getattr(functional, f"{prefix}generalized_advantage_estimate")
    assert pickle.loads(pickle.dumps(function)) is function
    reward, flags = torch.ones(3, 1, requires_grad=True), torch.zeros(3, 1, dtype=torch.bool)
    function(0.5, 1.0, torch.ones(3, 1), torch.ones(3, 1), reward, flags)[0][0].backward()
    assert reward.grad.tolist() == [[1], [0.5], [0.25]]
