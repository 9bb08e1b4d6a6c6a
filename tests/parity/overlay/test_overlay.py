"""Whose each name is, when TorchRL is installed. Run with `tensorgrove run`."""

import importlib
import importlib.metadata
import pickle

import pytest
import torch
import torchrl
from torchrl import data, envs

import tensorgrove.envs as ours


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("envs", "GymEnv"),
        ("envs.libs.gym", "GymWrapper"),
        ("envs.common", "EnvBase"),
        ("envs.batched_envs", "ParallelEnv"),
        ("envs.transforms", "VecNorm"),
        ("envs.transforms.transforms", "StepCounter"),
        ("envs.utils", "step_mdp"),
        ("data", "Composite"),
        ("data.tensor_specs", "OneHot"),
        ("collectors._single", "TransformedEnv"),
    ],
)
def test_what_we_have_is_ours(module, name):
    assert getattr(importlib.import_module(f"torchrl.{module}"), name) is getattr(ours, name)


def test_the_rest_is_torchrls_on_our_base_classes():
    assert importlib.metadata.version("torchrl") == torchrl.__version__ == "0.14.1"
    assert data.ReplayBuffer.__module__.startswith("torchrl.")
    assert data.CompositeSpec is ours.Composite
    for theirs, base in ((envs.PendulumEnv, ours.EnvBase), (envs.BinarizeReward, ours.Transform)):
        assert theirs.__module__.startswith("torchrl.")
        assert issubclass(theirs, base)


def test_their_environment_runs_under_both_kinds_of_transform_and_pickles():
    env = envs.TransformedEnv(
        envs.PendulumEnv(), envs.Compose(envs.StepCounter(3), envs.BinarizeReward())
    )
    steps = pickle.loads(pickle.dumps(env)).rollout(10)
    assert steps["next", "step_count"].flatten().tolist() == [1, 2, 3]
    assert steps["next", "reward"].dtype == torch.int8


def test_a_transform_skips_some_rows_of_a_stateless_environment():
    skip = envs.ConditionalSkip(lambda td: torch.tensor([False, True]))
    env = envs.TransformedEnv(envs.PendulumEnv(), envs.Compose(envs.StepCounter(), skip))
    step = env.rand_step(env.reset(env.gen_params(batch_size=[2])))
    assert step["next", "step_count"].flatten().tolist() == [1, 0]
    assert (step["next", "th"] == step["th"]).tolist() == [False, True]
