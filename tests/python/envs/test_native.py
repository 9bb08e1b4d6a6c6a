"""NativeEnv, with Gymnasium as the oracle for its dynamics."""

import math
import signal
import threading

import gymnasium
import numpy as np
import pytest
import torch

from support.batches import assert_same, in_child
from support.copies import every_copy
from support.envs import ints
from support.switches import direct_route
from tensorgrove import TensorDict
from tensorgrove.envs import (
    GymEnv,
    NativeEnv,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    check_env_specs,
    step_mdp,
)
from tensorgrove.specs import Composite

PI = math.pi
# The low and high corners of the states that are sampled, somewhat beyond those that occur.
STATES = {
    "CartPole-v1": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "Pendulum-v1": ([-4 * PI, -8], [4 * PI, 8]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Acrobot-v1": ([-PI, -PI, -4 * PI, -9 * PI], [PI, PI, 4 * PI, 9 * PI]),
}
HILLS = [
    *([-1.2, -0.07], [-1.2, 0], [-1.19, -0.05], [0.6, 0.07], [0.59, 0.06], [0.55, -0.02]),
    *([0.49, 0.02], [0.44, 0.02], [0.4, 0.02], [-0.9, 0.07], [0, -0.07]),
]
ANGLES = [0, PI / 2, -PI / 2, PI, -PI, 2 * PI, 100, -1000.5]
EDGES = {
    "CartPole-v1": [
        *([side * x, 0, 0, 0] for side in (-1, 1) for x in (2.4, 2.4 + 1e-9)),
        *([0, 0, side * angle, 0] for side in (-1, 1) for angle in (0.20943, 0.20944)),
        *([0, 1, angle, -20] for angle in ANGLES),
    ],
    "Pendulum-v1": [[angle, speed] for angle in [*ANGLES, 123456.7, 1e9] for speed in (-8, 0, 8)],
    "MountainCar-v0": HILLS,
    "MountainCarContinuous-v0": HILLS,
    "Acrobot-v1": [
        *([angle, 1, 0.5, 0] for angle in ANGLES),
        *([1, angle, 0, -0.5] for angle in ANGLES),
        *([3.1, -3.1, a * 4 * PI, b * 9 * PI] for a in (-1, 1) for b in (-1, 1)),
    ],
}
STARTS = {
    "CartPole-v1": [(-0.05, 0.05)] * 4,
    "Pendulum-v1": [(-PI, PI), (-1, 1)],
    "MountainCar-v0": [(-0.6, -0.4), (0, 0)],
    "MountainCarContinuous-v0": [(-0.6, -0.4), (0, 0)],
    "Acrobot-v1": [(-0.1, 0.1)] * 4,
}
every_env = pytest.mark.parametrize("name", STATES)


def seeded(name="CartPole-v1", num_envs=5, seed=0, **options):
    env = NativeEnv(name, num_envs=num_envs, **options)
    env.set_seed(seed)
    torch.manual_seed(seed)
    return env


def run(env, steps=30, policy=None, **options):
    return env.rollout(steps, policy, break_when_any_done=False, **options)


def simulator_at(name, state, simulator=None):
    simulator = simulator or gymnasium.make(name).unwrapped
    simulator.reset(seed=0)
    simulator.state = state.numpy().copy()
    return simulator


def playable(action):
    return action.numpy() if action.is_floating_point() else int(action)


def test_the_names():
    assert sorted(NativeEnv.available_envs) == sorted(STATES)


@every_env
@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("num_envs", [None, 1, 3])
def test_keys_and_specs_are_those_of_gymnasium(name, positions, num_envs):
    env = NativeEnv(name, num_envs=num_envs, categorical_action_encoding=positions)
    model = GymEnv(name, categorical_action_encoding=positions)
    shape = () if num_envs is None else (num_envs,)
    assert env.batch_size == shape
    assert env.specs == model.specs.expand(shape)
    assert set(env.rollout(2).keys(True, True)) == set(model.rollout(2).keys(True, True))
    assert (env.state.shape, env.state.dtype) == ((*shape, len(STARTS[name])), torch.float64)
    check_env_specs(env, break_when_any_done="both")


def test_a_random_rollout_passes_over_an_entry_with_no_spec():
    env = NativeEnv("CartPole-v1")
    expected = set(env.rollout(3, break_when_any_done=False).keys(True, True))
    env.observation_spec = Composite(observation=env.observation_spec["observation"], unset=None)
    assert set(env.rollout(3, break_when_any_done=False).keys(True, True)) == expected


@every_env
def test_one_step_from_anywhere_is_gymnasium_s(name):
    low, high = torch.tensor(STATES[name], dtype=torch.float64)
    edges = torch.tensor(EDGES[name], dtype=torch.float64).repeat_interleave(3, 0)
    states = torch.cat([edges, low + (high - low) * torch.rand(500, len(low), dtype=torch.float64)])
    env = seeded(name, len(states), categorical_action_encoding=True)
    td = env.rand_action(env.reset())
    if td["action"].is_floating_point():
        td["action"] *= 1.5
    else:
        td["action"] = torch.arange(len(states)) % env.action_spec.n
    env.state = states
    outcome = env.step(td)["next"]

    simulator, expected = None, []
    for state, action in zip(states, td["action"], strict=True):
        simulator = simulator_at(name, state, simulator)
        expected.append((*simulator.step(playable(action))[:3], np.array(simulator.state)))
    observations, rewards, ends, after = map(np.array, zip(*expected, strict=True))
    # Gymnasium does part of its arithmetic on continuous actions in single precision.
    tolerance = 1e-6 if td["action"].is_floating_point() else 1e-9
    np.testing.assert_allclose(env.state, after, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(outcome["observation"], observations, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(outcome["reward"][:, 0], rewards, rtol=1e-6, atol=1e-6)
    assert ints(outcome["terminated"]) == ints(outcome["done"]) == ends.tolist()
    assert ends.any() == (name != "Pendulum-v1")
    assert not outcome["truncated"].any()


@every_env
def test_an_episode_is_gymnasium_s(name):
    env = seeded(name, None, categorical_action_encoding=True)
    start = env.reset()
    simulator = simulator_at(name, env.state)
    for step in env.rollout(60, auto_reset=False, tensordict=start):
        observation, reward, terminated, *_ = simulator.step(playable(step["action"]))
        np.testing.assert_allclose(step["next", "observation"], observation, atol=1e-4)
        assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-4)
        assert step["next", "terminated"].item() == terminated


@every_env
def test_one_hot_actions_are_positions(name):
    data = run(seeded(name))
    actions = data["action"] if data["action"].is_floating_point() else data["action"].argmax(-1)
    replay = run(seeded(name, categorical_action_encoding=True), actions=actions.unbind(1))
    assert_same(replay.exclude("action"), data.exclude("action"))


def assert_uniform(values, low, high):
    even = torch.linspace(low, high, len(values), dtype=values.dtype)
    assert low <= values.min() <= values.max() <= high
    assert (values.sort().values - even).abs().max() <= 0.03 * (high - low)


@every_env
def test_starts_are_uniform_and_independent(name):
    env = seeded(name, 10_000)
    draws = []
    for _ in range(2):
        env.reset()
        for values, (low, high) in zip(env.state.T, STARTS[name], strict=True):
            assert_uniform(values, low, high)
            draws += [values, values.roll(1)] if low < high else []
    correlations = torch.corrcoef(torch.stack(draws)) - torch.eye(len(draws))
    assert correlations.abs().max() < 0.05


@every_env
def test_random_actions_are_uniform(name):
    env = seeded(name, 100)
    actions, spec = run(env, 100)["action"].flatten(0, 1), env.action_spec[0]
    if actions.is_floating_point():
        assert_uniform(actions[:, 0], spec.low.item(), spec.high.item())
    else:
        assert (actions.sum(-1) == 1).all()
        assert (actions.float().mean(0) - 1 / spec.n).abs().max() < 0.03


@every_env
def test_the_time_limit_is_gymnasium_s(name):
    def balance(observation):
        return (observation @ torch.tensor([0.1, 0.5, 10, 2]) > 0).long()

    env = seeded(name, None, categorical_action_encoding=True)
    idle = env.action_spec.zero()
    data = env.rollout(2000, balance if name == "CartPole-v1" else lambda _: idle)
    assert len(data) == gymnasium.spec(name).max_episode_steps
    assert [data["next", key].sum() for key in ("truncated", "done", "terminated")] == [1, 1, 0]


def test_each_row_counts_its_own_time():
    data = run(seeded(num_envs=20, max_episode_steps=14), 100)
    age = torch.zeros(20, 1)
    for step in data["next"].unbind(1):
        age += 1
        assert torch.equal(step["truncated"], age == 14)
        assert torch.equal(step["done"], step["truncated"] | step["terminated"])
        age[step["done"]] = 0
    assert data["next", "terminated"].any()


def test_a_rollout_holds_final_observations_and_fresh_starts():
    data = run(seeded(num_envs=20), 100)
    ended, last = data["next", "done"][:, :-1, 0], data["next", "observation"][:, :-1]
    following = data["observation"][:, 1:]
    assert torch.equal(following[~ended], last[~ended])
    assert (last[ended][:, 2].abs() > 0.2).all()
    assert (following[ended].abs() <= 0.05).all()
    assert len(following[ended].unique(dim=0)) == ended.sum() > 20
    assert not data["done"].any()
    assert data.names == [None, "time"]


def test_one_seed_is_for_starts_and_the_other_for_actions():
    def rollout(env_seed, torch_seed):
        env = seeded(seed=env_seed)
        torch.manual_seed(torch_seed)
        data = run(env)
        return data["observation"][:, 0], data["action"]

    base = rollout(0, 0)
    for seeds in ((0, 0), (0, 1), (1, 0)):
        assert list(map(torch.equal, base, rollout(*seeds))) == [seed == 0 for seed in seeds]
    env = seeded()
    assert not torch.equal(run(env)["action"], run(env)["action"])
    assert not torch.equal(*(NativeEnv("CartPole-v1").reset()["observation"] for _ in range(2)))


@every_env
@pytest.mark.parametrize("has_policy", [False, True])
def test_results_do_not_depend_on_the_threads(name, has_policy):
    results = []
    for threads in (1, 2, 7):
        env = seeded(name, 4099, num_threads=threads, max_episode_steps=5)
        data = run(env, 12, env.rand_action if has_policy else None)
        results.append(TensorDict(data=data, state=env.state))
    for result in results[1:]:
        assert_same(result, results[0])


@every_env
@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize(("num_envs", "steps"), [(None, 40), (1, 1), (3, 26), (67, 131)])
def test_the_fused_loop_equals_single_steps(name, positions, num_envs, steps):
    def session(direct):
        with direct_route(direct):
            env = seeded(
                name, num_envs, categorical_action_encoding=positions, max_episode_steps=13
            )
            first = run(env, steps)
            state = env.state
            start = step_mdp(env.rand_step(env.fake_tensordict().exclude("next")))
            second = run(env, steps, auto_reset=False, tensordict=env.maybe_reset(start))
            third = run(env, steps, set_truncated=True)
        return TensorDict(a=first, state=state, b=second, c=third, d=env.reset(), e=torch.rand(3))

    assert_same(session(True), session(False))


def test_a_random_rollout_honours_callbacks_overrides_and_other_entries():
    env, calls = seeded(), []
    run(env, 4, callback=lambda *_: calls.append(1))
    assert len(calls) == 3
    data = run(env, 4, auto_reset=False, tensordict=env.reset().set("mine", torch.ones(5)))
    assert data["mine"].tolist() == [[1] * 4] * 5
    env.rand_action = lambda td: td.set("action", torch.tensor([[0, 1]] * 5))
    assert run(env, 4)["action"][..., 1].all()

    class Generous(NativeEnv):
        def _step(self, tensordict):
            return super()._step(tensordict).set("reward", torch.full((1,), 7.0))

    assert ints(run(Generous("CartPole-v1"), 3)["next", "reward"]) == [7] * 3


def test_rollouts_that_stop():
    env = seeded()
    done = env.rollout(500)["next", "done"]
    assert done[:, -1].any()
    assert not done[:, :-1].any()
    data = env.rollout(500, break_when_all_done=True)["next"]
    assert data["done"][:, -1].all()
    assert not data["done"][:, -2].all()
    for row in data.unbind(0):
        assert len(row["observation"][row["done"][:, 0]].unique(dim=0)) == 1


def with_leaf(key, change):
    return lambda out: out.set(key, change(out[key]))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda out: out,
        lambda out: out.lock_(),
        lambda out: out.transpose(0, 1).contiguous().transpose(0, 1),
        lambda out: torch.cat([out, out], 1)[:, 10:40],
        with_leaf("observation", lambda leaf: leaf.repeat(1, 1, 2)[..., ::2]),
        with_leaf("observation", torch.Tensor.double),
        lambda out: out.exclude("action", "next"),
        lambda out: out.empty(),
    ],
    ids=["same", "locked", "time_major", "slice", "strided", "double", "partial", "empty"],
)
def test_a_rollout_is_written_into_out(prepare):
    expected = run(seeded())
    out = prepare(expected.apply(torch.ones_like))
    leaves = dict(out.items(True, True))
    assert run(seeded(), out=out) is out
    assert all(torch.equal(leaf, expected[key].to(leaf)) for key, leaf in leaves.items())
    torch.testing.assert_close(out.to_dict(), expected.to_dict(), check_dtype=False)


