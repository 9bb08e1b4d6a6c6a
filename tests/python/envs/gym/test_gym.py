import copy
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from support.envs import Echo, box, ints
from support.gym import SPACES
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Categorical,
    Composite,
    GymEnv,
    GymWrapper,
    ParallelEnv,
    Unbounded,
    check_env_specs,
    default_info_dict_reader,
)


@pytest.mark.parametrize("frame_skip", [1, 4])
@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "MountainCarContinuous-v0",
        "FrozenLake-v1",
        "Blackjack-v1",
        "Pendulum-v1",
        "HalfCheetah-v4",
    ],
)
def test_a_seeded_rollout_equals_a_replay_in_gymnasium(name, frame_skip):
    env = GymEnv(
        name, frame_skip=frame_skip, categorical_action_encoding=True, max_episode_steps=30
    )
    check_env_specs(env)
    env.set_seed(3)
    data = env.rollout(80, break_when_any_done=False)
    assert data["next", "done"].sum() >= 2

    raw = gymnasium.make(name, max_episode_steps=30)
    raw.reset(seed=3)
    observation, _ = raw.reset()
    for step in data:
        assert np.array_equal(step["observation"], observation)
        total, action = 0.0, step["action"].numpy()
        for _ in range(frame_skip):
            observation, reward, terminated, truncated, _ = raw.step(
                action if action.ndim else int(action)
            )
            total += float(reward)
            if terminated or truncated:
                break
        assert np.array_equal(step["next", "observation"], observation)
        outcome = [
            step["next", key].item() for key in ("reward", "terminated", "truncated", "done")
        ]
        assert outcome == [np.float32(total), terminated, truncated, terminated or truncated]
        if terminated or truncated:
            observation, _ = raw.reset()


@pytest.mark.parametrize("categorical", [True, False])
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_every_space_carries_values_both_ways(space, categorical):
    raw = Echo(space)
    env = GymWrapper(raw, categorical_action_encoding=categorical)
    check_env_specs(env)
    data = env.rollout(20)
    assert all(space.contains(action) for action in raw.seen)
    for action, observation in zip(env.action_keys, env.observation_keys, strict=True):
        assert (data.get(action) == data.get(("next", observation))).all()


def test_an_offset_is_hidden_from_the_policy():
    raw = Echo(spaces.Discrete(3, start=-1))
    data = GymWrapper(raw, categorical_action_encoding=True).rollout(3, actions=[0, 1, 2])
    assert (raw.seen, data["next", "observation"].tolist()) == ([-1, 0, 1], [0, 1, 2])


def test_key_names():
    def keys(space):
        raw = Echo(box(1))
        raw.observation_space = space
        return GymWrapper(raw).observation_keys

    assert keys(spaces.Dict(state=box(1), goal=box(1))) == ["goal", "observation"]
    assert keys(spaces.Dict(state=box(1), observation=box(1))) == ["observation", "state"]
    assert keys(spaces.Box(0, 255, (4, 4, 3), np.uint8)) == ["pixels"]
    assert keys(SPACES["mixed tuple"]) == [
        ("observation", "0"),
        ("observation", "1"),
        ("observation", "2", "x"),
    ]
    with pytest.raises(ValueError, match='"reward" is already taken'):
        keys(spaces.Dict(reward=box(1)))


def test_a_simulator_that_reuses_its_buffer_or_edits_its_action_is_recorded_rightly():
    buffer = np.zeros(2, np.float32)

    def observe(action):
        buffer[:] += action
        action[:] = 0
        return buffer

    data = GymWrapper(Echo(box(2), observe), frame_skip=2).rollout(3, actions=torch.ones(3, 2))
    assert data["next", "observation"][:, 0].tolist() == [2, 4, 6]
    assert data["action"].all()


