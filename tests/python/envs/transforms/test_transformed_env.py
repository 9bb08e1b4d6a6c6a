"""TransformedEnv and Compose, and transforms written in Python."""

import gc
import weakref

import pytest
import torch

from support.copies import every_copy
from support.envs import Clocks, ints
from support.transforms import CASES, OBS, World, assert_same, play
from tensorgrove import TensorDict, envs
from tensorgrove.envs import (
    Bounded,
    CatFrames,
    Compose,
    Composite,
    EnvBase,
    InitTracker,
    ObservationNorm,
    RewardScaling,
    RewardSum,
    SerialEnv,
    StepCounter,
    Transform,
    TransformedEnv,
    Unbounded,
    check_env_specs,
)


class Shift(Transform):
    """Adds a learnable amount to the time, and takes it off the action."""

    def __init__(self, amount=10.0):
        super().__init__(["time"], ["time"], ["action"], ["action"])
        self.amount = torch.nn.Parameter(torch.tensor(amount))

    def _apply_transform(self, value):
        return value + self.amount

    def _inv_apply_transform(self, value):
        return value - self.amount

    def _reset(self, tensordict, tensordict_reset):
        return self._call(tensordict_reset)


class Spy(Transform):
    """Notes each hook that is called, under its name."""

    def __init__(self, name, log):
        super().__init__()
        self.name, self.log = name, log

    def _reset_env_preprocess(self, tensordict):
        self.log.append(f"{self.name} before reset")
        return tensordict

    def _reset(self, tensordict, tensordict_reset):
        self.log.append(f"{self.name} reset")
        return tensordict_reset

    def _inv_call(self, tensordict):
        self.log.append(f"{self.name} before step")
        return tensordict

    def _call(self, next_tensordict):
        self.log.append(f"{self.name} step")
        return next_tensordict


class Drift(EnvBase):
    """Keeps no state, and so steps a batch of any size."""

    batch_locked = False

    def __init__(self):
        super().__init__()
        self.observation_spec = Composite(place=Unbounded(1))
        self.state_spec = Composite(place=Unbounded(1))
        self.action_spec = Bounded(-1, 1, 1)

    def _reset(self, tensordict, **kwargs):
        shape = () if tensordict is None else tensordict.shape
        return TensorDict(place=torch.zeros(*shape, 1), batch_size=shape)

    def _step(self, tensordict):
        place = tensordict["place"] + tensordict["action"]
        return TensorDict(place=place, reward=place, done=place >= 3, batch_size=tensordict.shape)

    def _set_seed(self, seed):
        pass


def kinds(compose):
    return [type(each) for each in compose]


def affine(loc, scale):
    return ObservationNorm(loc, scale, ["time"])


def times(env):
    return ints(env.rollout(3)["next", "time"])


def test_value_hooks_act_on_outputs_and_on_a_copy_of_the_inputs():
    rollout = TransformedEnv(Clocks(3), Shift()).rollout(3, actions=[torch.ones(1)] * 3)
    assert ints(rollout["time"]) == [10, 11, 12]
    assert ints(rollout["action"]) == [1, 1, 1]
    assert ints(rollout["next", "reward"]) == [-9, -9, -9]


def test_a_transform_is_a_module():
    env = TransformedEnv(Clocks(3), Compose(StepCounter(), Shift()))
    (amount,) = env.parameters()
    env.rollout(3)["next", "time"].sum().backward()
    assert amount.grad == 3
    env.load_state_dict(TransformedEnv(Clocks(3), Compose(StepCounter(), Shift(5.0))).state_dict())
    assert times(env) == [6, 7, 8]


def test_a_python_transform_applies_to_stored_data():
    raw = play(World(3))
    raw["time"], raw["next", "time"] = torch.zeros(7), torch.ones(7)
    assert Shift()(raw.clone())["time"].tolist() == [10] * 7
    assert Shift().inv(raw)["action"].equal(raw["action"] - 10)
    assert Shift().apply_to_rollout(raw)["next", "time"].tolist() == [11] * 7


