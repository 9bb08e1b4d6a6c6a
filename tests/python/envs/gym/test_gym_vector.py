import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from support.copies import every_copy
from support.envs import Echo, box, ints
from support.gym import SPACES, Countdown, assert_rows_equal_singles
from tensorgrove import TensorDict
from tensorgrove.envs import (
    GymEnv,
    GymWrapper,
    StepCounter,
    TransformedEnv,
    check_env_specs,
    default_info_dict_reader,
)

every_mode = pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])


def countdowns(mode, lengths=(2, 3, 5), kind=SyncVectorEnv, **options):
    members = [functools.partial(Countdown, length) for length in lengths]
    return kind(members, autoreset_mode=mode, **options)


def mask(key, *rows):
    return TensorDict({key: torch.tensor(rows, dtype=torch.bool)}, [len(rows)])


@every_mode
@pytest.mark.parametrize("vectorization", ["sync", "async"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1"])
def test_each_row_equals_a_single_seeded_environment(name, vectorization, mode):
    options = {"autoreset_mode": mode, "copy": False}
    vector = gymnasium.make_vec(name, 3, vectorization, options, max_episode_steps=20)
    assert_rows_equal_singles(GymWrapper(vector), lambda _: GymEnv(name, max_episode_steps=20))


@pytest.mark.parametrize("vectorization", ["sync", "async"])
def test_num_envs_skips_frames_in_each_member(vectorization):
    make = functools.partial(GymEnv, "CartPole-v1", frame_skip=3, categorical_action_encoding=True)
    env = make(num_envs=2, vectorization_mode=vectorization)
    assert type(env) is GymEnv
    assert isinstance(env.unwrapped, SyncVectorEnv if vectorization == "sync" else AsyncVectorEnv)
    assert_rows_equal_singles(env, lambda _: make())


@every_mode
def test_infos_are_those_of_each_member(mode):
    env = GymWrapper(countdowns(mode)).auto_register_info_dict()
    assert sorted(map(str, env.observation_keys)) == sorted(
        map(str, ["observation", "time", "note", "first", ("deep", "left")])
    )
    assert_rows_equal_singles(
        env, lambda row: GymWrapper(Countdown((2, 3, 5)[row])).auto_register_info_dict()
    )


@every_mode
def test_a_function_reads_only_the_rows_that_moved(mode):
    env = GymWrapper(countdowns(mode, (2, 3)))
    env.set_info_dict_reader(lambda info, td: td.set("time", info["time"]))
    data = env.rollout(4, break_when_any_done=False)
    assert data["time"].tolist() == [[0, 1, 0, 1], [0, 1, 2, 0]]
    assert data["next", "time"].tolist() == [[1, 2, 1, 2], [1, 2, 3, 1]]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("categorical", [True, False])
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_every_space_carries_values_both_ways(space, categorical, size):
    members = [lambda: gymnasium.wrappers.TimeLimit(Echo(space), 2)] * size
    vector = SyncVectorEnv(members, autoreset_mode="SameStep")
    env, single = GymWrapper(vector, categorical), GymWrapper(Echo(space), categorical)
    for key in single.action_keys:
        own, expected = env.full_action_spec[key], single.full_action_spec[key]
        assert (type(own), own.shape) == (type(expected), (size, *expected.shape))
    check_env_specs(env)
    data = env.rollout(6, break_when_any_done=False)
    assert all(space.contains(action) for member in vector.envs for action in member.env.seen)
    for action, observation in zip(env.action_keys, env.observation_keys, strict=True):
        assert (data.get(action) == data.get(("next", observation))).all()


def test_each_row_gets_its_own_object():
    env = GymWrapper(SyncVectorEnv([lambda: Echo(spaces.Text(4))] * 2))
    assert env.step(TensorDict(action=["a", "bc"], batch_size=[2]))["next", "observation"] == [
        "a",
        "bc",
    ]


@every_mode
def test_a_mask_resets_running_rows_and_leaves_the_others(mode):
    env = GymWrapper(countdowns(mode, (2, 9, 9)))
    td = env.step_mdp(env.rollout(2)[:, -1])
    td = env.reset(td.update(mask("_reset", 1, 1, 0)))
    assert td["observation"][:, 0].tolist() == [0, 0, 2]
    td = env.reset(td.update(mask("_reset", 0, 0, 0)))
    assert env.rand_step(td)["next", "observation"][:, 0].tolist() == [1, 1, 3]


@every_mode
def test_a_seed_overrides_an_episode_that_has_begun(mode):
    env = GymWrapper(countdowns(mode, (2, 2)))
    first = env.reset(seed=4)
    env.rollout(2)
    assert (env.reset(seed=4) == first).all()


@every_mode
def test_a_transform_can_end_episodes(mode):
    env = TransformedEnv(GymWrapper(countdowns(mode, (2, 9))), StepCounter(3))
    data = env.rollout(5, break_when_any_done=False)
    assert data["next", "observation"][..., 0].tolist() == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]


@every_mode
def test_a_rollout_can_wait_for_all_rows(mode):
    env = GymWrapper(countdowns(mode, (1, 2, 5)))
    for _ in range(2):
        data = env.rollout(9, break_when_all_done=True)
        assert data["observation"][:, 0, 0].tolist() == [0, 0, 0]
        assert data["next", "observation"][..., 0].tolist() == [
            [1, 1, 1, 1, 1],
            [1, 2, 2, 2, 2],
            [1, 2, 3, 4, 5],
        ]


@every_mode
def test_a_row_that_is_left_out_stands_still_and_needs_a_reset(mode):
    env = GymWrapper(countdowns(mode, (1, 9)))
    td = env.rand_action(env.step_mdp(env.rand_step(env.reset())))
    with pytest.raises(RuntimeError, match=r"rows \[0\] have finished"):
        env.step(td.clone())
    outcome = env.step(td.clone().update(mask("_step", 0, 1)))["next"]
    assert (outcome["observation"][0] == td["observation"][0]).all()
    assert (ints(outcome["reward"]), ints(outcome["done"])) == ([0, 2], [1, 0])
    with pytest.raises(RuntimeError, match=r"rows \[0\] have finished"):
        env.step(td.clone())


def test_a_running_row_cannot_be_paused():
    env = GymWrapper(countdowns("Disabled"))
    td = env.rand_action(env.reset())
    with pytest.raises(RuntimeError, match=r"rows \[1\] cannot be left out"):
        env.step(td.clone().update(mask("_step", 1, 0, 1)))
    assert env.step(td)["next", "observation"][:, 0].tolist() == [1, 1, 1]


def test_the_numpy_cartpole_obeys_the_dynamics_in_every_step():
    env = GymWrapper(gymnasium.make_vec("CartPole-v1", 4, max_episode_steps=25), True)
    check_env_specs(env)
    env.set_seed(0)
    torch.manual_seed(0)
    raw = gymnasium.make("CartPole-v1").unwrapped
    data = env.rollout(80, break_when_any_done=False)
    assert data["next", "terminated"].any()
    assert data["next", "truncated"].any()
    for row in data:
        age = 0
        for step in row:
            assert age or step["observation"].abs().max() <= 0.05
            raw.reset()
            raw.state = step["observation"].numpy()
            observation, reward, terminated, *_ = raw.step(int(step["action"]))
            assert np.allclose(step["next", "observation"], observation, atol=1e-5)
            outcome = [step["next", key].item() for key in ("reward", "terminated", "truncated")]
            assert outcome == [reward, terminated, age == 24]
            age = 0 if step["next", "done"] else age + 1


@pytest.mark.one_route
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_atari_vector_resets_single_rows(mode):
    vector = gymnasium.make_vec(
        "ale_py:ALE/Breakout-v5", 2, autoreset_mode=mode, noop_max=0, max_num_frames_per_episode=20
    )
    env = GymWrapper(vector).set_info_dict_reader(
        default_info_dict_reader(["episode_frame_number"])
    )
    td = env.reset(env.step_mdp(env.rand_step(env.reset())).update(mask("_reset", 0, 1)))
    data = env.rollout(8, tensordict=td, auto_reset=False, break_when_any_done=False)
    assert data["episode_frame_number"].tolist() == [
        [5, 9, 13, 17, 1, 5, 9, 13],
        [1, 5, 9, 13, 17, 1, 5, 9],
    ]


@every_mode
def test_a_vector_wrapper_sees_which_rows_are_reset(mode):
    vector = gymnasium.wrappers.vector.RecordEpisodeStatistics(countdowns(mode, (2, 5)))
    GymWrapper(vector).rollout(6, break_when_any_done=False)
    assert list(vector.length_queue) == [2, 2, 5, 2]


@every_mode
def test_a_bare_sync_vector_plays_as_one_with_a_wrapper_does(mode):
    def play(vector):
        base = GymWrapper(vector)
        env = TransformedEnv(base, StepCounter(4))
        torch.manual_seed(env.set_seed(0))
        yield env.rollout(20, break_when_any_done=False)
        yield base.rollout(9, break_when_all_done=True)
        yield base.rollout(9)
        base.set_info_dict_reader(lambda info, td: td.set("time", info["time"]))
        yield base.rollout(9, break_when_any_done=False)

    plain = list(play(gymnasium.vector.VectorWrapper(countdowns(mode))))
    for data, expected in zip(play(countdowns(mode)), plain, strict=True):
        assert (data == expected).all()


def test_a_step_that_was_set_on_a_sync_vector_is_called():
    vector = countdowns("Disabled")
    step = vector.step
    vector.step = lambda actions: (step(actions)[0] + 4, *[np.zeros(3, bool)] * 3, {})
    assert GymWrapper(vector).rollout(1)["next", "observation"][:, 0, 0].tolist() == [5, 5, 5]


def test_pixels_show_the_last_frame():
    make = functools.partial(GymEnv, "MountainCar-v0", from_pixels=True, max_episode_steps=2)
    assert_rows_equal_singles(make(num_envs=2, vectorization_mode="sync"), lambda _: make(), 3)


class Unknown(gymnasium.vector.VectorEnv):
    """Has no partial reset, and gives no final observations."""

    num_envs = 2
    single_observation_space = single_action_space = box(1)
    observation_space = action_space = box(2, 1)

    def __init__(self, mode="NextStep", width=1, reward=(0, 0)):
        self.metadata = {"autoreset_mode": mode}
        self.outcome = np.ones((2, width)), reward, [True, False], [False, False], {}

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 1)), {}

    def step(self, actions):
        return self.outcome


