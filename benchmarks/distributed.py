"""Transfers between two gloo ranks on the loopback interface, beside tensordict and bare tensors.

A time is that of one call, over a run of calls that ends when both ranks are done.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensordict
import torch
import torch.distributed as dist

import tensorgrove
from timing import best_microseconds, print_header, print_row

Call = Callable[[], object]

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


def call_on(data: Any, method: str, rank: int) -> Call:
    if method == "send":
        method, arguments = ("recv", [0]) if rank else ("send", [1])
    else:
        arguments = [0] if method == "broadcast" else []
    is_bare = isinstance(data, torch.Tensor)
    return partial(
        partial(getattr(dist, method), data) if is_bare else getattr(data, method), *arguments
    )


def sides(method: str, sizes: list[int], rank: int) -> list[Call]:
    """The same memory as the peer's container, as ours, and as one tensor."""
    bare = torch.zeros(sum(sizes))
    leaves = {f"leaf {at}": leaf for at, leaf in enumerate(bare.split(sizes))}
    holders = tensordict.TensorDict(leaves), tensorgrove.TensorDict(leaves), bare
    return [call_on(holder, method, rank) for holder in holders]


def repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()
    dist.barrier()


def lead(side: int, call: Call, count: int) -> None:
    dist.send(torch.tensor([side, count]), 1)
    repeat(call, count)


def measure() -> None:
    columns = "tensordict (µs)", "tensorgrove (µs)", "Speed-up", "Bare tensor (µs)", "Times bare"
    print_header("Two ranks", "Operation", *columns)
    for title, case in CASES.items():
        works = [partial(lead, side, call) for side, call in enumerate(sides(*case, rank=0))]
        peer, ours, bare = best_microseconds(works, rounds=7, seconds=0.1)
        dist.send(torch.tensor([0, 0]), 1)
        cells = f"{peer:.0f}", f"{ours:.0f}", f"{peer / ours:.1f}", f"{bare:.0f}"
        print_row(title, *cells, f"{ours / bare:.2f}")


def follow() -> None:
    order = torch.tensor([0, 0])
    for case in CASES.values():
        calls = sides(*case, rank=1)
        while True:
            dist.recv(order, 0)
            side, count = order.tolist()
            if count == 0:
                break
            repeat(calls[side], count)


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    follow() if rank else measure()
    dist.destroy_process_group()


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
