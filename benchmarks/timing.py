"""Timing that holds up on a machine whose speed drifts."""

import time
from collections.abc import Callable, Sequence

Work = Callable[[int], object]
"""Does its job the given number of times."""


def _seconds(work: Work, count: int) -> float:
    started = time.perf_counter()
    work(count)
    return time.perf_counter() - started


def _count_lasting(work: Work, seconds: float) -> int:
    count = 1
    # The best of three, or one pause of the collector would end the search early.
    while min(_seconds(work, count) for _ in range(3)) < seconds:
        count *= 2
    return count


def best_microseconds(sides: Sequence[Work], *, rounds: int, seconds: float) -> list[float]:
    """The best time of one job for each side. The sides take turns, for `seconds` at least."""
    counts = [_count_lasting(work, seconds) for work in sides]
    laps = [
        [_seconds(work, n) / n for work, n in zip(sides, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [min(times) * 1e6 for times in zip(*laps, strict=True)]


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
