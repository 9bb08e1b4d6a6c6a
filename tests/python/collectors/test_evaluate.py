import contextlib
import functools
import random

import gymnasium
import numpy
import pytest
import torch

from support.envs import Clocks
from support.videos import read_video
from tensorgrove import TensorDict, assert_close
from tensorgrove.collectors import evaluate
from tensorgrove.envs import (
    Categorical,
    Composite,
    EnvBase,
    EnvCreator,
    GymEnv,
    GymWrapper,
    NativeEnv,
    ParallelEnv,
    SerialEnv,
    ToTensorImage,
    TransformedEnv,
    Unbounded,
    VecNorm,
    VecNormV2,
)
from tensorgrove.nn import (
    ProbabilisticTensorDictModule,
    TensorDictModule,
    TensorDictSequential,
    interaction_type,
)


def halves(td):
    return td.set("action", torch.full_like(td["time"], 0.5))


@pytest.mark.parametrize(
    ("lengths", "episodes", "expected"),
    [
        (3, 2, [3, 3]),
        (5000, 1, [5000]),
        ([8], 2, [8, 8]),
        ([1, 200, 9], 7, [1, 200, 9, 1, 200, 9, 1]),
        ([2, 3, 10**9], 2, [2, 3]),
        ([[1, 2], [3, 4]], 5, [1, 2, 3, 4, 1]),
    ],
)
def test_each_row_plays_its_share_however_short_its_episodes(lengths, episodes, expected):
    result = evaluate(Clocks(lengths), halves, episodes)
    assert result.batch_size == (episodes,)
    assert result["length"].tolist() == expected
    assert result["return"].tolist() == [length / 2 for length in expected]
    assert result["done"].all()


def test_a_step_limit_cuts_endless_episodes():
    result = evaluate(Clocks([4, 30, 10**9]), halves, 3, max_steps=30)
    assert result["length"].tolist() == [4, 30, 30]
    assert result["done"].tolist() == [True, True, False]
    assert evaluate(Clocks(10**9), halves, 2, max_steps=11)["return"].tolist() == [5.5, 5.5]


class Pair(EnvBase):
    """Two agents, of which the first is done after one step. The episode takes three."""

    def __init__(self):
        super().__init__()
        flag = functools.partial(Categorical, 2, dtype=torch.bool)
        self.observation_spec = Composite(time=Unbounded(1))
        self.action_spec = Unbounded(1)
        self.full_reward_spec = Composite(
            agents=Composite(reward=Unbounded((2, 1)), shape=[2]), cost=Unbounded(3)
        )
        self.full_done_spec = Composite(
            done=flag((1,)), agents=Composite(done=flag((2, 1)), shape=[2])
        )

    def _reset(self, tensordict):
        return TensorDict(time=torch.zeros(1))

    def _step(self, tensordict):
        time = tensordict["time"] + 1
        agents = TensorDict(reward=[[1.0], [10.0]], done=[[True], [False]], batch_size=[2])
        return TensorDict(time=time, done=time >= 3, agents=agents, cost=torch.ones(3))

    def _set_seed(self, seed):
        pass


@pytest.mark.parametrize("make", [Pair, lambda: SerialEnv(2, Pair)])
def test_each_agent_and_each_reward_has_a_return(make):
    result = evaluate(make(), episodes=3)
    assert result["agents", "return"].tolist() == [[3, 30]] * 3
    assert result["cost_return"].tolist() == [[3, 3, 3]] * 3


def actor():
    torch.manual_seed(0)
    return TensorDictSequential(
        TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["loc"]),
        TensorDictModule(torch.nn.Softplus(), ["loc"], ["scale"]),
        ProbabilisticTensorDictModule(
            ["loc", "scale"], ["action"], distribution_class=torch.distributions.Normal
        ),
    )