@pytest.mark.parametrize(
    ("prepare", "text"),
    [
        (lambda out: out[:, :29], "out"),
        (lambda out: out[:4], "out"),
        (with_leaf("observation", lambda leaf: leaf[..., :3].clone()), "observation"),
        (with_leaf(("next", "reward"), lambda leaf: leaf.repeat(1, 1, 2)), "reward"),
        (with_leaf("observation", lambda leaf: leaf[:1].expand_as(leaf)), "observation"),
    ],
)
def test_an_out_that_does_not_fit_is_an_error(prepare, text):
    with pytest.raises(RuntimeError, match=text):
        run(seeded(), out=prepare(run(seeded())))


def test_writing_into_out_is_seen_by_autograd():
    env, weight = seeded(), torch.ones(4, requires_grad=True)
    out = run(env)
    loss = (out["observation"] * weight).sum()
    run(env, out=out)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_partial_resets_and_steps():
    env, whole = seeded("Pendulum-v1", max_episode_steps=2), seeded("Pendulum-v1")
    mask = torch.tensor([True, False, True, False, False])
    td = env.rand_action(env.reset())
    whole.reset()
    start, expected = env.state, whole.step(td.clone())["next"]
    outcome = env.step(td.clone().set("_step", mask))["next"]
    assert_same(outcome[mask], expected[mask])
    assert torch.equal(outcome["observation"][~mask], td["observation"][~mask])
    assert torch.equal(env.state, torch.where(mask[:, None], whole.state, start))

    outcome = env.step(td.clone())["next"]
    assert torch.equal(outcome["truncated"][:, 0], mask)
    before = env.state
    fresh = env.reset(outcome.exclude("reward").set("_reset", mask[:, None]))
    assert torch.equal((env.state != before).all(-1), mask)
    assert torch.equal((env.state == before).all(-1), ~mask)
    assert torch.equal(fresh["observation"][:, 2], env.state[:, 1].float())
    assert torch.equal(env.rand_step(fresh)["next", "truncated"][:, 0], ~mask)


