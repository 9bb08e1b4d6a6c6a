"""VMAS's navigation, with 32 rows of 4 agents."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout

STEPS = 25


def make(envs: Any) -> Any:
    return envs.VmasEnv("navigation", num_envs=32, n_agents=4)


def main() -> None:
    env = make(tensorgrove.envs)
    played = seeded_rollout(env, STEPS)[1]["agents", "action"]
    actions, raw = [step.unbind(1) for step in played.unbind(1)], env._env

    def raw_lap(steps: int) -> float:
        raw.seed(0)
        started = time.perf_counter()
        raw.reset()
        for action in actions[:steps]:
            raw.step(list(action))
        return time.perf_counter() - started

    report("VMAS navigation, 32 rows", make, raw_lap, steps=STEPS, agents=4)


if __name__ == "__main__":
    main()