def test_inputs_pass_backwards_and_outputs_forwards():
    log = []
    env = TransformedEnv(Clocks(3), Compose(Spy("a", log), StepCounter(), Compose(Spy("b", log))))
    env.rollout(1)
    assert log == [
        *("b before reset", "a before reset", "a reset", "b reset"),
        *("b before step", "a before step", "a step", "b step"),
    ]


class Change(Transform):
    """Adds how much the time has changed in a step."""

    def _reset(self, tensordict, tensordict_reset):
        return tensordict_reset.set("change", torch.zeros_like(tensordict_reset["time"]))

    def _step(self, tensordict, next_tensordict):
        return next_tensordict.set("change", next_tensordict["time"] - tensordict["time"])

    def transform_observation_spec(self, observation_spec):
        observation_spec["change"] = observation_spec["time"].clone()
        return observation_spec


def test_the_step_hook_sees_both_ends_of_a_step():
    env = TransformedEnv(Clocks([2, 3]), Compose(affine(0.0, 5.0), Change()))
    check_env_specs(env)
    rollout = env.rollout(4, break_when_any_done=False)
    assert ints(rollout["change"]) == [[0, 5, 0, 5], [0, 5, 5, 0]]


def test_the_reset_hook_sees_which_rows_reset():
    masks = []

    class Watch(Transform):
        def _reset(self, tensordict, tensordict_reset):
            masks.append(tensordict.get("_reset"))
            return tensordict_reset

    TransformedEnv(Clocks([2, 9]), Watch()).rollout(3, break_when_any_done=False)
    assert masks[0] is None
    assert ints(masks[1]) == [1, 0]


def test_a_transform_chooses_what_the_base_resets():
    class FirstRowOnly(Transform):
        def _reset_env_preprocess(self, tensordict):
            return TensorDict(_reset=torch.tensor([[True], [False]]), batch_size=[2])

    env = TransformedEnv(Clocks([9, 9]), FirstRowOnly())
    env.rollout(2)
    assert ints(env.reset()["time"]) == [0, 2]


@pytest.mark.parametrize("part", ["observation", "reward", "done", "action", "state"])
def test_each_spec_has_its_hook(part):
    def add(self, spec):
        spec["truncated"] = envs.Binary(1, dtype=torch.bool)
        return spec

    transform = type("Add", (Transform,), {f"transform_{part}_spec": add})()
    env = TransformedEnv(Clocks(3), Compose(InitTracker(), transform))
    assert "truncated" in getattr(env, f"full_{part}_spec")
    assert env.base_env.specs == Clocks(3).specs


def test_the_hooks_of_whole_specs_reach_those_of_the_parts():
    class Narrow(Change):
        def transform_output_spec(self, output_spec):
            output_spec = super().transform_output_spec(output_spec)
            output_spec["full_observation_spec", "change"] = Bounded(0, 1, 1)
            return output_spec

        def transform_input_spec(self, input_spec):
            input_spec["full_action_spec", "action"] = Bounded(5, 6, 1)
            return input_spec

    env = TransformedEnv(Clocks(3), Narrow())
    assert env.observation_spec["change"] == Bounded(0, 1, 1)
    assert (env.rollout(3)["next", "reward"] >= 5).all()


def test_the_parent_has_only_the_earlier_transforms():
    middle = Change()
    env = TransformedEnv(Clocks(3), Compose(StepCounter(), Compose(middle, InitTracker())))
    assert middle.container is env
    assert middle.parent.base_env is env.base_env
    assert set(middle.parent.observation_keys) == {"time", "step_count"}
    assert ints(middle.parent.rollout(3)["next", "step_count"]) == [1, 2, 3]
    env.insert_transform(0, RewardSum())
    assert "episode_reward" in middle.parent.observation_keys
    assert Change().parent is Change().container is None


