"""Jumanji's travelling salesman with 50 cities, in a batch of 64."""

import time
from typing import Any

from torch.utils.dlpack import from_dlpack

from simulator_timing import report, seeded_rollout
from tensorgrove._base._optional import require
from tensorgrove.envs.libs.jumanji import JumanjiEnv

ROWS, CITIES = 64, 50


def main() -> None:
    jax = require("jax", feature="This benchmark")
    ours = JumanjiEnv(f"TSP{CITIES}-v1", batch_size=[ROWS])
    raw = ours._env
    reset, step = jax.jit(jax.vmap(raw.reset)), jax.jit(jax.vmap(raw.step))
    actions = [action.numpy().copy() for action in seeded_rollout(ours, CITIES)[1]["action"].T]

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        state, _ = reset(jax.random.split(jax.random.PRNGKey(0), 1 + ROWS)[1:])
        for action in actions[:steps]:
            state, seen = step(state, action)
            for array in jax.tree.leaves((state, seen.observation, seen.reward, seen.step_type)):
                from_dlpack(array)
        return time.perf_counter() - started

    def make(envs: Any) -> Any:
        return envs.JumanjiWrapper(raw, batch_size=[ROWS])

    report(f"Jumanji TSP{CITIES}, {ROWS} rows", make, raw_lap, steps=CITIES)


if __name__ == "__main__":
    main()
