"""Tensorclasses, modules and parameters under torch.compile."""

import dataclasses

import pytest
import torch
from torch import nn

from support.compiling import assert_same_as_eager, compiled, counted, summary
from tensorgrove import (
    NonTensorData,
    TensorClass,
    TensorDict,
    TensorDictParams,
    TypedTensorDict,
    from_module,
    from_modules,
    lazy_stack,
    tensorclass,
)
from tensorgrove.nn import (
    EGreedyModule,
    InteractionType,
    NormalParamExtractor,
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    QValueModule,
    TanhNormal,
    TensorDictModule,
    TensorDictSequential,
    set_interaction_type,
)
from tensorgrove.specs import OneHot

pytestmark = pytest.mark.one_route

ORIGIN = torch.zeros(3, 2)
scale = 2


class Body(TensorClass):
    position: torch.Tensor = ORIGIN
    velocity: torch.Tensor = dataclasses.field(default_factory=lambda: torch.ones(3, 2))
    name: str = "unnamed"
    spin: torch.Tensor | None = None

    def moved(self, time):
        return self.replace(position=self.position + time * self.velocity)


@tensorclass(autocast=True)
class Scaled:
    raw: torch.Tensor
    scaled: torch.Tensor | None = None

    def __post_init__(self):
        self.scaled = self.raw * scale


class Pair(TypedTensorDict):
    left: torch.Tensor
    right: torch.Tensor


def bodies():
    return Body(torch.arange(6.0).view(3, 2), name="rock", batch_size=[3])


def test_a_tensorclass_has_its_fields_defaults_and_methods():
    def function(body):
        body.velocity = body.velocity * 2
        body.spin = body.position.sum(-1)
        fresh = Body(batch_size=[3])
        pair = Pair(left=fresh.velocity, right=body.spin, batch_size=[3])
        lazy = lazy_stack([body, body.clone()]).moved(1)
        return body.moved(0.5)[1:], fresh, fresh.spin, body.name, pair[0].right, lazy.position

    assert_same_as_eager(function, bodies)


def test_post_init_is_traced_wherever_it_runs(monkeypatch):
    def function(x):
        return Scaled(x, batch_size=[3]).apply(torch.neg)[1:]

    fast = compiled(function)
    for factor in (2, 3):
        monkeypatch.setitem(globals(), "scale", factor)
        assert fast(torch.ones(3)).scaled.tolist() == [-factor] * 2


def test_a_tensorclass_stays_linked_to_its_tensordict():
    def link(td):
        body = Body.from_tensordict(td)
        body.spin = body.position + 1
        td["velocity"] = td["spin"] * 2
        return body, body.velocity

    def use(td, body):
        td["position"] = td["position"] + 1
        body.velocity = body.position * 3
        return td["velocity"], body.clone()

    td = bodies().to_tensordict()
    body, velocity = compiled(link)(td)
    assert velocity.equal((td["position"] + 1) * 2)
    td["name"] = "pebble"
    assert body.name == "pebble"

    def linked():
        td = bodies().to_tensordict()
        return td, Body.from_tensordict(td)

    assert_same_as_eager(use, linked)


def network():
    torch.manual_seed(1)
    return TensorDictSequential(
        TensorDictModule(nn.Linear(3, 4), "x", ("hidden", "state")),
        TensorDictModule(nn.Tanh(), ("hidden", "state"), "squashed"),
        TensorDictModule(NormalParamExtractor(), "squashed", ["loc", "scale"]),
    )


def inputs(rows=5):
    return TensorDict(x=torch.arange(rows * 3.0).view(rows, 3) / 9, note="text", batch_size=rows)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_training_step_has_the_gradients_of_plain_modules(backend):
    model, plain = network(), network()

    def loss_of(td):
        td = model(td).clone()
        td[0] = td[1].detach()
        return td.select("loc", "scale").flip(0)[1:].pow(2).sum(reduce=True)

    td = inputs()
    compiled(loss_of, backend=backend)(td).backward()
    outputs = plain[2].module(plain[0].module(inputs()["x"]).tanh())
    sum(torch.cat([x[1:2].detach(), x[1:-1]]).pow(2).sum() for x in outputs).backward()
    torch.testing.assert_close(td["loc"][1:], outputs[0][1:])
    torch.testing.assert_close(from_module(model).grad.to_dict(), from_module(plain).grad.to_dict())