@pytest.mark.parametrize(
    "observation",
    [
        [1, 2],
        (1.0, 2.0),
        torch.tensor([1.0, 2.0]),
        np.array([2.0, 1.0])[::-1],
        np.array([1, 2], ">f4"),
    ],
)
def test_observations_in_other_forms_are_converted(observation):
    step = GymWrapper(Echo(box(2), lambda _: observation, reward=np.array([3]))).rand_step()["next"]
    assert (step["observation"].tolist(), step["reward"].tolist()) == ([1, 2], [3])


@pytest.mark.parametrize(
    ("simulator", "words"),
    [
        (Echo(box(3), lambda _: np.zeros(1)), r'"observation" has shape \[1\], not \[3\]'),
        (Echo(box(2, 3), lambda _: np.zeros((3, 2))), r"has shape \[3, 2\], not \[2, 3\]"),
        (Echo(box(1), lambda _: None), '"observation" is None'),
        (Echo(box(1), lambda _: "x"), "holds no numbers"),
        (Echo(box(1, dtype=np.int8), lambda _: np.array([300])), "do not fit int8"),
        (Echo(spaces.Discrete(3), lambda _: 3), "is 3, outside its space's 0 to 2"),
        (Echo(spaces.Discrete(3), lambda _: 0.5), "do not fit int64"),
        (Echo(SPACES["dict"], lambda _: {"arm": {}}), "there is no item 'angle'"),
        (Echo(SPACES["tuple of choices"], lambda _: (1,)), r"has shape \[1\], not \[2\]"),
        (Echo(SPACES["mixed tuple"], lambda action: (*action, 0)), "tuple of 3, got tuple of 4"),
        (Echo(box(1), reward=[1, 2]), r'"reward" has shape \[2\]'),
    ],
)
def test_a_simulator_that_breaks_its_spaces_is_an_error(simulator, words):
    with pytest.raises(RuntimeError, match=words):
        GymWrapper(simulator).rollout(2)


@pytest.mark.parametrize(
    ("space", "categorical", "action", "words"),
    [
        (
            spaces.Discrete(2),
            False,
            1,
            "It is one-hot: to give integers, pass categorical_action_encoding",
        ),
        (spaces.Discrete(2), False, [1], r"has shape \[1\], but its spec has \[2\]"),
        (spaces.Discrete(2), False, [float("nan"), 1], "NaN"),
        (spaces.Discrete(2), True, 2, "from 0 to 1"),
        (spaces.Discrete(2), True, 0.5, "whole number"),
        (spaces.Discrete(2), True, [0, 1], r"has shape \[2\]"),
        (box(2), True, [1.0], r'"action" has shape \[1\], but its spec has \[2\]'),
    ],
)
def test_a_bad_action_is_refused_and_not_played(space, categorical, action, words):
    raw = Echo(space)
    with pytest.raises(RuntimeError, match=words):
        GymWrapper(raw, categorical_action_encoding=categorical).step(TensorDict(action=action))
    assert raw.seen == []


def test_scores_and_gradients_in_an_action_are_accepted():
    raw = Echo(spaces.Discrete(3))
    GymWrapper(raw).step(TensorDict(action=torch.tensor([0.1, 0.7, 0.2], requires_grad=True)))
    assert raw.seen == [1]


def test_pixels():
    env = GymEnv("CartPole-v1", from_pixels=True, pixels_only=False)
    check_env_specs(env)
    data = env.rollout(2)
    assert np.array_equal(data["next", "pixels"][-1], env.render())
    assert env.observation_keys == ["observation", "pixels"]
    assert GymEnv("CartPole-v1", from_pixels=True).observation_keys == ["pixels"]
    with pytest.raises(ValueError, match="rgb_array"):
        GymWrapper(gymnasium.make("CartPole-v1"), from_pixels=True)


