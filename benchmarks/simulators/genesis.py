"""A Franka arm and a cube in Genesis, on the CPU."""

import time
from typing import Any

import torch

from simulator_timing import report
from tensorgrove.envs.libs.genesis import GenesisEnv

STEPS = 100


def main() -> None:
    owner = GenesisEnv("franka_grab", device="cpu")
    scene = owner._scene
    franka, cube = scene.get_entity("franka"), scene.get_entity("cube")

    def raw_lap(steps: int) -> float:
        torch.manual_seed(0)
        started = time.perf_counter()
        scene.reset()
        for _ in range(steps):
            franka.control_dofs_position(torch.randn(9))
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
