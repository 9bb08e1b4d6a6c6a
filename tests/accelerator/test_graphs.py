"""`capture` on a device. On the pretend one, a stand-in replays the graphs."""

import gc
import weakref

import pytest
import torch

from tensorgrove import TensorDict, envs, nn, set_capture


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def network(device):
    layers = torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    return torch.nn.Sequential(*layers).to(device)


def assert_follows(captured, make_inputs, calls=8):
    """Results, changes to the arguments and random numbers are those of the original."""
    outcomes = []
    for function in (captured, captured.module):
        torch.manual_seed(1)
        seen = []
        for _ in range(calls):
            inputs = make_inputs()
            result = function(*inputs)
            seen.append(
                [it.to_dict() if type(it) is TensorDict else it for it in (result, *inputs)]
            )
        outcomes.append(seen)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_a_replay_is_three_launches(device, counted, network):
    policy = nn.capture(nn.TensorDictModule(network, ["x"], [("n", "y")]))
    assert_follows(policy, lambda: [TensorDict(x=torch.randn(4, 3, device=device), batch_size=4)])
    td = TensorDict(x=(x := torch.randn(4, 3, device=device)), batch_size=4)
    with counted() as events:
        assert policy(td) is td
    assert td["x"] is x
    assert events.counts() == (0, 3)
    assert "graph" in events.launches
    assert policy.why_not_captured() is None


def test_arguments_and_results_may_be_nested(device):
    @nn.capture
    def function(x, more, scale):
        y = x * scale + more["bias"]
        return {"y": y, "again": (y, x), "td": TensorDict(z=y.exp()).to_dict(), "scale": scale}

    def inputs(scale):
        return lambda: [torch.randn(2, device=device), {"bias": torch.rand(2).to(device)}, scale]

    for scale in (2, 3):
        assert_follows(function, inputs(scale))
        assert function.why_not_captured() is None


def test_changes_are_followed(device, network):
    settings = {"scale": 1}
    function = nn.capture(lambda x: network(x) * settings["scale"])
    for change in (
        lambda: None,
        lambda: network[0].weight.mul_(2),
        network.eval,
        lambda: settings.update(scale=2),
        lambda: setattr(network[0].bias, "data", torch.ones(8, device=device)),
    ):
        change()
        assert_follows(function, lambda: [torch.randn(4, 3, device=device)], calls=20)
        assert function.why_not_captured() is None


def refusals(device):
    outside, on_host, calls = torch.zeros(3, device=device), torch.ones(()), []
    norm = torch.nn.BatchNorm1d(3).to(device)
    return {
        "wait for a value": lambda x: x * 2 if x.sum() > 0 else x,
        "not a plain tensor": lambda x: x * on_host,
        "lift_fresh": lambda x: x + torch.tensor(1.0, device=device),
        "writes to a tensor": lambda x: outside.copy_(x[0]) + x,
        "mul_": lambda x: x.mul_(2),
        "add_": norm,
        "changes an attribute": lambda x: calls.append(None) or x + 1,
        "_to_copy": lambda x: x + x.tolist()[0][0],
    }


@pytest.mark.parametrize("reason", refusals("cpu"))
def test_what_a_graph_would_get_wrong_runs_eagerly(device, reason):
    function = nn.capture(refusals(device)[reason])
    assert_follows(function, lambda: [torch.randn(2, 3, device=device)])
    assert reason in function.why_not_captured()


def test_gradients_are_computed_eagerly(device, network):
    function = nn.capture(network)
    with torch.enable_grad():
        for _ in range(6):
            assert function(torch.ones(3, device=device)).requires_grad
    assert "gradients" in function.why_not_captured()


def test_a_replay_that_differs_is_not_used(device):
    counter = iter(range(100))
    function = nn.capture(lambda x: x + next(counter))
    results = [function(torch.zeros((), device=device)).item() for _ in range(8)]
    assert results == sorted(set(results))
    assert "differs" in function.why_not_captured()


def test_it_can_be_turned_off(device, network):
    function, was = nn.capture(network), set_capture(False)
    try:
        assert_follows(function, lambda: [torch.randn(3, device=device)])
    finally:
        set_capture(was)
    assert "turned off" in function.why_not_captured()


def test_in_a_rollout(device, network):
    policy = nn.capture(nn.TensorDictModule(network, ["observation"], ["action"]))
    rollouts = []
    for function in (policy, policy.module):
        env = envs.GymEnv("Pendulum-v1", device=device)
        env.set_seed(0)
        torch.manual_seed(0)
        rollouts.append(env.rollout(20, function))
    assert policy.why_not_captured() is None
    assert (rollouts[0] == rollouts[1]).all()


def test_a_cycle_through_a_graph_is_freed(device):
    class Agent(torch.nn.Module):
        def act(self, x):
            return x + 1

    agent = Agent()
    agent.captured = nn.capture(agent.act)
    assert_follows(agent.captured, lambda: [torch.randn(3, device=device)])
    assert agent.captured.why_not_captured() is None
    alive = weakref.ref(agent)
    del agent
    gc.collect()
    assert alive() is None
