"""Time and memory of every public operation at ten times the keys, rows, members and text rows.

It fails if a call grows faster than its work. With an argument, it runs the calls that contain it.
"""

import contextlib
import ctypes
import dataclasses
import gc
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from growth_calls import AXES, GROUPS, NOT_TIMED, Group, missing, public_operations
from operands import library, operands
from tensorgrove import TensorDict
from timing import print_header, print_row

SIZES = {"keys": 300, "rows": 2_000, "members": 100, "text rows": 2_000}
# The most that ten times the size may multiply a cost by, if the work grows and if it does not. A
# quadratic cost gives up to 100 and 10. The room is for sorting, and for noise.
LIMITS = {True: 25.0, False: 3.0}
# Added to both sizes' figures, so that the noise in a tiny one is not taken for growth.
LEAST_SECONDS, LEAST_BYTES = 2e-6, 16_384
MOST_STEPS = 3
SHOWN = 10

libc = ctypes.CDLL(None)


class MallocTotals(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


def allocated_bytes() -> int:
    libc.mallinfo2.restype = MallocTotals
    counts = libc.mallinfo2().counts
    mapped, in_heap = counts[4], counts[7]
    return int(mapped + in_heap)


def container(axis: str, size: int) -> Any:
    rows = 4 if axis == "keys" else size
    td = TensorDict(x=torch.rand(rows, 2, 2), batch_size=[rows, 2])
    for n in range(size // 2 if axis == "keys" else 1):
        td[f"leaf{n}"] = torch.rand(rows, 2, 2)
        td[f"group{n // 10}", f"leaf{n}"] = torch.rand(rows, 2, 2)
    if axis == "text rows":
        td["text"] = [[f"question {n}", f"answer {n}"] for n in range(rows)]
    return td.to_lazystack().clone() if axis == "members" else td


def variables(axis: str, size: int, folder: Path) -> dict[str, Any]:
    lib = library("tensorgrove", "tensorgrove.utils", "tensorgrove.specs")
    return {**operands(lib, container(axis, size)), "folder": folder}


class Call:
    """A statement on `copies` containers of one size, each of which it gets `repeats` times."""

    def __init__(
        self, statement: str, group: Group, space: dict[str, Any], copies: int, repeats: int
    ) -> None:
        self.space, self.copies, self.repeats = space, copies, repeats
        self.setup = compile(f"td = other.clone()\n{group.setup}", "setup", "exec")
        try:
            self.code = compile(statement, "call", "eval")
        except SyntaxError:
            self.code = compile(statement, "call", "exec")

    def prepared(self, copies: int) -> Callable[[], Any]:
        folder = self.space["folder"]
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        paths = [folder / str(n) for n in range(copies)]
        spaces = [{**self.space, "path": at, "archive": at.with_suffix(".tdz")} for at in paths]
        for space in spaces:
            exec(self.setup, space)
            # Only a call that should not grow is repeated. Its first run may fill a cache.
            if self.repeats > 1:
                eval(self.code, space)
        return lambda: [eval(self.code, space) for space in spaces]

    def seconds(self) -> float:
        run = self.prepared(self.copies)
        started = time.thread_time()
        for _ in range(self.repeats):
            run()
        return (time.thread_time() - started) / self.repeats / self.copies + LEAST_SECONDS

    def bytes(self) -> int:
        """The most that Python allocates during the call, and all else that it leaves allocated."""
        run = self.prepared(1)

        def measured() -> int:
            before = allocated_bytes()
            tracemalloc.start()
            result = run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            held = allocated_bytes() - before
            del result
            return peak + max(held, 0) + LEAST_BYTES

        # A new thread has no freed blocks to reuse, which would hide what is allocated.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(measured).result()


@dataclasses.dataclass
class Growth:
    statement: str
    axis: str
    work_grows: bool
    time: float
    memory: float
    # The time's multiple from the usual size, if that was over the limit and these are later.
    first_step: float | None = None

    @property
    def share_of_limit(self) -> float:
        return max(self.time, self.memory) / LIMITS[self.work_grows]


def multiple(costs: list[Callable[[], float]], limit: float) -> float:
    """The larger call's cost over the smaller's. One that seems high is measured more often."""
    best = [cost() for cost in costs]
    for _ in range(6):
        if best[1] < best[0] * limit * 0.6:
            break
        best = [min(known, cost()) for known, cost in zip(best, costs, strict=True)]
    return best[1] / best[0]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder, and a process group of one rank for the collectives."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as root:
        torch.distributed.init_process_group("gloo", f"file://{root}/group", rank=0, world_size=1)
        (folder := Path(root, "files")).mkdir()
        try:
            yield folder
        finally:
            torch.distributed.destroy_process_group()


def growth_of(statement: str, group: Group, axis: str, spaces: list[dict[str, Any]]) -> Growth:
    grows = axis in group.grows_with
    # Ten small containers fill the processor's caches as one large one does.
    calls = [
        Call(statement, group, space, copies if grows else 1, 1 if grows else 5)
        for space, copies in zip(spaces, (10, 1), strict=True)
    ]
    seconds = multiple([call.seconds for call in calls], LIMITS[grows])
    memory = multiple([call.bytes for call in calls], LIMITS[grows])
    return Growth(statement, axis, grows, seconds, memory)


def measure(group: Group, folder: Path, wanted: str) -> Iterator[Growth]:
    statements = [statement for statement in group if wanted in statement]
    refused: dict[str, list[Exception]] = {statement: [] for statement in statements}
    for axis in group.axes if statements else ():
        size = SIZES[axis] // group.shrink
        spaces = [variables(axis, times * size, folder) for times in (1, 10)]
        for statement in statements:
            try:
                Call(statement, group, spaces[0], 1, 1).prepared(1)()
            except (RuntimeError, TypeError, ValueError) as error:
                refused[statement].append(error)  # such as `pack` of text
                continue
            found = growth_of(statement, group, axis, spaces[:2])
            first_step = found.time
            # Outgrowing a cache, such as that of keys, adds a fixed cost. Real growth goes on.
            for step in range(1, MOST_STEPS):
                if found.share_of_limit <= 1:
                    break
                if len(spaces) == step + 1:
                    spaces.append(variables(axis, 10 ** (step + 1) * size, folder))
                found = growth_of(statement, group, axis, spaces[step : step + 2])
                found.first_step = first_step
            yield found
            gc.collect(1)
    for statement, errors in refused.items():
        if len(errors) == len(group.axes):
            raise RuntimeError(f"`{statement}` works on none of its containers") from errors[0]


def report(found: list[Growth]) -> None:
    columns = ("Calls", "Time: median", "most", "Memory: median", "most")
    print_header("Growth at ten times the size", "Ten times the", "The work", *columns)
    for axis in AXES:
        for grows in (True, False):
            own = [each for each in found if (each.axis, each.work_grows) == (axis, grows)]
            costs = ([each.time for each in own], [each.memory for each in own])
            cells = (f"{of(cost):.1f}" for cost in costs for of in (statistics.median, max) if own)
            print_row(axis, "grows" if grows else "stays", str(len(own)), *cells)
    print_header("The nearest to their limits", "Call", "Axis", "Time", "Memory", "Limit")
    ranked = sorted(found, key=lambda each: -each.share_of_limit)
    for each in ranked[: max(SHOWN, sum(each.share_of_limit > 1 for each in found))]:
        figures = (each.time, each.memory, LIMITS[each.work_grows])
        print_row(f"`{each.statement}`", each.axis, *(f"{figure:.1f}" for figure in figures))
    print_header("Measured again, at larger sizes", "Call", "Axis", "First", "Last")
    for each in (each for each in found if each.first_step is not None):
        print_row(f"`{each.statement}`", each.axis, f"{each.first_step:.1f}", f"{each.time:.1f}")
    print(f"\nOf {len(public_operations())} public operations, these are not timed:\n")
    for reason, names in NOT_TIMED.items():
        print(f"- They {reason}: {', '.join(names.split())}")


def main(wanted: str = "") -> int:
    if names := missing():
        print(f"growth_calls.py has no call of {sorted(names)}", file=sys.stderr)
        return 1
    torch.set_num_threads(1)
    # A full collection visits all objects, and would be charged to whichever call set it off.
    gc.disable()
    logging.disable(logging.WARNING)
    with scratch_folder() as folder:
        found = [each for group in GROUPS for each in measure(group, folder, wanted)]
    report(found)
    return int(any(each.share_of_limit > 1 for each in found))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
