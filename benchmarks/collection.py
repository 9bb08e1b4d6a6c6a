"""TorchRL's collectors on their own, on our TensorDict, and on our environments too.

The alias holds for a whole process, so each side has one, and they take turns. That is also why
the peers are imported inside the functions.
"""

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import torch

from tensorgrove import compat
from timing import print_header, print_row

FRAMES = 512
ROUNDS = 20
# The task, the policy, the size of a SerialEnv and the number of processes. Zero means none.
WORK = {
    "CartPole-v1, random actions": ("CartPole-v1", None, 0, 0),
    "CartPole-v1, DQN's policy": ("CartPole-v1", "dqn", 0, 0),
    "8 x CartPole-v1, DQN's policy": ("CartPole-v1", "dqn", 8, 0),
    "CartPole-v1, DQN's policy, 2 processes": ("CartPole-v1", "dqn", 0, 2),
    "HalfCheetah-v4, PPO's policy": ("HalfCheetah-v4", "ppo", 0, 0),
    "8 x HalfCheetah-v4, PPO's policy": ("HalfCheetah-v4", "ppo", 8, 0),
}


def make_env(task: str, count: int) -> Any:
    """With the transforms of TorchRL's own DQN and PPO scripts."""
    from torchrl import envs

    make = functools.partial(envs.GymEnv, task)
    env = envs.TransformedEnv(envs.SerialEnv(count, make) if count else make())
    if task != "CartPole-v1":
        env.append_transform(envs.VecNorm(["observation"], decay=0.99999, eps=1e-2))
        env.append_transform(envs.ClipTransform(["observation"], low=-10, high=10))
    for transform in (envs.RewardSum(), envs.StepCounter(), envs.DoubleToFloat()):
        env.append_transform(transform)
    return env


def make_policy(kind: str, env: Any) -> Any:
    from tensordict import nn
    from torchrl import modules

    actions = env.action_spec_unbatched
    inputs, outputs = env.observation_spec["observation"].shape[-1], actions.shape[-1]
    if kind == "dqn":
        values = modules.MLP(inputs, outputs, num_cells=[120, 84], activation_class=torch.nn.ReLU)
        greedy = modules.QValueActor(values, in_keys=["observation"], spec=actions)
        return nn.TensorDictSequential(greedy, modules.EGreedyModule(actions, eps_init=0.1))
    network = torch.nn.Sequential(
        modules.MLP(inputs, outputs, num_cells=[64, 64]), nn.AddStateIndependentNormalScale(outputs)
    )
    return modules.ProbabilisticActor(
        nn.TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=modules.TanhNormal,
        distribution_kwargs={"low": actions.space.low, "high": actions.space.high},
        return_log_prob=True,
    )


@functools.cache
def start(label: str) -> tuple[Any, Iterator[Any]]:
    from torchrl import collectors

    task, kind, count, processes = WORK[label]
    torch.manual_seed(0)
    policy = kind and make_policy(kind, make_env(task, count))
    make = functools.partial(make_env, task, count)
    if processes:
        collector = collectors.MultiSyncCollector(
            [make] * processes, policy, frames_per_batch=FRAMES
        )
    else:
        collector = collectors.Collector(make, policy, frames_per_batch=FRAMES)
    collector.set_seed(0)
    return collector, iter(collector)


def lap(label: str) -> float:
    _, batches = start(label)
    started = time.perf_counter()
    next(batches)
    return time.perf_counter() - started


def stop(label: str) -> None:
    start(label)[0].shutdown()


def choose_side(envs: bool | None) -> None:
    torch.set_num_threads(1)
    if envs is not None:
        compat.install(envs=envs)


def main() -> None:
    title = f"TorchRL {version('torchrl')}'s collectors, microseconds a frame"
    print_header(title, "Work", "TorchRL alone", "Our TensorDict", "Overlay", "Speed-up")
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, choose_side, (envs,)))
            for envs in (None, False, True)
        ]
        for label in WORK:
            laps = [[side.submit(lap, label).result() for side in sides] for _ in range(ROUNDS)]
            best = [min(seconds) / FRAMES * 1e6 for seconds in zip(*laps, strict=True)]
            print_row(label, *(f"{value:.0f}" for value in best), f"{best[0] / best[-1]:.1f}")
            for side in sides:
                side.submit(stop, label).result()


if __name__ == "__main__":
    main()
