"""Copies of 100 MB, beside tensordict and beside memcpy into newly allocated memory."""

import ctypes
import timeit
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import tensordict
import torch

import tensorgrove
from timing import best_microseconds, print_header, print_row

# malloc takes a block of this size from the system each time, so every copy is into new memory.
LEAVES = 2
ROWS = 12_800
ROW_BYTES = 4_096

STATEMENTS = {
    "clone": "td.clone()",
    "stack": "torch.stack(parts)",
    "cat": "torch.cat(parts)",
    "gather": "td[shuffled]",
}


def memcpy(sources: list[torch.Tensor], pool: ThreadPoolExecutor, threads: int) -> None:
    copies = [torch.empty_like(source) for source in sources]
    share = sources[0].nbytes // threads

    def copy_share(start: int) -> None:
        for copy, source in zip(copies, sources, strict=True):
            ctypes.memmove(copy.data_ptr() + start, source.data_ptr() + start, share)

    list(pool.map(copy_share, range(0, share * threads, share)))


def variables(library: ModuleType, sources: list[torch.Tensor]) -> dict[str, Any]:
    td = library.TensorDict({f"leaf {n}": leaf for n, leaf in enumerate(sources)}, [ROWS])
    return {"torch": torch, "td": td, "parts": td.chunk(8), "shuffled": torch.randperm(ROWS)}


def report(sources: list[torch.Tensor], threads: int) -> None:
    torch.set_num_threads(threads)
    spaces = [variables(library, sources) for library in (tensordict, tensorgrove)]
    with ThreadPoolExecutor(threads) as pool:
        limit = timeit.Timer(lambda: memcpy(sources, pool, threads))
        for name, statement in STATEMENTS.items():
            timers = [limit, *(timeit.Timer(statement, globals=space) for space in spaces)]
            times = best_microseconds([timer.timeit for timer in timers], rounds=9, seconds=0)
            floor, theirs, ours = times
            cells = (f"{time / 1e3:.1f}" for time in times)
            print_row(name, str(threads), *cells, f"{ours / floor:.2f}", f"{theirs / ours:.1f}")


def main() -> None:
    columns = ("Threads", "memcpy", "tensordict", "tensorgrove", "Times memcpy", "Speed-up")
    print_header("100 MB in rows of 4 KiB, milliseconds a call", "Work", *columns)
    sources = [torch.randn(ROWS, ROW_BYTES // 4) for _ in range(LEAVES)]
    for threads in (1, 2):
        report(sources, threads)


if __name__ == "__main__":
    main()
