"""IsaacLab's adapter on a stand-in."""

import importlib
from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces

from support import stand_ins
from tensorgrove.envs import StepCounter
from tensorgrove.envs.libs.isaac_lab import IsaacLabWrapper
from tensorgrove.envs.testing import check_conformance

KEYS = {
    "ManagerBasedRLEnv": "policy",
    "DirectRLEnv": "observation",
    "DirectMARLEnv": ("front", "observation"),
}


@pytest.fixture
def lab():
    with stand_ins.importable():
        yield importlib.import_module("isaaclab.envs")


def first_row_pushes(data):
    """The first cart's episodes are terminated at their second step, and the others stand still."""
    push = torch.tensor([[1.0], [0.0], [0.0]])
    if "front" not in data:
        return data.set("action", push)
    return data.set(("front", "action"), push[:, None]).set(
        ("rear", "action"), torch.zeros(3, 1, 2)
    )


def play(env, steps):
    return env.rollout(steps, first_row_pushes, break_when_any_done=False, trust_policy=True)


def only(row, data):
    return data.set("_reset", torch.arange(3).view(3, 1) == row)


@pytest.mark.parametrize("kind", KEYS)
def test_conformance(lab, kind):
    check_conformance(lambda: IsaacLabWrapper(getattr(lab, kind)()))


def test_the_trajectory_is_the_simulators(lab):
    actions = torch.rand(20, 3, 1)
    env = IsaacLabWrapper(lab.ManagerBasedRLEnv())
    env.set_seed(2)
    data = env.rollout(20, actions=actions, break_when_any_done=False)
    raw = lab.ManagerBasedRLEnv()
    observations, _ = raw.reset(seed=2)
    for action, step in zip(actions, data.unbind(1), strict=True):
        assert torch.equal(step["policy"], observations["policy"])
        assert torch.equal(step["critic", "time"], observations["critic"]["time"])
        observations, *outcome, _ = raw.step(action)
        for key, value in zip(("reward", "terminated", "truncated"), outcome, strict=True):
            assert torch.equal(step["next", key][:, 0], value)


@pytest.mark.parametrize("keeps_final", [False, True])
@pytest.mark.parametrize("kind", KEYS)
def test_an_episodes_last_observation_is_true(lab, kind, keeps_final):
    raw = getattr(lab, kind)(compute_final_obs=keeps_final)
    data = play(IsaacLabWrapper(raw), 9)
    before, after = (side[KEYS[kind]][..., 1].view(3, 9) for side in (data, data["next"]))
    assert before[:2].tolist() == [[0, 1] * 4 + [0], [*range(8), 0]]
    assert torch.equal(after, before + 1)
    assert data["next", "terminated"].sum((1, 2)).tolist() == [4, 0, 0]
    assert data["next", "truncated"].sum((1, 2)).tolist() == [0, 1, 1]
    assert raw.resets.tolist() == [5, 2, 2]


@pytest.mark.parametrize("limit", [3, 99])
def test_each_row_remembers_its_own_episode_alone(lab, limit):
    env = IsaacLabWrapper(lab.ManagerBasedRLEnv()).append_transform(StepCounter(limit))
    data = play(env, 10)
    for side in (data, data["next"]):
        frame = side["step_count"] + 1.0
        memory = side["memory"]
        assert torch.equal(memory["history"], (frame + torch.arange(-2, 1)).clamp_min(1))
        assert torch.equal(memory["delayed"], (frame - 1).clamp_min(1))
        assert torch.equal(memory["total"], frame * (frame + 1) / 2)


def test_a_state_for_one_row_leaves_the_memory_of_the_others(lab):
    env = IsaacLabWrapper(lab.ManagerBasedRLEnv())
    data = env.step_mdp(env.step(env.reset().set("action", torch.zeros(3, 1))))
    data = env.reset_to_state(env.get_state(), only(0, data))
    memory = env.step(data.set("action", torch.zeros(3, 1)))["next", "memory"]
    assert memory["history"].tolist() == [[1, 1, 2], [1, 2, 3], [1, 2, 3]]


def test_a_direct_task_observes_a_row_once_for_each_of_its_steps(lab):
    raw = lab.DirectRLEnv()
    env = IsaacLabWrapper(raw)
    env.reset(only(2, env.step_mdp(play(env, 5)[:, -1])))
    assert raw.times_observed.tolist() == [6, 6, 7]


def test_rows_that_all_end_together_are_reset_once(lab):
    raw = lab.DirectRLEnv()
    env = IsaacLabWrapper(raw)
    env.rollout(9, actions=torch.zeros(9, 3, 1), break_when_any_done=False)
    assert raw.resets.tolist() == [2, 2, 2]


@pytest.mark.parametrize("kind", KEYS)
def test_a_transform_can_end_episodes(lab, kind):
    env = IsaacLabWrapper(getattr(lab, kind)()).append_transform(StepCounter(3))
    data = play(env, 7)
    assert data[KEYS[kind]][..., 1].view(3, 7)[:2].tolist() == [
        [0, 1] * 3 + [0],
        [0, 1, 2] * 2 + [0],
    ]


