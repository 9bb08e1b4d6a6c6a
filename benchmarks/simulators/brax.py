"""Brax's ant, in a batch of 256."""

import os
import time
from pathlib import Path
from typing import Any

from torch.utils.dlpack import from_dlpack

from simulator_timing import report, seeded_rollout
from tensorgrove._base._optional import require

ROWS, STEPS = 256, 5


def main() -> None:
    jax = require("jax", feature="This benchmark")
    # Compiling takes minutes. The tests keep what they compile in the same place.
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    jax.config.update("jax_compilation_cache_dir", str(caches / "tensorgrove-tests" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    raw = require("brax.envs", feature="This benchmark").get_environment("ant")
    step = jax.jit(jax.vmap(raw.step))
    actions: list[Any] = []

    def start(key: Any) -> tuple[Any, Any]:
        keys = jax.random.split(key, 1 + ROWS)
        return keys[0], reset(keys[1:])

    def renew(fresh: Any, state: Any) -> Any:
        return jax.tree.map(lambda new, old: jax.numpy.where(state.done, new, old), fresh, state)

    # Ants that fall start again, as they do in a rollout.
    reset, renew_rows = jax.jit(jax.vmap(raw.reset)), jax.jit(jax.vmap(renew))

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        key, state = start(jax.random.PRNGKey(0))
        for at, action in enumerate(actions[:steps], 1):
            state = step(state, action)
            for array in jax.tree.leaves(state):
                from_dlpack(array)
            if at < steps and from_dlpack(state.done).any():
                key, fresh = start(key)
                state = renew_rows(fresh, state)
        return time.perf_counter() - started

    def make(envs: Any) -> Any:
        # By default TorchRL drops its compiled code every 20 steps.
        env = envs.BraxWrapper(raw, batch_size=[ROWS], device="cpu", cache_clear_frequency=False)
        if not actions:
            played = seeded_rollout(env, STEPS)[1]["action"]
            actions.extend(action.numpy().copy() for action in played.unbind(1))
        return env

    report(f"Brax ant, {ROWS} rows", make, raw_lap, steps=STEPS)


if __name__ == "__main__":
    main()
