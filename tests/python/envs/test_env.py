import copy
import pickle

import numpy as np
import pytest
import torch

from support.copies import every_copy
from support.envs import Clocks, ints
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Bounded,
    Categorical,
    Composite,
    EnvBase,
    OneHot,
    SerialEnv,
    TransformedEnv,
    Unbounded,
    check_env_specs,
    step_mdp,
)

T, F = True, False


class Scripted(EnvBase):
    """Returns whatever it is given, on reset and on step."""

    def __init__(self, first=None, later=None, flags=("done", "truncated"), **options):
        super().__init__(**options)
        self.first, self.later = first or {}, later or {}
        self.done_spec = Composite({name: Categorical(2, (1,), dtype=torch.bool) for name in flags})

    def _reset(self, tensordict):
        return TensorDict(self.first)

    def _step(self, tensordict):
        return TensorDict({"reward": 1.0, **self.later})

    def _set_seed(self, seed):
        pass


def test_a_subclass_must_supply_the_hooks():
    with pytest.raises(TypeError, match="_step"):
        EnvBase()


def test_specs_are_completed_and_locked():
    env = Clocks([2, 3])
    assert (env.done_keys, env.reward_key, env.reset_keys) == (
        ["done", "terminated"],
        "reward",
        ["_reset"],
    )
    assert env.reward_spec.shape == env.full_done_spec["done"].shape == (2, 1)
    assert env.action_spec is env.input_spec["full_action_spec", "action"]
    with pytest.raises(RuntimeError, match="locked"):
        env.observation_spec["more"] = Unbounded(2)
    with pytest.raises(ValueError, match=r"action_spec has shape \[3\].*\[2\]"):
        env.action_spec = Unbounded(3)


def test_a_change_of_specs_takes_effect():
    env = Clocks(2)
    env.rand_action()
    env.action_spec = Composite({("arm", "x"): OneHot(2), "z": Unbounded()})
    assert env.action_keys == ["z", ("arm", "x")]
    env.set_spec_lock_(False).full_action_spec["arm"]["y"] = Unbounded()
    assert ("arm", "y") in env.rand_action(TensorDict())