def test_returns_are_those_of_a_loop_over_gymnasium():
    policy, simulator, expected = actor(), gymnasium.make("Pendulum-v1"), []
    simulator.reset(seed=3)
    for _ in range(2):
        observation, total = simulator.reset()[0], 0
        for _ in range(200):
            action = policy[0].module(torch.as_tensor(observation)).detach().numpy()
            observation, reward, *_ = simulator.step(action)
            total += reward
        expected.append(total)
    result = evaluate(GymEnv("Pendulum-v1"), policy, 2, seed=3)
    assert result["return"].tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rows", [None, 3])
@pytest.mark.one_route
def test_it_takes_the_fast_loop_and_replays_the_policy(rows):
    env = NativeEnv("Pendulum-v1", rows)
    evaluate(env, actor(), 1)
    assert env._fast_steps > 180
    assert env._replayed_steps > 150


def test_a_seed_fixes_sampled_actions():
    def returns(**options):
        return evaluate(NativeEnv("Pendulum-v1"), actor(), 1, max_steps=20, **options)["return"]

    sampled = functools.partial(returns, interaction_type="random")
    assert sampled(seed=1) == sampled(seed=1) != sampled(seed=2)
    assert sampled(seed=1) != returns(seed=1)


def test_a_policys_state_lasts_for_an_episode():
    def counting(td):
        count = td.get("count", torch.zeros(1)) + 1
        return td.set("action", count).set(("next", "count"), count)

    assert evaluate(Clocks(100), counting, 2)["return"].tolist() == [5050, 5050]


def draws(*_):
    return torch.rand(()).item(), numpy.random.rand(), random.random()


def seed_all(*_):
    torch.manual_seed(1), numpy.random.seed(1), random.seed(1)


class Restless(torch.nn.Module):
    def __init__(self, fails):
        super().__init__()
        self.fails = fails
        self.norm, self.held = torch.nn.BatchNorm1d(1), torch.nn.Dropout().eval()
        self.register_buffer("written", torch.zeros(()))
        self.register_buffer("replaced", torch.zeros(()))

    def forward(self, td):
        assert not any([self.training, self.norm.training, torch.is_grad_enabled()])
        assert interaction_type() == "deterministic"
        draws()
        self.written += 1
        self.replaced = self.replaced + 1
        if self.fails and self.written > 2:
            raise KeyboardInterrupt
        return td.set("action", self.norm(td["time"]))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda module: module,
        lambda module: module.forward,
        lambda module: lambda td: module(td),
        lambda module: functools.partial(Restless.forward, module),
    ],
)
def test_the_training_run_is_left_as_it_was(wrap, fails):
    policy, env = Restless(fails), Clocks([4, 5]).append_transform(VecNorm(["time"]))
    env.rollout(3)
    state = TensorDict(env=env.state_dict(), policy=policy.state_dict()).clone()
    seed_all()
    expected, written = draws(), policy.written
    seed_all()
    with pytest.raises(KeyboardInterrupt) if fails else contextlib.nullcontext():
        evaluate(env, wrap(policy), seed=5)
    assert draws() == expected
    assert_close(TensorDict(env=env.state_dict(), policy=policy.state_dict()), state, 0, 0)
    assert policy.written is written
    assert (policy.training, policy.norm.training, policy.held.training) == (True, True, False)
    assert not env.transform.frozen
    assert interaction_type() is None


def normalised(norm=VecNorm):
    return Clocks(4).append_transform(norm(["time", "reward"]))


