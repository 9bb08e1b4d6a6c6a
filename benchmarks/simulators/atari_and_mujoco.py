"""Gymnasium's Atari and MuJoCo environments."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout


def compare(name: str, *, from_pixels: bool = False, steps: int = 500) -> None:
    is_atari = name.startswith("ALE/")

    def make(envs: Any) -> Any:
        return envs.GymEnv(
            name,
            from_pixels=from_pixels,
            frame_skip=4 if is_atari else 1,
            categorical_action_encoding=True,
        )

    player = make(tensorgrove.envs)
    played = seeded_rollout(player, steps)[1]["action"]
    actions = played.tolist() if is_atari else list(played.numpy())
    env = player._env

    def raw_lap(steps: int) -> float:
        env.reset(seed=0)
        started = time.perf_counter()
        env.reset()
        if from_pixels:
            env.render()
        for action in actions[:steps]:
            _, _, terminated, truncated, _ = env.step(action)
            if from_pixels:
                env.render()
            if terminated or truncated:
                env.reset()
        return time.perf_counter() - started

    report(f"Gymnasium {name}{', pixels' if from_pixels else ''}", make, raw_lap, steps=steps)


if __name__ == "__main__":
    compare("ALE/Pong-v5", steps=100)
    compare("HalfCheetah-v4")
    compare("HalfCheetah-v4", from_pixels=True, steps=10)
