"""A table of statements, timed on tensordict and on tensorgrove."""

import statistics
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensordict
import torch

import tensorgrove
from timing import best_microseconds, print_header, print_row


def compare(
    title: str, statements: dict[str, str], variables: Callable[[ModuleType], dict[str, Any]]
) -> None:
    """Each statement runs on fresh `variables(library)`."""
    torch.set_num_threads(1)
    title = f"{title}, microseconds a call, beside tensordict {tensordict.__version__}"
    print_header(title, "Work", "Statement", "tensordict", "tensorgrove", "Speed-up")
    ratios = []
    for name, statement in statements.items():
        timers = [
            timeit.Timer(statement, globals=variables(side)) for side in (tensordict, tensorgrove)
        ]
        theirs, ours = best_microseconds(
            [timer.timeit for timer in timers], rounds=15, seconds=0.01
        )
        ratios.append(theirs / ours)
        print_row(name, f"`{statement}`", f"{theirs:.2f}", f"{ours:.2f}", f"{ratios[-1]:.1f}")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}")
