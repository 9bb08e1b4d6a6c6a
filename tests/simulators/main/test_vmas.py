import copy
import sys
from functools import partial

import pytest
import torch
import vmas

from tensorgrove import LazyStackedTensorDict, TensorDict, envs
from tensorgrove.collectors import Collector
from tensorgrove.envs import check_env_specs
from tensorgrove.envs.libs.vmas import VmasEnv, VmasWrapper
from tensorgrove.envs.testing import check_conformance
from tensorgrove.envs.utils import MarlGroupMapType

TOGETHER = MarlGroupMapType.ALL_IN_ONE_GROUP


def navigation(**options):
    return VmasEnv("navigation", **{"num_envs": 3, "n_agents": 2, "collisions": False, **options})


def test_the_example():
    env = VmasEnv(
        scenario="navigation",
        num_envs=32,
        n_agents=4,
        device="cpu",
    )
    td = env.reset()
    assert set(td.keys()) == {*(f"agent_{at}" for at in range(4)), "agents", "done", "terminated"}
    td = env.rollout(max_steps=50)
    assert td.shape == (32, 50)
    assert td["agents", "observation"].shape == (32, 50, 4, 18)
    assert td["next", "agents", "info", "pos_rew"].shape == (32, 50, 4, 1)
    assert (env.action_key, env.reward_key) == (("agents", "action"), ("agents", "reward"))


@pytest.mark.parametrize(
    ("make", "flag"),
    [
        (lambda: VmasEnv("transport", num_envs=3, max_steps=7), "terminated"),
        (
            lambda: VmasEnv("simple_tag", num_envs=2, max_steps=7, terminated_truncated=True),
            "truncated",
        ),
        (lambda: VmasEnv("simple_adversary", num_envs=2, group_map=TOGETHER), None),
    ],
)
def test_conformance(make, flag):
    check_conformance(make, ends_by=flag)


def test_conformance_with_infos():
    # After a reset, the scenario's info still has the last reward of the episode before.
    check_conformance(navigation, seeds=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dict_spaces": True},
        {"continuous_actions": False},
        {"continuous_actions": False, "categorical_actions": False},
        {"continuous_actions": False, "multidiscrete_actions": True},
        {"continuous_actions": False, "multidiscrete_actions": True, "categorical_actions": False},
    ],
)
def test_a_trajectory_is_the_simulators(options):
    env = navigation(seed=4, max_steps=5, group_map={"back": ["agent_1", "agent_0"]}, **options)
    data = env.rollout(9)
    assert data.shape == (3, 5)
    actions = data["back", "action"]
    if "categorical_actions" in options:
        actions = env.full_action_spec["back", "action"].to_categorical(actions)
    shared = {
        name: options[name] for name in options.keys() - {"dict_spaces", "categorical_actions"}
    }
    raw = vmas.make_env(
        "navigation", 3, seed=4, max_steps=5, n_agents=2, collisions=False, **shared
    )
    assert torch.equal(data["back", "observation"][:, 0], torch.stack(raw.reset()[::-1], 1))
    for step, action in zip(data["next"].unbind(1), actions.unbind(1), strict=True):
        observed, rewards, done, infos = raw.step([action[:, 1].clone(), action[:, 0].clone()])
        assert torch.equal(step["back", "observation"], torch.stack(observed[::-1], 1))
        assert torch.equal(step["back", "reward"][..., 0], torch.stack(rewards[::-1], 1))
        assert torch.equal(step["back", "info", "pos_rew"][:, 0, 0], infos[1]["pos_rew"])
        assert torch.equal(step["terminated"][:, 0], done)


def test_each_agent_has_views_of_its_group():
    env = navigation()
    data = env.rollout(3)
    for td in (env.reset(), env.rand_step()["next"], data, data["next"]):
        assert set(td["agent_1"].keys()) == {"observation", "info"}
        for key in ("observation", ("info", "pos_rew")):
            own, row = td["agent_1"][key], td["agents"][key][..., 1, :]
            assert own.is_set_to(row)
    assert "agent_0" not in navigation(group_map=TOGETHER).reset()