@pytest.mark.one_route
@pytest.mark.parametrize(("options", "frames"), [({}, 1), ({"frame_skip": 3}, 3)])
def test_atari_skips_frames_itself(options, frames):
    env = GymEnv("ALE/Pong-v5", categorical_action_encoding=True, **options)
    env.set_info_dict_reader(default_info_dict_reader(["episode_frame_number"]))
    check_env_specs(env)
    env.set_seed(0)
    data = env.rollout(30)
    assert (data["next", "episode_frame_number"] - data["episode_frame_number"] == frames).all()

    raw = gymnasium.make("ALE/Pong-v5", frameskip=frames)
    raw.reset(seed=0)
    raw.reset()
    for step in data:
        assert np.array_equal(step["next", "pixels"], raw.step(int(step["action"]))[0])


@pytest.mark.one_route
def test_num_workers_gives_a_parallel_env():
    assert type(GymEnv("CartPole-v1", num_workers=1)) is GymEnv
    env = GymEnv("CartPole-v1", num_workers=2, num_envs=3, max_episode_steps=2)
    try:
        assert isinstance(env, ParallelEnv)
        data = env.rollout(4, break_when_any_done=False)
        assert ints(data["next", "truncated"]) == [[[0, 1, 0, 1]] * 3] * 2
    finally:
        env.close()


def rich_info(step):
    return {
        "fuel": step / 2,
        "at": np.array([step, 0]),
        "note": f"step {step}",
        "deep": {"n": step},
        "_own": 1,
    }


def test_an_info_reader_finds_shapes_and_dtypes():
    raw = Echo(box(1), info=rich_info)
    env = GymWrapper(raw).auto_register_info_dict()
    check_env_specs(env)
    raw.seen.clear()
    data = env.rollout(2).select("next", "fuel")
    assert data["fuel"].tolist() == [0, 0.5]
    assert data["next"].select("at", "note", "deep").to_dict(convert_tensors=True) == {
        "at": [[1, 0], [2, 0]],
        "note": ["step 1", "step 2"],
        "deep": {"n": [1, 2]},
    }
    assert ("next", "_own") not in data


def test_an_info_reader_with_specs_does_not_touch_the_simulator_and_checks_values():
    raw = Echo(box(1), info=rich_info)
    env = GymWrapper(raw).set_info_dict_reader(
        default_info_dict_reader(["fuel"], [Unbounded(dtype=torch.int64)])
    )
    assert raw.seen == []
    with pytest.raises(RuntimeError, match="'fuel' is 0.5, which does not fit torch.int64"):
        env.rollout(2)
    with pytest.raises(ValueError, match="would overwrite"):
        env.set_info_dict_reader(default_info_dict_reader(spec={"reward": Unbounded()}))


def test_any_function_is_an_info_reader_and_may_share_a_buffer():
    buffer = np.zeros(1)
    raw = Echo(box(1), info=lambda step: np.add(buffer, 1, out=buffer))
    env = GymWrapper(raw).set_info_dict_reader(lambda info, td: td.set("count", buffer))
    assert ints(env.rollout(3)["count"]) == [0, 1, 2]


def test_a_subclass_can_wrap_the_hooks():
    class Penalised(GymWrapper):
        def _step(self, tensordict):
            outcome = super()._step(tensordict)
            return outcome.set("reward", outcome["reward"] - 3)

    assert ints(Penalised(Echo(box(1))).rollout(2)["next", "reward"]) == [-2, -2]


def test_reset_keywords_attributes_device_and_close():
    env = GymWrapper(Echo(box(1)), device="cpu")
    assert (
        env.reset(options={"level": 2}).device
        == env.rollout(2)["next"].device
        == torch.device("cpu")
    )
    env.reset(options={"level": 2})
    assert env.options == {"level": 2}
    assert GymEnv("Pendulum-v1", g=1.5).g == 1.5
    with pytest.raises(AttributeError, match="'absent'"):
        _ = env.absent
    env.close()
    env.close()
    with pytest.raises(RuntimeError, match="closed"):
        env.rand_step()


def test_a_copy_continues_where_the_original_is():
    env = GymEnv("CartPole-v1")
    td = env.rand_action(env.reset())
    assert (copy.deepcopy(env).step(td.clone()) == env.step(td)).all()


