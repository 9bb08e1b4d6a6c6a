"""Melting Pot's commons_harvest__open, with 7 players."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report

STEPS = 25


def main() -> None:
    owner = tensorgrove.envs.MeltingpotEnv("commons_harvest__open")
    actions, raw = owner.full_action_spec.rand([STEPS])["agents", "action"].tolist(), owner._env

    def make(envs: Any) -> Any:
        # No seed fixes an episode, so all sides take turns in one. A reset builds the world anew.
        return envs.MeltingpotWrapper(raw)

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        for action in actions[:steps]:
            raw.step(action)
        return time.perf_counter() - started

    report("Melting Pot commons_harvest", make, raw_lap, steps=STEPS, agents=7, resets=False)


if __name__ == "__main__":
    main()