def test_state_is_copied_in_and_out():
    env = seeded()
    env.reset()
    given = torch.arange(20.0).view(4, 5).T
    env.state = given
    expected = given.double()
    given.zero_()
    env.state.zero_()
    assert torch.equal(env.state, expected)
    for shape in ((4,), (1, 4), (5, 3), (4, 5)):
        with pytest.raises((ValueError, RuntimeError), match="state"):
            env.state = torch.zeros(shape)
    assert torch.equal(env.state, expected)


@every_env
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e300])
def test_a_wild_state_stays_in_its_row(name, value):
    env, calm = seeded(name), seeded(name)
    td = env.rand_action(env.reset())
    calm.reset()
    env.state = env.state.index_fill(0, torch.tensor(0), value)
    assert_same(env.step(td.clone())[1:], calm.step(td)[1:])


@every_copy
def test_a_copy_goes_on_as_the_original_does(duplicate):
    env = seeded("Acrobot-v1", num_threads=2, categorical_action_encoding=True, max_episode_steps=9)
    start = step_mdp(env.rollout(4)[:, -1])
    results = []
    for each in (duplicate(env), env):
        torch.manual_seed(0)
        results.append(run(each, auto_reset=False, tensordict=start.clone()))
    assert_same(*results)


def test_threads_come_back_after_a_fork():
    env = seeded(num_envs=4099, num_threads=3)
    expected = run(env)

    def again():
        nonlocal env
        env.set_seed(0)
        torch.manual_seed(0)
        assert_same(run(env), expected)
        del env

    in_child(again)
    again()


