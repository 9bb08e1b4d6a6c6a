"""Rollouts capture TorchRL's actors, with the bits that they have eagerly."""

import pytest
import torch
from tensordict import nn
from torchrl import modules

from support.bits import assert_same_bits
from support.switches import capturing
from tensorgrove import envs

STEPS = 40
SAMPLING = {"return_log_prob": True, "default_interaction_type": "random"}


def gaussian(env, **options):
    spec = env.action_spec
    network = torch.nn.Sequential(modules.MLP(3, 1, 2, 8), nn.AddStateIndependentNormalScale(1))
    return modules.ProbabilisticActor(
        nn.TensorDictModule(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_kwargs={"low": spec.space.low, "high": spec.space.high},
        **{"distribution_class": modules.TanhNormal, **SAMPLING, **options},
    )


def explored(module):
    def make(env):
        actor = modules.Actor(modules.MLP(3, 1, 2, 8), spec=env.action_spec, safe=True)
        return nn.TensorDictSequential(actor, module(env.action_spec))

    return make


def dqn(env):
    greedy = modules.QValueActor(modules.MLP(4, 2, 2, 8), spec=env.action_spec)
    return nn.TensorDictSequential(greedy, modules.EGreedyModule(env.action_spec, eps_init=0.5))


def recurrent(cell):
    def make(env):
        memory = cell(input_size=4, hidden_size=8, in_key="observation", out_key="features")
        env.append_transform(memory.make_tensordict_primer())
        head = nn.TensorDictModule(torch.nn.Linear(8, 2), ["features"], ["logits"])
        return modules.ProbabilisticActor(
            nn.TensorDictSequential(memory, head),
            ["logits"],
            distribution_class=modules.OneHotCategorical,
            **SAMPLING,
        )

    return make


ACTORS = {
    "tanh normal": ("Pendulum-v1", gaussian),
    "its mode": (
        "Pendulum-v1",
        lambda env: gaussian(env, default_interaction_type="deterministic"),
    ),
    "additive noise": ("Pendulum-v1", explored(modules.AdditiveGaussianModule)),
    "correlated noise": ("Pendulum-v1", explored(modules.OrnsteinUhlenbeckProcessModule)),
    "dqn": ("CartPole-v1", dqn),
    "gru": ("CartPole-v1", recurrent(modules.GRUModule)),
    "lstm": ("CartPole-v1", recurrent(modules.LSTMModule)),
}


@torch.no_grad()
def play(name, count, captures):
    task, make = ACTORS[name]
    torch.manual_seed(0)
    base = envs.NativeEnv(task, num_envs=count, max_episode_steps=7)
    env = envs.TransformedEnv(base, envs.InitTracker())
    env.set_seed(0)
    with capturing(captures):
        return env, (env.rollout(STEPS, make(env), break_when_any_done=False), torch.rand(()))


@pytest.mark.parametrize("count", [None, 3])
@pytest.mark.parametrize("name", ACTORS)
def test_an_actor_is_captured(name, count):
    env, data = play(name, count, captures=True)
    assert_same_bits(data, play(name, count, captures=False)[1])
    assert env.why_not_captured() is None
    assert env._replayed_steps > STEPS // 2
