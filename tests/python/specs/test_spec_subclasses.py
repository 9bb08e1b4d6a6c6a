"""Overrides of a spec's methods are called wherever the spec is."""

import copy
import gc
import pickle
import types
import weakref

import numpy as np
import pytest
import torch

from support.batches import Member
from support.envs import Clocks
from tensorgrove import TensorDict
from tensorgrove.envs import (
    ActionMask,
    Bounded,
    Categorical,
    Choice,
    Composite,
    GymEnv,
    NativeEnv,
    NonTensor,
    StepCounter,
    TransformedEnv,
    Unbounded,
    check_env_specs,
)


class Favourite(Categorical):
    """Always draws one option. Its constructor is not its base's."""

    def __init__(self, option, count=100):
        super().__init__(count)
        self.option = option

    def rand(self, shape=None):
        return self.zero(shape) + self.option


class Even(Categorical):
    """Even positions, written as strokes in a simulator."""

    def zero(self, shape=None):
        return super().zero(shape) + 2

    def one(self, shape=None):
        return super().one(shape) + 3

    def is_in(self, val):
        return super().is_in(val) and bool((val % 2 == 0).all())

    def _project(self, val):
        return super()._project(val) // 2 * 2

    def encode(self, val, **options):
        return torch.tensor(2 * len(val))

    def to_numpy(self, val, safe=None):
        return "|" * (int(val) // 2)

    def cardinality(self):
        return self.n // 2

    def enumerate(self, use_mask=False):
        return super().enumerate(use_mask)[::2]

    def type_check(self, value, key=None):
        raise TypeError("checked by Even")


class Paired(Composite):
    def rand(self, shape=None):
        sample = super().rand(shape)
        return sample.set("action", torch.full_like(sample["action"], 0.25))


def patched(spec, value):
    spec.rand = types.MethodType(lambda self, shape=None: self.zero(shape) + value, spec)
    return spec


DERIVATIONS = {
    "itself": lambda spec: spec,
    "clone": lambda spec: spec.clone(),
    "deep copy": copy.deepcopy,
    "expand": lambda spec: spec.expand(2, 3),
    "dtype": lambda spec: spec.to(torch.int32),
    "index": lambda spec: spec.expand(2, 3)[1, :2],
    "unbind": lambda spec: spec.expand(2, 3).unbind(1)[0],
    "reshape": lambda spec: spec.expand(2, 3).reshape(6).unsqueeze(0),
    "stack": lambda spec: torch.stack([spec, spec]),
    "stack, expanded": lambda spec: torch.stack([spec, spec]).expand(3, 2).clone(),
}


@pytest.mark.parametrize("derive", DERIVATIONS.values(), ids=DERIVATIONS)
@pytest.mark.parametrize("make", [Favourite, lambda option: patched(Categorical(100), option)])
def test_samples_come_from_the_override_in_every_derived_spec(make, derive):
    leaf = derive(make(7))
    assert torch.equal(leaf.sample((4,)), torch.full((4, *leaf.shape), 7))
    nested = derive(Composite(outer=Composite(inner=make(7))))
    assert torch.equal(nested.rand((4,))["outer", "inner"], torch.full((4, *nested.shape), 7))


def test_a_pickled_composite_keeps_the_subclasses_in_it():
    twin = pickle.loads(pickle.dumps(torch.stack([Composite(a=Favourite(n)) for n in (3, 5)])))
    assert twin.rand()["a"].tolist() == [3, 5]


def test_each_member_of_a_stack_samples_in_its_own_way():
    stack = torch.stack([Favourite(3), Favourite(5), Categorical(1)])
    assert stack.rand((2,)).tolist() == [[3, 5, 0]] * 2
    assert stack[1].option == 5
    assert Choice([Favourite(9)]).rand() == 9
    assert torch.stack([Favourite(3), Favourite(5)]).n == 100


def test_specs_that_differ_in_their_overrides_are_not_equal():
    assert Favourite(3) == Favourite(3)
    assert Favourite(3) != Favourite(4)
    assert Composite(a=Favourite(3)) != Composite(a=Categorical(100))


def test_a_composite_calls_each_kind_of_override():
    spec = Composite(level=Composite(a=Even(10)))

    def value(number):
        return TensorDict(level={"a": torch.tensor(number)})

    assert (spec.zeros()["level", "a"], spec.ones()["level", "a"]) == (2, 4)
    assert (spec.is_in(value(4)), spec.is_in(value(5)), value(5) in spec) == (True, False, False)
    assert [spec.project(value(n))["level", "a"] for n in (4, 5, 99)] == [4, 4, 8]
    assert spec.encode({"level": {"a": "|||"}})["level", "a"] == 6
    assert spec.to_numpy(value(4)) == {"level": {"a": "||"}}
    assert spec.cardinality() == 5
    assert spec.enumerate()["level", "a"].tolist() == [0, 2, 4, 6, 8]
    with pytest.raises(TypeError, match="checked by Even"):
        spec.type_check(value(4))


def test_synonyms_follow_an_override():
    spec, odd = Even(10), torch.tensor(5)
    assert (spec.zeros(), spec.ones(), spec.project(odd)) == (2, 4, 4)
    assert not spec.contains(odd)
    assert odd not in spec
    with pytest.raises(AssertionError):
        spec.assert_is_in(odd)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clone", ()),
        ("to", (torch.float64,)),
        ("expand", (4, 2, 1)),
        ("reshape", (1, 2)),
        ("squeeze", (-1,)),
        ("unsqueeze", (-1,)),
        ("flatten", ()),
        ("unflatten", (-2, (1, 2))),
        ("__getitem__", (0,)),
        ("unbind", (-1,)),
        ("index_select", (0, torch.tensor([1]))),
    ],
)
def test_a_composite_makes_an_entry_by_its_override(name, arguments):
    calls = []

    def method(self, *given):
        calls.append(name)
        return getattr(Unbounded, name)(self, *given)

    def derived(kind):
        spec = Composite(level=Composite(x=kind((2, 1, 3)), shape=(2, 1)), shape=(2, 1))
        return getattr(spec, name)(*arguments)

    assert derived(type("Own", (Unbounded,), {name: method})) == derived(Unbounded)
    assert calls == [name]


