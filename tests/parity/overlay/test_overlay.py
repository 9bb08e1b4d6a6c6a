"""Whose each name is when TorchRL is installed, and what needs ours. Run with `tensorgrove run`."""

import importlib
import importlib.metadata
import pickle

import pytest
import tensordict
import torch
import torchrl
from tensordict.nn import TensorDictModule
from torchrl import data, envs
from torchrl.envs.model_based.dreamer import DreamerEnv

import tensorgrove.envs as ours
from support.torchrl_programs import pendulum
from tensorgrove.compat._releases import check_torchrl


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


def test_the_versions_are_a_pair_that_torchrl_accepts():
    assert importlib.metadata.version("torchrl") == torchrl.__version__
    assert importlib.metadata.version("tensordict") == tensordict.__version__
    pair = (torchrl.__version__, tensordict.__version__)
    assert pair in (("0.15.0", "0.15.7"), ("0.14.1", "0.14.3"))
    assert check_torchrl()


def test_the_rest_is_torchrls_on_our_base_classes():
    assert data.ReplayBuffer.__module__.startswith("torchrl.")
    assert data.Composite is ours.Composite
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


def test_a_chunk_of_actions_stops_row_by_row():
    inner = envs.SerialEnv(2, [lambda n=n: pendulum(envs.StepCounter(n)) for n in (2, 9)])
    doubled = envs.ObservationNorm(0.0, 2.0, ["step_count"], ["doubled"])
    env = envs.TransformedEnv(inner, envs.Compose(envs.MultiAction(), doubled))
    outcome = env.step(env.reset().set("action", torch.zeros(2, 4, 1)))["next"]
    assert outcome["doubled"].flatten().tolist() == [4, 8]
    assert outcome["done"].flatten().tolist() == [True, False]
    assert outcome["reward"].ne(0).sum((1, 2)).tolist() == [2, 4]


def test_a_transform_ends_the_episodes_of_a_model_that_never_resets():
    def dream():
        model = TensorDictModule(lambda x: (x + 1, x[:1]), ["state"], ["state", "reward"])
        env = DreamerEnv(model, (3,), (3,))
        names = envs.RenameTransform(["observation"] * 2, ["state", "belief"], create_copy=True)
        env.set_specs_from_env(pendulum(names))
        return env

    for base in (dream(), envs.SerialEnv(1, dream)):
        env = envs.TransformedEnv(base, envs.StepCounter(2))
        start = base.observation_spec.zero()
        steps = env.rollout(5, tensordict=start, break_when_any_done=False)
        assert steps["step_count"].flatten().tolist() == [0, 1, 0, 1, 0]
