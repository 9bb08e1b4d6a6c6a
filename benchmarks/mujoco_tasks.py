"""MuJoCo tasks stepped from C++, beside their own simulators' loops and beside EnvPool.

tensorgrove draws its actions and records every step. The others record nothing, and their actions
are drawn beforehand. A step's cost depends on the state, so a simulator replays our actions from
our seed. EnvPool has its own seeds, and its own build of MuJoCo.
"""

import importlib
import statistics
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import envpool
import gymnasium
import numpy
import torch

from simulator_timing import Lap, seeded_rollout
from tensorgrove.envs import DMControlEnv, GymEnv
from timing import print_header, print_row

GYMNASIUM = ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer"]
GYMNASIUM += ["InvertedPendulum", "InvertedDoublePendulum"]
DM_CONTROL = [("cartpole", "swingup"), ("cheetah", "run"), ("hopper", "hop"), ("walker", "walk")]
BATCHED = ["HalfCheetah-v5", "Hopper-v5", "Ant-v5", "Humanoid-v5"]
ENVS = 16
ROUNDS = 7


def microseconds(laps: Sequence[Lap], steps: int) -> list[float]:
    """A step's time on each side. A lap counts as a multiple of the first side's in its round."""
    rounds = [[lap() for lap in laps] for _ in range(ROUNDS)]
    base = min(times[0] for times in rounds) / steps * 1e6
    return [base * statistics.median(it[at] / it[0] for it in rounds) for at in range(len(laps))]


def replay(
    actions: Any,
    seed: Callable[[], object],
    reset: Callable[[], object],
    step: Callable[[Any], bool],
) -> Lap:
    """`step` returns whether the episode is over."""
    rows = list(actions.numpy())

    def lap() -> float:
        seed()
        started = time.perf_counter()
        reset()
        for action in rows:
            if step(action):
                reset()
        return time.perf_counter() - started

    return lap


def rollouts(env: Any, steps: int) -> Lap:
    return lambda: seeded_rollout(env, steps)[0]


def report(label: str, env: Any, raw: Lap, steps: int) -> None:
    if env.step_route != "compiled":
        raise RuntimeError(f"{label} steps in {env.step_route}")
    theirs, ours = microseconds([raw, rollouts(env, steps)], steps)
    print_row(label, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}")


def report_gymnasium(name: str, steps: int = 400) -> None:
    env, raw = GymEnv(name), gymnasium.make(name, disable_env_checker=True)
    actions = seeded_rollout(env, steps)[1]["action"]
    lap = replay(actions, lambda: raw.reset(seed=0), raw.reset, lambda it: any(raw.step(it)[2:4]))
    report(name, env, lap, steps)


def report_dm_control(domain: str, task: str, steps: int = 999) -> None:
    """Just under one episode, so that both sides reset once."""
    env = DMControlEnv(domain, task)
    raw = importlib.import_module("dm_control.suite").load(domain, task)

    def seed() -> None:
        raw.task.random.seed(0)
        raw.reset()

    actions = seeded_rollout(env, steps)[1]["action"]
    lap = replay(actions, seed, raw.reset, lambda action: raw.step(action).last())
    report(f"{domain} {task}", env, lap, steps)


def report_batch(name: str, steps: int = 100) -> None:
    one, two = (GymEnv(name, num_envs=ENVS, num_threads=threads) for threads in (1, 2))
    seeded_rollout(one, 2)
    actions = seeded_rollout(two, steps)[1]["action"].transpose(0, 1)
    drawn = list(numpy.ascontiguousarray(actions, dtype=numpy.float64))
    pool = envpool.make_gymnasium(name, num_envs=ENVS, num_threads=2, seed=0)

    def pool_lap() -> float:
        started = time.perf_counter()
        pool.reset()
        for action in drawn:
            pool.step(action)
        return time.perf_counter() - started

    times = microseconds([rollouts(one, steps), rollouts(two, steps), pool_lap], steps * ENVS)
    single, double, theirs = times
    ratios = single / double, theirs / double
    print_row(name, *(f"{time:.1f}" for time in times), *(f"{ratio:.2f}" for ratio in ratios))


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    title = "MuJoCo with random actions, microseconds a step"
    print_header(title, "Task", "tensorgrove", "Raw simulator", "Speed-up")
    for name in GYMNASIUM:
        report_gymnasium(f"{name}-v5")
    for domain, task in DM_CONTROL:
        report_dm_control(domain, task)
    title = f"{ENVS} MuJoCo environments, microseconds a step of one"
    columns = ("One thread", "Two", f"EnvPool {version('envpool')} on two")
    print_header(title, "Task", *columns, "Over one thread", "Over EnvPool")
    for name in BATCHED:
        report_batch(name)


if __name__ == "__main__":
    main()
