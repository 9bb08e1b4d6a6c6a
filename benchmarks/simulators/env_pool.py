"""EnvPool. A step is one of the whole pool."""

import time
from typing import Any

import numpy

import tensorgrove.envs
from simulator_timing import report
from tensorgrove._base._optional import require


def compare(name: str, rows: int, steps: int) -> None:
    # Both loops step one pool. The speed of two like pools differs by more than our share.
    pool = require("envpool", feature="This benchmark").make_gymnasium(name, num_envs=rows)

    def make(envs: Any) -> Any:
        if envs is tensorgrove.envs:
            return envs.MultiThreadedEnvWrapper(pool)
        return envs.MultiThreadedEnv(rows, name)

    pool.reset()
    space = pool.action_space
    actions = [numpy.stack([space.sample() for _ in range(rows)]) for _ in range(steps)]

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        for action in actions[:steps]:
            _, _, terminated, truncated, _ = pool.step(action)
            # Left to itself the pool would spend a step on each reset, and play other episodes.
            if (finished := (terminated | truncated).nonzero()[0]).size:
                pool.reset(finished)
        return time.perf_counter() - started

    # Only a new pool takes a seed, and Atari's is slow to make.
    report(f"EnvPool {name}, {rows} rows", make, raw_lap, steps=steps, resets=False)


if __name__ == "__main__":
    compare("Pong-v5", 32, 10)
    compare("HalfCheetah-v4", 32, 50)
    compare("CartPole-v1", 32, 200)
