"""Safety-Gymnasium in a child interpreter, beside a bare loop in another such interpreter.

A reset compiles the scene anew and costs more than an episode's steps, so laps have none. TorchRL
cannot be timed: it has to share an interpreter with the simulator.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import torch

import tensorgrove.envs
from simulator_timing import report
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv

PYTHON = Path(__file__).parents[2] / ".venvs" / "safety" / "bin" / "python"
TASK, STEPS = "SafetyPointGoal1-v0", 25
# For each line of actions that it reads, it prints the seconds that they took.
RAW_LOOP = f"""
import json, sys, time, numpy, safety_gymnasium
env = safety_gymnasium.make({TASK!r})
env.reset(seed=0)
for line in sys.stdin:
    actions = numpy.array(json.loads(line))
    started = time.perf_counter()
    for action in actions:
        if any(env.step(action)[3:5]):
            env.reset()
    print(time.perf_counter() - started, flush=True)
"""


def make(envs: Any) -> Any:
    if envs is not tensorgrove.envs:
        raise ImportError("it cannot run a simulator in another interpreter")
    env = SafetyGymnasiumEnv(TASK, python=PYTHON)
    env.set_seed(0)
    return env


def main() -> None:
    command = [str(PYTHON), "-I", "-c", RAW_LOOP]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as raw:

        def raw_lap(steps: int) -> float:
            assert raw.stdout is not None
            print(
                json.dumps(torch.empty(steps, 2).uniform_(-1, 1).tolist()),
                file=raw.stdin,
                flush=True,
            )
            return float(raw.stdout.readline())

        report("Safety-Gymnasium PointGoal1, in a child", make, raw_lap, steps=STEPS, resets=False)


if __name__ == "__main__":
    main()