GROUP, OWN = ("agents", "observation"), ("agent_1", "observation")


def negate(key):
    return lambda td: td.set(key, -td[key])


@pytest.mark.parametrize(
    "transforms",
    [
        lambda: [envs.ObservationNorm(1.0, 2.0, [GROUP])],
        lambda: [
            envs.CatFrames(2, -1, [GROUP]),
            envs.DTypeCastTransform(torch.float, torch.double),
        ],
        lambda: [negate(GROUP)],
    ],
)
def test_the_views_follow_their_group_through_transforms(transforms):
    env = envs.TransformedEnv(navigation(max_steps=2), envs.Compose(*transforms()))
    env.check_env_specs()
    batch = Collector(env, frames_per_batch=5 * env.numel()).next()
    data = env.rollout(5, break_when_any_done=False)
    for td in (env.reset(), data, data["next"], batch, batch["next"]):
        assert td[OWN].is_set_to(td[GROUP][..., 1, :])


@pytest.mark.parametrize("change", [negate(OWN), envs.ObservationNorm(0.0, -1.0, [OWN])])
def test_a_transform_of_an_agents_own_entry_is_kept(change):
    data = navigation().append_transform(change).rollout(3)
    assert torch.equal(data["next", OWN], -data["next", GROUP][..., 1, :])
    assert "agent_1" not in navigation().append_transform(envs.ExcludeTransform("agent_1")).reset()


def stored_bytes(data):
    storages = (leaf.untyped_storage() for leaf in data.values(True, True))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize("kind", [envs.SerialEnv, partial(envs.ParallelEnv, envs_per_worker=2)])
def test_a_batch_of_environments_stores_no_more_than_the_groups(kind):
    env = kind(2, partial(VmasEnv, "navigation", num_envs=3, n_agents=2, max_steps=2))
    names = ["agent_0", "agent_1", ("next", "agent_0"), ("next", "agent_1")]
    scaled = envs.TransformedEnv(env, envs.CatFrames(2, -1, [GROUP]))
    scaled.check_env_specs()
    for data in (
        env.rollout(3, break_when_any_done=False),
        env.rollout_in_workers(3),
        env[1:].rollout(2),
        scaled.rollout(3, break_when_any_done=False),
        Collector(scaled, frames_per_batch=3 * env.numel()).next(),
    ):
        assert stored_bytes(data) == stored_bytes(data.exclude(*names))
        assert torch.equal(data["next", OWN], data["next", GROUP][..., 1, :])
    env.close()


@pytest.mark.parametrize("is_batch", [False, True])
def test_an_outer_transform_keeps_what_an_inner_one_did_to_an_agent(is_batch):
    def make():
        return navigation().append_transform(envs.ObservationNorm(0.0, -1.0, [OWN]))

    inner = envs.SerialEnv(2, make) if is_batch else make()
    data = envs.TransformedEnv(inner, envs.StepCounter(), auto_unwrap=False).rollout(3)["next"]
    assert torch.equal(data[OWN], -data[GROUP][..., 1, :])


def test_entries_that_only_happen_to_be_equal_stay_apart():
    env = navigation()

    def policy(td):
        td["agents", "memory"], td["agent_1", "memory"] = torch.zeros(3, 2), torch.zeros(3)
        return env.rand_action(td)

    data = env.rollout(3, policy)
    data["agents", "memory"].add_(1)
    assert not data["agent_1", "memory"].any()


def test_an_entry_that_was_detached_stays_so():
    env = navigation(grad_enabled=True).append_transform(lambda td: td.set(OWN, td[OWN].detach()))
    push = torch.zeros(3, 2, 2, requires_grad=True)
    data = env.rollout(2, lambda td: td.set(("agents", "action"), push))["next"]
    assert data[GROUP].requires_grad
    assert not data[OWN].requires_grad


