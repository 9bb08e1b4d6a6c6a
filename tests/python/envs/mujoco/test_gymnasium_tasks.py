import ctypes
import gc
import pickle
import random
import weakref

import gymnasium
import mujoco
import numpy
import pytest
import torch
from gymnasium.envs.mujoco import hopper_v5, humanoid_v5

from support.copies import every_copy
from support.mujoco_tasks import assert_routes_agree, play, seeded_rollout
from support.switches import direct_route
from tensorgrove import _C
from tensorgrove.envs import GymEnv, GymWrapper, default_info_dict_reader
from tensorgrove.envs.libs._mujoco import _plan
from tensorgrove.nn import TensorDictModule

pytestmark = pytest.mark.one_route

NAMES = ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer"]
NAMES += ["InvertedPendulum", "InvertedDoublePendulum"]
WEIGHTS = {"ctrl_cost_weight": 0.37, "exclude_current_positions_from_observation": False}
HEALTH = {**WEIGHTS, "healthy_reward": 0.3, "terminate_when_unhealthy": False}
CASES = [(f"{name}-{version}", {}) for name in NAMES for version in ("v4", "v5")] + [
    ("HalfCheetah-v5", {**WEIGHTS, "forward_reward_weight": 3}),
    ("Swimmer-v4", {"ctrl_cost_weight": numpy.float64(0.37)}),
    ("Hopper-v4", {**HEALTH, "healthy_z_range": (1.22, 2)}),
    ("Hopper-v5", {"healthy_state_range": [-2, 2], "healthy_angle_range": (-1, 1)}),
    ("Walker2d-v5", {**HEALTH, "healthy_angle_range": (-0.05, 0.05)}),
    ("Ant-v4", {"use_contact_forces": True, "healthy_z_range": (0.55, 1)}),
    ("Ant-v5", {**HEALTH, "main_body": "aux_1", "contact_force_range": (-3, 20)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "forward_reward_weight": 0.3}),
    ("Humanoid-v5", {**HEALTH, "include_cvel_in_observation": False}),
    ("Humanoid-v5", {"contact_cost_range": (0.001, 0.01), "include_cinert_in_observation": False}),
    ("InvertedDoublePendulum-v5", {"healthy_reward": 0.7}),
]
STILL = numpy.zeros(3, numpy.float32)


