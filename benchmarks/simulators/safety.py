"""Safety-Gymnasium in a child interpreter, beside a bare loop in another such interpreter.

Each lap includes a reset, which compiles the scene anew and costs more than all its steps. TorchRL
cannot be timed: it has to share an interpreter with the simulator.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv

PYTHON = Path(__file__).parents[2] / ".venvs" / "safety" / "bin" / "python"
TASK, STEPS = "SafetyPointGoal1-v0", 1000
# For each line of actions that it reads, it prints the seconds that they took.
RAW_LOOP = f"""
import json, sys, time, numpy, safety_gymnasium
env = safety_gymnasium.make({TASK!r})
for line in sys.stdin:
    actions = numpy.array(json.loads(line))
    env.reset(seed=0)
    started = time.perf_counter()
    env.reset()
    for action in actions:
        env.step(action)
    print(time.perf_counter() - started, flush=True)
"""


def make(envs: Any) -> Any:
    if envs is not tensorgrove.envs:
        raise ImportError("it cannot run a simulator in another interpreter")
    return SafetyGymnasiumEnv(TASK, python=PYTHON)


def main() -> None:
    env = make(tensorgrove.envs)
    # One step short of the time limit, so that neither side resets again.
    actions = seeded_rollout(env, STEPS - 1)[1]["action"].tolist()
    env.close()
    command = [str(PYTHON), "-I", "-c", RAW_LOOP]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as raw:

        def raw_lap(steps: int) -> float:
            assert raw.stdout is not None
            print(json.dumps(actions[:steps]), file=raw.stdin, flush=True)
            return float(raw.stdout.readline())

        report("Safety-Gymnasium, PointGoal1, in a child", make, raw_lap, steps=len(actions))


if __name__ == "__main__":
    main()