def test_a_seed_reaches_rows_that_have_reset_themselves(lab):
    env = IsaacLabWrapper(lab.DirectRLEnv())
    first = env.reset(seed=1)["observation"]
    for restart in (lambda: env.reset(seed=1), lambda: (env.set_seed(1), env.reset())[1]):
        env.rollout(8, actions=torch.zeros(8, 3, 1))
        assert torch.equal(restart()["observation"], first)


def test_agents_have_a_group_each(lab):
    env = IsaacLabWrapper(lab.DirectMARLEnv())
    data = env.rollout(1)["next"]
    assert env.group_map == {"front": ["front"], "rear": ["rear"]}
    assert data["rear", "observation"].shape == (3, 1, 1, 1)
    assert torch.equal(data["rear", "reward"], -data["front", "reward"])


@pytest.mark.parametrize("categorical", [False, True])
def test_structured_actions_arrive_as_the_simulator_wants_them(lab, categorical):
    pair = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))])
    raw = lab.DirectRLEnv(spaces.Dict(gear=spaces.Discrete(4), pair=pair))
    action = IsaacLabWrapper(raw, categorical_action_encoding=categorical).rand_step()["action"]
    gear = action["gear"] if categorical else action["gear"].argmax(-1)
    assert torch.equal(raw.actions["gear"], gear[:, None])
    assert raw.actions["pair"][0].shape == (3, 2)
    assert torch.equal(raw.actions["pair"][1], action["pair", "1"])


def test_a_state_is_restored_in_all_rows_or_in_some(lab):
    env = IsaacLabWrapper(lab.ManagerBasedRLEnv())
    start, state = env.reset()["policy"], env.get_state()
    later = env.step_mdp(env.step(env.reset().set("action", torch.full((3, 1), 0.5))))
    mixed = env.reset(only(2, later.clone()), set_state=True, scene_state=state)["policy"]
    assert torch.equal(mixed, torch.cat([later["policy"][:2], start[2:]]))
    assert torch.equal(env.reset_to_state(state)["policy"], start)
    for options in ({"set_state": True}, {"scene_state": state}):
        with pytest.raises(ValueError, match="go together"):
            env.reset(**options)
    with pytest.raises(NotImplementedError, match="state"):
        IsaacLabWrapper(lab.DirectRLEnv()).reset_to_state(state)


def test_pixels_come_from_a_camera(lab):
    env = IsaacLabWrapper(lab.DirectRLEnv(), from_tiled_camera=True, pixels_key=("eye", "rgb"))
    env.check_env_specs()
    data = play(env, 3)
    assert data["eye", "rgb"].shape == (3, 3, 4, 6, 3)
    assert data["eye", "rgb"][0, :, 0, 0, 0].tolist() == [15, 31, 15]
    assert data["next", "eye", "rgb"][:2, :, 0, 0, 0].tolist() == [[31, 47, 31], [31, 47, 63]]
    plain = {"from_tiled_camera": True, "pixels_dtype": None, "pixels_channels": None}
    pixels = IsaacLabWrapper(lab.DirectRLEnv(), **plain).reset()["pixels"]
    assert torch.equal(pixels, torch.full((3, 4, 6, 4), 1 / 16))


def test_a_camera_is_added_to_a_configuration(lab):
    cfg = SimpleNamespace(scene=SimpleNamespace(), sim=SimpleNamespace())
    add = IsaacLabWrapper.add_tiled_camera_config
    assert add(cfg, sensor_name="eye", width=8, renderer_cfg="mine", render_interval=2) is cfg
    eye = cfg.scene.eye
    assert (eye.width, eye.renderer_cfg, cfg.sim.render_interval) == (8, "mine", 2)
    assert eye.offset.rot == (0.0, 0.1045, 0.0, 0.9945)
    with pytest.raises(ValueError, match="not both"):
        add(cfg, renderer_backend="ovrtx", renderer_cfg="mine")
    with pytest.raises(ValueError, match="got 'rtx'"):
        add(cfg, renderer_backend="rtx")
    with pytest.raises(ImportError, match="isaaclab_newton"):
        add(cfg, renderer_backend="newton_warp")


def test_bad_input(lab, monkeypatch):
    with pytest.raises(TypeError, match="got a str"):
        IsaacLabWrapper("Isaac-Ant-v0")
    with pytest.raises(KeyError, match="no sensor 'eye'"):
        IsaacLabWrapper(lab.DirectRLEnv(), from_tiled_camera=True, tiled_camera_name="eye")
    with pytest.raises(KeyError, match="no output 'depth'"):
        IsaacLabWrapper(lab.DirectRLEnv(), from_tiled_camera=True, tiled_camera_data_type="depth")
    with pytest.raises(ValueError, match=r"batch size \[3\], not \[2\]"):
        IsaacLabWrapper(lab.DirectRLEnv(), batch_size=[2])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        IsaacLabWrapper(lab.DirectRLEnv(device="cuda:0"))
    env = IsaacLabWrapper(lab.DirectRLEnv())
    with pytest.raises(RuntimeError, match=r"action.*shape \[3, 2\]"):
        env.step(env.reset().set("action", torch.zeros(3, 2)))
