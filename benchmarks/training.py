"""Whole training programs, in CPU time a frame. Each side has a process, and they take turns."""

import contextlib
import functools
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import torch

from tensorgrove import compat, nn
from timing import print_header, print_row
from training_programs import JOBS, Program

ROUNDS = 5
SIDES = ("TorchRL", "Stable-Baselines3", "Unchanged", "Captured")
ROOT = Path(__file__).resolve().parents[1]
BASELINES = str(ROOT / ".peers/stable-baselines3")
EXAMPLES = [
    ("ppo.py", "CartPole-v1"),
    ("ppo.py", "Pendulum-v1"),
    ("dqn.py", "CartPole-v1"),
    ("sac.py", "Pendulum-v1"),
]


def choose_side(side: str) -> None:
    torch.set_num_threads(1)
    sys.path.append(BASELINES)
    if side in ("Unchanged", "Captured"):
        compat.install()


@functools.cache
def start(side: str, job: str) -> Program:
    for_torchrl, for_baselines, arguments = JOBS[job]
    torch.manual_seed(0)
    if side == "Stable-Baselines3":
        program = for_baselines(*arguments)
    else:
        program = for_torchrl(nn.capture if side == "Captured" else lambda it: it, *arguments)
    next(program)
    return program


def lap(side: str, job: str) -> float:
    program = start(side, job)
    started = time.process_time()
    frames = next(program)
    return (time.process_time() - started) / frames * 1e6


def compare_programs() -> None:
    sys.path.append(BASELINES)
    peers = f"TorchRL {version('torchrl')} and Stable-Baselines3 {version('stable-baselines3')}"
    ratios = ("Unchanged, speed-up", "Captured, speed-up", "Captured, over SB3")
    print_header(f"Training beside {peers}, CPU microseconds a frame", "Job", *SIDES, *ratios)
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {
            side: stack.enter_context(ProcessPoolExecutor(1, spawn, choose_side, (side,)))
            for side in SIDES
        }
        for job in JOBS:
            laps = [
                [pool.submit(lap, side, job).result() for side, pool in pools.items()]
                for _ in range(ROUNDS)
            ]
            best = torchrl, baselines, unchanged, captured = [*map(min, zip(*laps, strict=True))]
            gains = (torchrl / unchanged, torchrl / captured, baselines / captured)
            print_row(job, *(f"{it:.0f}" for it in best), *(f"{it:.1f}" for it in gains))


def time_to_goal(script: str, task: str, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(ROOT / "examples" / script), "--env", task, f"--seed={seed}"]
        report = subprocess.check_output(command, cwd=folder, text=True)
    frames = re.findall(r"(\S+) frames: mean", report)[-1]
    solved = re.search(r"Solved in (\S+) s", report)
    return f"{solved[1]} s, {frames} frames" if solved else f"not within {frames} frames"


def time_examples() -> None:
    seeds = range(3)
    title = "The examples, until the mean of the latest 20 returns reaches the goal"
    print_header(title, "Example", "Task", *(f"Seed {seed}" for seed in seeds))
    for script, task in EXAMPLES:
        print_row(f"`{script}`", task, *(time_to_goal(script, task, seed) for seed in seeds))


if __name__ == "__main__":
    compare_programs()
    time_examples()