def test_an_unknown_environment_is_named():
    assert "CartPole-v1" in GymEnv.available_envs
    with pytest.raises(gymnasium.error.NameNotFound, match="CartPol.*Did you mean"):
        GymEnv("CartPol-v1")
    with pytest.raises(TypeError, match="use GymEnv"):
        GymWrapper("CartPole-v1")
    with pytest.raises(TypeError, match="Try GymWrapper"):
        GymEnv(Echo(box(1)))


def test_a_missing_package_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"pip install .tensorgrove\[mujoco\]"):
        GymEnv("HalfCheetah-v4")
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    assert GymEnv("CartPole-v1").unwrapped.__module__.startswith("gym.")
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(ImportError, match=r"pip install .tensorgrove\[gym\]"):
        GymEnv("CartPole-v1")


@pytest.mark.parametrize("extra", [-1, 1])
def test_results_of_another_interface_are_refused(extra):
    raw = Echo(box(1))
    raw.step = lambda action: (action, 0.0, False, False, False, {})[: 5 + extra]
    with pytest.raises(RuntimeError, match=f"tuple of 5, got tuple of {5 + extra}"):
        GymWrapper(raw).rand_step()
    raw.reset = lambda: np.zeros(2)
    with pytest.raises(RuntimeError, match="must return 2 values"):
        GymWrapper(raw).reset()


def test_flags_may_be_any_truth_value_and_tensors_lose_their_gradient():
    raw = Echo(box(1))
    raw.step = lambda action: (torch.ones(1, requires_grad=True), 0, None, 2, {})
    outcome = GymWrapper(raw).rand_step()["next"]
    assert [outcome[name].item() for name in ("terminated", "truncated")] == [False, True]
    assert not outcome["observation"].requires_grad


@pytest.mark.parametrize("num_envs", [0, 2])
def test_allow_done_after_reset_changes_nothing(num_envs):
    options = {"num_envs": num_envs, "vectorization_mode": "sync", "max_episode_steps": 2}
    env = GymEnv("CartPole-v1", allow_done_after_reset=True, **options)
    assert not env.rollout(5, break_when_any_done=False)["done"].any()


def test_a_reset_mask_that_is_false_leaves_the_simulator_alone():
    env = GymEnv("CartPole-v1")
    td, state = env.reset(), env.state.copy()
    env.reset(td.set("_reset", torch.tensor([False])))
    assert np.array_equal(env.state, state)


class Pushed(GymEnv):
    """Takes a choice among three torques, and hides the velocity."""

    def __init__(self):
        super().__init__("Pendulum-v1")
        self.action_spec = Categorical(3)
        self.observation_spec = Composite(angle=Unbounded(2))

    def _reset(self, tensordict):
        return TensorDict(angle=super()._reset(tensordict)["observation"][:2])

    def _step(self, tensordict):
        outcome = super()._step(TensorDict(action=tensordict["action"][None] - 1.0))
        return outcome.set("angle", outcome.pop("observation")[:2])


@pytest.mark.parametrize("duplicate", [lambda env: env, copy.deepcopy])
def test_a_subclass_can_change_the_specs(duplicate):
    env = duplicate(Pushed())
    check_env_specs(env)
    env.rollout(1, actions=[0])
    assert env.last_u == -1


@pytest.mark.one_route
@pytest.mark.parametrize("space", ["double", "offset", "tuple of choices", "dict"])
@pytest.mark.usefixtures("no_collector")
def test_no_python_code_of_ours_runs_in_a_step(space):
    def calls_in(steps):
        files = []
        sys.setprofile(lambda frame, event, _: files.append(frame.f_globals.get("__name__")))
        try:
            env.rollout(steps)
        finally:
            sys.setprofile(None)
        return sum(str(name).startswith("tensorgrove") for name in files)

    env = GymWrapper(Echo(SPACES[space]))
    calls_in(1)
    assert calls_in(3) == calls_in(30) > 0
