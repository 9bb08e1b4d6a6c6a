"""Modules and sequences."""

import copy
import os
import pickle
import threading

import pytest
import torch

from support.processes import run_code
from tensorgrove import TensorClass, TensorDict, lazy_stack, nn
from tensorgrove.envs import ExplorationType, NativeEnv
from tensorgrove.nn import TensorDictModule as Module
from tensorgrove.nn import TensorDictSequential as Sequence
from tensorgrove.nn._module import plain_modules


def data():
    return TensorDict(x=torch.arange(6.0).view(2, 3), batch_size=[2])


def plus(amount, source, target, **options):
    return Module(lambda value: value + amount, source, target, **options)


def keys(td):
    return set(td.keys(True, True))


def test_gradients_equal_those_of_plain_modules():
    plain = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    steps = zip(copy.deepcopy(plain), ["x", ("n", "h"), "h"], [("n", "h"), "h", "y"], strict=True)
    routed = Sequence([Module(*step) for step in steps])
    plain(data()["x"]).sum().backward()
    routed(data())["y"].sum().backward()
    for ours, theirs in zip(routed.parameters(), plain.parameters(), strict=True):
        assert ours.grad.equal(theirs.grad)


@pytest.mark.parametrize("wrap", [lambda it: it, Sequence])
def test_errors_name_the_module_and_the_key(wrap):
    with pytest.raises(KeyError, match=r'TensorDictModule\(Linear, .*"obs" not found'):
        wrap(Module(torch.nn.Linear(3, 1), "obs", "y"))(data())
    with pytest.raises(RuntimeError, match=r"returned 1 values .* expected 2"):
        wrap(Module(torch.neg, "x", ["a", "b"]))(data())


