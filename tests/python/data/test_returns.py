import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.returns import advantages, lambda_returns, transitions
from support.switches import direct_route
from tensorgrove import data
from tensorgrove.data import generalized_advantage_estimate as gae
from tensorgrove.nn import capture

LAYOUTS = [
    ((23, 1), -2),
    ((23,), 0),
    ((1, 1), -2),
    ((3, 11, 1), -2),
    ((11, 5), 0),
    ((2, 9, 3, 2), 1),
    ((2, 3, 7), -1),
    ((0, 4, 1), 1),
    ((4, 0, 1), 1),
]


def everything(gamma, lmbda, steps, time_dim=-2):
    outcomes = {name: it for name, it in steps.items() if name != "state_value"}
    along = {"time_dim": time_dim}
    return [
        *gae(gamma, lmbda, **steps, **along),
        data.td_lambda_return_estimate(gamma, lmbda, **outcomes, **along),
        data.td_lambda_advantage_estimate(gamma, lmbda, **steps, **along),
        data.td1_return_estimate(gamma, **outcomes, **along),
        data.td1_advantage_estimate(gamma, **steps, **along),
        data.td0_return_estimate(gamma, **outcomes),
        data.td0_advantage_estimate(gamma, **steps),
        data.reward2go(steps["reward"], steps["done"], gamma, **along),
    ]


def defined(gamma, lmbda, steps, time_dim=-2):
    value, advantage = steps["state_value"].double(), advantages(gamma, lmbda, steps, time_dim)
    targets = [lambda_returns(gamma, weight, steps, time_dim) for weight in (lmbda, 1, 0)]
    unfollowed = {**steps, "next_state_value": torch.zeros_like(value)}
    return [
        *(advantage, advantage + value),
        *(each for target in targets for each in (target, target - value)),
        lambda_returns(gamma, 1, unfollowed, time_dim),
    ]


@pytest.mark.parametrize(("shape", "time_dim"), LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_each_estimate_meets_its_definition(shape, time_dim, dtype):
    steps = transitions(*shape, dtype=dtype)
    tolerance = {torch.float32: 2e-6, torch.float64: 1e-13, torch.bfloat16: 8e-3}[dtype]
    for gamma in (0.9, torch.linspace(0, 1, steps["done"].numel()).view(shape)):
        expected = defined(gamma, 0.7, steps, time_dim)
        for ours, theirs in zip(everything(gamma, 0.7, steps, time_dim), expected, strict=True):
            assert ours.dtype == dtype
            torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("shape", "time_dim"), LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_the_loop_has_the_bits_of_the_operators(shape, time_dim, dtype):
    steps = transitions(*shape, dtype=dtype)
    steps["reward"] = steps["reward"].transpose(0, -1).contiguous().transpose(0, -1)
    for factors in [(0.99, 0.95), (torch.rand(shape[-1:]), torch.tensor(0.3, dtype=torch.float64))]:
        with direct_route(False):
            plain = everything(*factors, steps, time_dim)
        with direct_route(True):
            direct = everything(*factors, steps, time_dim)
            with torch.inference_mode():
                inferred = everything(*factors, steps, time_dim)
        torch.testing.assert_close([direct, inferred], [plain, plain], rtol=0, atol=0)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_nothing_leaks_past_the_end_of_an_episode(bad):
    steps = transitions(60, 1)
    expected = everything(0.9, 0.8, steps)
    assert steps["terminated"].any()
    steps["next_state_value"][steps["terminated"]] = bad
    torch.testing.assert_close(everything(0.9, 0.8, steps), expected, rtol=0, atol=0)
    end = (steps["done"] & ~steps["terminated"]).nonzero()[0, 0] + 1
    steps["reward"][end:] = bad
    for ours, theirs in zip(everything(0.9, 0.8, steps), expected, strict=True):
        assert ours[:end].equal(theirs[:end])


def test_either_flag_alone_means_a_termination():
    steps = transitions(30, 1)
    ends = steps["terminated"]
    expected = gae(0.9, 0.8, **{**steps, "done": ends})
    for flags in ({"done": ends, "terminated": None}, {"done": torch.zeros_like(ends)}):
        torch.testing.assert_close(gae(0.9, 0.8, **{**steps, **flags}), expected)


def test_agents_may_share_rewards_and_flags():
    steps = transitions(2, 9, 3, 1)
    shared = {name: steps[name][:, :, :1] for name in ("reward", "done", "terminated")}
    full = {name: it.expand(2, 9, 3, 1) for name, it in shared.items()}
    expected = advantages(0.9, 0.8, steps | full, 1).float()
    torch.testing.assert_close(gae(0.9, 0.8, **steps | shared, time_dim=1)[0], expected)


def test_integer_rewards_give_real_returns():
    result = data.reward2go(torch.tensor([1, 1]), torch.tensor([False, False]), 0.5, time_dim=0)
    assert result.tolist() == [1.5, 1]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_gradients_are_right_and_stay_finite():
    steps = transitions(2, 6, 1, dtype=torch.float64, seed=1)
    names = "state_value", "next_state_value", "reward"
    inputs = [*torch.tensor([0.9, 0.8]).double(), *(steps[name] for name in names)]
    inputs = [each.clone().requires_grad_() for each in inputs]

    def estimates(gamma, lmbda, *values):
        return torch.stack(everything(gamma, lmbda, steps | dict(zip(names, values, strict=True))))

    assert torch.autograd.gradcheck(estimates, inputs, fast_mode=True, check_forward_ad=True)
    assert steps["terminated"].any()
    inputs[3].data[steps["terminated"]] = torch.nan
    assert all(it.isfinite().all() for it in torch.autograd.grad(estimates(*inputs).sum(), inputs))


def test_modes_vmap_and_other_devices_see_operators():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function)
            return function(*args, **kwargs or {})

    steps, seen = transitions(3, 8, 1), set()
    expected = gae(0.9, 0.8, **steps)
    with Listing():
        torch.testing.assert_close(gae(0.9, 0.8, **steps), expected, rtol=0, atol=0)
    assert torch.ops.aten.mul.Tensor in seen
    torch.testing.assert_close(torch.vmap(lambda it: gae(0.9, 0.8, **it))(steps), expected)
    shapes = gae(0.9, 0.8, **{name: it.to("meta") for name, it in steps.items()})
    assert [(it.is_meta, it.shape) for it in shapes] == [(True, (3, 8, 1))] * 2