def test_step_adds_next_to_its_input_and_keeps_what_a_policy_put_there():
    env = Clocks(2)
    td = env.reset().update({"action": [0.5], "next": {"memory": 7, "time": [99.0]}})
    assert env.step(td) is td
    assert td["next"].to_dict(convert_tensors=True) == {
        "memory": 7,
        "time": [1],
        "reward": [0.5],
        "terminated": [F],
        "done": [F],
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"done": T}, (T, T, F)),
        ({"terminated": F, "truncated": T}, (T, F, T)),
        ({"truncated": T}, (T, F, T)),
        ({}, (F, F, F)),
    ],
)
def test_missing_flags_are_derived(given, expected):
    outcome = Scripted(later=given).rand_step()["next"]
    assert tuple(outcome[name].item() for name in ("done", "terminated", "truncated")) == expected
    assert outcome["done"].shape == outcome["reward"].shape == (1,)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (
            lambda: Scripted(later={"done": T, "truncated": T}).rand_step(),
            RuntimeError,
            'no "terminated"',
        ),
        (
            lambda: Scripted(later={"reward": [1.0, 2.0]}).rand_step(),
            RuntimeError,
            r'"reward" has shape \[2\]',
        ),
        (
            lambda: Scripted(later={"reward": 1}, run_type_checks=True).rand_step(),
            TypeError,
            '"reward" is int64',
        ),
        (lambda: Scripted(first={"done": T}).reset(), RuntimeError, "allow_done_after_reset"),
        (lambda: Clocks([1, 2]).step(TensorDict({}, [3])), RuntimeError, r"batch size \[3\]"),
        (lambda: Clocks(1).step(TensorDict()), KeyError, '"action" not found'),
        (lambda: Clocks(1).set_seed(-1), ValueError, "between 0 and"),
        (lambda: Clocks(1).reset(set_state=True), NotImplementedError, "cannot restore"),
    ],
)
def test_broken_contracts_are_named(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()


def test_a_partial_reset_keeps_the_other_rows_and_their_tensors():
    env = Clocks([5, 5])
    old = torch.tensor([[3.0], [4.0]])
    td = TensorDict(time=old, mine=[1, 2], _reset=[[T], [F]], batch_size=[2])
    assert env.reset(td, level=3) is td
    assert (ints(td["time"]), td["mine"].tolist(), ints(old)) == ([0, 4], [1, 2], [3, 4])
    assert "_reset" not in td
    assert env.reset_keywords == {"level": 3}


def test_an_outer_reset_mask_overrides_a_nested_one():
    def reset_with(**masks):
        env = Scripted(first={"team": TensorDict(x=[0, 0], batch_size=[2])})
        flag = Categorical(2, (2, 1), dtype=torch.bool)
        env.done_spec = Composite(done=flag[0], team=Composite(done=flag, shape=2))
        team = TensorDict(x=[5, 6], _reset=[[F], [T]], batch_size=[2])
        return env.reset(TensorDict(team=team, **masks))["team", "x"].tolist()

    assert reset_with() == [5, 0]
    assert reset_with(_reset=[T]) == [0, 0]
    assert reset_with(_reset=[F]) == [5, 6]


def test_step_and_maybe_reset():
    env = Clocks([1, 3])
    transition, following = env.step_and_maybe_reset(env.rand_action(env.reset()))
    assert ints(transition["next", "done"]) == [1, 0]
    assert (ints(following["time"]), ints(following["done"])) == ([0, 1], [0, 0])
    assert "reward" not in following


class Doubler(EnvBase):
    batch_locked = False

    def __init__(self):
        super().__init__()
        self.observation_spec = Composite(x=Unbounded())
        self.state_spec = self.observation_spec.clone()
        self.action_spec = Bounded(0, 1, 1)

    def _reset(self, tensordict):
        batch = () if tensordict is None else tensordict.shape
        return TensorDict(x=torch.ones(*batch, 1), batch_size=batch)

    def _step(self, tensordict):
        return TensorDict(
            x=tensordict["x"] * 2, reward=tensordict["x"], batch_size=tensordict.shape
        )

    def _set_seed(self, seed):
        pass


def test_a_stateless_environment_takes_any_batch_and_steps_only_chosen_rows():
    env = Doubler()
    check_env_specs(env)
    assert ints(env.rollout(3, tensordict=TensorDict({}, [2]))["x"]) == [[1, 2, 4]] * 2
    td = env.rand_step(TensorDict(x=[[3.0], [5.0]], _step=[F, T], batch_size=[2]))
    assert (ints(td["next", "x"]), ints(td["next", "reward"])) == ([3, 10], [0, 5])


@pytest.mark.parametrize("seed", [0, 1, 42, 2**32, 2**64 - 1, np.int32(7)])
def test_seeds_chain_through_numpy(seed):
    env = Clocks(1)
    assert env.set_seed(seed) == int.from_bytes(np.random.default_rng(seed).bytes(8), "big") % (
        2**32 - 1
    )
    assert env.seed == env.set_seed(seed, static_seed=True) == seed
    assert env.set_seed(None) is None


def test_step_mdp():
    td = TensorDict(
        {
            "x": 0,
            "action": 1,
            "other": 2,
            "n": {"a": 3},
            "next": {"x": 4, "reward": 5, "done": T, "n": {"b": 6}},
        }
    )

    def keys(**options):
        return set(step_mdp(td, **options).flatten_keys().keys())

    assert step_mdp(td)["x"] is td["next", "x"]
    assert keys() == {"x", "other", "done", "n.a", "n.b"}
    assert keys(keep_other=False, exclude_action=False, exclude_done=True) == {"x", "action", "n.b"}
    assert keys(reward_keys=[("n", "b")], action_keys=["action", "other"]) == {
        "x",
        "reward",
        "done",
        "n.a",
    }
    assert ("n", "b") not in td
    with pytest.raises(KeyError, match='"next" not found'):
        step_mdp(td["next"])


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        ({}, '"time" is in the data, but not in the specs'),
        ({"time": Unbounded(), "ghost": Unbounded()}, '"ghost" is in the specs, but not'),
        ({"time": Unbounded(2)}, r'"time" has shape \[1\], but its spec has \[2\]'),
        ({"time": Unbounded(dtype=torch.float64)}, '"time" is float32'),
        ({"time": Bounded(0, 2, 1)}, r'\("next", "time"\) has values outside'),
    ],
)
def test_check_env_specs_names_the_entry(specs, words):
    env = Clocks(9)
    check_env_specs(env, break_when_any_done="both")
    env.observation_spec = Composite(specs)
    with pytest.raises(AssertionError, match=words):
        check_env_specs(env)


