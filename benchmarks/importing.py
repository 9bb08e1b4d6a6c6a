"""The time of an import after torch's, with bytecode cached as an installation leaves it."""

import os
import subprocess
import sys
import tempfile

from timing import print_header, print_row

MODULES = ("tensordict", "tensorgrove", "tensorgrove.envs")
ROUNDS = 5

# Importing torch leaves a full collection due, which whatever allocates next would pay for.
SCRIPT = """
import gc, time, torch
gc.collect()
started = time.perf_counter()
import {}
print(time.perf_counter() - started)
"""


def seconds(module: str, cache: str) -> float:
    settings = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(
        subprocess.check_output([sys.executable, "-c", SCRIPT.format(module)], env=settings)
    )


def main() -> None:
    print_header("Import after torch, seconds", "Module", "Time")
    with tempfile.TemporaryDirectory() as cache:
        laps = [[seconds(module, cache) for module in MODULES] for _ in range(1 + ROUNDS)]
    for module, times in zip(MODULES, zip(*laps, strict=True), strict=True):
        print_row(f"`{module}`", f"{min(times):.3f}")


if __name__ == "__main__":
    main()
