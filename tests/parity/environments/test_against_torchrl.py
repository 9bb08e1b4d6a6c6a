"""The same calls on TorchRL 0.15 and on tensorgrove. Run with .peers/torchrl on the path."""

import pytest
import torch
import torchrl.data
import torchrl.envs

import tensorgrove.envs
from support.peer_checks import assert_same

LIBRARIES = (tensorgrove.envs, torchrl.envs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"categorical_action_encoding": True, "frame_skip": 3}),
        ("FrozenLake-v1", {}),
        ("Pendulum-v1", {"device": "cpu"}),
        ("HalfCheetah-v4", {"frame_skip": 4}),
    ],
)
@pytest.mark.parametrize("arguments", [{}, {"break_when_any_done": False, "set_truncated": True}])
def test_one_seed_gives_one_random_rollout(name, options, arguments):
    envs = [library.GymEnv(name, **options) for library in LIBRARIES]
    results = []
    for env in envs:
        torch.manual_seed(env.set_seed(5))
        results.append(env.rollout(60, **arguments))
    assert_same(*results)
    for attribute in (
        "action_spec",
        "observation_spec",
        "reward_spec",
        "done_spec",
        "done_keys",
        "reset_keys",
    ):
        assert repr(getattr(envs[0], attribute)) == repr(getattr(envs[1], attribute))
    assert repr(envs[0]) == repr(envs[1])


def test_single_steps():
    results = []
    for library in LIBRARIES:
        env = library.GymEnv("CartPole-v1")
        torch.manual_seed(0)
        td = env.rand_action(env.reset(seed=1).set("mine", torch.ones(1)))
        transition, following = env.step_and_maybe_reset(td)
        lifted = (
            library.step_mdp(transition),
            library.step_mdp(transition, keep_other=False, exclude_reward=False),
        )
        results.append([transition, following, *lifted, env.fake_tensordict()])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs)


SPECS = [
    lambda specs: specs.Bounded(-1, 2, (2, 3)),
    lambda specs: specs.Bounded(torch.zeros(2), 1, dtype=torch.float64),
    lambda specs: specs.Unbounded(3),
    lambda specs: specs.Categorical(5, (2,)),
    lambda specs: specs.Categorical(3, mask=torch.tensor([True, False, True])),
    lambda specs: specs.OneHot(4, (2, 4)),
    lambda specs: specs.MultiOneHot([2, 3]),
    lambda specs: specs.Binary(3),
]


@pytest.mark.parametrize("make", SPECS)
def test_specs_print_sample_and_expand_alike(make):
    results = []
    for specs in (tensorgrove.envs, torchrl.data):
        torch.manual_seed(0)
        spec = make(specs)
        values = [spec.rand(), spec.rand((5,)), spec.zero((2,))]
        texts = [
            repr(spec),
            repr(spec.expand(7, *spec.shape)[1:3]),
            repr(specs.Composite(n={"x": spec})),
        ]
        results.append(([(value.tolist(), value.dtype) for value in values], texts))
    assert results[0] == results[1]