def test_check_env_specs_with_a_seed_leaves_the_generator_alone():
    before = torch.get_rng_state()
    check_env_specs(Clocks([2, 3]), seed=1)
    assert torch.get_rng_state().equal(before)


@every_copy
def test_copies_have_their_own_state(duplicate):
    env = Clocks([2, 3], device="cpu")
    twin = duplicate(env)
    twin.rand_step()
    assert (ints(env.time), ints(twin.time)) == ([0, 0], [1, 1])
    assert (twin.specs, twin.device, twin.is_spec_locked) == (env.specs, env.device, True)


def test_outputs_and_specs_follow_the_device():
    env = Doubler().to("cpu")
    assert env.reset().device == env.observation_spec.device == torch.device("cpu")
    assert env.to("meta").fake_tensordict()["next", "x"].is_meta


class Talkative(Clocks):
    """Its steps give entries that no spec lists. Its resets give one of them, "height"."""

    def _reset(self, tensordict):
        return super()._reset(tensordict).set("height", torch.zeros(1))

    def _step(self, tensordict):
        extras = {"effort": torch.ones(1), "log": {"note": "text"}}
        return super()._step(tensordict).update(extras, height=tensordict["height"] + 1)


@pytest.mark.parametrize(
    "wrap",
    [lambda make: make(), lambda make: SerialEnv(1, make), lambda make: TransformedEnv(make())],
)
def test_an_outcome_that_no_spec_lists_only_replaces_an_older_value(wrap):
    env = wrap(lambda: Talkative(3))
    first = env.rand_action(env.reset())
    keys = set(first.keys())
    transition, following = env.step_and_maybe_reset(first)
    assert set(following.keys()) == set(env.step_mdp(transition).keys()) == keys
    data = env.rollout(5, break_when_any_done=False)
    assert type(data) is TensorDict
    assert data["next", "effort"].all()
    assert data["height"].flatten().tolist() == [0, 1, 2, 0, 1]


def test_a_class_may_keep_its_flags_as_declared():
    class Bare(Scripted):
        auto_complete_done_specs = False

    env = Bare(later={"terminated": [True]}, flags=["terminated"])
    for each in (env, copy.deepcopy(env)):
        assert each.done_keys == ["terminated"]
    assert len(env.rollout(3)) == 1


def test_an_environment_without_actions_needs_no_reward():
    class Stream(EnvBase):
        _reset = _step = lambda self, tensordict: TensorDict()
        _set_seed = None

    check_env_specs(Stream())
    check_env_specs(SerialEnv(2, Stream))
    acted_on = Stream()
    acted_on.action_spec = Unbounded(1)
    with pytest.raises(AssertionError, match='"reward"'):
        check_env_specs(acted_on)


def test_a_compiled_method_pickles_with_its_environment():
    policy = pickle.loads(pickle.dumps(Clocks([2, 3]).rand_action))
    assert policy()["action"].shape == (2, 1)
