import functools
import os
import signal

import pytest
import torch
from gymnasium import spaces

from support.envs import Clocks, Echo, box, ints
from support.processes import run_code
from support.signals import interruptible
from tensorgrove import LazyStackedTensorDict, TensorClass, TensorDict
from tensorgrove.envs import (
    Composite,
    GymEnv,
    GymWrapper,
    NonTensor,
    SerialEnv,
    Transform,
    Unbounded,
)
from tensorgrove.nn import TensorDictModule


def test_stops_at_the_first_done_however_large_the_limit():
    data = Clocks([3, 5]).rollout(10**15)
    assert (data.batch_size, data.names, data["next"].names) == (
        (2, 3),
        [None, "time"],
        [None, "time"],
    )
    assert ints(data["time"]) == [[0, 1, 2]] * 2
    assert data["next", "time"].is_contiguous()


def test_resets_finished_rows_and_goes_on():
    data = Clocks([2, 3]).rollout(5, break_when_any_done=False)
    assert ints(data["time"]) == [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]]
    assert ints(data["next", "time"]) == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]
    assert not data["done"].any()


def test_finished_rows_repeat_until_all_are_done():
    data = Clocks([2, 4]).rollout(9, break_when_all_done=True)
    assert ints(data["next", "time"]) == [[1, 2, 2, 2], [1, 2, 3, 4]]
    assert "_step" not in data


def test_a_long_episode_comes_out_in_order_and_owns_no_spare_memory():
    time = Clocks([1500, 2000]).rollout(5000)["time"]
    assert ints(time) == [list(range(1500))] * 2
    assert time.untyped_storage().nbytes() == time.nbytes


def test_continues_from_an_earlier_rollout():
    env = Clocks(9)
    later = env.rollout(2, auto_reset=False, tensordict=env.rollout(3)[-1]["next"])
    assert ints(later["time"]) == [3, 4]


def test_given_actions_are_played_until_they_run_out():
    for actions in (torch.tensor([[1.0], [2.0]]), ({"action": [float(n)]} for n in (1, 2))):
        assert ints(Clocks(9).rollout(5, actions=actions)["next", "reward"]) == [1, 2]


def test_set_truncated_flags_the_last_step_alone():
    outcome = GymWrapper(Echo(box(1))).rollout(3, set_truncated=True)["next"]
    assert [ints(outcome[name]) for name in ("truncated", "done", "terminated")] == [
        [0, 0, 1],
        [0, 0, 1],
        [0, 0, 0],
    ]


def test_out_and_storing_device():
    env = Clocks(9)
    out = env.fake_tensordict().expand(3).clone()
    time = out["time"]
    assert env.rollout(3, out=out) is out
    assert (ints(time), out.names) == ([0, 1, 2], ["time"])
    assert env.rollout(2, storing_device="meta")["next", "time"].is_meta


def test_the_callback_runs_between_steps():
    seen, env = [], Clocks(9)
    env.rollout(
        3, callback=lambda given, td: seen.append((given is env, td["time"].item(), "next" in td))
    )
    assert seen == [(True, 1, False), (True, 2, False)]
    data = env.rollout(
        3, callback=lambda _, td: td["next", "time"].neg_(), break_when_any_done=False
    )
    assert ints(data["next", "time"])[0] == -1


class Negator(torch.nn.Module):
    def forward(self, observation):
        return -observation


def in_place(td):
    td["action"] = -td["time"]


@pytest.mark.parametrize(
    "policy",
    [
        in_place,
        lambda td: td.set("action", -td["time"]),
        lambda tensordict: TensorDict(action=-tensordict["time"]),
        lambda data: data.set("action", -data["time"]),
        lambda x: -x,
        torch.neg,
        Negator(),
        TensorDictModule(Negator(), ["time"], ["action"]),
        TensorDictModule(lambda time: (time, -time), "time", ["_", "action"]),
        TensorDictModule(lambda time: {"action": -time}, ["time"], ["action"], inplace=False),
    ],
)
def test_every_form_of_policy(policy):
    assert ints(Clocks(9).rollout(3, policy)["action"]) == [0, -1, -2]


def test_the_environments_own_rand_action_is_a_policy():
    env = Clocks(9)
    assert env.rollout(3, env.rand_action)["action"].unique().numel() == 3


def test_a_modules_hooks_and_overrides_run():
    class Doubling(TensorDictModule):
        def forward(self, td):
            return super().forward(td).set("action", td["action"] * 2)

    hooked = TensorDictModule(Negator(), ["time"], ["action"])
    hooked.register_forward_hook(lambda module, args, td: td.set("action", td["action"] * 3))
    assert ints(Clocks(9).rollout(2, hooked)["action"]) == [0, -3]
    assert ints(Clocks(9).rollout(2, Doubling(Negator(), ["time"], ["action"]))["action"]) == [
        0,
        -2,
    ]


