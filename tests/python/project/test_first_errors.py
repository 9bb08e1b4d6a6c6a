"""The mistakes of a first hour, each of which gets an error that says the fix."""

import pickle
import re

import gymnasium
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tensorgrove import _C, TensorDict, lazy_stack, pad
from tensorgrove.collectors import Collector
from tensorgrove.data import LazyTensorStorage, ReplayBuffer
from tensorgrove.envs import GymEnv, GymWrapper, NativeEnv, TransformedEnv
from tensorgrove.envs.transforms import DoubleToFloat, DTypeCastTransform
from tensorgrove.nn import ProbabilisticTensorDictModule, TensorDictModule, TensorDictSequential
from tensorgrove.specs import Composite, Unbounded


def text_of(kind, call, *args):
    """All that a traceback ends with."""
    with pytest.raises(kind) as caught:
        call(*args)
    return "\n".join([*map(str, caught.value.args), *getattr(caught.value, "__notes__", [])])


@pytest.mark.parametrize(
    "use",
    [
        lambda td: td[0],
        lambda td: td[td["x"] > 0],
        lambda td: td.__setitem__(slice(2), 0),
        lambda td: list(td),
        lambda td: td.unbind(0),
        lambda td: td.split(2),
        lambda td: td.reshape(2, 2),
        lambda td: td.mean(dim=0),
        lambda td: td.transpose(0, -1),
        lambda td: torch.cat([td, td]),
        lambda td: pad(td, [0, 1]),
        lambda td: ReplayBuffer(storage=LazyTensorStorage(9)).extend(td),
        lambda td: DataLoader(td, batch_size=2),
        lambda td: DataLoader(dataset=td, shuffle=True),
    ],
)
def test_a_forgotten_batch_size(use):
    td = TensorDict(x=torch.arange(4.0))
    assert "batch_size=[N]" in text_of((RuntimeError, IndexError, TypeError, ValueError), use, td)
    use(td.auto_batch_size_())


def test_an_index_into_the_features_gets_no_advice_about_batch_size():
    td = TensorDict(x=torch.zeros(4, 3), batch_size=[4])
    assert text_of(IndexError, lambda: td[0, 0]).endswith("For the others, index an entry.")


def steps():
    outcome = {"reward": torch.ones(2), "done": torch.zeros(2)}
    return TensorDict(action=torch.ones(2), done=torch.zeros(2), next=outcome, batch_size=[2])


@pytest.mark.parametrize("form", [lambda td: td, lambda td: lazy_stack(td.unbind(0))])
@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("reward", 'Did you mean ("next", "reward")?'),
        ("next.reward", 'Did you mean ("next", "reward")? A nested key is a tuple.'),
        ("next/done", 'Did you mean ("next", "done")? A nested key is a tuple.'),
        ("next, reward", 'Did you mean ("next", "reward")? A nested key is a tuple.'),
        (("next", "action"), 'Did you mean "action"?'),
        ("ward", 'The entries there are "action", "done", "next".'),
    ],
)
def test_a_key_at_another_level(form, key, hint):
    td = form(steps())
    for use in (td.__getitem__, td.select, td.pop, lambda key: td.set_(key, 0)):
        assert text_of(KeyError, use, key).endswith(hint)


def test_a_nested_key_after_flattening():
    flat = steps().flatten_keys()
    assert 'Did you mean "next.reward"? That is one key' in text_of(
        KeyError, lambda: flat["next", "reward"]
    )
    assert 'Did you mean "next.reward"?' in text_of(KeyError, lambda: flat["reward"])


def test_a_list_of_keys():
    assert "A nested key is a tuple" in text_of(IndexError, lambda: steps()[["next", "reward"]])


def test_a_key_of_a_spec_at_another_level():
    spec = Composite(arm=Composite(speed=Unbounded()), leg=Composite(speed=Unbounded()))
    hint = 'Did you mean ("arm", "speed") or ("leg", "speed")?'
    assert text_of(KeyError, lambda: spec["speed"]).endswith(hint)


def test_a_key_that_only_some_members_have_is_not_suggested():
    stack = lazy_stack([TensorDict(next={"reward": 1, "x": 1}), TensorDict(next={"x": 1})])
    assert "Did you mean" not in text_of(KeyError, lambda: stack["reward"])


