"""The real Safety-Gymnasium, in the bare interpreter of its side environment."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv
from tensorgrove.envs.testing import check_conformance

PYTHON = Path(__file__).parents[3] / ".venvs" / "safety" / "bin" / "python"
TASK = "SafetyPointGoal1-v0"
# Driving straight on crosses one of its four walls, which costs.
FENCED, ACTION, SEED, STEPS = "SafetyPointCircle2-v0", [1.0, 0.0], 1, 200


@pytest.fixture(autouse=True)
def _in_the_side_environment(monkeypatch):
    monkeypatch.setenv("TENSORGROVE_SAFETY_GYMNASIUM_PYTHON", str(PYTHON))


@pytest.fixture(scope="module")
def raw():
    """The observations, rewards and costs of the simulator alone."""
    code = f"""if True:
        import json, numpy, safety_gymnasium
        env = safety_gymnasium.make({FENCED!r})
        env.reset(seed={SEED})
        env.reset()
        steps = [env.step(numpy.array({ACTION})) for _ in range({STEPS})]
        print(json.dumps([[step[0].tolist(), step[1], step[2]] for step in steps]))
    """
    output = subprocess.run([PYTHON, "-I", "-c", code], stdout=subprocess.PIPE, check=True).stdout
    columns = zip(*json.loads(output.splitlines()[-1]), strict=True)
    return [torch.tensor(column, dtype=torch.float64) for column in columns]


def test_the_example():
    env = SafetyGymnasiumEnv("SafetyPointGoal1-v0", device="cpu")
    td = env.rollout(max_steps=100)
    assert (td["next", "reward"].shape, td["next", "reward"].dtype) == ((100, 1), torch.float32)
    assert (td["next", "cost"].shape, td["next", "cost"].dtype) == ((100,), torch.float64)
    assert (td["observation"].shape, td["action"].shape) == ((100, 60), (100, 2))
    assert env.task.hazards.num == 8
    env.close()


def test_conformance():
    check_conformance(lambda: SafetyGymnasiumEnv(TASK, max_episode_steps=9), ends_by="truncated")


@pytest.mark.parametrize("skip", [1, 4])
def test_the_trajectory_is_the_simulators_with_costs_summed(raw, skip):
    observations, rewards, costs = raw
    assert costs.sum() > 4
    env = SafetyGymnasiumEnv(FENCED, frame_skip=skip)
    env.set_seed(SEED)
    steps = STEPS // skip
    data = env.rollout(steps, actions=torch.tensor([ACTION] * steps))["next"]
    env.close()
    assert torch.equal(data["observation"], observations[skip - 1 :: skip])
    assert torch.equal(data["cost"], costs.view(steps, skip).sum(1))
    torch.testing.assert_close(data["reward"][:, 0], rewards.view(steps, skip).sum(1).float())


def test_a_fallen_hopper_is_terminated():
    check_conformance(lambda: SafetyGymnasiumEnv("SafetyHopperVelocity-v1"), ends_by="terminated")


def test_pixels_need_no_display(monkeypatch):
    for name in ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    env = SafetyGymnasiumEnv(TASK, from_pixels=True, width=48, height=32, camera_name="fixedfar")
    pixels = env.rollout(2)["next", "pixels"]
    env.close()
    assert (pixels.shape, pixels.dtype) == ((2, 32, 48, 3), torch.uint8)
    assert len(pixels.unique()) > 10


def test_an_unknown_task_suggests_near_names():
    with pytest.raises(ValueError, match="Did you mean 'SafetyPointGoal1-v0'"):
        SafetyGymnasiumEnv("SafetyPointGoal1-v9")