def test_a_sequence_compiles_once_for_all_batch_sizes_and_runs_its_hooks():
    model = network().select_out_keys("loc")
    model[1].register_forward_hook(lambda module, args, td: td.set("squashed", -td["squashed"]))
    fast, counter = counted(model, dynamic=True)
    fast(inputs())
    graphs = counter.frame_count
    for rows in (5, 6, 7):
        assert summary(fast(inputs(rows))) == summary(model(inputs(rows)))
    assert counter.frame_count == graphs
    assert compiled(model)(x=inputs()["x"]).equal(model(x=inputs()["x"]))


def test_a_missing_input_is_named():
    with pytest.raises(KeyError, match='TensorDictModule.*"x"'):
        compiled(network(), fullgraph=False)(TensorDict(y=1))


def test_a_policy_follows_the_interaction_type():
    extras = TensorDictParams(TensorDict(validate_args=NonTensorData(False)))
    sampler = ProbabilisticTensorDictModule(
        ["loc", "scale"],
        ["action"],
        distribution_class=torch.distributions.Normal,
        distribution_kwargs=extras,
        return_log_prob=True,
    )
    policy = ProbabilisticTensorDictSequential(*network(), sampler)
    fast = compiled(policy)
    for kind in (InteractionType.MEAN, InteractionType.RANDOM):
        results = []
        for function in (fast, policy):
            torch.manual_seed(0)
            with set_interaction_type(kind):
                results.append(summary(function(inputs())))
        assert results[0] == results[1]


def test_bounded_and_greedy_policies_compile_whole():
    explore = EGreedyModule(OneHot(2), 1.0, 0.0, 1, action_key="pick", action_mask_key="mask")
    sampler = ProbabilisticTensorDictModule(
        ["loc", "scale"],
        ["action"],
        distribution_class=TanhNormal,
        distribution_kwargs={"high": torch.tensor([2.0, 3.0])},
        return_log_prob=True,
    )
    greedy = QValueModule("one_hot", "action", "mask", ["pick", "_", "best"])
    policy = TensorDictSequential(sampler, greedy, explore)
    fast, counter = counted(policy)
    td = TensorDict(loc=torch.randn(9, 2) * 9, scale=torch.ones(9, 2), batch_size=[9])
    td["mask"] = torch.rand(9, 2) < 0.8
    for _ in range(2):
        results = []
        for function in (fast, policy):
            torch.manual_seed(0)
            with set_interaction_type("random"):
                results.append(summary(function(td.copy())))
        assert results[0] == results[1]
        explore.step()
    assert counter.frame_count == 1


def test_an_ensemble_is_one_graph_and_leaves_its_module_as_it_was():
    members = [nn.Linear(3, 2) for _ in range(4)]
    parameters, weight = from_modules(*members), members[0].weight

    def call(parameters, x):
        with parameters.to_module(members[0]):
            return members[0](x)

    x = inputs()["x"]
    outputs = compiled(torch.vmap(call, (0, None)))(parameters, x)
    outputs.sum().backward()
    torch.testing.assert_close(outputs, torch.stack([member(x) for member in members]))
    torch.testing.assert_close(parameters["weight"].grad, x.sum(0).expand(4, 2, 3))
    assert members[0].weight is weight


def test_parameters_in_a_module_are_read_and_trained():
    class Shift(nn.Module):
        def __init__(self):
            super().__init__()
            self.shifts = TensorDictParams(TensorDict(x=torch.ones(3)))

        def forward(self, td):
            return td.select("x") + self.shifts.expand(len(td))

    shift = Shift()
    compiled(shift)(inputs())["x"].sum().backward()
    assert shift.shifts["x"].grad.tolist() == [5] * 3
