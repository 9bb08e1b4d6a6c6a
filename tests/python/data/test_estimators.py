import functools
import pickle

import pytest
import torch
from torch.testing import assert_close

from support.returns import advantages, entries, lambda_returns, transitions
from tensorgrove import TensorDict, lazy_stack
from tensorgrove.data import GAE, TD0Estimator, TD1Estimator, TDLambdaEstimator
from tensorgrove.envs import NativeEnv
from tensorgrove.nn import TensorDictModule

gae = functools.partial(GAE, gamma=0.9, lmbda=0.8)


def batch(*shape, rank=None, names=None):
    steps = transitions(*shape, dtype=torch.float64)
    return steps, TensorDict(entries(steps), shape[: rank or -1], names=names)


def standardised(x):
    return (x - x.mean()) / x.std()


def critic():
    torch.manual_seed(0)
    return TensorDictModule(torch.nn.Linear(4, 1), ["observation"], ["state_value"])


def rollout():
    env = NativeEnv("CartPole-v1", 3, max_episode_steps=15)
    env.set_seed(0)
    torch.manual_seed(0)
    data = env.rollout(50, break_when_any_done=False)
    assert (data["next", "truncated"].sum() > 2) & (data["next", "terminated"].sum() > 0)
    return data


@pytest.mark.parametrize(
    ("estimator", "lmbda"),
    [
        (TD0Estimator(gamma=0.9), 0),
        (TD1Estimator(gamma=0.9), 1),
        (TDLambdaEstimator(gamma=0.9, lmbda=0.8), 0.8),
    ],
)
def test_td_estimators(estimator, lmbda):
    steps, data = batch(2, 12, 1)
    target = lambda_returns(0.9, lmbda, steps)
    assert_close(estimator.value_estimate(data.exclude("state_value")), target)
    assert estimator(data) is data
    assert_close(data["value_target"], target)
    assert_close(data["advantage"], target - steps["state_value"])


@pytest.mark.parametrize(
    ("names", "options", "call", "dim"),
    [
        (None, {}, {}, 2),
        (["time", None, None], {}, {}, 0),
        (["time", None, None], {"time_dim": -2}, {}, 1),
        (None, {"time_dim": 1}, {"time_dim": 0}, 0),
    ],
)
def test_the_time_dimension(names, options, call, dim):
    steps, data = batch(4, 5, 6, 1, names=names)
    assert_close(gae(**options)(data, **call)["advantage"], advantages(0.9, 0.8, steps, dim))


def test_agents_with_keys_of_their_own_and_the_teams_flags():
    steps = transitions(2, 9, 3, 1, dtype=torch.float64)
    flags = {name: steps[name][:, :, 0] for name in ("done", "terminated")}
    steps |= {name: flag.unsqueeze(2).expand(2, 9, 3, 1) for name, flag in flags.items()}
    outcome = TensorDict(v=steps["next_state_value"], r=steps["reward"], batch_size=[2, 9, 3])
    agents = TensorDict(v=steps["state_value"], batch_size=[2, 9, 3])
    data = TensorDict(agents=agents, next={"agents": outcome, **flags}, batch_size=[2, 9])
    estimator = gae()
    estimator.set_keys(value=("agents", "v"), reward=("agents", "r"), advantage=("agents", "a"))
    estimator = pickle.loads(pickle.dumps(estimator))
    assert b"._" not in pickle.dumps(estimator).replace(b"torch._", b"")
    assert_close(estimator(data)["agents", "a"], advantages(0.9, 0.8, steps, 1))
    assert estimator.out_keys == [("agents", "a"), "value_target"]


def test_lazy_stacks_and_calls_with_tensors():
    steps, data = batch(2, 9, 1)
    expected = advantages(0.9, 0.8, steps)
    assert_close(gae()(lazy_stack(data.unbind(0)))["advantage"], expected)
    row = data[0]
    row.batch_size = [9]
    assert_close(gae(time_dim=0)(*(row[key] for key in gae().in_keys))[0], expected[0])


