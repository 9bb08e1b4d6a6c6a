"""EnvPool. A step is one of the whole pool."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout
from tensorgrove._optional import require


def compare(name: str, rows: int, steps: int) -> None:
    def make(envs: Any) -> Any:
        return envs.MultiThreadedEnv(rows, name)

    actions = list(
        seeded_rollout(make(tensorgrove.envs), steps)[1]["action"]
        .movedim(1, 0)
        .contiguous()
        .numpy()
    )
    envpool = require("envpool", feature="This benchmark")

    def raw_lap(steps: int) -> float:
        pool = envpool.make_gymnasium(name, num_envs=rows, seed=0)
        started = time.perf_counter()
        pool.reset()
        for action in actions[:steps]:
            _, _, terminated, truncated, _ = pool.step(action)
            # Left to itself the pool would spend a step on each reset, and play other episodes.
            if (finished := (terminated | truncated).nonzero()[0]).size:
                pool.reset(finished)
        return time.perf_counter() - started

    report(f"EnvPool {name}, {rows} rows", make, raw_lap, steps=steps)


if __name__ == "__main__":
    compare("Pong-v5", 32, 20)
    compare("HalfCheetah-v4", 32, 100)
    compare("CartPole-v1", 32, 500)
