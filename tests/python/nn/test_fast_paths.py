"""Sequences and probabilistic modules run in C++ as their `forward` does in Python."""

import contextlib
import math
import sys

import pytest
import torch
from torch import distributions

from support.compiling import summary
from tensorgrove import TensorDict, lazy_stack, nn
from tensorgrove.nn import ProbabilisticTensorDictModule as Sampler
from tensorgrove.nn import ProbabilisticTensorDictSequential as Sequence
from tensorgrove.nn._module import plain_modules


@pytest.fixture(autouse=True)
def validating(monkeypatch):
    """torch.compile, in another test, turns the default off."""
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)


def independent(loc, scale):
    return distributions.Independent(distributions.Normal(loc, scale), 1)


def composite(loc, scale):
    params = TensorDict(action={"loc": loc, "scale": scale})
    return nn.CompositeDistribution(params, {"action": distributions.Normal})


NORMAL, LOGITS = {"loc": "loc", "scale": ("n", "scale")}, {"logits": "loc"}
HEADS = {
    "normal": (["loc", ("n", "scale")], distributions.Normal, {}),
    "independent": (NORMAL, independent, {}),
    "vectors": (NORMAL, nn.IndependentNormal, {}),
    "composite": (NORMAL, composite, {}),
    "tanh": (NORMAL, nn.TanhNormal, {"low": torch.full((3,), -2.0)}),
    "categorical": (LOGITS, distributions.Categorical, {}),
    "probs": ({"probs": ("n", "scale")}, distributions.Categorical, {}),
    "one-hot": (LOGITS, nn.OneHotCategorical, {}),
    "torch's one-hot": (LOGITS, distributions.OneHotCategorical, {}),
}


def policy(head="normal", out="action", **options):
    keys, kind, kwargs = HEADS[head]
    return Sequence(
        nn.TensorDictModule(nn.NormalParamExtractor("none", -1), "x", ["loc", ("n", "scale")]),
        Sampler(keys, out, distribution_class=kind, distribution_kwargs={**kwargs}, **options),
    )


def data():
    return TensorDict(x=torch.linspace(0.1, 2, 24).view(4, 6), batch_size=[4])


def in_python():
    """A hook on all modules turns every fast path off."""
    return torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None)


def outcome(module, td):
    torch.manual_seed(0)
    try:
        result = module(td) is td
    except (ValueError, RuntimeError, KeyError, TypeError) as error:
        result = type(error), getattr(error, "__notes__", None)
    # As text, since NaN does not equal itself.
    return result, repr(summary(td)), torch.get_rng_state().numpy().tobytes(), nn.interaction_type()


def assert_same_on_both_paths(module, make=data):
    fast = outcome(module, make())
    with in_python():
        assert fast == outcome(module, make())
    return fast[0]


@pytest.mark.parametrize("with_log_prob", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_results_and_generator(head, with_log_prob):
    module = policy(head, return_log_prob=with_log_prob, default_interaction_type="random")
    td = data()
    assert plain_modules.call(module, td) is td
    assert plain_modules.run(module[-1], td)
    assert assert_same_on_both_paths(module) is True
    for kind in nn.InteractionType:
        with nn.set_interaction_type(kind, thread_local=kind == "mode"):
            assert_same_on_both_paths(module)


@pytest.mark.parametrize(
    "head", ["normal", "vectors", "categorical", "one-hot", "torch's one-hot", "tanh"]
)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 0.0, -0.5, 3e38])
def test_bad_parameters_raise_as_in_python(head, bad):
    module = policy(head, return_log_prob=True, default_interaction_type="random")
    for column in (2, 5):

        def spoiled(column=column):
            td = data()
            td["x"][3, column] = bad
            return td

        result = assert_same_on_both_paths(module, spoiled)
        if math.isnan(bad) and column == 2:
            assert result[0] is ValueError


@pytest.mark.parametrize(
    "make",
    [
        lambda: lazy_stack(data().unbind(0)),
        lambda: data().lock_(),
        lambda: policy()(data()).lock_(),
        lambda: policy()(data()).set("action", {"x": torch.ones(4)}),
        lambda: data().set("action_log_prob", "text"),
        lambda: TensorDict(),
    ],
)
def test_other_containers(make):
    for out in ("action", "_", ("x", "below")):
        module = policy(out=out, return_log_prob=True)
        assert_same_on_both_paths(module, make)
        assert_same_on_both_paths(module[-1], make)


class Shifted(Sampler):
    def get_dist(self, td):
        return distributions.Normal(td["loc"] + 1, 1.0)


class Prepared(Sequence):
    def get_dist_params(self, td):
        return super().get_dist_params(td).set("prepared", torch.ones(4))


CHANGES = {
    "subclass": lambda it: setattr(it[-1], "__class__", Shifted),
    "subclass of the sequence": lambda it: setattr(it, "__class__", Prepared),
    "instance": lambda it: setattr(it[-1], "get_dist", lambda td: Shifted.get_dist(None, td)),
    "hook": lambda it: it[-1].register_forward_hook(lambda _, __, td: td.set("a", td["x"])),
    "hook on the sequence": lambda it: it.register_forward_hook(lambda _, __, td: td.copy()),
    "log-probability": lambda it: setattr(it[-1], "return_log_prob", True),
    "default": lambda it: setattr(it[-1], "default_interaction_type", "random"),
    "samples": lambda it: setattr(it[-1], "num_samples", torch.Size([2])),
    "argument twice": lambda it: it[-1].distribution_kwargs.update(loc=0.0),
    "no distribution": lambda it: setattr(it[-1], "distribution_class", dict),
    "selection": lambda it: it.select_out_keys("action"),
    "new output": lambda it: setattr(it, "inplace", False),
    "copying step": lambda it: it.insert(0, lambda td: td.copy()),
    "given sample": lambda it: it.insert(0, nn.TensorDictModule(torch.neg, "x", "action")),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changes_count_from_the_next_call(change):
    module = policy()
    before = outcome(module, data())
    change(module)
    assert outcome(module, data()) != before
    assert_same_on_both_paths(module)


def test_settings_count():
    module = policy(return_log_prob=True, default_interaction_type="random")
    with nn.set_composite_lp_aggregate(True):
        assert assert_same_on_both_paths(module)[0] is RuntimeError
    td = module(data())
    action = td["action"]
    with nn.set_skip_existing():
        assert module[-1](td)["action"] is action


@pytest.mark.parametrize("path", [contextlib.nullcontext, in_python])
def test_earlier_modules_see_the_default_interaction_type(path):
    seen, module = [], policy(default_interaction_type="mean")
    module.insert(0, lambda td: seen.append(nn.interaction_type()) or td.set("y", td["x"]))
    with path():
        module(data())
        with pytest.raises(KeyError) as caught:
            module(TensorDict())
        assert nn.interaction_type() is None
        with nn.set_interaction_type("mode"):
            module(data())
    assert seen == ["mean", "mean", "mode"]
    if sys.version_info >= (3, 11):
        assert caught.value.__notes__ == ["in module 0 of a ProbabilisticTensorDictSequential"]


def test_a_sequence_within_itself_raises():
    sequence = nn.TensorDictSequential(lambda td: td)
    sequence.append(sequence)
    with pytest.raises(RecursionError):
        sequence(data())