def test_each_step_may_have_its_own_discount():
    steps, data = batch(2, 9, 1)
    counts = torch.arange(18).view(2, 9) % 3 + 1
    gamma = 0.9 ** counts.unsqueeze(-1).double()
    expected = advantages(gamma, 0.8, steps)
    assert_close(gae(gamma=gamma)(data)["advantage"], expected)
    assert_close(gae()(data.set("steps_to_next_obs", counts))["advantage"], expected)


def test_standardising_leaves_targets_and_rewards_alone():
    steps, data = batch(4, 9, 1)
    raw = advantages(0.9, 0.8, steps)
    assert_close(gae(average_gae=True)(data)["advantage"], standardised(raw))
    assert_close(data["value_target"], raw + steps["state_value"])
    assert gae(average_gae=True)(data[:1, :1])["advantage"] == 0
    data["task"] = torch.tensor([[7], [-2], [7], [-2]]).expand(4, 9)
    grouped = gae(average_gae=True, group_key="task")(data)["advantage"]
    assert_close([grouped[::2], grouped[1::2]], [standardised(raw[::2]), standardised(raw[1::2])])
    rewards = steps["reward"].clone()
    target = lambda_returns(0.9, 1, steps | {"reward": standardised(rewards)})
    assert_close(TD1Estimator(gamma=0.9, average_rewards=True)(data)["value_target"], target)
    assert data["next", "reward"].equal(rewards)


@pytest.mark.parametrize("average_gae", [False, True])
def test_padding_counts_for_nothing(average_gae):
    _, data = batch(12, 1)
    estimator = gae(average_gae=average_gae)
    expected = estimator(data[:7].clone())
    for key in ("state_value", ("next", "state_value"), ("next", "reward")):
        data[key][7:] = torch.nan
    estimator.set_keys(valid="mask")
    estimator(data.set("mask", torch.arange(12) < 7))
    for key in estimator.out_keys:
        assert_close(data[key], torch.cat([expected[key], torch.zeros(5, 1)]))


def test_an_environment_that_resets_itself():
    steps, data = batch(40, 1)
    own = torch.where(steps["done"], steps["state_value"], steps["next_state_value"])
    expected = advantages(0.9, 0.8, steps | {"next_state_value": own})
    data["next", "state_value"][steps["done"]] = torch.nan
    assert_close(gae(auto_reset_env=True)(data)["advantage"], expected)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({}, [(3, 50)] * 2),
        ({"num_chunks": 2}, [(2, 50), (1, 50)] * 2),
        ({"value_chunk_size": 30, "value_chunk_dim": -1}, [(3, 30), (3, 20)] * 2),
        ({"shifted": True}, [(3, 54)]),
        ({"shifted": True, "shifted_budget": 9}, [(3, 59)]),
    ],
)
def test_a_network_gives_the_values(options, calls):
    data, network, seen = rollout(), critic(), []
    expected = data.clone()
    network(expected), network(expected["next"])
    gae()(expected)
    network.module.register_forward_hook(lambda _, __, value: seen.append(value.shape[:-1]))
    estimator = gae(value_network=network, **options)
    assert_close(estimator(data).to_dict(), expected.detach().to_dict())
    assert seen == calls
    assert not data.requires_grad
    assert_close(estimator.value_estimate(rollout()), expected["value_target"])
    assert list(estimator.state_dict()) == ["gamma", "lmbda"]


@pytest.mark.parametrize(
    "rearranged", [lambda it: it[:, ::2], lambda it: it.transpose(0, 1), lambda it: it[0, :1]]
)
def test_one_call_is_right_whatever_follows_a_step(rearranged):
    both = [gae(value_network=critic(), shifted=it)(rearranged(rollout())) for it in (False, True)]
    assert_close(*(each.to_dict() for each in both))


def test_one_call_continues_the_state_of_a_recurrent_network():
    def steps_so_far(is_init):
        counts = [0]
        for flag in is_init:
            counts.append(0 if flag else counts[-1] + 1)
        return torch.tensor(counts[1:]).float().unsqueeze(-1)

    starts = torch.tensor([[True], [False], [True], [False], [False]])
    outcome = {
        "is_init": torch.zeros_like(starts),
        "done": starts.roll(-1, 0),
        "reward": starts * 1,
    }
    data = TensorDict(is_init=starts, next=outcome, batch_size=[5])
    gae(value_network=TensorDictModule(steps_so_far, "is_init", "state_value"), shifted=True)(data)
    assert data["state_value"].flatten().tolist() == [0, 1, 0, 1, 2]
    assert data["next", "state_value"].flatten().tolist() == [1, 2, 1, 2, 3]