def test_inside_batches_and_transforms(parallel):
    def make():
        return TransformedEnv(NativeEnv("CartPole-v1", num_envs=3), StepCounter(12))

    results = []
    for env in (SerialEnv(2, make), parallel(2, make)):
        torch.manual_seed(env.set_seed(0))
        results.append(run(env))
    assert_same(*results)
    assert results[0]["next", "step_count"].max() == 12
    assert len(results[0]["observation"][:, :, 0].flatten(0, 1).unique(dim=0)) == 6


@pytest.mark.parametrize(
    ("name", "positions", "action"),
    [
        ("CartPole-v1", True, torch.tensor([0, 2])),
        ("CartPole-v1", True, torch.tensor([0, -1])),
        ("CartPole-v1", True, torch.tensor([0, 2**32])),
        ("CartPole-v1", True, torch.tensor([0, 0.5])),
        ("CartPole-v1", True, torch.tensor([[0, 1], [1, 0]])),
        ("CartPole-v1", False, torch.tensor([0, 1])),
        ("Acrobot-v1", False, torch.tensor([[0, 1], [1, 0]])),
        ("Pendulum-v1", False, torch.zeros(2, 2)),
        ("Pendulum-v1", False, torch.zeros(2, 0)),
    ],
)
def test_a_bad_action_is_an_error_and_moves_nothing(name, positions, action):
    env = seeded(name, 2, categorical_action_encoding=positions)
    td = env.reset().set("action", action)
    before = env.state
    with pytest.raises((ValueError, RuntimeError), match="action"):
        env.step(td)
    assert torch.equal(env.state, before)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("Acrobot-v1", torch.Tensor.bool),
        ("Acrobot-v1", lambda action: action - 0.5),
        ("Acrobot-v1", lambda action: action.T.contiguous().T),
        ("Pendulum-v1", torch.Tensor.double),
        ("Pendulum-v1", lambda action: action.clone().requires_grad_()),
        ("Pendulum-v1", lambda action: action.repeat(1, 2)[:, 1:]),
    ],
)
def test_actions_of_other_dtypes_and_layouts(name, convert):
    data = run(seeded(name), 5)
    replay = run(seeded(name), 5, actions=map(convert, data["action"].unbind(1)))
    assert_same(replay["next"], data["next"])


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"env_name": "CartPole-v7"}, "CartPole-v7.*CartPole-v1"),
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": -1}, "num_envs"),
        ({"num_threads": 0}, "num_threads"),
        ({"max_episode_steps": 0}, "max_episode_steps"),
    ],
)
def test_bad_arguments(options, text):
    with pytest.raises(ValueError, match=text):
        NativeEnv(**{"env_name": "CartPole-v1", **options})


