"""Time and memory at ten times the usual size, as multiples of those at the usual size."""

import ctypes
import timeit
from typing import Any

import torch

import tensorgrove
from tensorgrove.envs import GymEnv
from timing import best_microseconds, print_header, print_row
from variations import STATEMENTS, Variation

WORKS = ("construct", "row", "gather", "clone", "reshape", "split", "stack", "cat", "add")
HELD = 1_000

libc = ctypes.CDLL(None)


class MallocTotals(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


def allocated_bytes() -> int:
    libc.mallinfo2.restype = MallocTotals
    counts = libc.mallinfo2().counts
    mapped, in_heap = counts[4], counts[7]
    return int(mapped + in_heap)


def bytes_held(statement: str, space: dict[str, Any], count: int) -> float:
    # The first results use up the blocks that were kept for reuse.
    results = [eval(statement, space) for _ in range(count)]
    before = allocated_bytes()
    results += [eval(statement, space) for _ in range(count)]
    return (allocated_bytes() - before) / count


def growth(statement: str, spaces: list[dict[str, Any]], count: int = HELD) -> list[str]:
    sides = [timeit.Timer(statement, globals=space).timeit for space in spaces]
    usual, larger = best_microseconds(sides, rounds=15, seconds=0.01)
    few, many = (bytes_held(statement, space, count) for space in spaces)
    return [f"{larger / usual:.1f}", f"{many / few:.1f}"]


def main() -> None:
    torch.set_num_threads(1)
    print_header("Growth", "Work", "80 leaves: time", "memory", "2,560 rows: time", "memory")
    sizes = (Variation(), Variation(leaves=80), Variation(batch=2_560))
    usual, wide, long = (size.variables(tensorgrove) for size in sizes)
    for work in WORKS:
        statement = STATEMENTS[work]
        print_row(work, *growth(statement, [usual, wide]), *growth(statement, [usual, long]))
    env = GymEnv("CartPole-v1")
    spaces = [{"env": env, "steps": steps} for steps in (500, 5_000)]
    rollout = "env.rollout(steps, break_when_any_done=False)"
    print_row("rollout of 500 and 5,000 steps", "", "", *growth(rollout, spaces, count=40))


if __name__ == "__main__":
    main()
