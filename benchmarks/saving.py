"""Saving 1 GiB, beside a plain write and sync of the same bytes. Each save makes a new file."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import tensorgrove
from memory import reset_peak, status_bytes
from timing import print_header, print_row

ROUNDS = 4


def write_plainly(td: tensorgrove.TensorDict, path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        for leaf in td.values(True, True):
            file.write(leaf.numpy().data)
        os.fsync(file.fileno())


def measure(save: Callable[[Path], object], name: str) -> tuple[float, int]:
    """Its seconds, and how far it raises the peak memory."""
    folder = Path(tempfile.mkdtemp())
    try:
        baseline = reset_peak()
        started = time.perf_counter()
        save(folder / name)
        return time.perf_counter() - started, status_bytes("VmHWM") - baseline
    finally:
        shutil.rmtree(folder)
        os.sync()


def main() -> None:
    td = tensorgrove.TensorDict({f"leaf {n}": torch.rand(2**13, 2**12) for n in range(8)}, [2**13])
    strided = td.apply(lambda leaf: leaf.view(2**13, 64, 64).transpose(1, 2))
    savers: dict[str, tuple[Callable[[Path], object], str]] = {
        "plain write and fsync": (lambda path: write_plainly(td, path), "plain"),
        "folder": (td.save, "data"),
        "folder, from transposed leaves": (strided.save, "data"),
        "archive": (td.save, "data.tdz"),
        "consolidated file": (td.consolidate, "data"),
        "safetensors": (lambda path: tensorgrove.to_safetensors(td, path), "data"),
    }
    laps = [[measure(*saver) for saver in savers.values()] for _ in range(ROUNDS)]
    print_header("Saving 1 GiB", "As", "Seconds", "Over the plain write", "Extra memory, MiB")
    plain = min(lap[0][0] for lap in laps)
    for name, results in zip(savers, zip(*laps, strict=True), strict=True):
        seconds = min(seconds for seconds, _ in results)
        memory = max(memory for _, memory in results)
        print_row(name, f"{seconds:.2f}", f"{seconds / plain:.2f}", f"{memory / 2**20:.0f}")


if __name__ == "__main__":
    main()