def test_auto_cast_shows_the_policy_its_own_device():
    class Spy(torch.nn.Linear):
        def forward(self, td):
            self.saw = td["time"].device
            return TensorDict(action=[1.0])

    policy = Spy(1, 1, device="meta")
    assert Clocks(9).rollout(2, policy, auto_cast_to_device=True)["time"].is_cpu
    assert policy.saw.type == "meta"


def test_what_a_policy_adds_is_recorded_as_it_was_at_the_time():
    buffer, kept = torch.zeros(1), []

    def policy(td):
        kept.append(td["time"])
        return td.update({"action": buffer.add_(1), ("notes", "text"): f"step {len(kept)}"})

    data = Clocks(9).rollout(3, policy)
    for tensor in kept:
        tensor.fill_(-1)
    assert (ints(data["action"]), ints(data["time"])) == ([1, 2, 3], [0, 1, 2])
    assert data["notes", "text"] == ["step 1", "step 2", "step 3"]


def test_gradients_reach_the_policy_even_if_they_start_late():
    gain = torch.ones(1, requires_grad=True)
    data = Clocks(9).rollout(
        4, lambda td: td.set("action", td["time"] * (gain if td["time"] > 1 else 1))
    )
    data["next", "reward"].sum().backward()
    assert (ints(data["action"]), gain.grad.item()) == ([0, 1, 2, 3], 5)


def test_a_dtype_that_changes_is_promoted():
    actions = [torch.tensor([1]), torch.tensor([0.5])]
    assert Clocks(9).rollout(2, actions=actions)["action"].tolist() == [[1], [0.5]]