@pytest.mark.one_route
def test_a_captured_function_replays_it():
    captured = capture(lambda *tensors: gae(0.9, 0.8, *tensors)[0])
    for seed in range(8):
        steps = transitions(8, 1, seed=seed)
        assert captured(*steps.values()).equal(gae(0.9, 0.8, **steps)[0])
    assert captured.why_not_captured() is None


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"reward": torch.zeros(5)}, RuntimeError, r"reward has shape \[5\].* \[5, 1\]"),
        ({"reward": torch.zeros(5, 2)}, RuntimeError, r"reward has shape \[5, 2\]"),
        ({"state_value": torch.zeros(1, 1)}, RuntimeError, "the value has shape"),
        ({"state_value": None}, ValueError, "the value is missing"),
        ({"reward": [1.0] * 5}, TypeError, "list"),
        ({"reward": torch.zeros(5, 1).cfloat()}, TypeError, "must be real"),
        ({"reward": torch.zeros(5, 1, device="cpu").to_sparse()}, RuntimeError, "Sparse|sparse"),
        ({"done": torch.zeros(5, 1)}, TypeError, "done must be boolean"),
        ({"done": None}, ValueError, "done is missing"),
        ({"time_dim": 2}, RuntimeError, "2"),
        ({"gamma": 1.5}, ValueError, "gamma must be from 0 to 1"),
        ({"lmbda": float("nan")}, ValueError, "lmbda must be from 0 to 1"),
        ({"gamma": "0.9"}, TypeError, "numbers or tensors"),
        ({"gamma": torch.ones(5)}, RuntimeError, "does not broadcast"),
    ],
)
def test_bad_input_is_refused(change, error, words):
    with pytest.raises(error, match=words):
        gae(**{"gamma": 0.9, "lmbda": 0.8, **transitions(5, 1), **change})


def test_one_gamma_for_all_later_steps_is_refused():
    with pytest.raises(NotImplementedError, match="rolling_gamma"):
        data.td1_advantage_estimate(0.9, **transitions(5, 1), rolling_gamma=False)
