import copy

import mujoco
import numpy
import pytest

from support.mujoco_tasks import assert_routes_agree, assert_same_bits, play, seeded_rollout
from tensorgrove.envs import DMControlEnv, DMControlWrapper, SerialEnv, ThreadedEnv

pytestmark = [
    pytest.mark.one_route,
    pytest.mark.filterwarnings(
        "ignore:.*DISPLAY environment variable is missing",
        "ignore:Setting the shape on a NumPy array",
    ),
]

TASKS = {
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "hopper": "stand hop",
    "walker": "stand walk run",
}


def load(domain, task, environment=None, **options):
    from dm_control import suite

    return suite.load(domain, task, options, environment)


@pytest.fixture
def walker():
    env = DMControlEnv("walker", "walk", time_limit=0.2)
    seeded_rollout(env, 2)
    assert env._compiled_steps == 2
    return env


@pytest.mark.parametrize(
    ("domain", "task", "environment"),
    [
        *((domain, task, {}) for domain, tasks in TASKS.items() for task in tasks.split()),
        ("walker", "walk", {"flat_observation": True, "legacy_step": False}),
        ("cheetah", "run", {"n_sub_steps": 3}),
    ],
)
def test_a_task_has_the_bits_of_dm_control(domain, task, environment):
    raw = load(domain, task, environment, time_limit=0.81)
    env, steps = DMControlWrapper(copy.deepcopy(raw)), int(2.2 * raw._step_limit)
    env.physics.legacy_step = raw.physics.legacy_step
    data = seeded_rollout(env, steps)
    assert (env.step_route, env._compiled_steps) == ("compiled", steps)
    raw.task.random.seed(0)
    raw.reset()
    raw.reset()
    for action, ours in zip(data["action"].numpy(), data["next"].unbind(0), strict=True):
        result = raw.step(action)
        for name, value in {**result.observation, "reward": result.reward}.items():
            assert ours[name].numpy().tobytes() == numpy.float64(value).tobytes(), name
        assert (ours["truncated"], ours["terminated"]) == (result.last(), False)
        if result.last():
            raw.reset()
    assert data["next", "done"].sum() == 2
    assert env._env._step_count == raw._step_count


@pytest.mark.parametrize("task", ["stand", "hop"])
def test_a_hopper_that_stands_is_rewarded(task):
    """Random episodes start in poses that earn nothing."""
    env, raw = DMControlEnv("hopper", task), load("hopper", task)
    for each in (env, raw):
        each.reset()
        with each.physics.reset_context():
            each.physics.data.qvel[0] = 1.5
    for action in env.action_spec.rand((10,)).numpy() / 4:
        assert 0 < play(env, action)["reward"].item() == raw.step(action).reward < 1
    assert env._compiled_steps == 10


def test_a_step_after_the_last_starts_a_new_episode(walker):
    rows = [play(walker, numpy.zeros(6)) for _ in range(8)]
    assert [row["truncated"].item() for row in rows] == [False] * 5 + [True, False, False]
    assert [row["reward"].item() > 0 for row in rows[-2:]] == [False, True]
    assert walker._env._step_count == 1


def test_later_changes_take_effect(walker, monkeypatch):
    from dm_control.suite import walker as module
    from dm_control.utils import rewards

    for target, name, value, compiled in [
        (walker.task, "_move_speed", 0, 10),
        (module, "_STAND_HEIGHT", 2.5, 10),
        (walker.physics.model.opt, "integrator", int(mujoco.mjtIntegrator.mjINT_RK4), 10),
        (walker._env, "_step_limit", 3, 10),
        (rewards, "tolerance", lambda *args, **kwargs: 0.5, 0),
    ]:
        before = seeded_rollout(walker, 10)
        monkeypatch.setattr(target, name, value)
        assert assert_routes_agree(walker, 10) == compiled
        assert not (seeded_rollout(walker, 10) == before).all()


def test_a_model_that_is_loaded_anew_is_the_one_stepped(walker):
    from dm_control.suite.walker import get_model_and_assets

    walker.physics.reload_from_xml_string(*get_model_and_assets())
    assert assert_routes_agree(walker, 5) == 5


def test_wrappers_and_coloured_rewards_step_in_python(walker):
    from dm_control.suite.wrappers import action_scale

    wrapped = DMControlWrapper(action_scale.Wrapper(walker._env, -2, 2))
    assert "not dm_control's own" in wrapped.step_route
    walker.task.visualize_reward = True
    assert assert_routes_agree(walker, 3) == assert_routes_agree(wrapped, 3) == 0


@pytest.mark.filterwarnings("ignore:The .warn. function is deprecated")
def test_a_simulation_that_diverges_raises_as_in_dm_control():
    from dm_control.rl.control import PhysicsError

    env = DMControlEnv("cartpole", "balance", frame_skip=3)
    env.rollout(1)
    with pytest.raises(PhysicsError, match="BADCTRL"):
        play(env, [numpy.nan])
    assert (env._compiled_steps, env._env._step_count) == (4, 3)
    env.reset()
    with env.physics.suppress_physics_errors():
        play(env, [numpy.nan])
    assert (env._compiled_steps, env._env._step_count) == (7, 3)


def test_a_threaded_batch_equals_a_serial_one():
    options = {"time_limit": 0.1, "frame_skip": 3}
    env = DMControlEnv("cartpole", "swingup", num_envs=3, num_threads=2, **options)
    serial = SerialEnv(3, lambda: DMControlEnv("cartpole", "swingup", **options))
    assert type(env) is ThreadedEnv
    assert env.step_route == ["compiled"] * 3
    assert_same_bits(seeded_rollout(env, 10), seeded_rollout(serial, 10))