def test_a_spec_hook_can_read_its_parent():
    class LastAction(Transform):
        def transform_observation_spec(self, observation_spec):
            observation_spec["last"] = self.parent.action_spec.clone()
            return observation_spec

    env = TransformedEnv(Clocks(3), envs.UnsqueezeTransform(-1, in_keys_inv=["action"]))
    assert env.append_transform(LastAction()).observation_spec["last"].shape == (1, 1)


HOOKS = (
    *("_apply_transform", "_inv_apply_transform", "_call", "_inv_call", "_step", "_reset"),
    *("_reset_env_preprocess", "transform_output_spec", "transform_input_spec"),
    *(f"transform_{part}_spec" for part in ("observation", "reward", "done", "action", "state")),
)


class Subclasses:
    """Stands for `envs`, with every hook of every transform overridden to call `super()`."""

    def __getattr__(self, name):
        base = getattr(envs, name)
        if not issubclass(base, Transform):
            return base

        def override(hook):
            return lambda self, *args: getattr(super(subclass, self), hook)(*args)

        subclass = type(name, (base,), {hook: override(hook) for hook in HOOKS})
        return subclass


@pytest.mark.parametrize("name", CASES)
def test_overrides_that_call_super_change_nothing(name):
    env = TransformedEnv(World(**CASES[name].world), CASES[name].make(Subclasses()))
    plain = CASES[name].env()
    assert_same(play(env), play(plain))
    assert env.specs == plain.specs


def test_overrides_of_built_in_transforms_are_honoured():
    class Negated(RewardScaling):
        def _apply_transform(self, reward):
            return -super()._apply_transform(reward)

    class ByTwos(StepCounter):
        def _step(self, tensordict, next_tensordict):
            result = super()._step(tensordict, next_tensordict)
            return result.set("step_count", result["step_count"] + 1)

    env = TransformedEnv(Clocks(3), Compose(Negated(1.0, 2.0), ByTwos()))
    after = env.rollout(3, actions=[torch.ones(1)] * 3)["next"]
    assert (ints(after["reward"]), ints(after["step_count"])) == ([-3, -3, -3], [2, 4, 6])


def test_a_hook_set_on_an_instance_is_honoured():
    env = TransformedEnv(Clocks(3), affine(0.0, 2.0))
    assert times(env) == [2, 4, 6]
    env.transform._apply_transform = torch.neg
    assert times(env) == [-1, -2, -3]


def test_a_callable_is_a_transform():
    def square(td):
        return td.set("time", td["time"] ** 2 + 1)

    assert times(TransformedEnv(Clocks(3), square)) == [2, 5, 10]
    env = TransformedEnv(Clocks(3), Compose(square)).append_transform(square)
    assert env.reset()["time"] == 2
    assert env.transform(TensorDict(time=torch.tensor(2)))["time"] == 26


def test_an_error_in_a_hook_reaches_the_caller_and_does_no_harm():
    shift = Shift()
    env = TransformedEnv(Clocks(3), Compose(StepCounter(), shift))
    shift._inv_apply_transform = lambda value: 1 / 0
    with pytest.raises(ZeroDivisionError):
        env.rollout(3)
    del shift._inv_apply_transform
    assert times(env) == [11, 12, 13]


@pytest.mark.parametrize("hook", ["_call", "_step", "_reset"])
def test_a_hook_that_returns_nothing_is_an_error(hook):
    transform = type("Forgetful", (Transform,), {hook: lambda *args: None})()
    with pytest.raises(RuntimeError, match="NoneType"):
        TransformedEnv(Clocks(3), transform).rollout(3)


def test_missing_keys_can_be_tolerated():
    transform = Compose(envs.SignTransform(["absent", "time"]))
    transform.set_missing_tolerance(True)
    assert transform(TensorDict(time=torch.tensor(5.0)))["time"] == 1