@pytest.mark.parametrize(
    "arguments", [(3, "x", "y"), (torch.nn.Tanh, "x", "y"), (abs, [3], "y"), (abs, "x", None)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        Module(*arguments)


def test_keywords_methods_and_destinations():
    td = data()
    module = Module(torch, {"input": "x"}, "y", method="sum", method_kwargs={"dim": 1})
    assert module(td)["y"].tolist() == [3, 12]
    for inplace, batch in [(False, ()), ("empty", (2,))]:
        out = plus(1, "x", "z", inplace=inplace)(td)
        assert (keys(out), out.batch_size, "z" in td) == ({"z"}, batch, False)


def test_a_tuple_among_the_results_keeps_its_parts():
    out = Module(lambda x: (x, (x, x[:, 0])), "x", ["y", "state"])(data())
    assert keys(out["state"]) == {"0", "1"}


def test_calls_with_tensors():
    module = Module(lambda a, b: (a - b, a, b), ["a", ("n", "b")], ["d", "_", "b"])
    one, three = torch.tensor(1), torch.tensor(3)
    assert module(three, one) == module(three, n_b=one) == module(n_b=one, a=three) == (2, 1)
    assert module(tensordict=TensorDict(a=3, n={"b": 1}))["d"] == 2
    with pytest.raises(RuntimeError, match="by position and by keyword"):
        module(three, a=one)

    @nn.dispatch(source=["a"], dest=["rows"])
    def count(tensordict):
        return TensorDict(rows=len(tensordict))

    assert count(torch.zeros(5)) == 5


class Doubling(Module):
    def forward(self, tensordict):
        return double(super().forward(tensordict))


class DoublingCall(torch.nn.Module):
    def __call__(self, tensordict):
        return double(super().__call__(tensordict))


class Mixed(Module, DoublingCall):
    pass


def double(td):
    return td.set("action", td["action"] * 2)


def hooked(module):
    module.register_forward_hook(lambda module, args, td: double(td))


def patched(module):
    module.forward = lambda td: double(Module.forward(module, td))


def hooked_within(module):
    module.module.register_forward_hook(lambda module, args, result: result * 2)


CHANGES = {
    "hook": hooked,
    "hook within": hooked_within,
    "instance": patched,
    "subclass": lambda module: setattr(module, "__class__", Doubling),
    "later base": lambda module: setattr(module, "__class__", Mixed),
    "method": lambda module: setattr(module, "method", "large"),
    "method_kwargs": lambda module: module.method_kwargs.update(size=1.0),
}


class Push(torch.nn.Module):
    def forward(self, observation, size=0.5):
        return torch.full((1,), size)

    def large(self, observation):
        return self(observation, 1.0)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changes_count_from_the_next_call(change):
    env, module = NativeEnv("Pendulum-v1"), Module(Push(), "observation", "action")
    sequence = Sequence(module)

    def actions():
        results = [module(env.reset()), sequence(env.reset()), env.rollout(3, module)]
        return {value for td in results for value in td["action"].flatten().tolist()}

    assert plain_modules.routing_of(module) == (module.module, ["observation"], ["action"])
    assert actions() == {0.5}
    change(module)
    assert actions() == {1.0}


def test_global_hooks_see_every_module():
    model, seen = Sequence(plus(1, "x", "y")), []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda it, _: seen.append(it)):
        model(data())
    assert seen == [model, model[0]]


def test_rollouts_run_sequences_and_selections():
    env = NativeEnv("Pendulum-v1")
    both = Module(lambda obs: (obs[:1], obs), "observation", ["action", "extra"])
    for policy in (Sequence(both, selected_out_keys=["action"]), both.select_out_keys("action")):
        rollout = env.rollout(3, policy)
        assert "extra" not in rollout
        assert rollout["action"].equal(rollout["observation"][:, :1])
    assert ExplorationType is nn.InteractionType


class Declared(nn.TensorDictModuleBase):
    in_keys = (("x",),)
    out_keys = ("y", ("n", "z"))

    @nn.dispatch
    def forward(self, tensordict):
        return tensordict.update({"y": tensordict["x"] + 1, ("n", "z"): tensordict["x"]})


def pair():
    return Module(lambda x: (x + 1, x), "x", ["y", ("n", "z")])


@pytest.mark.parametrize(
    "make", [Declared, pair, lambda: Sequence(pair()), lambda: nn.TensorDictModuleWrapper(pair())]
)
def test_selected_out_keys(make):
    module = make()
    with pytest.raises(ValueError, match="'w' is none of the out_keys"):
        module.select_out_keys("w")
    module = pickle.loads(pickle.dumps(module.select_out_keys("y")))
    assert (module.in_keys, module.out_keys) == (["x"], ["y"])
    assert set(module(data()).keys()) == {"x", "y"}
    assert module(torch.zeros(1)).tolist() == [1]
    assert keys(module.reset_out_keys()(data())) == {"x", "y", ("n", "z")}


def test_subsequences():
    inner = Sequence(plus(1, "a", ("n", "b")), plus(1, "other", "c"))
    total = Module(lambda n: n["b"], "n", "d")
    model = Sequence({"first": plus(1, "x", "a"), "inner": inner, "last": total})
    part = model.select_subsequence(out_keys=["d"])
    assert (len(part), len(part["inner"]), part["first"]) == (3, 1, model["first"])
    assert part(data())["d"].equal(data()["x"] + 2)
    assert model.select_subsequence(in_keys=["other"]).out_keys == ["c"]
    with pytest.raises(ValueError, match="no module leads"):
        model.select_subsequence(["other"], ["a"])


def test_edits_change_the_keys_or_nothing():
    model = Sequence(plus(1, "x", "a")).append(plus(1, "a", "b"))
    model.insert(0, plus(1, "w", "x"))
    assert (model.in_keys, model.out_keys, model[1:].in_keys) == (["w"], ["x", "a", "b"], ["x"])
    with pytest.raises(ValueError, match=r"selected out_keys \['b'\]"):
        del model.select_out_keys("b")[2]
    assert len(model) == 3


def test_a_tolerant_sequence_runs_where_it_can():
    stack = lazy_stack([TensorDict(a=0), TensorDict(b=10)])
    model = Sequence(plus(1, "a", "c", inplace=False), plus(2, "b", "c"), partial_tolerant=True)
    assert model(stack)["c"].tolist() == [1, 12]


@pytest.mark.parametrize(("mode", "expected"), [(False, 1), (True, 7), (["y"], 7), (["z"], 1)])
def test_skipping(mode, expected):
    with nn.set_skip_existing(mode):
        out = Sequence(plus(1, "x", "y"), plus(1, "x", "x"))(TensorDict(x=0, y=7))
    assert (out["x"], out["y"], nn.skip_existing()) == (1, expected, False)


def test_a_thread_may_have_its_own_setting():
    seen = []
    with nn.set_skip_existing(thread_local=True), nn.set_skip_existing(["a"]):
        thread = threading.Thread(target=lambda: seen.append(nn.skip_existing()))
        thread.start()
        thread.join()
        seen.append(nn.skip_existing())
    assert [*seen, nn.skip_existing()] == [False, ["a"], False]


def test_decorated_methods():
    class Scale:
        factor = 3

        @nn.as_tensordict_module(in_keys="x", out_keys="y")
        def apply(self, x):
            return x * self.factor

    assert Scale().apply(TensorDict(x=2))["y"] == 6


class Point(TensorClass):
    x: torch.Tensor


class Segment(TensorClass):
    start: Point
    length: torch.Tensor


class Measure(nn.TensorClassModuleBase[Point, Segment]):
    def forward(self, point):
        return Segment(point, point.x.sum(-1), batch_size=point.batch_size)


def test_tensorclass_modules():
    module = Measure().as_td_module()
    assert (module.in_keys, module.out_keys) == (["x"], [("start", "x"), "length"])
    assert module(data().set("extra", torch.ones(2)))["length"].tolist() == [3, 12]


def test_parameters_are_reset_at_any_depth():
    layer = torch.nn.Linear(3, 3)
    before = layer.weight.clone()
    Sequence(Module(layer, "x", "y")).reset_parameters_recursive()
    assert not layer.weight.equal(before)


def normal_policy():
    head = torch.nn.Sequential(torch.nn.Linear(3, 2), nn.NormalParamExtractor())
    sample = nn.ProbabilisticTensorDictModule(
        ["loc", "scale"], "a", distribution_class=torch.distributions.Normal, return_log_prob=True
    )
    return nn.ProbabilisticTensorDictSequential(Module(head, "x", ["loc", "scale"]), sample)


def composite_policy():
    sample = nn.ProbabilisticTensorDictModule(
        "params",
        distribution_class=nn.CompositeDistribution,
        distribution_kwargs={"distribution_map": {"a": torch.distributions.Categorical}},
        return_log_prob=True,
    )
    return nn.ProbabilisticTensorDictSequential(plus(1, "x", ("params", "a", "logits")), sample)


TRACED = {
    "module": lambda: Module(torch.nn.Linear(3, 2), {"input": "x"}, ("n", "y")),
    "selection": lambda: pair().select_out_keys("y"),
    "sequence": lambda: Sequence(pair(), Sequence(plus(1, "y", "w")), lambda td: td),
    "selected sequence": lambda: Sequence(pair(), selected_out_keys=["y"]),
    "normal": normal_policy,
    "composite": composite_policy,
}


@pytest.mark.one_route
@pytest.mark.parametrize("make", TRACED.values(), ids=TRACED)
def test_modules_trace_whole(make):
    torch._dynamo.reset()
    module, td = make(), data()
    traced = torch.compile(module, fullgraph=True, backend="eager")
    assert traced(td) is td
    assert keys(td) == keys(module(data()))
    assert (td == module(data())).all()


@pytest.mark.one_route
def test_traced_code_follows_the_interaction_type_and_takes_tensors():
    torch._dynamo.reset()
    traced = torch.compile(normal_policy(), fullgraph=True, backend="eager")
    loc, _, action, _ = traced(x=data()["x"])
    assert action.equal(loc)
    with nn.set_interaction_type("random"):
        assert not traced(x=data()["x"])[2].equal(loc)


def test_resetting_given_parameters_leaves_the_modules_own():
    linear = torch.nn.Linear(2, 2)
    module = Module(linear, ["x"], ["y"])
    own = linear.weight.clone()
    given = TensorDict.from_module(module).data.clone().zero_()
    module.reset_parameters_recursive(given)
    assert given["module", "weight"].all()
    assert linear.weight.equal(own)


class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(gain)


class Redrawn(Gain):
    def reset_parameters(self):
        self.gain = torch.nn.Parameter(torch.randn(2))


class Rebound(Gain):
    def reset_parameters(self):
        self.gain.data = torch.randn(2)


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda: Redrawn(torch.ones(2)), "gain"),
        (lambda: Rebound(torch.ones(2)), "gain"),
        (lambda: torch.nn.MultiheadAttention(2, 1), "in_proj_weight"),
    ],
)
def test_the_copies_of_an_ensemble_differ(make, key):
    module = make()
    own = getattr(module, key).clone()
    drawn = nn.EnsembleModule(Module(module, ["x"], ["y"]), 3).params_td["module", key]
    assert len(drawn.unique(dim=0)) == 3
    assert getattr(module, key).equal(own)