@pytest.fixture(autouse=True)
def _log_elsewhere(tmp_path, monkeypatch):
    """MuJoCo writes its warnings to a file in the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hopper():
    env = GymEnv("Hopper-v5", max_episode_steps=12)
    seeded_rollout(env, 3)
    assert env._compiled_steps == 3
    return env


@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_task_has_the_bits_of_gymnasium(name, options):
    limit, steps = 30, 70
    env, raw = (make(name, max_episode_steps=limit, **options) for make in (GymEnv, gymnasium.make))
    data = seeded_rollout(env, steps)
    assert (env.step_route, env._compiled_steps) == ("compiled", steps)
    raw.reset(seed=0)
    raw.reset()
    results = []
    for action in data["action"].numpy():
        results.append(raw.step(action)[:4])
        if any(results[-1][2:]):
            raw.reset()
    observations, rewards, terminated, truncated = map(numpy.array, zip(*results, strict=True))
    assert data["next", "observation"].numpy().tobytes() == observations.tobytes()
    assert data["next", "reward"].numpy().tobytes() == rewards.astype(numpy.float32).tobytes()
    assert data["next", "terminated"].flatten().tolist() == terminated.tolist()
    assert data["next", "truncated"].flatten().tolist() == truncated.tolist()
    assert data["next", "done"].sum() >= 2

    # An adapter's rewards are float32, so those in float64 come from the compiled step itself.
    simulation = env._plan_steps().simulation
    for action in data["action"].numpy()[:limit]:
        assert _C.step_mujoco_task(simulation, action)[1:4] == raw.step(action)[1:4]


def test_steps_can_take_turns_with_the_simulators_own():
    ours, raw = (gymnasium.make("Ant-v5", max_episode_steps=9) for _ in range(2))
    env = GymWrapper(ours)
    env.reset(seed=1)
    raw.reset(seed=1)
    for at, action in enumerate(env.action_spec.rand((9,)).numpy()):
        observation, reward, _, truncated, _ = raw.step(action)
        if at % 3 == 1:
            assert ours.step(action)[1] == reward
            continue
        result = play(env, action)
        assert numpy.array_equal(result["observation"], observation)
        assert (result["reward"], result["truncated"]) == (numpy.float32(reward), truncated)
    assert truncated
    # Gymnasium's checker gets to see the first two steps.
    assert env._compiled_steps == 5


def test_the_check_leaves_the_simulator_and_all_random_streams_alone(monkeypatch):
    monkeypatch.setattr(_plan, "_agrees", {})
    env = GymEnv("Hopper-v5")
    env.reset(seed=0)

    def state():
        streams = env.np_random, env.action_space, random.getstate(), numpy.random.get_state()
        own = env.data.qpos, env.data.qacc_warmstart, env.data.time, env._env._elapsed_steps
        return pickle.dumps((streams, own, torch.get_rng_state().numpy()))

    before = state()
    assert env.step_route == "compiled"
    assert list(_plan._agrees.values()) == [True]
    assert state() == before


def test_a_simulator_that_computes_something_else_steps_in_python(monkeypatch):
    monkeypatch.setattr(_plan, "_agrees", {})
    # As in a release with another formula: the function is the module's own, but its code differs.
    other = (lambda self, action: 1.0).__code__
    monkeypatch.setattr(hopper_v5.HopperEnv.control_cost, "__code__", other)
    env = GymEnv("Hopper-v5")
    assert "gives other results" in env.step_route
    assert assert_routes_agree(env, 5) == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda env: setattr(env.unwrapped, "_ctrl_cost_weight", 2.5),
        lambda env: setattr(env.unwrapped, "_healthy_z_range", (1.23, 2)),
        lambda env: setattr(env.unwrapped, "frame_skip", 2),
        lambda env: setattr(env.model.opt, "timestep", 0.001),
        lambda env: env.model.body_mass.__imul__(2),
        lambda env: setattr(env._env, "_max_episode_steps", 4),
        lambda env: setattr(env, "_env", gymnasium.wrappers.TimeLimit(env._env, 5)),
    ],
)
def test_a_later_change_takes_effect_in_compiled_steps(hopper, change):
    before = seeded_rollout(hopper, 15)
    change(hopper)
    assert assert_routes_agree(hopper, 15) == 15
    assert not (seeded_rollout(hopper, 15) == before).all()


def test_new_data_take_the_place_of_the_old(hopper):
    hopper.unwrapped.data = mujoco.MjData(hopper.model)
    assert assert_routes_agree(hopper, 5) == 5


def test_a_range_that_is_changed_in_place_takes_effect():
    env = GymEnv("Hopper-v5", healthy_z_range=[0.7, 2])
    assert not seeded_rollout(env, 2)["next", "terminated"].any()
    env.unwrapped._healthy_z_range[0] = 1.5
    assert seeded_rollout(env, 2)["next", "terminated"].all()
    assert env._compiled_steps == 4


def test_a_weight_that_changes_at_every_step_is_soon_left_to_python(hopper):
    raw = gymnasium.make("Hopper-v5")
    hopper.reset(seed=0)
    raw.reset(seed=0)
    for step in range(10):
        hopper.unwrapped._healthy_reward = raw.unwrapped._healthy_reward = step / 10
        assert play(hopper, STILL)["reward"] == numpy.float32(raw.step(STILL)[1])
    assert 3 < hopper._compiled_steps < 10


class Subclass(hopper_v5.HopperEnv):
    def control_cost(self, action):
        return 1.0


@pytest.mark.parametrize(
    ("target", "name", "value", "reason"),
    [
        (lambda env: env.unwrapped, "control_cost", lambda action: 1.0, "control_cost is patched"),
        (lambda env: hopper_v5.HopperEnv, "is_healthy", False, "is_healthy is patched"),
        (lambda env: gymnasium.Wrapper, "step", lambda self, _: self.env.step(STILL), "patched"),
        (lambda env: mujoco, "mj_step", lambda *args, **kwargs: None, "mj_step is patched"),
        (lambda env: env.unwrapped, "__class__", Subclass, "no compiled step"),
        (lambda env: env.unwrapped, "_healthy_reward", numpy.float32(3), "not a plain number"),
        (lambda env: env._env, "env", None, "ClipReward is not a known wrapper"),
    ],
)
def test_a_patch_is_obeyed(hopper, monkeypatch, target, name, value, reason):
    before = seeded_rollout(hopper, 5)
    if name == "env":
        value = gymnasium.wrappers.ClipReward(hopper._env.env, 0, 0.1)
    monkeypatch.setattr(target(hopper), name, value)
    assert assert_routes_agree(hopper, 5) == 0
    assert not (seeded_rollout(hopper, 5) == before).all()
    assert reason in hopper.step_route


def test_compiled_steps_return_when_a_patch_is_undone(monkeypatch):
    env = GymEnv("Humanoid-v5")
    with monkeypatch.context() as patch:
        patch.setattr(humanoid_v5, "mass_center", lambda model, data: numpy.zeros(2))
        assert assert_routes_agree(env, 2) == 0
    assert assert_routes_agree(env, 2) == 2


def test_a_policy_can_patch_the_simulator_in_mid_rollout(hopper):
    def policy(observation):
        if hopper._env._elapsed_steps == 3:
            hopper.unwrapped._get_rew = lambda speed, action: (-7.0, {})
        return torch.zeros(3)

    data = hopper.rollout(6, TensorDictModule(policy, ["observation"], ["action"]))
    assert (data["next", "reward"].flatten() == -7).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("name", ["control", "time"])
def test_a_callback_is_called(hopper, name):
    calls, install = [], getattr(mujoco, f"set_mjcb_{name}")
    install(lambda *args: calls.append(1) or 0.0)
    try:
        play(hopper, STILL)
        assert hopper.step_route == f"python: MuJoCo's callback mjcb_{name} is set"
    finally:
        install(None)
    assert calls
    assert hopper._compiled_steps == 3
    assert assert_routes_agree(hopper, 2) == 2


def test_an_info_reader_gets_the_simulators_infos(hopper):
    hopper.set_info_dict_reader(default_info_dict_reader(["x_velocity"]))
    assert hopper.step_route == "python: it has an info reader"
    assert hopper.rollout(3)["next", "x_velocity"].all()


def test_the_route_can_be_turned_off(hopper):
    with direct_route(False):
        assert hopper.step_route == "python: the direct route is off"
    assert GymEnv("CartPole-v1").step_route == "python: its task has no compiled step"


def test_skipped_frames_stop_at_the_end_of_an_episode():
    env = GymEnv("Hopper-v5", frame_skip=4, max_episode_steps=18)
    assert 30 < assert_routes_agree(env, 30) < 120


@every_copy
def test_a_copy_steps_its_own_simulator(hopper, duplicate):
    positions, other = hopper.data.qpos.copy(), duplicate(hopper)
    assert assert_routes_agree(other, 5) == 5
    assert numpy.array_equal(hopper.data.qpos, positions)


def test_an_engine_error_is_an_exception(hopper):
    integrator, hopper.model.opt.integrator = hopper.model.opt.integrator, 99
    with pytest.raises(mujoco.FatalError, match="integrator"):
        play(hopper, STILL)
    assert (hopper._compiled_steps, hopper._env._elapsed_steps) == (4, 3)
    hopper.model.opt.integrator = integrator
    assert assert_routes_agree(hopper, 3) == 3


def test_a_mujoco_whose_errors_cannot_be_caught_steps_in_python(monkeypatch):
    find = _plan._find_symbol
    monkeypatch.setattr(_plan, "_find_symbol", lambda name: 0 if "PRIVATE" in name else find(name))
    env = GymEnv("Hopper-v5")
    assert "cannot be caught" in env.step_route
    assert assert_routes_agree(env, 2) == 0


@pytest.mark.parametrize("is_ctypes", [False, True])
def test_a_warning_reaches_the_users_handler(hopper, is_ctypes):
    texts, before = [], mujoco.get_mju_user_warning()
    as_c = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
    try:
        mujoco.set_mju_user_warning(as_c(texts.append) if is_ctypes else texts.append)
        play(hopper, STILL + numpy.nan)
    finally:
        mujoco.set_mju_user_warning(before)
    assert "CTRL" in str(texts[0])
    assert hopper._compiled_steps == 3 + is_ctypes


def test_a_cycle_through_the_simulator_is_freed():
    env = GymEnv("Hopper-v5")
    env.unwrapped.owner = env
    env.rollout(2)
    simulator = weakref.ref(env.unwrapped)
    del env
    gc.collect()
    assert simulator() is None