def test_compose_is_a_sequence():
    members = [StepCounter(), InitTracker(), RewardSum()]
    compose = Compose(*members)
    assert len(compose) == 3
    assert list(compose) == list(compose.transforms) == members
    assert compose[-1] is members[2]
    assert isinstance(compose[1:], Compose)
    assert kinds(compose[::2]) == kinds(Compose([StepCounter(), RewardSum()]))
    with pytest.raises(IndexError):
        compose[3]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda env: env.append_transform(affine(0.0, 3.0)), 9),
        (lambda env: env.append_transform(Compose(affine(0.0, 3.0), affine(1.0, 1.0))), 10),
        (lambda env: env.insert_transform(0, affine(0.0, 3.0)), 7),
        (lambda env: env.transform.append(affine(0.0, 3.0)), 9),
        (lambda env: env.transform.insert(-1, affine(5.0, 1.0)), 8),
        (lambda env: env.transform[0].append(affine(0.0, 3.0)), 7),
        (lambda env: env.transform.pop(), 2),
        (lambda env: env.transform.__delitem__(0), 2),
        (lambda env: env.transform.__setitem__(1, affine(7.0, 1.0)), 9),
        (lambda env: setattr(env, "transform", affine(0.0, 5.0)), 5),
    ],
)
def test_an_edit_takes_effect_after_use(edit, expected):
    env = TransformedEnv(Clocks(3), Compose(Compose(affine(0.0, 2.0)), affine(1.0, 1.0)))
    assert times(env)[0] == 3
    edit(env)
    assert times(env)[0] == expected


def test_specs_follow_edits():
    env = TransformedEnv(Clocks(3), InitTracker())
    assert env.append_transform(StepCounter(2)) is env
    assert "truncated" in env.done_keys
    assert len(env.rollout(9)) == 2
    counter = env.transform.pop()
    assert (env.done_keys, env.state_keys) == (env.base_env.done_keys, [])
    assert len(env.rollout(9)) == 3
    assert len(TransformedEnv(Clocks(3), counter).rollout(9)) == 2


def test_a_slice_leaves_the_original_in_place():
    env = TransformedEnv(Clocks(3), Compose(affine(0.0, 2.0), affine(1.0, 1.0)))
    assert times(TransformedEnv(Clocks(3), env.transform[:1].clone())) == [2, 4, 6]
    assert env.transform[0].container is env
    assert times(env) == [3, 5, 7]


def test_a_transform_serves_one_environment():
    env = TransformedEnv(Clocks(3), CatFrames(2, -1, ["time"]))
    other = TransformedEnv(Clocks(3))
    with pytest.raises(AttributeError, match="clone"):
        other.append_transform(env.transform)
    assert len(other.transform) == 0
    assert env.transform.container is env


def test_a_compose_cannot_hold_itself():
    outer = Compose(inner := Compose())
    with pytest.raises((AttributeError, ValueError)):
        inner.insert(0, outer)


def test_any_environment_can_append_a_transform():
    base = Clocks(3)
    env = base.append_transform(affine(0.0, 2.0))
    assert isinstance(env, TransformedEnv)
    assert env.base_env is base
    assert times(env) == [2, 4, 6]


@pytest.mark.parametrize("auto_unwrap", [None, True, False])
def test_nested_environments_are_unwrapped_unless_told_not_to(auto_unwrap):
    inner = TransformedEnv(Clocks(3), affine(0.0, 2.0))
    outer = TransformedEnv(inner, affine(1.0, 1.0), auto_unwrap=auto_unwrap)
    assert outer.base_env is (inner if auto_unwrap is False else inner.base_env)
    assert (times(outer), times(inner)) == ([3, 5, 7], [2, 4, 6])


