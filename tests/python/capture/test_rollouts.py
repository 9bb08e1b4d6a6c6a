"""Rollouts capture library code by themselves, and give the bits of the eager loop."""

import contextlib
import functools
import itertools
import threading

import gymnasium
import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.batches import wait_until
from support.bits import assert_same_bits
from support.fast_envs import ENVS, OBS, STOPS, TRANSFORMS, counted, native, serial, staggered
from support.switches import direct_route
from support.transforms import CASES, World
from tensorgrove import envs, nn, specs

pytestmark = pytest.mark.one_route

STEPS = 24
ACTIVATIONS = [torch.nn.Tanh, torch.nn.ReLU, torch.nn.GELU, torch.nn.ELU, torch.nn.Dropout]


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def make_policy(env, widths=(8,), activation=torch.nn.Tanh, variant=0):
    """A stochastic policy of library code alone."""
    spec = env.action_spec_unbatched
    sizes = [env.observation_spec["observation"].shape[-1], *widths]
    layers = [
        part
        for pair in itertools.pairwise(sizes)
        for part in (torch.nn.Linear(*pair), activation())
    ]
    is_continuous = spec.dtype.is_floating_point
    network = torch.nn.Sequential(
        *layers, torch.nn.Linear(sizes[-1], spec.shape[-1] * (1 + is_continuous))
    )
    if is_continuous:
        keys, distribution = ["loc", "scale"], [nn.TanhNormal, nn.IndependentNormal][variant]
        network.append(nn.NormalParamExtractor())
    elif variant == 0:
        keys, distribution = ["logits"], nn.OneHotCategorical
    else:
        values = nn.TensorDictModule(network, OBS, ["action_value"])
        return nn.TensorDictSequential(
            values, nn.QValueModule(spec=spec), nn.EGreedyModule(spec, 0.5)
        )
    head = nn.ProbabilisticTensorDictModule(
        keys,
        ["action"],
        distribution_class=distribution,
        return_log_prob=True,
        default_interaction_type="random",
    )
    return nn.ProbabilisticTensorDictSequential(nn.TensorDictModule(network, OBS, keys), head)


def play(make, make_actor, seed, stop, direct):
    with direct_route(direct), contextlib.closing(make()) as env:
        env.set_seed(seed)
        torch.default_generator.manual_seed(seed)
        policy = make_actor and make_actor(env)
        data = [env.rollout(STEPS, policy, **STOPS[stop]).contiguous() for _ in range(2)]
        return env, (data, torch.get_rng_state())


def compared(make, make_actor=make_policy, seed=0, stop="never"):
    """The environment, after rollouts that equal those with all fast paths off."""
    env, fast = play(make, make_actor, seed, stop, direct=True)
    assert_same_bits(fast, play(make, make_actor, seed, stop, direct=False)[1])
    return env


# Each of these has an "observation" of reals, and one action.
NAMES = [name for name in ENVS if name not in ("serial of agents", "serial with masks")]


@settings(max_examples=40)
@given(
    name=st.sampled_from(NAMES),
    chain=st.lists(st.sampled_from(TRANSFORMS), max_size=4, unique=True),
    widths=st.lists(st.sampled_from([1, 7, 16, 40]), max_size=2),
    activation=st.sampled_from(ACTIVATIONS),
    variant=st.integers(0, 1),
    seed=st.integers(0, 99),
    stop=st.sampled_from(["never", "never", *STOPS]),
)
def test_captured_equals_eager(name, chain, widths, activation, variant, seed, stop):
    def make():
        return envs.TransformedEnv(ENVS[name](), envs.Compose(*(each() for each in chain)))

    actor = functools.partial(make_policy, widths=widths, activation=activation, variant=variant)
    env = compared(make, actor, seed, stop)
    assert env.why_not_captured() is None
    # A reset may bring the keys in another order, which costs another recording.
    assert env._replayed_steps >= 2 * (STEPS - 6) or stop != "never"


# These call Python, step the environment themselves, change specs, or work on whole images.
NOT_REPLAYED = (
    "crop",
    "device",
    "gray",
    "image",
    "resize",
    "vision",
    "mask",
    "skip",
    "noops",
    "random noops",
    "lives",
    "nothing",
)


@pytest.mark.parametrize("name", CASES)
def test_each_transform_is_replayed_exactly(name):
    case = CASES[name]

    def make():
        base = serial(*staggered(lambda steps: World(steps + 3, **case.world)))
        return envs.TransformedEnv(base, case.make(envs))

    assert (compared(make, None)._replayed_passes > 20) != name.startswith(NOT_REPLAYED)