@pytest.mark.parametrize(
    ("vector", "words"),
    [
        (Unknown(), r"Unknown cannot reset the rows \[0\]"),
        (Unknown("SameStep"), 'no "final_obs"'),
        (Unknown(width=2), r'"observation" has shape \[2, 2\], not \[2, 1\]'),
        (Unknown(reward=1), r'"reward" has shape \[\], not \[2, 1\]'),
    ],
)
def test_a_simulator_that_cannot_give_true_steps_is_an_error(vector, words):
    with pytest.raises(RuntimeError, match=words):
        GymWrapper(vector).rollout(3, break_when_any_done=False)


def test_what_cannot_be_true_is_refused():
    vector = countdowns("NextStep", (2,), AsyncVectorEnv, shared_memory=False)
    with pytest.raises(ValueError, match="shared_memory=False"):
        GymWrapper(vector)
    vector.close()
    vector = AsyncVectorEnv([lambda: Echo(spaces.Text(4))])
    with pytest.raises(ValueError, match="never updates the text"):
        GymWrapper(vector)
    vector.close()
    with pytest.raises(ValueError, match="frame_skip cannot stop one row"):
        GymWrapper(countdowns("Disabled"), frame_skip=2)
    with pytest.raises(ValueError, match="spaces differ"):
        GymWrapper(countdowns("Disabled", observation_mode="different"))
    with pytest.raises(ValueError, match=r"batch size \[3\], not \[2\]"):
        GymWrapper(countdowns("Disabled"), batch_size=[2])
    options = {"vector_kwargs": {"autoreset_mode": "SameStep"}, "render_mode": "rgb_array"}
    with pytest.raises(ValueError, match="last frame"):
        GymWrapper(gymnasium.make_vec("MountainCar-v0", **options), from_pixels=True)
    with pytest.raises(ValueError, match="negative"):
        GymEnv("CartPole-v1", num_envs=-1)
    with pytest.raises(ValueError, match="vectorization_mode"):
        GymEnv("CartPole-v1", num_envs=2, vectorization_mode="threads")