@pytest.mark.parametrize(
    "make",
    [
        normalised,
        lambda: normalised(VecNormV2),
        lambda: SerialEnv(2, EnvCreator(normalised)),
        lambda: SerialEnv(2, lambda: SerialEnv(2, normalised)).append_transform(VecNorm(["time"])),
        lambda: ParallelEnv(2, EnvCreator(normalised), mp_start_method="fork"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_normalisers_are_frozen_and_leave_returns_in_the_tasks_units(make):
    def statistics():
        base = env.base_env if isinstance(env, TransformedEnv) else env
        return TensorDict({**base.state_dict(), **env.state_dict()})

    with contextlib.closing(make()) as env:
        env.rollout(3)
        before = statistics().clone()
        assert evaluate(env, halves, 3)["return"].tolist() == [2, 2, 2]
        assert_close(statistics(), before, 0, 0)
        assert (env.rollout(3, halves)["next", "reward"] != 0.5).all()
        assert (statistics() != before).any()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_generators_of_workers_are_kept():
    with contextlib.closing(ParallelEnv(1, lambda: Clocks(2), mp_start_method="fork")) as env:
        env._map_members(seed_all)
        expected = env._map_members(draws)
        env._map_members(seed_all)
        evaluate(env, seed=7)
        assert env._map_members(draws) == expected


def test_a_normaliser_of_rewards_alone_needs_no_statistics():
    env = Clocks(4).append_transform(VecNorm(["reward"]))
    assert evaluate(env, halves, 1)["return"] == 2
    assert env.transform.in_keys == ["reward"]


@pytest.mark.parametrize("batch", [lambda make: make(), functools.partial(SerialEnv, 2)])
def test_a_stateless_normaliser_leaves_rewards_alone_too(batch):
    env = batch(lambda: normalised(functools.partial(VecNormV2, stateful=False)))
    expected = env.rollout(4, halves)
    assert evaluate(env, halves, 2)["return"].tolist() == [2, 2]
    assert_close(env.rollout(4, halves), expected)


def test_a_normaliser_without_statistics_is_refused():
    env = SerialEnv(2, normalised)
    with pytest.raises(RuntimeError, match=r"evaluate.*no statistics of .time"):
        evaluate(env)
    env.rollout(2)


class Fading(gymnasium.Env):
    """Its picture brightens with each of its three steps."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return numpy.zeros(1, "float32"), {}

    def step(self, action):
        self.time += 1
        return numpy.zeros(1, "float32"), 1.0, self.time == 3, False, {}

    def render(self):
        return numpy.full((17, 32, 3), 60 * self.time, "uint8")


@pytest.mark.parametrize(
    ("make", "episodes"),
    [
        (lambda: GymWrapper(Fading()), 2),
        (lambda: GymWrapper(Fading(), from_pixels=True), 2),
        (lambda: GymWrapper(Fading(), from_pixels=True).append_transform(ToTensorImage()), 2),
        (lambda: SerialEnv(2, lambda: GymWrapper(Fading())), 3),
        (lambda: GymWrapper(gymnasium.vector.SyncVectorEnv([Fading] * 2)), 4),
    ],
)
def test_a_video_has_each_reset_and_step_of_the_first_row(tmp_path, make, episodes):
    result = evaluate(make(), episodes=episodes, video=tmp_path / "run.mp4")
    assert result["return"].tolist() == [3] * episodes
    greys, times = read_video(tmp_path / "run.mp4")
    assert [round(grey / 60) for grey in greys] == [0, 1, 2, 3] * 2
    assert times[-1] == pytest.approx(0.7)


def test_a_failure_keeps_the_old_video(tmp_path):
    (path := tmp_path / "run.gif").write_text("old")
    with pytest.raises(ValueError, match="from_pixels"):
        evaluate(Clocks(2), video=path)
    with pytest.raises(ZeroDivisionError):
        evaluate(GymWrapper(Fading()), lambda td: 1 / 0, video=path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"episodes": 0}, ValueError, "episodes must be at least 1"),
        ({"episodes": 2.5}, TypeError, "episodes must be an integer"),
        ({"max_steps": 0}, ValueError, "max_steps"),
        ({"seed": -1}, ValueError, "seed"),
        ({"fps": 0}, ValueError, "fps"),
        ({"video": "run.avi"}, ValueError, "unknown suffix"),
        ({"interaction_type": "best"}, ValueError, "best"),
        ({"policy": 3}, TypeError, "callable"),
    ],
)
def test_bad_arguments_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        evaluate(Clocks(2), **options)
