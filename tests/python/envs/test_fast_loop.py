"""Rollouts on an environment's dynamics equal those of the container loop, bit for bit."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.envs import Clocks
from support.fast_envs import ENVS, OBS, STOPS, TRANSFORMS, counted, native, serial, staggered
from support.switches import direct_route
from support.transforms import CASES, World, assert_same
from tensorgrove import envs
from tensorgrove.nn import TensorDictModule

pytestmark = pytest.mark.one_route


def make_policy(kind, env):
    spec = env.action_spec

    def act(observation):
        noise = spec.rand()
        return (
            noise * observation[..., :1].cos().to(noise.dtype)
            if noise.is_floating_point()
            else noise
        )

    if kind == "module":
        return TensorDictModule(lambda x: (act(x), x.sum(-1)), OBS, ["action", "value"])
    if kind == "in place":
        return TensorDictModule(lambda x: act(x.mul_(0.5)), OBS, ["action"])
    if kind == "recurrent":
        return TensorDictModule(
            lambda x, memory: (act(x), x if memory is None else memory * 0.5 + x),
            [*OBS, "memory"],
            ["action", "memory"],
        )
    return None


def play(make, policy_kind=None, steps=12, seed=0, stop="never", *, direct):
    """Two rollouts, the generator's next number, and how many steps were fast."""
    with direct_route(direct), contextlib.closing(make()) as env:
        env.set_seed(seed)
        torch.manual_seed(seed)
        policy = make_policy(policy_kind, env) if policy_kind else None
        data = [env.rollout(steps, policy, **STOPS[stop]) for _ in range(2)]
        return data, torch.rand(()), env._fast_steps


def count_equal_fast_steps(*arguments):
    fast, drawn, count = play(*arguments, direct=True)
    plain, expected, none = play(*arguments, direct=False)
    for actual, wanted in zip(fast, plain, strict=True):
        assert_same(actual, wanted, tolerance=0)
        assert actual.names == wanted.names
    assert (drawn, none) == (expected, 0)
    return count


@given(
    name=st.sampled_from(list(ENVS)),
    layers=st.lists(st.lists(st.sampled_from(TRANSFORMS), max_size=3, unique=True), max_size=2),
    policy=st.sampled_from([None, "module", "in place", "recurrent"]),
    steps=st.integers(1, 14),
    seed=st.integers(0, 99),
    stop=st.sampled_from(list(STOPS)),
)
def test_the_fast_loop_equals_the_plain_one(name, layers, policy, steps, seed, stop):
    def make():
        env, used = ENVS[name](), set()
        for layer in layers:
            transforms = [transform() for transform in layer if transform not in used]
            env = envs.TransformedEnv(env, envs.Compose(*transforms), auto_unwrap=False)
            used.update(layer)
        return env

    count_equal_fast_steps(make, policy, steps, seed, stop)


@pytest.mark.parametrize("policy", [None, "module"])
@pytest.mark.parametrize("is_transformed", [False, True])
@pytest.mark.parametrize("name", ENVS)
def test_all_steps_but_the_first_are_fast(name, is_transformed, policy):
    def make():
        env = ENVS[name]()
        return envs.TransformedEnv(env, envs.RewardSum()) if is_transformed else env

    is_fused = name.startswith("native") and not policy and not is_transformed
    assert count_equal_fast_steps(make, policy) == (0 if is_fused else 22)


@pytest.mark.parametrize("name", CASES)
def test_each_transform_stays_on_the_fast_loop(name):
    case = CASES[name]

    def make():
        base = serial(*staggered(lambda steps: World(steps + 3, **case.world)))
        return envs.TransformedEnv(base, case.make(envs))

    count = count_equal_fast_steps(make)
    # Skipping frames steps the environment on containers.
    assert count == 22 or name == "skip"


def test_members_of_a_batch_step_on_their_own_dynamics():
    batch = serial(lambda: counted(3), lambda: counted(4))
    batch.rollout(9, callback=lambda *_: None, break_when_any_done=False)
    assert [env._fast_steps for env in batch._envs] == [9, 9]


def test_a_transform_that_the_policy_appends_takes_effect_at_once():
    env, calls = envs.TransformedEnv(native("Pendulum-v1")), []

    def act(observation):
        calls.append(None)
        if len(calls) == 3:
            env.append_transform(envs.RewardScaling(7.0, 0.0))
        return torch.ones(1)

    data = env.rollout(5, TensorDictModule(act, OBS, ["action"]))
    assert (data["next", "reward"] == 7).flatten().tolist() == [False, False, True, True, True]


def test_a_member_may_keep_the_extra_inputs_that_it_is_shown():
    seen = []

    class Keeping(Clocks):
        def _step(self, tensordict):
            seen.append(tensordict["note"])
            return super()._step(tensordict)

    batch = serial(lambda: Keeping(9))
    batch.rollout(5, TensorDictModule(lambda x: (x * 0, x + 1), ["time"], ["action", "note"]))
    assert batch._fast_steps == 4
    assert torch.cat(seen).tolist() == [1, 2, 3, 4, 5]


def test_a_gradient_that_appears_later_reaches_the_trajectory():
    gain = torch.ones((), requires_grad=True)

    class Learning(Clocks):
        def _step(self, tensordict):
            outcome = super()._step(tensordict)
            return outcome.set("reward", self.time.clone() * (gain if self.time > 2 else 1))

    env = envs.TransformedEnv(serial(lambda: Learning(9)), envs.RewardScaling(0.0, 2.0))
    env.rollout(5)["next", "reward"].sum().backward()
    assert (env._fast_steps, gain.grad) == (2, 2 * (3 + 4 + 5))


def test_a_write_of_the_policy_shows_in_an_entry_that_shares_its_memory():
    twin = envs.RenameTransform(OBS, ["twin"], create_copy=True)
    env = envs.TransformedEnv(native("Pendulum-v1"), twin)
    data = env.rollout(4, make_policy("in place", env))
    assert data["twin"].equal(data["observation"])


@pytest.mark.parametrize("starts_with_it", [True, False])
def test_both_loops_treat_an_outcome_that_no_spec_lists_alike(starts_with_it):
    def play(direct):
        with direct_route(direct):
            env = envs.GymEnv("Pendulum-v1", max_episode_steps=3)
            torch.manual_seed(env.set_seed(0))
            start = env.reset() if starts_with_it else env.reset().exclude("observation")
            env.observation_spec = envs.Composite()
            data = env.rollout(7, tensordict=start, auto_reset=False, break_when_any_done=False)
            return data.unbind(0), env._fast_steps

    (fast, count), (plain, _) = play(True), play(False)
    assert count == (6 if starts_with_it else 0)
    assert ["observation" in step for step in fast] == [starts_with_it] * 3 + [True] * 4
    for actual, wanted in zip(fast, plain, strict=True):
        assert_same(actual, wanted, tolerance=0)
