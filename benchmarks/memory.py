"""How far a long rollout raises the peak memory of its process, beside the size of its result."""

import importlib
import multiprocessing
import re
from pathlib import Path

from timing import print_header, print_row

STEPS = 200_000
PEER_STEPS = 20_000


def status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def reset_peak() -> int:
    """Lowers the peak to the bytes that are resident now, and returns those."""
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("VmRSS")


def measure(library: str, name: str, steps: int, stops_early: bool) -> tuple[int, int]:
    limit = {"max_episode_steps": steps} if stops_early else {}
    env = importlib.import_module(f"{library}.envs").GymEnv(name, **limit)
    env.rollout(100, break_when_any_done=False)
    baseline = reset_peak()
    data = env.rollout(10**9 if stops_early else steps, break_when_any_done=stops_early)
    return status_bytes("VmHWM") - baseline, sum(leaf.nbytes for leaf in data.values(True, True))


def main() -> None:
    print_header(
        "Peak memory over the baseline", "Library", "Rollout", "Result, MB", "Peak, MB", "Ratio"
    )
    for library, name, steps, stops_early in (
        ("tensorgrove", "CartPole-v1", STEPS, False),
        ("tensorgrove", "Pendulum-v1", STEPS, True),
        ("torchrl", "CartPole-v1", PEER_STEPS, False),
    ):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peak, size = pool.apply(measure, (library, name, steps, stops_early))
        label = (
            f"{name}, {steps:,} steps, length {'unknown' if stops_early else 'known'} in advance"
        )
        print_row(library, label, f"{size / 1e6:.1f}", f"{peak / 1e6:.1f}", f"{peak / size:.2f}")


if __name__ == "__main__":
    main()