@pytest.mark.one_route
def test_other_threads_run_during_a_rollout():
    env = seeded("Acrobot-v1", 256)
    out = run(env, 2000)

    def is_seen_half_written():
        rewards = out["next", "reward"].fill_(math.nan).numpy()
        thread = threading.Thread(target=run, args=(env, 2000), kwargs={"out": out})
        thread.start()
        is_seen = False
        while thread.is_alive():
            is_seen |= not math.isnan(rewards[0, 0, 0]) and math.isnan(rewards[-1, -1, 0])
        return is_seen

    # A busy machine may give this thread no turn during one rollout.
    assert any(is_seen_half_written() for _ in range(50))


def test_two_threads_on_one_environment_get_a_result_or_an_error():
    def main():
        env, outcomes = seeded(num_envs=2048, num_threads=2), []
        start = env.rand_action(env.reset())
        uses = [lambda: run(env, 40), lambda: env.step(start.copy()), lambda: env.set_seed(1)]

        def work(uses):
            for use in uses * 20:
                try:
                    use()
                    outcomes.append("result")
                except RuntimeError as error:
                    outcomes.append("refused" if "thread" in str(error) else error)

        thread = threading.Thread(target=work, args=(uses[::-1],))
        thread.start()
        work(uses)
        thread.join()
        assert len(outcomes) == 120
        assert set(outcomes) - {"refused"} == {"result"}
        env.set_seed(0)
        torch.manual_seed(0)
        assert_same(run(env), run(seeded(num_envs=2048)))

    in_child(main)


@pytest.mark.one_route
def test_ctrl_c_interrupts_a_rollout():
    def main():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env = seeded("Acrobot-v1", 1)
        out = env.fake_tensordict().unsqueeze(1).expand(1, 2_000_000).clone()
        rewards = out["next", "reward"].numpy()

        def interrupt_once_started(*_):
            if rewards[0, 0, 0]:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                signal.raise_signal(signal.SIGINT)

        # This timer counts the process's own time, so a busy machine cannot make it late.
        signal.signal(signal.SIGVTALRM, interrupt_once_started)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
        with pytest.raises(KeyboardInterrupt):
            run(env, 2_000_000, out=out)
        assert not rewards[0, -10:].any()
        check_env_specs(env)

    in_child(main)
