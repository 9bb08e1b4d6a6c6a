"""Atari with the usual image transforms, beside ALE's own vector environment."""

from importlib.metadata import version
from typing import Any

import gymnasium
import numpy
import torch
import torchrl.envs
from ale_py.vector_env import AtariVectorEnv

import tensorgrove.envs
from timing import Work, best_microseconds, print_header, print_row

STEPS = 128
# The game, the size of a frame, whether it is grey, and its dtype.
WORK = [
    ("Pong", (84, 84), True, torch.uint8),
    ("Pong", (84, 84), True, torch.float32),
    ("Breakout", (105, 67), True, torch.uint8),
    ("Breakout", (64, 64), False, torch.uint8),
]


def rollouts(envs: Any, game: str, size: tuple[int, int], grey: bool, dtype: torch.dtype) -> Work:
    """Random rollouts, which also store each step's frames at the root and under "next"."""
    base = envs.GymEnv(
        f"ALE/{game}-v5", from_pixels=True, frame_skip=4, categorical_action_encoding=True
    )
    chain = envs.Compose(
        envs.ToTensorImage(from_int=dtype.is_floating_point, dtype=dtype),
        *([envs.GrayScale()] if grey else []),
        envs.Resize(*size),
        envs.CatFrames(4, -3),
    )
    env = envs.TransformedEnv(base, chain)
    env.set_seed(0)
    start = env.reset()

    def work(count: int) -> None:
        nonlocal start
        for _ in range(count):
            data = env.rollout(STEPS, auto_reset=False, tensordict=start, break_when_any_done=False)
            start = env.step_mdp(data[-1]).clone()

    return work


def vector_steps(game: str, size: tuple[int, int], grey: bool) -> Work:
    """One environment on one thread, with the same settings. It gives uint8, and stores nothing."""
    env: Any = AtariVectorEnv(
        game.lower(),
        1,
        num_threads=1,
        img_height=size[0],
        img_width=size[1],
        grayscale=grey,
        maxpool=False,
        repeat_action_probability=0.25,
    )
    env.reset(seed=0)
    actions = numpy.random.default_rng(0).integers(env.single_action_space.n, size=(STEPS, 1))

    def work(count: int) -> None:
        for _ in range(count):
            for action in actions:
                env.step(action)

    return work


def raw_steps(game: str) -> Work:
    env: Any = gymnasium.make(f"ALE/{game}-v5", disable_env_checker=True)
    env.reset(seed=0)
    actions = numpy.random.default_rng(0).integers(env.action_space.n, size=STEPS).tolist()

    def work(count: int) -> None:
        for action in actions * count:
            if any(env.step(action)[2:4]):
                env.reset()

    return work


def main() -> None:
    torch.set_num_threads(1)
    title = f"Atari with four frames, microseconds a step, beside ale-py {version('ale-py')}"
    sides = "Gymnasium, no transforms", "TorchRL", "AtariVectorEnv"
    print_header(title, "Work", *sides, "tensorgrove", "Speed-up over AtariVectorEnv")
    for game, size, grey, dtype in WORK:
        works = [
            raw_steps(game),
            rollouts(torchrl.envs, game, size, grey, dtype),
            vector_steps(game, size, grey),
            rollouts(tensorgrove.envs, game, size, grey, dtype),
        ]
        times = [each / STEPS for each in best_microseconds(works, rounds=10, seconds=0.01)]
        name = str(dtype).removeprefix("torch.")
        print_row(
            f"{game}, {size[0]} x {size[1]}, {'grey' if grey else 'colour'}, {name}",
            *(f"{each:.0f}" for each in times),
            f"{times[2] / times[3]:.2f}",
        )


if __name__ == "__main__":
    main()