def test_an_ensemble_refuses_parameters_that_nothing_draws():
    def ensemble(*parts):
        return nn.EnsembleModule(Module(torch.nn.Sequential(*parts), ["x"], ["y"]), 2)

    for parts in ([Gain(torch.zeros(2))], [Gain(torch.randn(2)), torch.nn.Linear(2, 2)]):
        with pytest.raises(ValueError, match=r"same \['module.0.gain'\]"):
            ensemble(*parts)
    constant = ensemble(Gain(torch.zeros(2)), torch.nn.Linear(2, 2))
    assert not constant.params_td["module", "0", "gain"].any()


def test_resetting_a_sequence_reaches_the_copies_of_an_ensemble():
    linear = torch.nn.Linear(2, 2)
    own = linear.weight.clone()
    ensemble = nn.EnsembleModule(Module(linear, ["x"], ["y"]), 3)
    ensemble.params_td.zero_()
    Sequence(ensemble).reset_parameters_recursive()
    assert ensemble.params_td["module", "weight"].flatten(1).any(1).all()
    assert linear.weight.equal(own)


@pytest.mark.one_route
def test_the_environment_can_turn_calls_with_tensors_off():
    program = """
from tensorgrove import nn
print(nn.dispatch(source=["a"], dest=["a"])(lambda tensordict: type(tensordict).__name__)(3))
"""
    environment = {**os.environ, "DISPATCH_TDNN_MODULES": "0"}
    assert run_code(program, env=environment).stdout == "int\n"