def test_bad_input_moves_nothing():
    env = GymWrapper(countdowns("Disabled"))
    td = env.reset()
    with pytest.raises(RuntimeError, match=r"has shape \[3\], but its spec has \[3, 2\]"):
        env.step(td.clone().set("action", torch.zeros(3)))
    with pytest.raises(RuntimeError, match="mask"):
        env.reset(td.clone().set("_reset", torch.ones(3)))
    with pytest.raises(ValueError, match='"_reset" mask'):
        env.reset(options={"reset_mask": np.array([True, False, False])})
    assert env.rand_step(td)["next", "observation"][:, 0].tolist() == [1, 1, 1]
    env.close()
    assert env.closed
    with pytest.raises(RuntimeError, match="closed"):
        env.rand_step(td)


class Penalised(GymWrapper):
    def _step(self, tensordict):
        outcome = super()._step(tensordict)
        return outcome.set("reward", outcome["reward"] - 3)


@every_copy
def test_a_vector_of_processes_refuses_a_copy_and_goes_on(duplicate):
    env = GymWrapper(countdowns("Disabled", kind=AsyncVectorEnv))
    with pytest.raises(TypeError, match="AsyncVectorEnv has processes"):
        duplicate(env)
    assert env.rollout(2).batch_size == (3, 2)
    env.close()


@every_copy
def test_a_subclass_wraps_the_hooks_and_a_copy_continues(duplicate):
    env = Penalised(countdowns("SameStep", (1, 3)))
    td = env.step_mdp(env.rand_step(env.reset()))
    twin = duplicate(env)
    assert isinstance(twin, Penalised)
    td, twin_td = env.rand_action(env.maybe_reset(td.clone())), twin.maybe_reset(td)
    assert (twin.step(twin_td.set("action", td["action"])) == env.step(td)).all()
    assert ints(td["next", "reward"]) == [-2, -1]


def test_a_reset_of_one_row_keeps_the_returns_of_the_others():
    wrapper = gymnasium.wrappers.vector.NormalizeReward(countdowns("NextStep", (2, 9)), gamma=1)
    GymWrapper(wrapper).rollout(4, break_when_any_done=False)
    assert wrapper.accumulated_reward[1] == 1 + 2 + 3 + 4


@pytest.mark.parametrize("count", [0, 2])
def test_random_text_is_drawn_anew_and_seeded(count):
    def member():
        return Echo(spaces.Text(12, min_length=12))

    env = GymWrapper(SyncVectorEnv([member] * count) if count else member())

    def words():
        torch.manual_seed(0)
        return [step["action"] for step in env.rollout(4).reshape(-1)]

    assert len(set(words())) == 4 * env.numel()
    assert words() == words()
