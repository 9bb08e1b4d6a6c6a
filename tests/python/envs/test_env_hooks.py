"""An override of an environment's method is called, or its class is refused."""

import copy
import functools
import threading

import pytest
import torch

from support.batches import Member, assert_same, members
from support.envs import Clocks, ints
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Composite,
    GymEnv,
    NativeEnv,
    NonTensor,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    Unbounded,
)
from tensorgrove.envs.libs.smacv2 import SMACv2Wrapper
from tensorgrove.envs.libs.vmas import VmasEnv
from tensorgrove.nn import TensorDictModule

SIMULATORS = {
    "gym": lambda: GymEnv("Pendulum-v1", max_episode_steps=3),
    "native": lambda: NativeEnv("Pendulum-v1", max_episode_steps=3),
    "native batch": lambda: NativeEnv("Pendulum-v1", num_envs=2, max_episode_steps=3),
    "serial": lambda: SerialEnv(2, lambda: GymEnv("Pendulum-v1", max_episode_steps=3)),
}
every_simulator = pytest.mark.parametrize("make", SIMULATORS.values(), ids=SIMULATORS)


@every_simulator
@pytest.mark.parametrize("name", ["maybe_reset", "step_mdp"])
def test_an_override_shapes_each_next_input(make, name):
    env = make()
    method = getattr(env, name)
    setattr(env, name, lambda td: (td := method(td)).set("observation", td["observation"] * 0))
    data = env.rollout(8, break_when_any_done=False)
    # A reset comes after `step_mdp`.
    shaped = [1, 2, 4, 5, 7] if name == "step_mdp" else range(1, 8)
    assert not data["observation"][..., shaped, :].any()
    assert data["next", "done"].sum() == 2 * env.numel()


@every_simulator
def test_any_done_decides_on_resets(make):
    env = make()
    env.any_done = lambda td: False
    data = env.rollout(6, break_when_any_done=False)
    assert torch.equal(data[..., 1:]["observation"], data[..., :-1]["next", "observation"])


class Late(Member):
    def maybe_reset(self, tensordict):
        tensordict = super().maybe_reset(tensordict)
        return tensordict.set("time", tensordict["time"] + 10)


class Endless(Member):
    def any_done(self, tensordict):
        return False


class Marked(Member):
    def step_and_maybe_reset(self, tensordict):
        transition, following = super().step_and_maybe_reset(tensordict)
        transition["next", "reward"] = self.lengths.float()
        return transition, following.set("time", -following["time"])


class Doubled(Member):
    def step_mdp(self, next_tensordict):
        following = super().step_mdp(next_tensordict)
        return following.set("time", following["time"] * 2)


@pytest.mark.parametrize("kind", [Late, Endless, Marked, Doubled])
def test_a_batch_follows_the_overrides_of_its_members(batch, kind):
    def steps(env):
        actions = [env.action_spec.zero()] * 6
        return env.rollout(6, actions=actions, break_when_any_done=False).cpu()

    env = batch(*members(2, 3, kind=kind))
    expected = torch.stack([steps(kind(length)) for length in (2, 3)])
    assert (expected != torch.stack([steps(Member(length)) for length in (2, 3)])).any()
    assert_same(steps(env), expected)
    assert_same(steps(env[1:]), expected[1:])


def test_a_batch_and_its_copy_take_random_actions_from_their_members(batch):
    class Careful(Member):
        def rand_action(self, tensordict=None):
            return tensordict.set("action", self.time / 10)

    env = batch(2, lambda: TransformedEnv(Careful(), StepCounter()))
    twin = copy.deepcopy(env)
    for each in (env, twin):
        assert ints(each.rollout(3)["action"] * 10) == [[0, 1, 2]] * 2
    twin.close()


@pytest.mark.parametrize(
    "inner", [lambda kind: kind(2), lambda kind: SerialEnv(1, lambda: kind(2))]
)
@pytest.mark.parametrize("kind", [Late, Endless, Marked, Doubled])
def test_a_transform_does_not_hide_an_override(kind, inner):
    env = TransformedEnv(TransformedEnv(inner(kind), StepCounter()), auto_unwrap=False)
    with pytest.raises(TypeError, match="cannot be called on transformed data"):
        env.rollout(3, break_when_any_done=False)
    if kind is not Doubled:
        assert env.rollout(3).batch_size[-1] == 2


def test_a_transform_gets_what_overrides_of_step_and_reset_give():
    class Shifted(Clocks):
        def reset(self, tensordict=None):
            return (fresh := super().reset(tensordict)).set("time", fresh["time"] - 5)

        def step(self, tensordict):
            return super().step(tensordict).set(("next", "reward"), self.time)

    env = TransformedEnv(Shifted([2, 3]), StepCounter())
    data = env.rollout(4, break_when_any_done=False)
    assert ints(data["time"]) == [[-5, 1, -5, 1], [-5, 1, 2, -5]]
    assert ints(data["next", "reward"]) == [[1, 2, 1, 2], [1, 2, 3, 1]]
    assert ints(data["step_count"]) == [[0, 1, 0, 1], [0, 1, 2, 0]]


def test_a_batch_that_hides_an_override_of_its_members_is_refused():
    hiding = type("Hiding", (SerialEnv,), {"maybe_reset": lambda self, td: td})
    with pytest.raises(TypeError, match="maybe_reset cannot be overridden in both"):
        hiding(2, Late)


