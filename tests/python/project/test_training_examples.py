"""The training examples learn, draw their curves, and resume."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from tensorgrove import nn

pytestmark = pytest.mark.one_route

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    updates, capture = [], nn.capture
    monkeypatch.setattr(nn, "capture", lambda it: updates.append(capture(it)) or updates[-1])
    threads = torch.get_num_threads()

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert updates[-1].why_not_captured() is None
        return capsys.readouterr().out

    yield run
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("name", "task"), [("dqn", "Pendulum-v1"), ("sac", "CartPole-v1")])
def test_a_task_with_the_wrong_kind_of_actions(run, name, task):
    with pytest.raises(SystemExit, match=f"actions. For {task}, try"):
        run(name, "--env", task)


@pytest.mark.parametrize(
    ("name", "task", "start", "goal", "frames"),
    [
        ("ppo", "CartPole-v1", 100, 475, 500_000),
        ("ppo", "Pendulum-v1", -900, -500, 1_000_000),
        ("dqn", "CartPole-v1", 100, 200, 200_000),
        ("sac", "Pendulum-v1", -900, -700, 20_000),
    ],
)
def test_it_learns_across_a_checkpoint(run, name, task, start, goal, frames):
    options = ("--env", task, "--goal", str(goal), "--frames")
    before = run(name, *options, "4096" if name == "ppo" else "1200")
    assert "Stopped after" in before
    assert float(re.findall(r"mean return (\S+)", before)[-1]) < start

    after = run(name, *options, str(frames), "--resume")
    assert re.match(r"Resumed at (4,096|1,200) frames", after)
    assert "Solved in" in after
    assert float(re.findall(r"mean return (\S+)", after)[-1]) >= goal
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
