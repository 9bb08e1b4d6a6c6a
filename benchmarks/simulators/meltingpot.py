"""Melting Pot's commons_harvest__open, with 7 players."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout

STEPS = 200


def make(envs: Any) -> Any:
    env = envs.MeltingpotEnv("commons_harvest__open")
    # Unseeded on all sides: each reset but the first after a seed builds the world anew.
    return envs.MeltingpotWrapper(env._env) if envs is tensorgrove.envs else env


def main() -> None:
    env = make(tensorgrove.envs)
    actions, raw = seeded_rollout(env, STEPS)[1]["agents", "action"].tolist(), env._env

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        raw.reset()
        for action in actions[:steps]:
            raw.step(action)
        return time.perf_counter() - started

    report("Melting Pot commons_harvest", make, raw_lap, steps=STEPS, agents=7)


if __name__ == "__main__":
    main()
