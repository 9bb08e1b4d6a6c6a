"""Transfers between two gloo ranks on the loopback interface, beside tensordict and bare tensors.

A time is half of the best round trip: one call in each direction. The sides take turns.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensordict
import torch
import torch.distributed as dist

import tensorgrove
from timing import print_header, print_row

Call = Callable[[], object]

ROUNDS = 40
LARGE = 25_000_000
# The sizes of the leaves, in floats.
CASES = {
    "send 100 leaves of 256 bytes": ("send", [64] * 100),
    "send 4 leaves of 256 bytes": ("send", [64] * 4),
    "send 1 leaf of 100 MB": ("send", [LARGE]),
    "send 10 leaves of 10 MB and 20 small ones": ("send", [LARGE // 10] * 10 + [64] * 20),
    "all_reduce 100 leaves of 256 bytes": ("all_reduce", [64] * 100),
    "broadcast 100 leaves of 256 bytes": ("broadcast", [64] * 100),
}


def call_on(data: Any, method: str, source: int) -> Call:
    arguments = [source] if method == "broadcast" else []
    if method == "send":
        is_source = dist.get_rank() == source
        method, arguments = ("send", [1 - source]) if is_source else ("recv", [source])
    if isinstance(data, torch.Tensor):
        return partial(getattr(dist, method), data, *arguments)
    return partial(getattr(data, method), *arguments)


def round_trip(data: Any, method: str) -> float:
    there, back = call_on(data, method, 0), call_on(data, method, 1)
    dist.barrier()
    started = time.perf_counter()
    there()
    back()
    return time.perf_counter() - started


def microseconds(method: str, sizes: list[int]) -> list[float]:
    """For the same memory as the peer's container, as ours, and as one tensor."""
    bare = torch.zeros(sum(sizes))
    leaves = {f"leaf {at}": leaf for at, leaf in enumerate(bare.split(sizes))}
    sides = tensordict.TensorDict(leaves), tensorgrove.TensorDict(leaves), bare
    laps = [[round_trip(data, method) for data in sides] for _ in range(ROUNDS)]
    return [min(times) / 2 * 1e6 for times in zip(*laps, strict=True)]


def report(times: list[list[float]]) -> None:
    print_header(
        "Distribution", "Work", "Bare tensor", "tensordict", "tensorgrove", "Times bare", "Speed-up"
    )
    for title, (peer, ours, bare) in zip(CASES, times, strict=True):
        cells = (f"{each:.0f}" for each in (bare, peer, ours))
        print_row(title, *cells, f"{ours / bare:.2f}", f"{peer / ours:.1f}")


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    times = [microseconds(*case) for case in CASES.values()]
    dist.destroy_process_group()
    if rank == 0:
        report(times)


if __name__ == "__main__" and len(sys.argv) > 1:
    run(1, sys.argv[1])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder) / "store")
        with subprocess.Popen([sys.executable, "-W", "ignore", __file__, store]) as other:
            try:
                run(0, store)
            except BaseException:
                other.kill()
                raise