def test_other_parameters():
    network, data = critic(), rollout()
    own = TensorDict.from_module(network)
    value, next_value = (network.module(it["observation"]) for it in (data, data["next"]))
    gae(value_network=network)(data, params=own.data * 2, target_params=own.data * 4)
    assert_close([data["state_value"], data["next", "state_value"]], [value * 2, next_value * 4])
    assert network.module.weight is own["module", "weight"]


@pytest.mark.parametrize("shifted", [False, True])
def test_gradients_reach_the_data_but_not_the_network(shifted):
    network, data = critic(), rollout()
    inputs = [data["observation"].requires_grad_(), data["next", "reward"].requires_grad_()]
    assert not gae(value_network=network, shifted=shifted)(data)["advantage"].requires_grad
    gae(value_network=network, shifted=shifted, differentiable=True)(data)
    data["advantage"].sum().backward()
    assert all(each.grad.count_nonzero() == each.numel() for each in inputs)
    assert [(it.grad, it.requires_grad) for it in network.parameters()] == [(None, True)] * 2


def test_skipping_what_exists():
    data = rollout()
    data["state_value"] = torch.full((3, 50, 1), 5.0)
    estimator = gae(value_network=critic(), skip_existing=True)
    advantage = estimator(data)["advantage"]
    assert (data["state_value"] == 5).all()
    assert estimator(data)["advantage"] is advantage
    assert (gae(value_network=critic())(data)["state_value"] != 5).all()


@pytest.mark.parametrize(
    ("spoil", "options", "error", "words"),
    [
        (lambda it: it.exclude(("next", "reward")), {}, KeyError, "reward"),
        (lambda it: it.exclude(("next", "observation")), {}, KeyError, "observation"),
        (
            lambda it: it.exclude(("next", "observation")),
            {"shifted": True},
            KeyError,
            "observation",
        ),
        (lambda it: it, {"value_network": None}, KeyError, "state_value"),
        (lambda it: it, {"time_dim": 2}, IndexError, "time_dim"),
        (lambda it: it, {"group_key": "task"}, KeyError, "task"),
        (lambda it: it[0, 0], {}, RuntimeError, "dimension for time"),
        (lambda it: it.set(("next", "done"), it["done"] * 1.0), {}, TypeError, "done.* boolean"),
        (lambda it: it.set(("next", "reward"), it["action"]), {}, RuntimeError, "reward.* shape"),
        (lambda it: it.set("next", it["next"].lock_()), {}, RuntimeError, "lock"),
    ],
)
def test_bad_data_is_refused_and_left_alone(spoil, options, error, words):
    data = spoil(rollout())
    keys = set(data.keys(True, True))
    with pytest.raises(error, match=words):
        gae(**{"value_network": critic(), **options})(data)
    assert set(data.keys(True, True)) == keys


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: gae(gamma=99), ValueError, "gamma must be from 0 to 1"),
        (lambda: gae(value_network=torch.nn.Linear(1, 1)), TypeError, "TensorDictModule"),
        (lambda: gae(average_rewards=True), TypeError, "average_rewards"),
        (lambda: gae(num_chunks=2, value_chunk_size=2), ValueError, "only one"),
        (lambda: gae(num_chunks=0), ValueError, "at least 1"),
        (lambda: gae().set_keys(rewards="r"), KeyError, "rewards"),
        (lambda: gae().set_keys(reward=None), ValueError, "reward"),
        (lambda: gae(value_network=critic()).set_keys(value="v"), KeyError, "state_value"),
        (lambda: gae()(batch(3, 1)[1], params=TensorDict()), ValueError, "value_network"),
        (
            lambda: gae(value_network=critic(), shifted=True)(
                rollout(), target_params=TensorDict()
            ),
            ValueError,
            "target_params",
        ),
    ],
)
def test_bad_settings_are_refused(action, error, words):
    with pytest.raises(error, match=words):
        action()
