"""Our environments behind Gymnasium's interface."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from tensorgrove import TensorDict
from tensorgrove.envs import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    EnvBase,
    GymEnv,
    MultiCategorical,
    MultiOneHot,
    NativeEnv,
    NonTensor,
    OneHot,
    StepCounter,
    Unbounded,
)

NAME = "Exported-v0"


@pytest.fixture(autouse=True)
def _unregister():
    yield
    gymnasium.registry.pop(NAME, None)


def make(cls, *, made_with=None, **options):
    cls.register_gym(NAME, **{"to_numpy": True, **options})
    return gymnasium.make(NAME, **made_with or {})


class Echo(EnvBase):
    """Shows its last action, in a buffer that it reuses. It ends after `length` steps."""

    def __init__(self, spec=None, length=3):
        super().__init__()
        spec = Bounded(-1, 1, 2) if spec is None else spec
        self.action_spec = spec.clone() if isinstance(spec, Composite) else Composite(action=spec)
        self.observation_spec = Composite(
            last=self.full_action_spec.clone(), extra=Composite(time=Bounded(0, 99, 1))
        )
        self.state_spec = Composite(steps=Unbounded(1))
        self.length, self.time = length, torch.zeros(1)

    def _reset(self, tensordict, start=0):
        torch.manual_seed(0)
        last = self.full_action_spec.rand()
        return TensorDict(last=last, extra={"time": self.time.fill_(start)}, steps=torch.zeros(1))

    def _step(self, tensordict):
        steps = tensordict["steps"] + 1
        return TensorDict(
            last=tensordict.select(*self.action_keys),
            extra={"time": self.time.add_(1)},
            steps=steps,
            reward=steps,
            terminated=steps >= self.length,
        )

    def _set_seed(self, seed):
        pass


SPACES = [
    (Bounded(-1, 1, (2, 3)), spaces.Box(-1, 1, (2, 3))),
    (Bounded(-1, 1, 2, dtype=torch.float64), spaces.Box(-1, 1, (2,), np.float64)),
    (Bounded(0, 9, 2, dtype=torch.uint8), spaces.Box(0, 9, (2,), np.uint8)),
    (Categorical(4), spaces.Discrete(4)),
    (Categorical(4, (1,), dtype=torch.int32), spaces.Discrete(4)),
    (Categorical(4, (3,)), spaces.MultiDiscrete([4, 4, 4])),
    (Categorical(2, (3,), dtype=torch.bool), spaces.MultiBinary(3)),
    (OneHot(4), spaces.Discrete(4)),
    (OneHot(4, (2, 4)), spaces.MultiDiscrete([4, 4])),
    (MultiCategorical([2, 5]), spaces.MultiDiscrete([2, 5])),
    (MultiOneHot([2, 5]), spaces.MultiDiscrete([2, 5])),
    (Binary(3), spaces.MultiBinary(3)),
    (
        Composite(arm=Composite(grip=OneHot(3), turn=Bounded(0, 1, 1))),
        spaces.Dict(arm=spaces.Dict(grip=spaces.Discrete(3), turn=spaces.Box(0, 1, (1,)))),
    ),
]


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize(("spec", "space"), SPACES, ids=lambda it: type(it).__name__)
def test_each_spec_has_a_space_and_passes_the_checker(spec, space):
    env = make(Echo, spec=spec).unwrapped
    assert env.action_space == space
    check_env(env)
    space.seed(0)
    env.reset()
    for action in [space.sample() for _ in range(5)]:
        seen = env.step(action)[0]["last"]
        np.testing.assert_equal(seen if isinstance(spec, Composite) else seen["action"], action)


def test_episodes_are_those_of_the_simulator():
    env, bare = make(GymEnv, env_name="CartPole-v1"), gymnasium.make("CartPole-v1")
    # Seeding resets our environment once more.
    bare.reset(seed=3)
    np.testing.assert_equal(env.reset(seed=3)[0]["observation"], bare.reset()[0])
    for step in range(100):
        seen, *ours = env.step(step % 5 // 2 % 2)
        expected, *theirs = bare.step(step % 5 // 2 % 2)
        np.testing.assert_equal(seen["observation"], expected)
        assert ours == theirs
        assert list(map(type, ours)) == [float, bool, bool, dict]
        if ours[1]:
            break
    assert ours[1]


def test_state_is_carried_and_outputs_are_copies():
    env = make(Echo, info_keys=["extra"], length=2)
    seen, info = env.reset(options={"start": 5})
    assert list(seen) == list(env.observation_space) == ["last"]
    steps = [env.step(np.zeros(2)) for _ in range(2)]
    assert [step[1:4] for step in steps] == [(1, False, False), (2, True, False)]
    assert [it["extra"]["time"][0] for it in (info, *(step[4] for step in steps))] == [5, 6, 7]


def test_tensors_are_the_default_and_make_replaces_arguments():
    Echo.register_gym(NAME, disable_env_checker=True, length=5, max_episode_steps=2)
    env = gymnasium.make(NAME, info_keys=[("extra", "time")])
    assert list(env.reset()[0]) == ["last"]
    action = torch.ones(2, requires_grad=True)
    seen, reward, terminated, truncated, _ = env.step(action)
    assert seen["last"]["action"].requires_grad
    assert (reward.tolist(), terminated.tolist(), truncated.tolist()) == ([1], [False], [False])
    assert env.step(action)[3]
    short = gymnasium.make(NAME, length=1, to_numpy=True)
    short.reset()
    assert short.step([0, 0])[2] is True


def test_each_member_of_a_vector_has_its_own_transform():
    EnvBase.register_gym(NAME, entry_point=Echo, transform=StepCounter(2), to_numpy=True)
    vector = gymnasium.make_vec(NAME, 2, "sync")
    vector.reset(seed=0)
    flags = [vector.step(np.zeros((2, 2)))[2:4] for _ in range(2)]
    assert np.array(flags).tolist() == [[[False] * 2] * 2, [[False] * 2, [True] * 2]]
    vector.close()
    assert all(member.unwrapped.torchrl_env.is_closed for member in vector.envs)


def test_a_batch_keeps_its_dimension():
    env = make(NativeEnv, env_name="CartPole-v1", num_envs=3, disable_env_checker=True)
    assert env.action_space == spaces.MultiDiscrete([2] * 3)
    assert env.reset(seed=0)[0] in env.observation_space
    assert [part.shape for part in env.step([0, 1, 0])[1:4]] == [(3, 1)] * 3


def test_copies_go_on_from_the_same_state():
    env = make(Echo).unwrapped
    env.reset()
    env.step(np.zeros(2))
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env):
        assert twin.step(np.zeros(2))[1] == 2
    assert b"._gym" not in pickle.dumps(env)


def test_the_simulator_renders():
    env = make(GymEnv, env_name="CartPole-v1", made_with={"render_mode": "rgb_array"})
    env.reset()
    assert (env.render().shape, env.metadata["render_fps"]) == ((400, 600, 3), 50)


@pytest.mark.parametrize(
    ("spec", "action", "words"),
    [
        (OneHot(3), 3, "not in Discrete"),
        (OneHot(3), [0, 1, 0], r"has shape \[3\]"),
        (Categorical(3), 0.5, "not in Discrete"),
        (MultiCategorical([2, 5]), [2, 2], "not in MultiDiscrete"),
        (Bounded(0, 1, (2, 3)), np.zeros((3, 2)), r"has shape \[3, 2\]"),
        (Composite(a=OneHot(2), b=OneHot(2)), {"a": 0}, "needs the keys"),
    ],
)
def test_a_bad_action_changes_nothing(spec, action, words):
    env = make(Echo, spec=spec).unwrapped
    env.reset()
    with pytest.raises(ValueError, match=words):
        env.step(action)
    assert env.step(env.action_space.sample())[1] == 1


def test_bad_registrations():
    with pytest.raises(TypeError, match="give an entry_point"):
        EnvBase.register_gym(NAME)
    with pytest.raises(TypeError, match="autoreset"):
        Echo.register_gym(NAME, autoreset=True)
    assert NAME not in gymnasium.registry
    env = make(Echo).unwrapped
    with pytest.raises(RuntimeError, match="call reset first"):
        env.step(np.zeros(2))
    with pytest.raises(KeyError, match="absent"):
        gymnasium.make(NAME, info_keys=["absent"])
    with pytest.raises(TypeError, match="no space for the entry 'last.action'"):
        gymnasium.make(NAME, spec=NonTensor(()))


def test_legacy_gym():
    import gym

    Echo.register_gym(NAME, backend="gym", to_numpy=True, autoreset=True, length=1)
    try:
        env = gym.make(NAME, autoreset=gym.spec(NAME).autoreset)
    finally:
        del gym.envs.registry[NAME]
    env.seed(0)
    env.reset()
    assert isinstance(env.action_space, gym.spaces.Box)
    assert [env.step(np.zeros(2))[1:3] for _ in range(2)] == [(1, True)] * 2
