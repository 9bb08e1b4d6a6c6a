"""A captured function never gives another answer than the function itself."""

import collections
import copy
import cProfile
import functools
import gc
import pickle
import random
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch

import tensorgrove
from support.bits import assert_same_bits, assert_same_call
from tensorgrove import TensorDict, nn, tensorclass
from tensorgrove.nn import capture

pytestmark = pytest.mark.one_route

GAIN = 1.0


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def replays(captured, make=lambda: (torch.randn(4, 3),), calls=8):
    """Compares calls with the original's, and returns how many were replays."""
    before = captured._recordings.replays
    for _ in range(calls):
        arguments = make()
        twins = copy.deepcopy(arguments)
        assert_same_call(lambda: captured(*arguments), lambda: captured.module(*twins))  # noqa: B023
        assert_same_bits(copy.deepcopy(arguments), twins)
    return captured._recordings.replays - before


def trusted(function, **options):
    captured = capture(function)
    assert replays(captured, **options) == 4, captured.why_not_captured()
    return captured


class Scaled(torch.nn.Linear):
    shift = 0.0

    def __init__(self):
        super().__init__(3, 2)
        self.gain, self.terms, self.flags = 1.0, [1.0], set()
        self.settings = types.SimpleNamespace(power=1, array=numpy.ones(1))

    def forward(self, x):
        y = torch.nn.functional.dropout(super().forward(x), 0.5, self.training)
        y = y * self.gain * GAIN * sum(self.terms) * float(self.settings.array[0]) + self.shift
        return -y if "negate" in self.flags else y**self.settings.power


def adam_step(module, **options):
    module.weight.grad = torch.ones_like(module.weight)
    torch.optim.Adam([module.weight], lr=0.5, **options).step()


def other_parameters():
    return TensorDict.from_module(Scaled())


IN_PLACE = {
    "adam": adam_step,
    "fused adam": lambda m: adam_step(m, fused=True),
    "data": lambda m: m.weight.data.add_(1),
    "numpy": lambda m: m.weight.detach().numpy().fill(2),
    "state dict": lambda m: m.load_state_dict(Scaled().state_dict()),
    "tensordict": lambda m: TensorDict.from_module(m).data.update_(other_parameters().data),
    "an attribute that it does not read": lambda m: (
        setattr(m.settings, "unread", 1) or delattr(m.settings, "unread")
    ),
}
CHANGES = {
    "data rebound": lambda m: setattr(m.weight, "data", torch.randn(2, 3)),
    "parameter rebound": lambda m: setattr(m, "weight", torch.nn.Parameter(torch.randn(2, 3))),
    "assigned": lambda m: m.load_state_dict(Scaled().state_dict(), assign=True),
    "to_module": lambda m: other_parameters().to_module(m),
    "shared memory": lambda m: m.share_memory().weight.data.add_(1),
    "from a vector": lambda m: torch.nn.utils.vector_to_parameters(torch.randn(8), m.parameters()),
    "attribute": lambda m: setattr(m, "gain", 2.0),
    "attribute that hides the class's": lambda m: setattr(m, "shift", 2.0),
    "nested attribute": lambda m: setattr(m.settings, "power", 2),
    "list": lambda m: m.terms.append(1.0),
    "set": lambda m: m.flags.add("negate"),
    "array": lambda m: m.settings.array.fill(3),
    "eval": lambda m: m.eval(),
    "hook": lambda m: m.register_forward_hook(lambda module, x, y: -y),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda module, x: (x[0] * 2,)),
    "forward": lambda m: setattr(m, "forward", torch.tanh),
    "parametrization": lambda m: torch.nn.utils.parametrize.register_parametrization(
        m, "weight", torch.nn.Tanh()
    ),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_weights_are_read_where_they_lie(name):
    captured = trusted(Scaled())
    IN_PLACE[name](captured.module)
    assert replays(captured) == 8


@pytest.mark.parametrize("name", CHANGES)
def test_it_is_recorded_again_after_a_change(name):
    captured = trusted(Scaled())
    CHANGES[name](captured.module)
    assert replays(captured) == 5


def test_globals_closures_classes_and_global_hooks_are_watched(monkeypatch):
    layer, offset = Scaled(), 0
    captured = trusted(lambda x: layer(x) + offset)
    offset = 1
    assert replays(captured, calls=12) == 9
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert replays(captured, calls=12) == 9
    monkeypatch.setattr(Scaled, "shift", 5.0)
    assert replays(captured, calls=12) == 9
    with torch.nn.modules.module.register_module_forward_hook(lambda m, x, y: y + (m is layer)):
        assert replays(captured) == 5