def test_resets_of_a_large_batch_are_replayed_too():
    def make():
        chain = [each() for each in TRANSFORMS[:7]]
        return envs.TransformedEnv(native("CartPole-v1", num_envs=40), envs.Compose(*chain))

    def long(direct):
        with direct_route(direct):
            env = make()
            env.set_seed(0)
            torch.default_generator.manual_seed(0)
            data = env.rollout(100, break_when_any_done=False)
        return env._replayed_passes, data

    passes, data = long(True)
    assert_same_bits(data, long(False)[1])
    assert passes > 100


def test_members_of_a_batch_replay_their_own_transforms():
    batch = serial(lambda: counted(3), lambda: counted(4))
    batch.rollout(STEPS, break_when_any_done=False)
    assert all(env._replayed_passes > 8 for env in batch._envs)


def test_transforms_in_worker_processes_give_the_same():
    def make_member():
        chain = [each() for each in TRANSFORMS[:7]]
        return envs.TransformedEnv(pendulum(), envs.Compose(*chain))

    assert compared(lambda: envs.ParallelEnv(2, make_member, mp_start_method="fork"))._fast_steps


def test_another_thread_gets_its_turn_and_can_change_the_policy():
    env, policy = pendulum(), linear(None)

    def meddle():
        wait_until(lambda: env._fast_steps >= 1000)
        policy.module.register_forward_hook(lambda *_: 1 / 0)

    thread = threading.Thread(target=meddle)
    thread.start()
    with pytest.raises(ZeroDivisionError):
        env.rollout(10**7, policy, break_when_any_done=False)
    thread.join()


def test_state_that_is_loaded_between_two_steps_of_a_member_counts():
    def make():
        return envs.TransformedEnv(native("Pendulum-v1"), envs.VecNormV2(OBS, decay=0.9))

    def run():
        torch.default_generator.manual_seed(0)
        batch, other = serial(make), make()
        batch.set_seed(0), other.set_seed(1), other.reset()
        batch.rollout(STEPS, break_when_any_done=False)
        batch._envs[0].transform.load_state_dict(other.transform.state_dict())
        return batch.rollout(STEPS, break_when_any_done=False)

    with direct_route(True):
        fast = run()
    with direct_route(False):
        assert_same_bits(fast, run())


def pendulum():
    return native("Pendulum-v1")


def linear(env):
    return nn.TensorDictModule(torch.nn.Linear(3, 1), OBS, ["action"])


class Mine(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x)


def hooked(env):
    policy = linear(env)
    policy.module.register_forward_hook(lambda module, x, y: -y)
    return policy


def counting(env):
    actions = iter(torch.linspace(-1, 1, 2 * STEPS).reshape(-1, 1))
    return nn.TensorDictModule(functools.partial(next, actions), OBS, ["action"])


def seeded(env):
    policy = make_policy(env)
    policy[-1]._generator = torch.Generator().manual_seed(0)
    return policy


@pytest.mark.parametrize(
    ("make_actor", "reason"),
    [
        (lambda env: nn.TensorDictModule(Mine(3, 1), OBS, ["action"]), "forward ("),
        (lambda env: lambda td: env.rand_action(td), "wrap it in tensorgrove.nn.capture"),
        (hooked, "<lambda> ("),
        (counting, "<built-in function next> is not known code"),
        (seeded, "get_rng_state ("),
    ],
)
def test_other_code_stays_eager(make_actor, reason):
    env = compared(pendulum, make_actor)
    assert env._replayed_steps == 0
    assert reason in env.why_not_captured()


@pytest.mark.parametrize(
    "make_actor",
    [
        lambda env: nn.capture(hooked(env)),
        lambda env: nn.TensorDictModule(nn.capture(Mine(3, 1)), OBS, ["action"]),
        lambda env: nn.capture(lambda td: td.set("action", td["observation"][:1] * 2)),
        lambda env: nn.capture(lambda observation: observation[:1] * 2),
    ],
)
def test_code_that_is_vouched_for_runs_in_the_fast_loop(make_actor):
    env = compared(pendulum, make_actor)
    assert (env._replayed_steps, env._fast_steps) == (2 * (STEPS - 3), 2 * (STEPS - 1))


def test_a_counter_in_code_that_is_vouched_for_raises():
    calls = itertools.count()
    policy = nn.capture(lambda td: td.set("action", td["observation"][:1] * next(calls)))
    with pytest.raises(RuntimeError, match='output "action"'):
        pendulum().rollout(STEPS, policy, break_when_any_done=False)


