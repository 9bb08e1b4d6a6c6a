"""A Franka arm and a cube in Genesis, on the CPU."""

import time
from typing import Any

from simulator_timing import report, seeded_rollout
from tensorgrove.envs.libs.genesis import GenesisEnv

STEPS = 100


def main() -> None:
    owner = GenesisEnv("franka_grab", device="cpu")
    actions = seeded_rollout(owner, STEPS)[1]["action"].unbind()
    scene = owner._scene
    franka, cube = scene.get_entity("franka"), scene.get_entity("cube")

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        scene.reset()
        for action in actions[:steps]:
            franka.control_dofs_position(action)
            scene.step()
            for entity in (franka, cube):
                entity.get_dofs_position()
                entity.get_dofs_velocity()
        return time.perf_counter() - started

    def make(envs: Any) -> Any:
        return envs.GenesisWrapper(scene)

    report("Genesis, Franka and cube", make, raw_lap, steps=STEPS)


if __name__ == "__main__":
    main()