def test_an_attribute_that_a_hot_loop_sets_is_seen():
    settings = types.new_class("Settings")()
    settings.gain, settings.steps = 1.0, 0
    captured = trusted(lambda x: x * settings.gain)
    for step in range(300):
        # CPython specialises these stores, and the second is no reason to record again.
        settings.gain = 1.0 if step < 290 else 2.0
        settings.steps += 1
        assert captured(torch.ones(4, 3)).equal(torch.full((4, 3), settings.gain))
    assert captured._recordings.replays > 290


def test_going_back_to_an_earlier_state_needs_no_new_recording():
    captured = trusted(Scaled())
    assert replays(captured.eval()) == 5
    assert replays(captured.train()) == 8


def actor():
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), nn.NormalParamExtractor())
    return nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(network, ["observation"], ["loc", "scale"]),
        nn.ProbabilisticTensorDictModule(
            ["loc", "scale"], ["action"], distribution_class=nn.TanhNormal, return_log_prob=True
        ),
    )


def observed():
    return (TensorDict({"observation": torch.randn(4, 3)}, [4]),)


def test_the_interaction_type_is_watched():
    captured = trusted(actor(), make=observed)
    assert captured.in_keys == ["observation"]
    for options in ({}, {"thread_local": True}):
        with nn.set_interaction_type("random", **options):
            assert replays(captured, observed, 12) == 9
        assert replays(captured, observed) == 8


def test_epsilon_is_annealed():
    spec = tensorgrove.specs.OneHot(3)
    greedy = nn.EGreedyModule(spec, eps_end=0, annealing_num_steps=10)
    values = nn.TensorDictModule(torch.nn.Linear(3, 3), ["observation"], ["action_value"])
    policy = nn.TensorDictSequential(values, nn.QValueModule(spec=spec), greedy)
    captured = trusted(policy, make=observed)
    greedy.step(10)
    assert replays(captured, observed) == 8


def test_a_counter_is_reported_with_the_output_that_it_spoils():
    calls = []

    def count(td):
        calls.append(None)
        return td.set(("next", "state"), td["observation"] * len(calls))

    captured = capture(count)
    captured(*observed()), captured(*observed())
    with pytest.raises(RuntimeError, match=r'differs .* output \("next", "state"\)'):
        captured(*observed())
    assert captured(TensorDict(observation=torch.ones(1)))["next", "state"] == 4


def test_a_value_taken_from_an_input_unseen_is_reported_however_late_the_input_changes():
    captured = capture(lambda x: torch.tensor([x[0], x[1]]))
    assert replays(captured, lambda: (torch.ones(2),)) == 4
    with pytest.raises(RuntimeError, match="differs from the function in the output"):
        captured(torch.zeros(2))


def test_a_side_effect_that_no_output_shows_keeps_it_eager():
    layer = Scaled()
    layer.calls = 0

    def count(x):
        layer.calls += 1
        return layer(x)

    captured = capture(count)
    assert (replays(captured), layer.calls) == (0, 16)
    assert "changing" in captured.why_not_captured() or "changes" in captured.why_not_captured()


def autocast_inside(x):
    with torch.autocast("cpu"):
        return x @ x.t()


def seeding(x):
    torch.default_generator.manual_seed(0)
    return torch.rand_like(x)


EAGER = {
    ".numpy()": lambda x: torch.from_numpy(numpy.tanh(x.numpy())),
    "numpy": lambda x: torch.as_tensor(numpy.tanh(numpy.asarray(x))),
    ".tolist()": lambda x: x * x.tolist()[0][0],
    "Python's random": lambda x: x + (random.random() > 2),
    "NumPy's random": lambda x: x + (numpy.random.rand() > 2),
    "manual_seed": seeding,
    "keeps changing": lambda x: x * x.max().item(),
    "autocast": autocast_inside,
    "in place": lambda x: x.t_() + 1,
    "neither a plain": lambda x: TensorDict(x=x, text="a")["text"] and x.as_subclass(Marked),
    "by the values of a tensor": lambda x: x.tensor_split((x[0, :1] > 0).long() + 1),
}


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("reason", EAGER)
def test_what_a_replay_cannot_do_runs_eagerly(reason):
    captured = capture(EAGER[reason])
    assert replays(captured) == 0
    assert reason in captured.why_not_captured()


def test_a_result_that_is_an_object_is_made_by_the_function():
    captured = capture(lambda x: torch.distributions.Normal(x, 1.0))
    for x in torch.randn(6, 16):
        assert captured(x).loc.equal(x)
    assert "returns a Normal" in captured.why_not_captured()


