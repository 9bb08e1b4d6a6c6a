"""Transforms and batches beside TorchRL, and beside bare loops over Gymnasium's vector envs.

Every side plays random actions on CartPole and resets what is done. The bare loops record nothing,
and their actions are drawn beforehand. A second table has GymWrapper over a vector environment.
"""

import contextlib
import functools
import statistics
import sys
import types
from collections.abc import Callable
from typing import Any

import gymnasium
import torch
import torchrl.envs

import tensorgrove.envs
from timing import Work, best_microseconds, print_header, print_row

NAME = "CartPole-v1"
STEPS = 200
ROUNDS = 15

# TorchRL imports the legacy gym in every process, which would print its notice amid the table.
sys.modules["gym_notices"] = types.ModuleType("gym_notices")


def transformed(envs: Any) -> Any:
    norm = envs.ObservationNorm(loc=0.5, scale=2.0, in_keys=["observation"])
    transforms = envs.Compose(envs.StepCounter(), envs.RewardSum(), norm)
    return envs.TransformedEnv(envs.GymEnv(NAME), transforms)


def serial(envs: Any) -> Any:
    return envs.SerialEnv(8, functools.partial(envs.GymEnv, NAME))


def parallel(envs: Any) -> Any:
    return envs.ParallelEnv(2, functools.partial(envs.GymEnv, NAME))


def rollouts(env: Any) -> Work:
    env.set_seed(0)
    # Starting TorchRL's workers changes the thread count of this process.
    torch.set_num_threads(1)

    def work(count: int) -> None:
        for _ in range(count):
            env.rollout(STEPS, break_when_any_done=False)

    return work


def bare_loops(vector: Any) -> Work:
    vector.action_space.seed(0)
    actions = [vector.action_space.sample() for _ in range(STEPS)]
    vector.reset(seed=0)

    def work(count: int) -> None:
        for _ in range(count):
            for action in actions:
                vector.step(action)

    return work


def report(label: str, make: Callable[[Any], Any], vectorization: str | None = None) -> float:
    """Prints a row, and returns the speed-up over TorchRL."""
    with contextlib.ExitStack() as stack:
        theirs, ours = (
            stack.enter_context(contextlib.closing(make(envs)))
            for envs in (torchrl.envs, tensorgrove.envs)
        )
        sides = [rollouts(theirs), rollouts(ours)]
        if vectorization:
            size = ours.batch_size[0]
            vector = gymnasium.make_vec(NAME, size, vectorization, disable_env_checker=True)
            stack.callback(vector.close)
            sides.append(bare_loops(vector))
        times = best_microseconds(sides, rounds=ROUNDS, seconds=0.02)
    peer, own, *bare = (time / STEPS for time in times)
    beside_bare = (f"{bare[0]:.1f}", f"{bare[0] / own:.2f}") if bare else ("", "")
    print_row(label, f"{own:.1f}", f"{peer:.1f}", f"{peer / own:.1f}", *beside_bare)
    return peer / own


def report_vector(name: str, size: int, vectorization: str, mode: str | None = None) -> None:
    """Prints a row for GymWrapper beside a bare loop. Without a `mode`, rows reset a step late."""
    options = {"autoreset_mode": mode} if mode else None
    make = functools.partial(gymnasium.make_vec, name, size, vectorization, options)
    with (
        contextlib.closing(make()) as vector,
        contextlib.closing(tensorgrove.envs.GymWrapper(make())) as env,
    ):
        times = best_microseconds([bare_loops(vector), rollouts(env)], rounds=ROUNDS, seconds=0.02)
    bare, own = (time / STEPS for time in times)
    label = f"{type(vector).__name__} of {size} {name}" + (f", {mode}" if mode else "")
    print_row(label, f"{bare:.1f}", f"{own:.1f}", f"{own / bare:.2f}")


@torch.no_grad()
def main() -> None:
    title = f"{NAME}, microseconds a step of the whole batch, beside TorchRL {torchrl.__version__}"
    print_header(title, "Work", "tensorgrove", "TorchRL", "Speed-up", "Gymnasium", "Speed-up")
    gains = [
        report("Three transforms", transformed),
        report("SerialEnv of 8, SyncVectorEnv", serial, "sync"),
        report("ParallelEnv of 2, AsyncVectorEnv", parallel, "async"),
    ]
    print_row("Geometric mean", "", "", f"{statistics.geometric_mean(gains):.1f}", "", "")

    title = "A wrapped vector environment, microseconds a step of the whole batch"
    print_header(title, "Work", "Bare loop", "GymWrapper", "Ratio")
    report_vector(NAME, 8, "sync")
    report_vector(NAME, 8, "sync", "SameStep")
    report_vector("Pendulum-v1", 4, "sync")
    report_vector("HalfCheetah-v5", 4, "sync")
    report_vector(NAME, 2, "async")
    report_vector(NAME, 1024, "vector_entry_point")


if __name__ == "__main__":
    main()
