"""Transfer, arithmetic and a batched rollout on a GPU. BENCH_DEVICE names another device."""

import os
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensordict
import torch
import torchrl.data
import torchrl.envs

import tensorgrove
import tensorgrove.envs
from stepping import point_mass
from timing import Work, best_microseconds, print_header, print_row
from variations import Variation

DEVICE = torch.device(os.environ.get("BENCH_DEVICE", "cuda"))
ENVIRONMENTS = 4_096

STATEMENTS = {
    "100 leaves to the device": "td.to(device)",
    "the same, consolidated": "packed.to(device)",
    "add 100 leaves": "moved + moved",
    "the same in place": "moved.add_(1)",
    "100 steps of 4,096 environments": "env.rollout(100)",
}


def variables(library: ModuleType, envs: ModuleType, specs: ModuleType) -> dict[str, Any]:
    td = Variation(leaves=100).variables(library)["td"]
    return {
        "device": DEVICE,
        "td": td,
        "packed": td.consolidate(),
        "moved": td.clone().to(DEVICE),
        "env": point_mass(library, envs, specs, (ENVIRONMENTS,), DEVICE),
    }


def waiting(run: Callable[[int], object]) -> Work:
    def work(count: int) -> None:
        run(count)
        torch.get_device_module(DEVICE).synchronize()

    return work


@torch.no_grad()
def main() -> None:
    if not torch.get_device_module(DEVICE).is_available():
        print(f"\nThere is no {DEVICE} device, so nothing was measured on one.")
        return
    torch.set_num_threads(1)
    print_header(f"On {DEVICE}, microseconds a call", "Work", "Peer", "tensorgrove", "Speed-up")
    spaces = (
        variables(tensordict, torchrl.envs, torchrl.data),
        variables(tensorgrove, tensorgrove.envs, tensorgrove.envs),
    )
    for name, statement in STATEMENTS.items():
        sides = [waiting(timeit.Timer(statement, globals=space).timeit) for space in spaces]
        theirs, ours = best_microseconds(sides, rounds=10, seconds=0.02)
        print_row(name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