def test_a_write_of_the_policy_shows_in_an_entry_that_shares_its_memory():
    def make():
        return envs.TransformedEnv(
            pendulum(), envs.RenameTransform(OBS, ["twin"], create_copy=True)
        )

    def make_actor(env):
        network = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Linear(3, 1))
        return nn.TensorDictModule(network, OBS, ["action"])

    assert compared(make, make_actor)._fast_steps == 0


def test_gradients_reach_the_policy():
    env, policy = pendulum(), linear(None)
    with torch.enable_grad():
        env.rollout(STEPS, policy, break_when_any_done=False)["action"].sum().backward()
    assert policy.bias.grad == STEPS
    assert "torch.no_grad()" in env.why_not_captured()


def test_the_reason_is_that_of_the_latest_rollout():
    env = pendulum()
    assert env.why_not_captured() == "no rollout has had a policy"
    env.rollout(3, linear(env))
    assert "too short" in env.why_not_captured()
    with torch.autocast("cpu"):
        env.rollout(STEPS, linear(env))
    assert env.why_not_captured() == "autocast is on"
    env.rollout(STEPS, linear(env))
    assert env.why_not_captured() is None


MEDDLING = {
    "weights in place": lambda policy: policy[0].module[0].weight.data.mul_(2),
    "weights rebound": lambda policy: setattr(policy[0].module[0].weight, "data", torch.ones(8, 3)),
    "eval": lambda policy: policy.eval(),
    "attribute": lambda policy: setattr(policy[0].module[1], "p", 0.1),
    "hook": lambda policy: policy[0].module.register_forward_pre_hook(lambda module, x: -x[0]),
    "interaction": lambda policy: setattr(policy[1], "default_interaction_type", "deterministic"),
}


@pytest.mark.parametrize("name", MEDDLING)
def test_a_change_that_the_simulator_makes_to_the_policy_counts_at_once(name):
    policies = []

    class Meddling(gymnasium.Wrapper):
        count = 0

        def step(self, action):
            self.count += 1
            if self.count == 10:
                MEDDLING[name](policies[-1])
            return super().step(action)

    def make_actor(env):
        policies.append(make_policy(env, activation=torch.nn.Dropout))
        return policies[-1]

    env = compared(lambda: envs.GymWrapper(Meddling(gymnasium.make("Pendulum-v1"))), make_actor)
    assert env._replayed_steps >= 7


def test_a_transform_that_is_changed_between_two_replays_takes_effect():
    made = []

    class Rescaling(gymnasium.Wrapper):
        count = 0

        def reset(self, **options):
            self.count += 1
            if self.count == 5:
                made[-1].transform.scale.fill_(3)
            return super().reset(**options)

    def make():
        base = envs.GymWrapper(Rescaling(gymnasium.make("Pendulum-v1", max_episode_steps=5)))
        made.append(envs.TransformedEnv(base, envs.RewardScaling(0.0, 2.0)))
        return made[-1]

    assert compared(make)._replayed_steps > STEPS


def test_the_container_loop_replays_too():
    env = compared(lambda: World(5))
    assert (env._replayed_steps, env._fast_steps) == (2 * (STEPS - 3), 0)
    with torch.inference_mode():
        assert compared(pendulum)._replayed_steps == 2 * (STEPS - 3)


def test_an_error_of_the_policy_in_mid_rollout_is_its_own():
    class Spoiling(gymnasium.ObservationWrapper):
        count = 0

        def observation(self, observation):
            self.count += 1
            return observation * (numpy.nan if self.count == 10 else 1)

    env = envs.GymWrapper(Spoiling(gymnasium.make("CartPole-v1")))
    policy = make_policy(env)
    policy[1].distribution_kwargs["validate_args"] = True
    with pytest.raises(ValueError, match="parameter logits"):
        env.rollout(STEPS, policy, break_when_any_done=False)
    env.rollout(STEPS, policy, break_when_any_done=False)
    assert env.why_not_captured() is None


def test_a_recurrent_state_under_next_stays_on_the_fast_loop():
    def make():
        primer = envs.TensorDictPrimer({"state": specs.Unbounded(4)}, expand_specs=True)
        return envs.TransformedEnv(native("Pendulum-v1", num_envs=2), primer)

    def make_actor(env):
        return nn.TensorDictSequential(
            nn.TensorDictModule(torch.nn.GRUCell(3, 4), [*OBS, "state"], [("next", "state")]),
            nn.TensorDictModule(torch.nn.Linear(4, 1), [("next", "state")], ["action"]),
        )

    env = compared(make, make_actor)
    assert (env._replayed_steps, env._fast_steps) == (2 * (STEPS - 3), 2 * (STEPS - 1))