def test_nan_does_not_part_an_entry_from_its_group():
    data = navigation().append_transform(envs.ObservationNorm(torch.nan, 1.0, [GROUP])).rollout(2)
    assert data[OWN].is_set_to(data[GROUP][..., 1, :])


@pytest.mark.parametrize("scenario", ["navigation", "simple_speaker_listener"])
def test_actions_can_be_given_by_agent(scenario):
    env = VmasEnv(scenario, num_envs=2, seed=0)
    expected = env.rollout(3)
    steps = iter(expected.unbind(1))

    def policy(td):
        step = next(steps)
        for group, agents in env.group_map.items():
            for at, agent in enumerate(agents):
                td[agent, "action"] = step[group][:, at]["action"]
        return td

    data = VmasEnv(scenario, num_envs=2, seed=0).rollout(3, policy)
    assert (data == expected).all()


def test_one_agents_action_overrides_its_groups():
    env = navigation()
    td = env.reset().set(("agents", "action"), torch.zeros(3, 2, 2))
    env.step(td.set(("agent_1", "action"), torch.ones(3, 2)))
    assert td["agents", "action"].tolist() == [[[0, 0], [1, 1]]] * 3
    assert [agent.action.u.mean() for agent in env.agents] == [0, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: navigation().append_transform(envs.StepCounter()),
        lambda: copy.deepcopy(navigation().append_transform(envs.StepCounter())),
        lambda: envs.SerialEnv(2, navigation),
        lambda: copy.deepcopy(envs.SerialEnv(2, navigation)),
        lambda: envs.SerialEnv(2, navigation)[1:],
    ],
)
def test_an_agents_action_is_recorded_in_its_group_and_played_once(make):
    env = make()
    pushes = iter([torch.ones(*env.batch_size, 2)])

    def policy(td):
        td["agents", "action"] = torch.zeros(*env.batch_size, 2, 2)
        return td if (push := next(pushes, None)) is None else td.set(("agent_1", "action"), push)

    data = env.rollout(2, policy)
    assert ("agent_1", "action") not in data
    assert data["agents", "action"].flatten(0, -4).mean((0, -1)).tolist() == [[0, 1], [0, 0]]
    speeds = data["next", OWN][..., 2:4]
    assert (speeds[..., 1, :] < speeds[..., 0, :]).all()


def test_agents_actions_of_different_shapes_are_refused():
    env = navigation()
    td = env.reset().set(("agent_0", "action"), torch.zeros(3, 2))
    with pytest.raises(RuntimeError, match=r"have the shapes \[\[3, 2\], \[3, 5\]\]"):
        env.step(td.set(("agent_1", "action"), torch.zeros(3, 5)))
    assert ("agents", "action") not in td


def test_unequal_agents():
    env = VmasEnv("simple_speaker_listener", num_envs=2)
    assert env.group_map == {"speaker": ["speaker_0"], "listener": ["listener_0"]}
    assert not env.het_specs
    env = VmasEnv("simple_speaker_listener", num_envs=2, group_map=TOGETHER)
    assert env.het_specs_map == {"agents": True}
    check_env_specs(env)
    agents = env.rollout(3)["agents"]
    assert [agent["observation"].shape for agent in agents.unbind(2)] == [(2, 3, 3), (2, 3, 11)]
    assert isinstance(env.reset()["agents"], LazyStackedTensorDict)


def test_scenario_arguments():
    env = VmasEnv(
        "balance", num_envs=1, scenario_kwargs={"n_agents": 5, "package_mass": 2}, n_agents=2
    )
    assert (env.n_agents, env.scenario.package_mass) == (2, 2)


def test_a_partial_reset_leaves_other_rows_running():
    env = navigation(max_steps=2)
    td = env.step_mdp(env.rand_step(env.reset()))
    before = td["agents", "observation"].clone()
    td = env.reset(td.set("_reset", torch.tensor([[False], [True], [False]])))
    assert (td["agents", "observation"] == before).flatten(1).all(1).tolist() == [True, False, True]
    assert torch.equal(td["agent_1", "observation"], td["agents", "observation"][:, 1])
    assert env.rand_step(td)["next", "done"].flatten().tolist() == [True, False, True]


