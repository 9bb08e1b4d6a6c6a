"""Every public call beside its peer, on inputs that nothing was tuned to.

Each side has a process of its own, and they take turns. With an argument, it runs the cases that
match that pattern, and prints them all.
"""

import contextlib
import functools
import gc
import logging
import math
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from growth import scratch_folder
from growth_calls import public_operations
from operands import library, operands
from sweep_calls import CASES, Case
from sweep_inputs import MAKERS, uneven
from tensorgrove import compat
from timing import print_header, print_row

SHOWN = 25
PEERS = Path(__file__).resolve().parent.parent / ".peers"
CONTAINERS = ["tensordict", "tensordict.utils", "tensordict.nn"]
TORCHRL = "data envs envs.utils modules objectives objectives.value objectives.value.functional"
TORCHRL += " collectors.utils"
OURS = "utils nn nn.distributions data envs"
MODULES = {
    "tensordict": CONTAINERS,
    "torchrl": [*CONTAINERS, *(f"torchrl.{name}" for name in TORCHRL.split())],
    "tensorgrove": ["tensorgrove", *(f"tensorgrove.{name}" for name in OURS.split())],
}
# In the other areas, the alias gives tensorgrove's own objects.
SIDES = {
    **dict.fromkeys(("buffers", "returns", "distributions"), ("tensorgrove", "alias")),
    "TorchRL's own": ("alias",),
}

_open = contextlib.ExitStack()


@functools.cache
def names_of(side: str) -> dict[str, Any]:
    """Readies this process for one side."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if side == "alias":
        compat.install()
        side = "torchrl"
    sys.path.insert(0, str(PEERS / side))
    lib = library(*MODULES[side])
    _open.enter_context(scratch_folder())
    gc.freeze()
    # Once a large block is freed, malloc keeps smaller ones, as in a program that has run a while.
    torch.empty(1 << 22)
    # On some processors, torch's expm1 and softplus are ten times as fast after its first atanh.
    torch.rand(99).atanh()
    inputs = {make.__name__: functools.partial(make, lib) for make in (*MAKERS, operands)}
    return {**operands(lib, uneven(lib, 3)), **inputs}


@functools.lru_cache(1)
def space_of(side: str, data: str) -> dict[str, Any]:
    torch.manual_seed(0)
    exec(data, space := dict(names_of(side)))
    return space


def best_seconds(side: str, case: Case, laps: int) -> float:
    """The best of some calls, or of fewer slow ones."""
    setup, call = compile(case.setup, "setup", "exec"), compile(case.statement, "call", "exec")
    best, has_files = math.inf, re.search("path|archive", case.setup + case.statement)
    names_of(side)  # a failure here is no refusal
    try:
        shared = space_of(side, case.data)
        end = time.process_time() + laps * 0.001
        for lap in range(laps):
            with tempfile.TemporaryDirectory() if has_files else contextlib.nullcontext("") as root:
                space = {**shared, "path": Path(root, "a"), "archive": Path(root, "a.tdz")}
                exec(setup, space)
                started = time.process_time()
                exec(call, space)
                best = min(best, time.process_time() - started)
            if lap and time.process_time() > end:  # the first call may import something
                break
    except Exception:
        return math.inf
    return best


class Row(NamedTuple):
    case: Case
    side: str
    theirs: float
    ours: float

    @property
    def gain(self) -> float:
        return self.theirs / self.ours


def measure(case: Case, side: str, workers: dict[str, ProcessPoolExecutor]) -> Row:
    """A side that refuses the call takes forever. A close result is timed again."""
    best = [math.inf, math.inf]
    for laps in (3, 8, 8, 8):
        calls = (workers[it].submit(best_seconds, it, case, laps) for it in (case.peer, side))
        best = [min(known, call.result()) for known, call in zip(best, calls, strict=True)]
        if math.inf in best or best[0] > 1.5 * best[1]:
            break
    return Row(case, side, *best)


def measure_all(wanted: str) -> list[Row]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        sides = (*MODULES, "alias")
        workers = {it: stack.enter_context(ProcessPoolExecutor(1, context)) for it in sides}
        return [
            measure(case, side, workers)
            for case in CASES
            if re.search(wanted, " ".join(case), re.DOTALL)
            for side in SIDES.get(case.area, ("tensorgrove",))
        ]


def public_names() -> set[str]:
    """Those of the modules, and the members of the main classes, without torch's own."""
    lib = library(*MODULES["tensorgrove"])
    exported = (name for module in MODULES["tensorgrove"] for name in sys.modules[module].__all__)
    names = {name for name in exported if callable(getattr(lib, name))}
    for cls in (lib.TensorSpec, lib.EnvBase, lib.ReplayBuffer, lib.TensorDictSequential):
        names |= set(dir(cls)) - set(dir(torch.nn.Module))
    return {name for name in names | public_operations() if not name.startswith("_")}


def report(rows: list[Row], shown: int) -> None:
    timed = [row for row in rows if math.inf not in (row.theirs, row.ours)]
    print_header("Speed-ups over the peers", "Area", "Through", "Calls", "Median", "Under 0.8")
    groups = defaultdict(list)
    for row in timed:
        groups[row.case.area, row.side].append(row.gain)
    for group, gains in {**groups, ("all", ""): [row.gain for row in timed]}.items():
        lost = sum(gain < 0.8 for gain in gains)
        print_row(*group, str(len(gains)), f"{statistics.median(gains):.1f}", str(lost))
    columns = ("Statement", "Input", "Through", "Peer", "Ours", "Speed-up")
    print_header("The worst input of the worst statements, in microseconds", *columns)
    worst = {row.case.statement: row for row in sorted(timed, key=lambda row: -row.gain)}
    for row in sorted(worst.values(), key=lambda row: row.gain)[:shown]:
        figures = f"{row.theirs * 1e6:.0f}", f"{row.ours * 1e6:.0f}", f"{row.gain:.2f}"
        print_row(f"`{row.case.statement}`", f"`{row.case.label}`", row.side, *figures)
    alone = sum(row.ours < row.theirs == math.inf for row in rows)
    unfit = sum(row.ours == row.theirs == math.inf for row in rows)
    print(f"\n{alone} more calls have no peer, and {unfit} do not apply to their input.")
    refused = defaultdict(list)
    for row in rows:
        if row.theirs < row.ours == math.inf:
            refused[row.case.statement, row.side].append(f"`{row.case.label}`")
    print_header("Calls that only the peer completes", "Statement", "Through", "Inputs")
    for (statement, side), labels in refused.items():
        print_row(f"`{statement}`", side, ", ".join(labels))
    code = " ".join({" ".join(row.case[2:]) for row in timed})
    names = public_names()
    others = sorted(names - set(re.findall(r"\w+", code)))
    print(f"\nOf {len(names)} public names, no compared call has {len(others)}: {' '.join(others)}")


if __name__ == "__main__":
    report(measure_all(" ".join(sys.argv[1:])), len(CASES) if sys.argv[1:] else SHOWN)
