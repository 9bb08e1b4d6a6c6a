import copy
import warnings

import jax
import numpy
import pytest
import torch
from brax import envs

from tensorgrove.envs import SerialEnv
from tensorgrove.envs.libs.brax import BraxEnv, BraxWrapper
from tensorgrove.envs.testing import check_conformance


@pytest.fixture(scope="module")
def raw():
    return envs.get_environment("inverted_pendulum", backend="positional")


@pytest.fixture(scope="module")
def poles(raw):
    return BraxWrapper(raw, batch_size=[3])


def test_the_example():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    env = BraxEnv("ant", batch_size=[256], device=device)
    env.set_seed(42)
    with pytest.warns(UserWarning, match="break_when_any_done"):
        td = env.rollout(max_steps=100)
    assert td.shape == torch.Size([256, 100])
    assert (td["observation"].shape[-1], td["action"].shape[-1]) == (27, 8)
    assert td["next", "observation"].isfinite().all()


def test_conformance(raw):
    check_conformance(lambda: BraxWrapper(raw, batch_size=[3]), ends_by="terminated")


def test_conformance_with_gradients_and_a_time_limit():
    check_conformance(
        lambda: BraxWrapper(envs.create("fast", episode_length=4), requires_grad=True),
        stochastic=False,
        ends_by="truncated",
    )


def test_the_trajectory_is_the_simulators(raw, poles):
    poles.set_seed(7)
    td = poles.rollout(30, break_when_any_done=True)
    state = jax.jit(jax.vmap(raw.reset))(jax.random.split(jax.random.PRNGKey(7), 4)[1:])
    step = jax.jit(jax.vmap(raw.step))
    assert td["next", "terminated"].any()
    for ours in td.unbind(1):
        numpy.testing.assert_allclose(ours["observation"], state.obs, atol=1e-4)
        state = step(state, ours["action"].numpy())
        assert numpy.array_equal(ours["next", "reward"][:, 0], state.reward)
        assert numpy.array_equal(ours["next", "done"][:, 0], state.done)


def test_keys(poles):
    td = poles.rand_step(poles.reset())["next"]
    assert set(td.keys()) == {"observation", "state", "reward", "done", "terminated"}
    assert td["state", "reward"].shape == td["state", "done"].shape == (3, 1)
    assert td["state", "pipeline_state", "x", "pos"].shape == (3, 2, 3)
    assert not td["observation"].requires_grad
    assert poles.backend == "positional"


def test_the_state_in_the_input_is_what_is_stepped(poles):
    start = poles.rand_action(poles.reset())
    expected = poles.step(start.clone())["next", "observation"]
    assert torch.equal(poles.step(start[[2, 0, 1]])["next", "observation"], expected[[2, 0, 1]])


def test_a_batch_plays_on_and_says_so_once(raw):
    env = BraxWrapper(raw, batch_size=[3])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert env.rollout(60, break_when_any_done=True).shape[1] < 60
        assert env.rollout(60, break_when_any_done=False).shape == (3, 60)
        assert not [w for w in caught if "break_when" in str(w.message)]
        assert env.rollout(60).shape == env.rollout(60).shape == (3, 60)
    assert len([w for w in caught if "break_when_any_done" in str(w.message)]) == 1


def test_gradients_equal_finite_differences():
    def loss(actions):
        env.set_seed(3)
        td = env.rollout(3, actions=actions.unbind(), break_when_any_done=False)
        return td["next", "observation"][:, -1].square().sum() + td["next", "reward"].sum()

    env = BraxEnv("inverted_pendulum", batch_size=[2], requires_grad=True)
    actions = torch.empty(3, 2, 1).uniform_(-0.1, 0.1).requires_grad_()
    (gradient,) = torch.autograd.grad(loss(actions), actions)
    with torch.no_grad():
        nudges = 0.01 * torch.eye(6).view(6, 3, 2, 1)
        slopes = torch.stack([(loss(actions + d) - loss(actions - d)) / 0.02 for d in nudges])
    # The earlier actions reach the loss only through the state.
    assert slopes.abs().min() > 0.01
    torch.testing.assert_close(gradient.flatten(), slopes, rtol=0.01, atol=0.002)


def test_a_reward_has_a_gradient_for_the_state_and_backward_can_repeat():
    env = BraxEnv("fast", requires_grad=True)
    td = env.reset().set("action", torch.ones(1))
    speed = td["state", "pipeline_state", "xd", "vel"].requires_grad_()
    reward = env.step(td)["next", "reward"]
    for _ in range(2):
        reward.backward(retain_graph=True)
    torch.testing.assert_close(speed.grad, torch.tensor([0.04, 0, 0]))


def test_braxs_time_limit_truncates_and_keeps_the_last_observation():
    env = BraxWrapper(envs.create("fast", episode_length=3))
    td = env.rollout(10, lambda td: td.set("action", torch.ones(1)))["next"]
    assert td["truncated"].flatten().tolist() == [False, False, True]
    assert not td["terminated"].any()
    assert (td["observation"].diff(dim=0) > 0).all()


def test_frame_skip_and_named_observations():
    def play(steps, **options):
        env = copy.deepcopy(BraxEnv("fast", obs_mode="dict_state", batch_size=[2, 3], **options))
        return env.rollout(steps, lambda td: td.set("action", torch.ones(2, 3, 1)))["next"]

    skipped, plain = play(1, frame_skip=3)[..., 0], play(3)
    torch.testing.assert_close(skipped["reward"], plain["reward"].sum(-2))
    torch.testing.assert_close(
        skipped["observation", "state"], plain[..., -1]["observation", "state"]
    )


def test_caches_are_cleared_only_on_request(monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(None))
    BraxEnv("fast").rollout(25)
    assert not calls
    BraxEnv("fast", cache_clear_frequency=10).rollout(25)
    assert len(calls) == 2


def test_workers_on_top_of_a_batch():
    env = BraxEnv("fast", batch_size=[3], num_workers=2)
    try:
        td = env.rollout(4)
    finally:
        env.close()
    assert td.shape == (2, 3, 4)
    expected = BraxEnv("fast", batch_size=[2, 3]).rollout(4, actions=td["action"].unbind(2))
    torch.testing.assert_close(td["next", "observation"], expected["next", "observation"])


def test_unseeded_members_of_a_batch_start_apart():
    first, second = SerialEnv(2, lambda: BraxEnv("inverted_pendulum")).reset()["observation"]
    assert not torch.equal(first, second)


def test_bad_input(poles, monkeypatch):
    with pytest.raises(KeyError, match="'antt'.*'ant'"):
        BraxEnv("antt")
    with pytest.raises(TypeError, match="brax.envs.Env"):
        BraxWrapper("ant")
    with pytest.raises(ValueError, match="batched"):
        BraxWrapper(envs.create("fast", batch_size=2))
    with pytest.raises(NotImplementedError, match="pixels"):
        BraxEnv("fast", from_pixels=True)
    with pytest.raises(RuntimeError, match="action.*shape"):
        poles.step(poles.reset().set("action", torch.zeros(3, 2)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="GPU"):
        BraxEnv("fast", device="cuda:0")