@pytest.mark.parametrize(
    ("base", "arguments", "name"),
    [
        (Clocks, (3,), "_step_proc_data"),
        (Clocks, (3,), "_skip_tensordict"),
        (GymEnv, ("CartPole-v1",), "read_obs"),
        (GymEnv, ("CartPole-v1",), "read_action"),
        (GymEnv, ("CartPole-v1",), "_output_transform"),
        (GymEnv, ("CartPole-v1",), "_rollout_nonstop"),
        (SerialEnv, (1, Member), "_start_workers"),
    ],
)
def test_a_hook_that_is_never_called_is_refused(base, arguments, name):
    mixin = type("Mixin", (), {name: lambda self, value: value})
    with pytest.raises(TypeError, match=f"Mixin overrides {name}"):
        type("Own", (mixin, base), {})(*arguments)
    env = base(*arguments)
    with pytest.raises(TypeError, match=name):
        setattr(env, name, print)
    assert not hasattr(env, name)


@pytest.mark.parametrize(("base", "name"), [(VmasEnv, "read_info"), (SMACv2Wrapper, "get_obs")])
def test_an_adapter_is_refused_before_its_simulator_starts(base, name):
    with pytest.raises(TypeError, match=name):
        type("Own", (base,), {name: print})()


def test_an_environment_of_ones_own_may_use_the_names_of_a_wrapper():
    class Own(Clocks):
        def read_obs(self):
            return self.time

    assert Own(3).read_obs() == 0


@pytest.mark.parametrize(
    ("name", "value"), [("input_spec", Composite()), ("done_keys", ["over"]), ("reward_spec", None)]
)
def test_a_property_that_hides_the_specs_is_refused(name, value):
    with pytest.raises(TypeError, match=f"Own overrides {name}"):
        type("Own", (Clocks,), {name: property(lambda self: value)})(3)


class Diary(Clocks):
    """Observes one list, which it goes on writing to."""

    def __init__(self, lengths=3):
        super().__init__(lengths)
        self.observation_spec["diary"] = NonTensor(())
        self.diary = []

    def _reset(self, tensordict):
        self.diary.clear()
        return super()._reset(tensordict).set_non_tensor("diary", {"days": self.diary})

    def _step(self, tensordict):
        self.diary.append(len(self.diary))
        return super()._step(tensordict).set_non_tensor("diary", {"days": self.diary})


@pytest.mark.parametrize(
    "wrap",
    [lambda: Diary(), lambda: TransformedEnv(Diary(), StepCounter()), lambda: SerialEnv(1, Diary)],
)
def test_each_step_keeps_the_objects_as_they_were(wrap):
    thoughts = {"count": 0}

    def think(td):
        thoughts["count"] += 1
        return env.rand_action(td).set_non_tensor("thoughts", thoughts)

    env = wrap()
    steps = env.rollout(5, think, break_when_any_done=False).reshape(-1)
    assert [len(step["diary"]["days"]) for step in steps] == [0, 1, 2, 0, 1]
    assert [len(step["next", "diary"]["days"]) for step in steps] == [1, 2, 3, 1, 2]
    assert [step["thoughts"]["count"] for step in steps] == [1, 2, 3, 4, 5]


def test_a_buffer_that_an_override_of_step_adds_is_copied():
    class Metered(Clocks):
        def reset(self, *args, **kwargs):
            return super().reset(*args, **kwargs).set("meter", self.time)

        def step(self, tensordict):
            return super().step(tensordict).set(("next", "meter"), self.time)

    assert ints(Metered(9).rollout(4)["meter"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("source", ["environment", "policy"])
def test_an_object_that_cannot_be_copied_is_named(source):
    env = Diary()

    def hold(td):
        if source == "policy":
            td.set_non_tensor("held", threading.Lock())
        else:
            env.diary.append(threading.Lock())
        return env.rand_action(td)

    with pytest.raises(RuntimeError, match="held" if source == "policy" else "diary"):
        env.rollout(2, hold)


def own_buffer(buffer, observation, memory):
    buffer += observation
    return (buffer + memory)[..., :1] / 9, buffer


def in_place(buffer, observation, memory):
    memory += observation
    buffer += 1
    return (memory - buffer)[..., :1] / 9, memory


def gains_a_gradient(buffer, observation, memory):
    buffer += 1
    if buffer.sum() > 12:
        observation *= torch.full((), 2.0, requires_grad=True)
    return memory[..., :1] / 9, buffer


@pytest.mark.parametrize("act", [own_buffer, in_place, gains_a_gradient])
def test_watching_changes_nothing_for_a_policy_that_keeps_tensors(act):
    def play(callback):
        env, buffer = GymEnv("Pendulum-v1", max_episode_steps=4), torch.zeros(3)
        env.set_seed(0)
        keys = ["observation", "memory"], ["action", "memory"]
        policy = TensorDictModule(functools.partial(act, buffer), *keys)
        start = TensorDict(memory=torch.ones(3), witness=buffer)
        return env.rollout(9, policy, callback, tensordict=start, break_when_any_done=False)

    assert_same(play(None), play(lambda env, td: None))


def test_given_actions_keep_double_precision():
    env = Clocks(3)
    env.action_spec = Unbounded(1, dtype=torch.float64)
    assert env.rollout(1, actions=[[0.1]])["action"].item() == 0.1
