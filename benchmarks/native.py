"""NativeEnv beside Gymnasium's NumPy-vectorised CartPole and beside EnvPool.

NativeEnv draws its actions and records every step. The others record nothing, and their random
actions are drawn beforehand. Gymnasium always has one thread, and so has the policy.
"""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import envpool
import gymnasium
import numpy
import torch

from tensorgrove.envs import NativeEnv
from tensorgrove.nn import TensorDictModule
from timing import Work, best_microseconds, print_header, print_row

NAME = "CartPole-v1"
ENVS = 1024
STEPS = 500
ROUNDS = 15

Policy = Callable[[torch.Tensor], torch.Tensor]


def make_envpool(threads: int) -> Any:
    return envpool.make_gymnasium(NAME, num_envs=ENVS, num_threads=threads, seed=0)


def rollouts(threads: int, policy: Policy | None, reuses: bool) -> Work:
    positions = policy is not None
    env = NativeEnv(NAME, num_envs=ENVS, num_threads=threads, categorical_action_encoding=positions)
    env.set_seed(0)
    module = policy and TensorDictModule(policy, ["observation"], ["action"])
    out = env.rollout(STEPS, module, break_when_any_done=False) if reuses else None

    def work(count: int) -> None:
        for _ in range(count):
            env.rollout(STEPS, module, break_when_any_done=False, out=out)

    return work


def bare_loops(vector: Any, policy: Policy | None) -> Work:
    drawn = list(numpy.random.default_rng(0).integers(2, size=(STEPS, ENVS), dtype=numpy.int32))

    def work(count: int) -> None:
        for _ in range(count):
            observation = vector.reset()[0]
            for action in drawn:
                if policy is not None:
                    action = policy(torch.from_numpy(observation)).numpy()
                observation = vector.step(action)[0]

    return work


def report(label: str, threads: int, policy: Policy | None = None) -> None:
    sides = [
        bare_loops(gymnasium.make_vec(NAME, ENVS, "vector_entry_point"), policy),
        bare_loops(make_envpool(threads), policy),
        rollouts(threads, policy, reuses=False),
        rollouts(threads, policy, reuses=True),
    ]
    times = best_microseconds(sides, rounds=ROUNDS, seconds=0.02)
    vectorised, pool, *ours = (time * 1e3 / (STEPS * ENVS) for time in times)
    for storage, own in zip(("fresh", "reused"), ours, strict=True):
        figures = (own, vectorised, vectorised / own, pool, pool / own)
        print_row(f"{label}, {storage} storage", str(threads), *(f"{x:.1f}" for x in figures))


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    title = f"{ENVS:,} of {NAME}, nanoseconds a step of one, beside EnvPool {version('envpool')}"
    columns = ("tensorgrove", "Gymnasium", "Speed-up", "EnvPool", "Speed-up")
    print_header(title, "Work", "Threads", *columns)
    for threads in (1, 2):
        report("Random", threads)
    nn = torch.nn
    network = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    report("MLP policy", 1, lambda observation: network(observation).argmax(-1))


if __name__ == "__main__":
    main()