@pytest.mark.parametrize("name", ["step", "reset", "rand_action", "step_and_maybe_reset", "_step"])
def test_overrides_and_patches_are_honoured(name):
    calls = []

    def override(self, *args, **kwargs):
        calls.append(name)
        return getattr(super(subclass, self), name)(*args, **kwargs)

    subclass = type("Subclass", (Clocks,), {name: override})
    patched = Clocks(2)
    method = getattr(patched, name)
    setattr(patched, name, lambda *args, **kwargs: calls.append(name) or method(*args, **kwargs))
    for env in (subclass(2), patched):
        calls.clear()
        assert ints(env.rollout(4, break_when_any_done=False)["time"]) == [0, 1, 0, 1]
        assert len(calls) == {"reset": 2, "step_and_maybe_reset": 3}.get(name, 4)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"max_steps": 2.5}, TypeError, "cannot be interpreted as an integer"),
        ({"max_steps": 0}, RuntimeError, "at least 1"),
        ({"break_when_any_done": True, "break_when_all_done": True}, TypeError, "cannot both"),
        ({"auto_reset": False}, RuntimeError, "to start from"),
        ({"set_truncated": True}, RuntimeError, '"truncated"'),
        ({"policy": in_place, "actions": []}, ValueError, "not both"),
        ({"policy": 3}, TypeError, "callable"),
        ({"policy": lambda td: td["time"]}, TypeError, "must return one, got Tensor"),
        (
            {"policy": TensorDictModule(torch.neg, ["tiem"], ["action"])},
            KeyError,
            'Did you mean "time"',
        ),
        ({"out": TensorDict({}, [7])}, RuntimeError, r"`out` has \[7\]"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        Clocks(9).rollout(**{"max_steps": 3, **options})


@pytest.mark.parametrize("stops", [True, False])
def test_steps_that_differ_give_a_lazy_stack_that_keeps_them_all(stops):
    def policy(td):
        return td.update(action=[0.0], grows=torch.ones(max(int(td["time"]) - 1, 0)))

    env = Clocks(9)
    env.full_done_spec = env.full_done_spec.clone().set("truncated", env.done_spec["done"])
    data = env.rollout(5, policy, break_when_any_done=stops, set_truncated=True)
    assert isinstance(data, LazyStackedTensorDict)
    assert data.names == ["time"]
    assert [len(step["grows"]) for step in data] == [0, 0, 1, 2, 3]
    assert data["time"].flatten().tolist() == [0, 1, 2, 3, 4]
    assert data["next", "truncated"].flatten().tolist() == [False] * 4 + [True]


def test_a_policy_may_pass_on_state_that_the_first_step_lacks():
    def policy(td):
        return td.update(action=[0.0], next={"memory": td.get("memory", 0) + 1})

    data = Clocks(9).rollout(3, policy)
    assert data["next", "memory"].tolist() == [1, 2, 3]
    assert ["memory" in step for step in data] == [False, True, True]


def test_ctrl_c_stops_it_and_leaves_the_environment_usable():
    def info(step):
        if step == 1000:
            signal.raise_signal(signal.SIGINT)
        return {}

    env = GymWrapper(simulator := Echo(box(1), info=info))
    with interruptible(), pytest.raises(KeyboardInterrupt):
        env.rollout(5000, break_when_any_done=False)
    assert len(simulator.seen) == 1000
    assert len(env.rollout(3)) == 3


@pytest.mark.one_route
@pytest.mark.measures_memory
def test_a_long_rollout_holds_little_more_than_its_result():
    run_code(
        """
        from pathlib import Path
        from tensorgrove.envs import GymEnv

        def peak():
            # The peak that `getrusage` gives starts at that of the parent process.
            status = Path("/proc/self/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        env = GymEnv("FrozenLake-v1")
        env.rollout(100, break_when_any_done=False)
        before = peak()
        data = env.rollout(100_000, break_when_any_done=False)
        grown = peak() - before
        assert grown < 2 * sum(leaf.nbytes for leaf in data.values(True, True)), grown
    """,
        env={**os.environ, "TENSORGROVE_DIRECT": "1"},
    )


def late_double(observation, calls):
    calls.append(None)
    return observation[:1].double() if len(calls) > 5 else observation[:1]


@pytest.mark.parametrize("stops", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: (GymEnv("CartPole-v1", frame_skip=2), None),
        lambda: (GymEnv("Blackjack-v1"), None),
        lambda: (GymEnv("FrozenLake-v1", categorical_action_encoding=True, device="cpu"), None),
        lambda: (
            GymWrapper(Echo(spaces.Dict(b=spaces.MultiDiscrete([2, 3]), a=spaces.Dict(x=box(2))))),
            None,
        ),
        lambda: (
            GymEnv("Pendulum-v1", max_episode_steps=9),
            TensorDictModule(
                lambda x, old: (x[:1], x.mul_(2) + old), ["observation", "mine"], ["action", "mine"]
            ),
        ),
        lambda: (
            GymEnv("Pendulum-v1", max_episode_steps=9),
            TensorDictModule(functools.partial(late_double, calls=[]), ["observation"], ["action"]),
        ),
    ],
)
def test_stepping_on_raw_memory_equals_stepping_on_containers(make, stops):
    results = []
    # A callback sees every step's container, so the loop has to make them.
    for callback in (None, lambda *_: None):
        env, policy = make()
        env.observation_space.seed(0)
        torch.manual_seed(env.set_seed(0))
        start = TensorDict(mine=torch.ones(3))
        data = env.rollout(70, policy, callback, tensordict=start, break_when_any_done=stops)
        results.append((data.to_dict(), torch.rand(1), env.np_random.random()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_module_may_keep_its_inputs():
    kept = []
    policy = TensorDictModule(lambda x: kept.append(x) or x[:1], ["observation"], ["action"])
    data = GymEnv("Pendulum-v1").rollout(5, policy)
    assert torch.stack(kept).equal(data["observation"])


class Turn(TensorClass):
    text: str
    number: torch.Tensor


class Chat(Clocks):
    """Its history gains a turn at each step."""

    def __init__(self, length):
        super().__init__(length)
        turns = {"text": NonTensor((-1,), example_data=""), "number": Unbounded((-1,))}
        self.observation_spec["history"] = Composite(turns, shape=(-1,), data_cls=Turn)

    def _reset(self, tensordict):
        first = Turn(text="hello", number=torch.zeros(()))
        return super()._reset(tensordict).set("history", torch.stack([first]))

    def _step(self, tensordict):
        history = tensordict["history"]
        turn = Turn(text="again", number=history.number[-1] + 1)
        return super()._step(tensordict).set("history", torch.stack([*history.unbind(0), turn]))


def test_a_nested_container_may_grow_at_each_step():
    def numbers(steps):
        return [step["history"].number.tolist() for step in steps]

    expected = {2: [[0], [0, 1]] * 2, 3: [[0], [0, 1], [0, 1, 2], [0]]}
    assert numbers(Chat(3).rollout(4, break_when_any_done=False)) == expected[3]
    env = Chat(3)
    second = env.step_mdp(env.rand_step(env.reset())).set("_step", torch.tensor(False))
    assert numbers([env.rand_step(second)["next"]]) == [[0, 1]]
    batch = SerialEnv(2, [lambda: Chat(2), lambda: Chat(3)], device="cpu")
    batch.check_env_specs(break_when_any_done="both")
    data = batch.rollout(4, break_when_any_done=False)
    assert list(map(numbers, data)) == list(expected.values())
    assert data[1, 2]["history"].text == ["hello", "again", "again"]
    assert numbers(batch.rollout(4, break_when_all_done=True)[1]) == expected[3][:3]


class HoldSecondStep(Transform):
    calls = 0

    def _inv_call(self, tensordict):
        self.calls += 1
        return tensordict.set("_step", torch.full(tensordict.shape, self.calls != 2))


@pytest.mark.parametrize("is_member", [False, True])
def test_a_grown_container_stands_still_when_a_transform_holds_the_step_back(is_member):
    def make():
        return Chat(9).append_transform(HoldSecondStep())

    data = SerialEnv(2, make).rollout(3)[1] if is_member else make().rollout(3)
    assert [it["next", "history"].number.tolist() for it in data] == [[0, 1], [0, 1], [0, 1, 2]]
