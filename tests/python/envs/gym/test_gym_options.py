"""Opening a closed simulator, masks over a grid, infos of vectors, and registered spaces."""

import copy
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from tensorgrove.envs import (
    ActionMask,
    Bounded,
    Composite,
    GymEnv,
    GymWrapper,
    NativeEnv,
    OneHot,
    StepCounter,
    TransformedEnv,
    default_info_dict_reader,
    register_gym_spec_conversion,
    set_gym_backend,
)
from tensorgrove.envs._adapters import _spaces

CLOSABLE = {
    "single": lambda: GymEnv("CartPole-v1"),
    "compiled": lambda: GymEnv("InvertedPendulum-v5"),
    "sync": lambda: GymEnv("CartPole-v1", num_envs=2, vectorization_mode="sync"),
    "async": lambda: GymEnv("CartPole-v1", num_envs=2),
    "transformed": lambda: TransformedEnv(GymEnv("CartPole-v1"), StepCounter()),
    "native": lambda: NativeEnv("CartPole-v1", num_envs=2),
}


@pytest.mark.parametrize("make", CLOSABLE.values(), ids=CLOSABLE)
def test_a_closed_environment_starts_again(make):
    def play():
        torch.manual_seed(env.set_seed(0))
        return env.rollout(30, break_when_any_done=False)

    env = make()
    before = play()
    env.close()
    with pytest.raises(RuntimeError, match="closed"):
        env.step(before[..., 0].exclude("next"))
    assert (play() == before).all()
    env.close()
    assert env.rollout(2).shape[-1] == 2
    assert not env.is_closed
    env.close()


def test_a_wrapped_vector_whose_processes_have_ended_stays_closed():
    env = GymWrapper(gymnasium.make_vec("CartPole-v1", 1, "async"))
    env.close()
    with pytest.raises(RuntimeError, match="closed.*Make a new one"):
        env.reset()
    assert env.is_closed


def test_rebuilding_replaces_the_simulator_and_the_specs():
    env = GymEnv("Hopper-v5", frame_skip=2, healthy_reward=5.0)
    env.rollout(3)
    with pytest.raises(TypeError, match="absent"):
        env.rebuild_with_kwargs(absent=1)
    env.rollout(3)
    option = {"exclude_current_positions_from_observation": False}
    env.rebuild_with_kwargs(**option)
    results = []
    for each in (env, GymEnv("Hopper-v5", frame_skip=2, healthy_reward=5.0, **option)):
        torch.manual_seed(each.set_seed(0))
        results.append(each.rollout(4))
    assert env.observation_spec["observation"].shape == (12,)
    assert (results[0] == results[1]).all()


class Board(gymnasium.Env):
    """One cell is free at a time. A move to another is an error."""

    action_space = spaces.MultiDiscrete([3, 4], start=[1, 0])
    observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (3, 4), bool))

    def look(self):
        self.free = self.np_random.integers([3, 4])
        mask = np.zeros((3, 4), bool)
        mask[tuple(self.free)] = True
        return {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return self.look(), {}

    def step(self, action):
        assert action.tolist() == (self.free + self.action_space.start).tolist()
        return self.look(), 0.0, False, False, {}


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("make", [Board, lambda: SyncVectorEnv([Board] * 3)])
def test_a_mask_over_a_grid_picks_one_cell(make, categorical):
    env = TransformedEnv(GymWrapper(make(), categorical), ActionMask())
    assert env.action_spec.n == 12
    for each in (env, copy.deepcopy(env)):
        data = each.rollout(20)
        cells = data["action"] if categorical else data["action"].argmax(-1)
        assert torch.equal(cells, data["action_mask"].flatten(-2).long().argmax(-1))


class Tank(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=2))

    def reset(self, **options):
        self.fuel = 1.0
        return super().reset(**options)[0], {"fuel": self.fuel}

    def step(self, action):
        self.fuel /= 2
        info = {"fuel": self.fuel, "reward": 7, "note": "text", "more": {"laps": 1}}
        return *super().step(action)[:4], info


def tanks(mode="SameStep", **options):
    return GymWrapper(SyncVectorEnv([Tank] * 2, autoreset_mode=mode), **options)


def test_a_vector_that_resets_in_the_same_step_shows_the_numbers_of_its_infos():
    env = tanks()
    assert env.observation_keys == ["fuel", "observation", ("more", "laps")]
    data = env.rollout(4, break_when_any_done=False)
    assert data["fuel"].tolist() == [[1, 0.5] * 2] * 2
    assert data["next", "fuel"].tolist() == [[0.5, 0.25] * 2] * 2
    copy.deepcopy(env).check_env_specs()


def test_reading_infos_can_be_chosen():
    assert tanks(read_info=False).observation_keys == ["observation"]
    assert tanks("NextStep").observation_keys == ["observation"]
    assert "fuel" in tanks("NextStep", read_info=True).reset()
    assert "prob" in GymEnv("FrozenLake-v1", read_info=True).reset()
    env = tanks().auto_register_info_dict(info_dict_reader=default_info_dict_reader(["fuel"]))
    assert env.observation_keys == ["fuel", "observation"]
    env.check_env_specs()


class Dial(spaces.Space):
    def sample(self):
        return 0


class Panel(spaces.Space):
    pass


class SmallDial(Dial):
    pass


class Machine(gymnasium.Env):
    action_space = observation_space = SmallDial()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return action, 0.0, False, False, {}


def test_a_registered_conversion_gives_the_spec_of_a_space(monkeypatch):
    monkeypatch.setattr(_spaces, "_conversions", {})
    register_gym_spec_conversion(Dial)(lambda space, **options: OneHot(3))
    env = GymWrapper(Machine())
    assert env.action_spec == env.observation_spec["observation"] == OneHot(3)
    data = env.rollout(9)
    assert torch.equal(data["next", "observation"], data["action"])

    machine = Machine()
    machine.action_space = machine.observation_space = Panel()
    machine.reset = lambda: ({"level": [0.0]}, {})
    register_gym_spec_conversion("my.Panel")(lambda *_, **__: Composite(level=Bounded(0, 1, 1)))
    data = GymWrapper(machine).rollout(9)
    assert torch.equal(data["next", "observation", "level"], data["action", "level"])

    register_gym_spec_conversion(SmallDial)(lambda space, **options: None)
    with pytest.raises(TypeError, match="SmallDial gave None"):
        GymWrapper(Machine())


def test_a_simulator_may_take_tensors():
    simulator, actions = gymnasium.make("Pendulum-v1"), []
    step = simulator.step
    simulator.step = lambda action: actions.append(action) or step(action.numpy())
    data = GymWrapper(simulator, convert_actions_to_numpy=False).rollout(3)
    assert torch.equal(torch.stack(actions), data["action"])


@pytest.mark.parametrize("backend", ["gym", "gymnasium"])
def test_an_environment_knows_its_package(backend):
    setting = set_gym_backend(backend).clone()
    make = functools.partial(GymEnv, "Pendulum-v1", native_autoreset=True, missing_obs_value=0)
    env = setting(make)()
    assert env.lib is setting.backend
    assert env.get_library_name(env.unwrapped) == env.lib.__name__ == backend