def test_a_private_hook_that_is_never_called_is_refused():
    with pytest.raises(TypeError, match="_encode_eager.*Override encode"):
        type("Own", (Unbounded,), {"_encode_eager": lambda self, val: val})


def test_composites_with_unlike_overrides_do_not_stack():
    with pytest.raises(TypeError, match="one class"):
        torch.stack([Paired(action=Unbounded(1)), Composite(action=Unbounded(1))])


def test_objects_come_from_the_override_of_each_member():
    class Word(NonTensor):
        def rand(self, shape=None):
            return self.word

    members = [Composite(word=Word(())) for _ in range(2)]
    members[0]["word"].word, members[1]["word"].word = "left", "right"
    assert [row["word"] for row in torch.stack(members).rand()] == ["left", "right"]


ENVS = {
    "gym": lambda: GymEnv("Pendulum-v1"),
    "native": lambda: NativeEnv("Pendulum-v1", num_envs=3),
    "python": lambda: Clocks([2, 3]),
}


@pytest.mark.parametrize("transforms", [False, True])
@pytest.mark.parametrize("where", ["leaf", "composite"])
@pytest.mark.parametrize("make", ENVS.values(), ids=ENVS)
def test_random_actions_come_from_the_override(make, where, transforms):
    env = make()
    env.rollout(3)
    if where == "leaf":
        patched(env.action_spec, 0.25)
    else:
        env.full_action_spec = Paired(action=env.action_spec, shape=env.batch_size)
    env = TransformedEnv(env, StepCounter()) if transforms else env.to("cpu")
    assert (env.rollout(5, break_when_any_done=False)["action"] == 0.25).all()


def test_a_batch_samples_for_each_member(batch):
    class Fixed(Bounded):
        def rand(self, shape=None):
            return torch.tensor([self.value])

    def member(value):
        env, spec = Member(), Fixed(-1, 1, (1,))
        spec.value = value
        env.action_spec = spec
        return env

    env = batch(2, [lambda: member(0.5), lambda: member(-0.5)])
    assert env.rollout(3)["next", "reward"].squeeze(-1).tolist() == [[0.5] * 3, [-0.5] * 3]
    assert env.action_spec.space.low.tolist() == [[-1], [-1]]


def test_the_check_of_an_environment_goes_by_an_override():
    class Small(Unbounded):
        def is_in(self, val):
            return bool((val < 2).all())

    env = Clocks(9)
    env.observation_spec = Composite(time=Small(1))
    with pytest.raises(AssertionError, match="outside its spec"):
        check_env_specs(env)


def test_masks_go_through_an_override():
    class Watched(Categorical):
        def update_mask(self, mask):
            super().update_mask(None if mask is None else ~mask)

    class Masked(Clocks):
        def _reset(self, tensordict):
            return super()._reset(tensordict).set("action_mask", torch.tensor([True, True, False]))

    env = Masked(9, spec_locked=False)
    env.action_spec = Watched(3)
    env.observation_spec["action_mask"] = Categorical(2, (3,), dtype=torch.bool)
    env = TransformedEnv(env, ActionMask())
    assert env.rand_action(env.reset())["action"] == 2


def test_a_simulator_refuses_a_spec_whose_translation_it_would_skip():
    env = GymEnv("CartPole-v1")
    before = env.action_spec
    with pytest.raises(TypeError, match="encode or to_numpy"):
        env.action_spec = Even(2)
    assert env.action_spec is before


def test_an_environment_that_its_spec_holds_is_collected():
    class Own(Clocks):
        def __init__(self):
            super().__init__(3)
            self.action_spec.rand = self.draw

        def draw(self, shape=None):
            return np.ones(1, np.float32)

    env = Own()
    assert env.rollout(2)["action"].tolist() == [[1], [1]]
    reference = weakref.ref(env)
    del env
    gc.collect()
    assert reference() is None