def test_the_search_for_a_key_ends_in_a_deep_container():
    td = TensorDict(x=0)
    for _ in range(60):
        td = TensorDict(a=td, b=td)
    assert "The entries there are" in text_of(KeyError, lambda: td["x"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda td: td.select("done", strct=False),
            'select: unexpected keyword argument "strct". Did you mean "strict"?',
        ),
        (
            lambda td: td.sum(axis=0),
            'sum: unexpected keyword argument "axis". Did you mean "dim"?',
        ),
        (
            lambda td: td.apply(abs, in_place=True),
            'apply: unexpected keyword argument "in_place". Did you mean "inplace"?',
        ),
        (
            lambda td: td.clone(deep=True),
            'clone: unexpected keyword argument "deep". It takes recurse.',
        ),
        (
            lambda td: td.split(),
            "split: missing a required argument: 'split_size'. "
            "Call it as split(split_size, dim=0).",
        ),
        (
            lambda td: td.clone(1, 2),
            "clone: too many positional arguments. Call it as clone(recurse=True).",
        ),
        (lambda td: td.transpose(0, "time"), "transpose: dim1 must be int, got str"),
        (
            lambda td: NativeEnv("CartPole-v1").set_seed(sed=0),
            'set_seed: unexpected keyword argument "sed". Did you mean "seed"?',
        ),
        (
            lambda td: Unbounded().unsqueeze(dims=0),
            'unsqueeze: unexpected keyword argument "dims". Did you mean "dim"?',
        ),
    ],
)
def test_a_call_that_does_not_fit(call, message):
    assert text_of(TypeError, call, steps()) == message


def test_a_type_error_in_a_callback_is_left_as_it_is():
    def fail(tensor):
        raise TypeError("mine")

    assert text_of(TypeError, steps().apply, fail) == "mine"
    inner = text_of(TypeError, steps().apply, lambda tensor: steps().sum(axis=0))
    assert inner.startswith("sum: ")


def test_a_misspelt_keyword_of_a_constructor():
    hint = text_of(ValueError, lambda: TensorDict({"x": torch.zeros(4)}, batchsize=[4]))
    assert hint.endswith('Did you mean "batch_size"?')
    hint = text_of(TypeError, lambda: GymEnv("CartPole-v1", from_pixel=True))
    assert 'GymEnv has no argument "from_pixel". Did you mean "from_pixels"?' in hint


def module_of(network, **options):
    return TensorDictModule(network, ["observation"], ["action"], **options)