def test_a_dict_argument_that_it_changes_is_the_callers():
    captured = capture(lambda batch: batch.update(y=batch["x"] + 1))
    assert replays(captured, lambda: ({"x": torch.randn(2)},)) == 0
    assert "changes a list or a dict" in captured.why_not_captured()


def test_branches_leave_the_generator_and_outside_tensors_right():
    def make(total):
        def branch(x):
            total.add_(noise := torch.randn(()))
            return x * total if noise > 0 else x[x > 0].sum() + torch.rand(())

        return branch

    totals = torch.zeros(()), torch.zeros(())
    captured, plain = capture(make(totals[0])), make(totals[1])
    for _ in range(100):
        x = torch.randn(2)
        assert_same_call(lambda: captured(x), lambda: plain(x))  # noqa: B023
    assert totals[0] == totals[1]
    assert captured._recordings.replays > 50


def test_packed_sequences_of_other_lengths_are_told_apart():
    layer, lengths = torch.nn.GRU(3, 2), iter([[3, 3]] * 6 + [[4, 2]] * 2)
    captured = capture(lambda x, n: layer(torch.nn.utils.rnn.pack_padded_sequence(x, n))[1])
    assert replays(captured, lambda: (torch.randn(4, 2, 3), torch.tensor(next(lengths)))) >= 2


def test_running_statistics_are_updated_once_a_call():
    layers = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    captured = capture(layers[0])
    for _ in range(8):
        x = torch.randn(4, 3)
        assert_same_call(lambda: captured(x), lambda: layers[1](x))  # noqa: B023
    assert_same_bits(dict(layers[0].state_dict()), dict(layers[1].state_dict()))
    assert captured._recordings.replays == 4


def test_gradients_autocast_and_modes_run_eagerly():
    captured = trusted(torch.nn.Linear(3, 2))
    with torch.enable_grad():
        for _ in range(6):
            captured(torch.ones(4, 3)).sum().backward()
        assert "gradients" in captured.why_not_captured()
    assert captured.bias.grad.tolist() == [24, 24]
    for scope in (torch.autocast("cpu"), torch.device("cpu")):
        with scope:
            assert replays(captured) == 0
    assert torch.vmap(captured)(torch.ones(2, 4, 3)).equal(captured.module(torch.ones(2, 4, 3)))
    with torch.inference_mode():
        assert replays(captured) == 4
    assert replays(captured) == 8


def test_weights_that_come_to_need_gradients_get_them():
    layer = torch.nn.Linear(3, 2).requires_grad_(False)
    with torch.enable_grad():
        captured = trusted(layer)
        layer.requires_grad_(True)
        assert captured(torch.ones(4, 3)).grad_fn is not None


def test_a_write_in_place_invalidates_a_pending_backward():
    weight, factor = torch.ones(3, requires_grad=True), torch.ones(3)
    captured = capture(lambda x: factor.add_(x).sum())
    for _ in range(6):
        captured(torch.randn(3))
    with torch.enable_grad():
        loss = (weight * factor).sum()
    captured(torch.randn(3))
    assert captured._recordings.replays == 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_error_in_mid_replay_is_the_functions_own():
    counts = torch.zeros(())
    captured = capture(lambda x, at: (counts.add_(1), x.gather(0, at), x.sum() > -99 or None)[1])
    for at in range(6):
        assert captured(torch.arange(9.0), torch.tensor([at])) == at
    with pytest.raises(RuntimeError, match="index 9 is out of bounds"):
        captured(torch.arange(9.0), torch.tensor([9]))
    assert (captured(torch.arange(9.0), torch.tensor([8])), counts) == (8, 8)


@pytest.mark.parametrize("failing", range(3))
def test_an_error_while_it_is_recorded_leaves_nothing_behind(failing):
    def check(td):
        td["seen"] = td["x"] + 1
        if td["x"] < 0:
            raise ValueError("negative")
        return td

    captured = capture(check)
    for _ in range(failing):
        captured(TensorDict(x=torch.rand(())))
    with pytest.raises(ValueError, match="negative"):
        captured(td := TensorDict(x=-torch.ones(())))
    assert (td["seen"], sys.getprofile(), gc.isenabled()) == (0, None, True)
    assert replays(captured, lambda: (TensorDict(x=torch.rand(())),)) > 0


def test_threads_share_one():
    layer = torch.nn.Linear(3, 2).requires_grad_(False)
    captured = capture(layer)

    def work():
        for x in torch.randn(200, 16)[:, :3]:
            assert captured(x).equal(layer(x))

    with ThreadPoolExecutor(3) as pool:
        for job in [pool.submit(work) for _ in range(3)]:
            job.result()
    assert replays(captured, calls=8) > 0


