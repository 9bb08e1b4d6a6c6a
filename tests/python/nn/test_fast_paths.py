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

pytestmark = pytest.mark.usefixtures("validating")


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


class Doubling(torch.nn.Identity):
    def __call__(self, x):
        return 2 * x


LAYER_CHANGES = {
    "hook": lambda it: it.register_forward_hook(lambda _, __, x: x + 1),
    "hook before": lambda it: it.register_forward_pre_hook(lambda _, args: args[0] + 1),
    "forward": lambda it: setattr(it, "forward", torch.neg),
    "call": lambda it: setattr(it, "__class__", Doubling),
    "compiled": lambda it: setattr(it, "_compiled_call_impl", torch.neg),
}


@pytest.mark.parametrize("wrap", [lambda it: it, nn.capture], ids=["eager", "captured"])
@pytest.mark.parametrize("change", LAYER_CHANGES.values(), ids=LAYER_CHANGES)
def test_a_layer_is_called_as_torch_would(change, wrap):
    layer = torch.nn.Identity()
    module = wrap(nn.TensorDictModule(layer, "x", "y"))
    with torch.no_grad():
        for _ in range(4):
            assert torch.equal(module(data())["y"], data()["x"])
        change(layer)
        assert torch.equal(module(data())["y"], layer(data()["x"]))


def test_a_profiler_sees_the_call_of_a_layer():
    module, seen, before = nn.TensorDictModule(torch.nn.Identity(), "x", "y"), [], sys.getprofile()
    sys.setprofile(lambda frame, *_: seen.append(frame.f_code.co_name))
    try:
        module(data())
    finally:
        sys.setprofile(before)
    assert "_call_impl" in seen


@pytest.mark.parametrize("rows", [2, 1500])
@pytest.mark.parametrize("make", [nn.IndependentNormal, nn.TanhNormal])
def test_few_or_many_parameters_and_values_are_checked(make, rows):
    def spoiled(value):
        values = torch.full((rows, 6), 0.5)[:, ::2]
        values[-1, 1] = value
        return values

    good = spoiled(0.5)
    for loc, scale in [(math.nan, 1.0), (0.0, math.nan), (0.0, 0.0), (0.0, -1.0)]:
        with pytest.raises(ValueError, match="Expected parameter"):
            make(spoiled(loc), spoiled(scale))
    for value in [math.nan] + [1.0000001, -1.0000001] * (make is nn.TanhNormal):
        with pytest.raises(ValueError, match="within the support"):
            make(good, good).log_prob(spoiled(value))
    assert make(good, good).log_prob(spoiled(-1.0)).isfinite().all()


def test_one_hot_draws_and_scores_as_torch_does():
    logits = torch.linspace(-2, 3, 12).view(4, 3).requires_grad_()
    dist, weights = nn.OneHotCategorical(logits), torch.arange(3.0)
    torch.manual_seed(0)
    value = dist.rsample((2,))
    torch.manual_seed(0)
    soft = distributions.RelaxedOneHotCategorical(torch.tensor(1.0), logits=logits).rsample((2,))
    assert torch.equal(value.argmax(-1), soft.argmax(-1))
    gradients = [torch.autograd.grad((it @ weights).sum(), logits) for it in (value, soft)]
    torch.testing.assert_close(*gradients)
    expected = distributions.Categorical(logits=logits).log_prob(value.argmax(-1))
    torch.testing.assert_close(dist.log_prob(value), expected)
    torch.testing.assert_close(dist.log_prob(value[0]), expected[0])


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