CALLS = {
    "module": lambda env, network: module_of(network)(env.reset()),
    "plain path": lambda env, network: module_of(network, inplace=False)(env.reset()),
    "sequence": lambda env, network: TensorDictSequential(module_of(network))(env.reset()),
    "rollout": lambda env, network: env.rollout(2, module_of(network)),
    "bare network": lambda env, network: env.rollout(2, network),
    "collector": lambda env, network: next(
        iter(Collector(env, module_of(network), frames_per_batch=2))
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_layer_of_the_wrong_width(call):
    text = text_of(RuntimeError, call, NativeEnv("Pendulum-v1"), nn.Linear(5, 1))
    assert text.count("has in_features=5, but got 3") == 1
    assert "Make it with in_features=3" in text
    keys = "in_keys=['observation'], out_keys=['action']), which got 'observation': float32 [3]"
    assert text.count(keys) == 1


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_float64_observation(call):
    def doubles():
        cast = DTypeCastTransform(torch.float32, torch.float64, ["observation"], in_keys_inv=[])
        return TransformedEnv(NativeEnv("Pendulum-v1"), cast)

    text = text_of(RuntimeError, call, doubles(), nn.Linear(3, 1))
    assert "has float32 weights, but got float64" in text
    assert "TransformedEnv(env, DoubleToFloat())" in text
    call(TransformedEnv(doubles(), DoubleToFloat()), nn.Linear(3, 1))


def test_a_function_of_a_tensordict_gets_the_advice_too():
    network = nn.Linear(5, 1)
    rollout = NativeEnv("Pendulum-v1").rollout
    text = text_of(RuntimeError, rollout, 2, lambda td: network(td["observation"]))
    assert "Make it with in_features=3" in text


@pytest.mark.parametrize(
    ("network", "given", "advice"),
    [
        (nn.Sequential(nn.Linear(3, 8), nn.Linear(7, 1)), torch.zeros(3), "with in_features=8"),
        (nn.Conv2d(3, 1, 1), torch.zeros(8, 8, 3), "Move the channels"),
        (nn.Conv2d(3, 1, 1), torch.zeros(3, 8, 8, dtype=torch.uint8), "ToTensorImage()"),
        (nn.GRU(4, 2), torch.zeros(5, 3), "with input_size=3"),
        (nn.LayerNorm(4), torch.zeros(5, 3), "Make it with [3]"),
        (nn.Linear(3, 1), torch.zeros(3, dtype=torch.int64), "DTypeCastTransform(torch.int64,"),
    ],
)
def test_other_layers(network, given, advice):
    assert advice in text_of(RuntimeError, module_of(network), TensorDict(observation=given))


@pytest.mark.parametrize(
    "wrap", [TensorDictSequential, lambda layer: TensorDictModule(layer, ["sensors"], ["y"])]
)
def test_a_layer_that_gets_a_tensordict(wrap):
    text = text_of(TypeError, wrap(nn.Linear(3, 1)), TensorDict(sensors={"air": torch.zeros(3)}))
    assert text.count("The layer Linear takes a tensor, but got a tensordict") == 1


def test_a_key_that_is_no_argument_of_the_distribution():
    td, categorical = TensorDict(scores=torch.zeros(2)), torch.distributions.Categorical
    forgotten = ProbabilisticTensorDictModule(["scores"], ["action"])
    assert "distribution_class, which is Delta" in text_of(TypeError, forgotten, td)
    misnamed = ProbabilisticTensorDictModule(["scores"], ["action"], distribution_class=categorical)
    for call in (misnamed, misnamed.get_dist):
        assert text_of(TypeError, call, td).count("in_keys as {argument: 'scores'}") == 1
    mended = ProbabilisticTensorDictModule(
        {"logits": "scores"}, ["action"], distribution_class=categorical
    )
    assert mended.get_dist(td).probs.tolist() == [0.5, 0.5]


def test_a_collector_whose_arguments_are_swapped():
    policy, env = module_of(nn.Linear(3, 1)), NativeEnv("Pendulum-v1")
    text = text_of(TypeError, lambda: Collector(policy, env, frames_per_batch=2))
    assert "the environment comes first" in text


@pytest.mark.parametrize(
    ("rows", "action", "is_advised"),
    [(None, torch.tensor(1), True), (2, torch.tensor([1, 0]), True), (None, torch.zeros(3), False)],
)
def test_an_integer_for_a_native_one_hot_action(rows, action, is_advised):
    env = NativeEnv("CartPole-v1", rows)
    text = text_of(RuntimeError, env.step, env.reset().set("action", action))
    assert ("categorical_action_encoding=True" in text) == is_advised


def test_another_error_keeps_its_class_and_gets_no_advice():
    def divide(observation):
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        module_of(divide)(TensorDict(observation=torch.zeros(3)))
    error = pickle.loads(pickle.dumps(caught.value))
    text = "\n".join([str(error), *getattr(error, "__notes__", [])])
    assert re.fullmatch(r"division by zero\nin TensorDictModule\(divide, .*", text)


@pytest.mark.parametrize(
    ("counts", "action", "is_advised"),
    [
        (2, torch.tensor(1), True),
        (2, torch.zeros(3), False),
        (2, torch.tensor([0, 0, 1]), False),
        ([2, 3], torch.tensor([1, 2]), True),
        ([2, 3], torch.zeros(4), False),
    ],
)
def test_only_integers_get_advice_about_their_encoding(counts, action, is_advised):
    simulator = gymnasium.make("CartPole-v1")
    spaces = gymnasium.spaces
    simulator.action_space = (spaces.Discrete if counts == 2 else spaces.MultiDiscrete)(counts)
    env = GymWrapper(simulator)
    text = text_of(RuntimeError, env.step, env.reset().set("action", action))
    assert ("categorical_action_encoding" in text) == is_advised


def test_a_wrong_call_of_a_compiled_constructor_is_explained():
    with pytest.raises(TypeError, match="is_reduction") as caught:
        _C.Buckets("send", TensorDict(), is_redcution=True)
    assert "incompatible function arguments" not in str(caught.value)