def test_attributes_seeds_and_closing_reach_the_base():
    base = Clocks([2, 3], device="cpu")
    env = TransformedEnv(base, StepCounter())
    assert (env.batch_size, env.device) == (base.batch_size, base.device)
    assert env.lengths is base.lengths
    assert env.set_seed(7) == Clocks(1).set_seed(7)
    env.reset(level=2)
    assert (base.seed, base.reset_keywords) == (7, {"level": 2})
    with pytest.raises(AttributeError, match="absent"):
        _ = env.absent
    assert all(name in repr(env) for name in ("Clocks", "StepCounter"))
    env.close()
    assert (env.is_closed, base.is_closed) == (True, True)


def test_a_subclass_of_the_environment_is_honoured():
    class Counted(TransformedEnv):
        def __init__(self):
            super().__init__(Clocks(3), StepCounter())

        def _step(self, tensordict):
            result = super()._step(tensordict)
            return result.set("time", 10.0 * result["step_count"])

    assert times(Counted()) == [10, 20, 30]


@pytest.mark.parametrize("shape", [(), (2,), (3, 2)])
def test_a_stateless_base_takes_any_batch(shape):
    transform = Compose(
        StepCounter(), InitTracker(), RewardSum(), CatFrames(2, -1, ["place"], ["film"])
    )
    env = TransformedEnv(Drift(), transform)
    assert not env.batch_locked
    rollout = env.rollout(
        5,
        lambda td: td.set("action", torch.ones(*shape, 1)),
        auto_reset=False,
        tensordict=env.reset(TensorDict(batch_size=shape)),
        break_when_any_done=False,
    )
    assert rollout.batch_size == (*shape, 5)
    row = rollout.reshape(-1, 5)[-1]
    assert ints(row["step_count"]) == [0, 1, 2, 0, 1]
    assert ints(row["is_init"]) == [1, 0, 0, 1, 0]
    assert ints(row["next", "episode_reward"]) == [1, 3, 6, 1, 3]
    assert row["film"].tolist() == [[0, 0], [0, 1], [1, 2], [0, 0], [0, 1]]


def test_a_stateless_base_steps_only_the_chosen_rows():
    env = TransformedEnv(Drift(), StepCounter())
    td = env.reset(TensorDict(batch_size=[2]))
    td.update({"action": torch.ones(2, 1), "_step": torch.tensor([False, True])})
    after = env.step(td)["next"]
    assert ints(after["place"]) == ints(after["step_count"]) == [0, 1]


def test_python_transforms_act_alike_inside_and_outside_a_batch():
    def make():
        return Compose(Shift(), Change())

    inside = SerialEnv(2, [lambda n=n: TransformedEnv(Clocks(n), make()) for n in (2, 3)])
    outside = TransformedEnv(SerialEnv(2, [lambda n=n: Clocks(n) for n in (2, 3)]), make())
    with torch.no_grad():
        assert_same(play(inside), play(outside))


@every_copy
def test_python_transforms_are_copied_with_their_environment(duplicate):
    env = TransformedEnv(Clocks(3), Compose(Shift(), StepCounter()))
    twin = duplicate(env)
    twin.transform[0].amount.data.zero_()
    assert (times(env), times(twin)) == ([11, 12, 13], [1, 2, 3])
    assert twin.transform[0].container is twin


def test_nothing_but_its_user_keeps_an_environment_alive():
    env = TransformedEnv(
        World(), Compose(StepCounter(), Compose(CatFrames(2, -1, OBS)), Spy("", []))
    )
    play(env)
    kept = env.transform[0]
    assert env.transform[2].parent is not None
    references = [weakref.ref(each) for each in (env, env.base_env, env.transform[2])]
    gc.disable()
    try:
        del env
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert kept.container is None


def test_a_cycle_through_a_transform_is_collected():
    env = TransformedEnv(Clocks(3), Compose(Shift(), StepCounter()))
    env.transform[0].owners = [env, env.transform[0].parent]
    env.rollout(2)
    reference = weakref.ref(env)
    del env
    gc.collect()
    assert reference() is None
