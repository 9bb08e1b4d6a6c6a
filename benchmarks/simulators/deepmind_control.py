"""DM Control, from states and from pixels."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout
from tensorgrove._base._optional import require


def compare(domain: str, task: str, *, from_pixels: bool = False, steps: int = 500) -> None:
    def make(envs: Any) -> Any:
        return envs.DMControlEnv(domain, task, from_pixels=from_pixels)

    # Made first, since it chooses how to render.
    actions = list(seeded_rollout(make(tensorgrove.envs), steps)[1]["action"].numpy())
    env = require("dm_control.suite", feature="This benchmark").load(domain, task)

    def raw_lap(steps: int) -> float:
        env.task.random.seed(0)
        env.reset()
        started = time.perf_counter()
        env.reset()
        if from_pixels:
            env.physics.render(camera_id=0)
        for action in actions[:steps]:
            env.step(action)
            if from_pixels:
                env.physics.render(camera_id=0)
        return time.perf_counter() - started

    label = f"DM Control {domain} {task}{', pixels' if from_pixels else ''}"
    report(label, make, raw_lap, steps=steps)
    env.physics.free()


if __name__ == "__main__":
    compare("cartpole", "swingup")
    compare("cheetah", "run")
    compare("cheetah", "run", from_pixels=True, steps=20)