def test_a_time_limit_can_truncate():
    last = navigation(max_steps=2, terminated_truncated=True).rollout(5)["next"][:, -1]
    assert last["truncated"].all()
    assert not last["terminated"].any()


def test_seeded_environments_do_not_disturb_each_other():
    first, second = navigation(seed=1), navigation(seed=1)
    navigation(seed=2).reset()
    assert (first.reset() == second.reset()).all()
    first.set_seed(7)
    second.set_seed(7)
    assert (first.reset() == second.reset()).all()


def test_gradients_match_finite_differences():
    def total(push):
        def policy(td):
            return td.set(("agents", "action"), push.expand(3, 2, 2))

        data = navigation(seed=0, grad_enabled=True).rollout(3, policy)["next"]
        return data["agents", "reward"].sum() + data["agent_0", "observation"][..., 0].sum()

    push = torch.tensor([0.3, -0.2], requires_grad=True)
    total(push).backward()
    slopes = [(total(push + step) - total(push - step)) / 0.1 for step in 0.05 * torch.eye(2)]
    assert push.grad.abs().min() > 0.01
    torch.testing.assert_close(push.grad, torch.stack(slopes), atol=1e-3, rtol=1e-2)


def test_bad_actions_do_not_reach_the_simulator():
    env = navigation()
    td = env.reset()
    for action, message in [
        (torch.zeros(3, 2, 3), "shape"),
        (torch.full((3, 2, 2), 2.0), "bounds"),
        (torch.full((3, 2, 2), torch.nan), "bounds"),
    ]:
        with pytest.raises(RuntimeError, match=f"action.*{message}"):
            env.step(td.set(("agents", "action"), action))
    with pytest.raises(KeyError, match="agent_1"):
        env.step(TensorDict({"agent_0": {"action": torch.zeros(3, 2)}}, [3]))
    assert not env.steps.any()
    clamping = navigation(clamp_actions=True)
    clamping.step(clamping.reset().set(("agents", "action"), torch.full((3, 2, 2), 2.0)))
    assert clamping.agents[0].action.u.eq(1).all()


def test_bad_arguments(monkeypatch):
    assert "simple_tag" in VmasEnv.available_envs
    with pytest.raises(AssertionError, match="Did you mean 'navigation'"):
        VmasEnv("navigaton", num_envs=2)
    with pytest.raises(NotImplementedError, match="pixel"):
        navigation(from_pixels=True)
    raw = vmas.make_env("balance", 2)
    assert VmasWrapper(raw, device="cpu").reset().shape == (2,)
    with pytest.raises(TypeError, match="num_envs is 2"):
        VmasWrapper(raw, batch_size=[3])
    with pytest.raises(TypeError, match="device"):
        VmasWrapper(raw, device="meta")
    with pytest.raises(TypeError, match="Environment"):
        VmasWrapper("balance")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        navigation(device="cuda:0")
    monkeypatch.setitem(sys.modules, "vmas", None)
    with pytest.raises(ImportError, match=r"tensorgrove\[vmas\]"):
        navigation()


def test_only_a_row_that_is_over_can_be_left_out():
    env = navigation(num_envs=2)
    second = torch.tensor([False, True])
    td = env.rand_action(env.reset()).set("_step", second)
    with pytest.raises(RuntimeError, match="moves all its rows"):
        env.step(td.clone())
    assert not env.steps.any()
    env.step(td.clone().set("done", ~second.unsqueeze(-1)))
    # It stays over, whatever its flags say since, until it is reset.
    env.step(td.clone())
    env.reset(td.exclude("_step").set("_reset", ~second.unsqueeze(-1)))
    with pytest.raises(RuntimeError, match="moves all its rows"):
        env.step(td.clone())
    assert env.steps.tolist() == [0, 2]
