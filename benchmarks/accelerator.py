"""Containers and rollouts on a GPU. BENCH_DEVICE names another device, such as "pretend"."""

import os
import timeit
from collections.abc import Callable
from typing import Any

import torch

import tensorgrove.nn
from accelerator_work import (
    CONTAINER_STATEMENTS,
    OURS,
    PEER,
    Library,
    constant_env,
    container_variables,
    linear_policy,
    pretend_accelerator,
    with_three_transforms,
)
from stepping import point_mass
from timing import Work, best_microseconds, print_header, print_row

NAME = os.environ.get("BENCH_DEVICE") or "cuda"
ROWS = 4_096
ROLLOUT_STATEMENTS = {
    "Point mass, random actions": "plain.rollout(20, break_when_any_done=False)",
    "The same, with a policy and three transforms": (
        "transformed.rollout(20, policy, break_when_any_done=False)"
    ),
    "The same, with ours captured": "transformed.rollout(20, graphed, break_when_any_done=False)",
    "A row is done at every step": "ending.rollout(20, constant, break_when_any_done=False)",
    "VMAS navigation": "vmas.rollout(5, break_when_any_done=False)",
}


def rollout_variables(library: Library, device: torch.device) -> dict[str, Any]:
    def mass() -> Any:
        return point_mass(library.containers, library.envs, library.specs, (ROWS,), device)

    network = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
    policy = library.nn.TensorDictModule(network.to(device), ["position"], ["action"])
    return {
        "plain": mass(),
        "transformed": with_three_transforms(library, mass()),
        "policy": policy,
        "graphed": tensorgrove.nn.capture(policy) if library is OURS else policy,
        "ending": with_three_transforms(library, constant_env(library, device, ROWS, ends=True)),
        "constant": linear_policy(library, device, "observation", 4),
        "vmas": library.envs.VmasEnv("navigation", num_envs=ROWS, n_agents=2, device=device),
    }


def waiting(run: Callable[[int], object], device: torch.device) -> Work:
    def work(count: int) -> None:
        run(count)
        torch.get_device_module(device).synchronize()

    return work


def compare(
    title: str,
    statements: dict[str, str],
    variables: Callable[[Library, torch.device], dict[str, Any]],
) -> None:
    device = torch.empty(0, device=NAME).device
    print_header(f"{title} on {device}, microseconds", "Work", "Peer", "tensorgrove", "Speed-up")
    spaces = [variables(library, device) for library in (PEER, OURS)]
    for name, statement in statements.items():
        sides = [waiting(timeit.Timer(statement, globals=space).timeit, device) for space in spaces]
        theirs, ours = best_microseconds(sides, rounds=10, seconds=0.02)
        print_row(name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}")


@torch.no_grad()
def main() -> None:
    if NAME == "pretend":
        pretend_accelerator()
    if not torch.get_device_module(NAME).is_available():
        print(f"\nThere is no {NAME} device, so nothing was measured on one.")
        return
    torch.set_num_threads(1)
    compare("20 small leaves", CONTAINER_STATEMENTS, container_variables)
    compare(f"Rollouts of {ROWS:,} rows", ROLLOUT_STATEMENTS, rollout_variables)


if __name__ == "__main__":
    main()