@tensorclass
class Pair:
    x: torch.Tensor
    y: torch.Tensor


Result = collections.namedtuple("Result", "first second")


def test_arguments_and_results_may_be_nested():
    def function(pair, items, *, power=1):
        made = Pair(pair.x**power, items["a"][0], batch_size=[2])
        return {"made": made.to_tensordict(), "named": Result(pair.y.max(0), None), "n": power}

    captured = capture(function)
    for power in (2, 2, 2, 2, 2, 3, 3, 3, 3, 2, 2.0):
        given = Pair(torch.randn(2), torch.randn(2), batch_size=[2]), {"a": [torch.randn(2)]}
        assert_same_call(*(functools.partial(f, *given, power=power) for f in (captured, function)))
    assert captured._recordings.replays == 3


def test_results_are_new_and_share_memory_as_the_functions_do():
    captured = trusted(lambda x: (x, x[0], *(x + 1).chunk(2), (y := x * 2), y))
    x = torch.zeros(4, 3)
    same, row, top, bottom, one, other = captured(x)
    captured(torch.ones(4, 3))
    assert (same is x, one is other, row.data_ptr()) == (True, True, x.data_ptr())
    assert (bottom.data_ptr() - top.data_ptr(), top.sum(), one.sum()) == (24, 6, 0)


def test_changes_to_its_arguments_reach_the_caller():
    def change(td, x):
        td["observation"].mul_(2)
        td["nested", "x"] = td.pop("observation") + x.add_(1)

    captured = trusted(change, make=lambda: (*observed(), torch.randn(4, 3)))
    # The copies of a replay would hide the first write from the second.
    x = torch.ones(4, 3)
    captured(td := TensorDict({"observation": x}, [4]), x)
    assert td["nested", "x"].equal(torch.full((4, 3), 6.0))


def test_an_argument_may_be_a_tensor_that_it_also_holds():
    mean = torch.randn(4, 3)
    captured = capture(lambda x: x - mean)
    for _ in range(6):
        assert not captured(mean).any()
    assert replays(captured) > 0


def test_shapes_that_come_back_are_all_replayed():
    captured = capture(torch.nn.Linear(3, 2))
    sizes = iter([1, 2, 0, 5, 7] * 8)
    assert replays(captured, lambda: (torch.randn(next(sizes), 3),), 40) >= 20


def test_text_and_the_switch_keep_it_eager():
    captured = capture(actor())
    for _ in range(5):
        captured(observed()[0].set_non_tensor("text", "a"))
    assert "non-tensor data" in captured.why_not_captured()
    previous = tensorgrove.set_capture(False)
    try:
        assert (previous, replays(captured, observed)) == (True, 0)
    finally:
        tensorgrove.set_capture(previous)
    assert "turned off" in captured.why_not_captured()


def test_a_profilers_hook_is_left_alone():
    captured, events = capture(torch.nn.Tanh()), []
    sys.setprofile(hook := lambda *event: events.append(None))
    try:
        assert (replays(captured, calls=5), sys.getprofile()) == (0, hook)
    finally:
        sys.setprofile(None)
    assert "profiler" in captured.why_not_captured()
    with cProfile.Profile():
        replays(capture(torch.nn.Tanh()))


def test_one_may_call_another():
    inner = trusted(Scaled())
    outer = trusted(lambda x: inner(x) + 1)
    inner.module.gain = 2.0
    assert replays(outer) == 5


def test_copies_and_pickles_record_for_themselves():
    captured = trusted(torch.nn.Linear(3, 2))
    for twin in (copy.deepcopy(captured), pickle.loads(pickle.dumps(captured))):
        twin.weight.zero_()
        assert replays(twin) == 4


def test_a_module_that_holds_its_captured_method_is_collected():
    layer = Scaled()
    layer.fast = [trusted(layer.forward)]
    assert replays(layer.fast[0]) > 0
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_input_past_the_limits_is_refused_or_runs_eagerly():
    loop, wide = [], TensorDict({str(key): torch.ones(1) for key in range(5000)})
    loop.append(loop)
    with pytest.raises(ValueError, match="over 100 levels"):
        capture(len)(loop)
    captured = capture(lambda td: td["7"] + 1)
    assert [captured(wide) for _ in range(6)] == [2] * 6
    assert "too many entries" in captured.why_not_captured()


def test_a_class_is_refused():
    with pytest.raises(TypeError, match="needs a module or a function"):
        capture(torch.nn.Linear)
