"""A simulator's rollouts beside TorchRL's, and beside a bare loop that records nothing."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import tensorgrove.envs
from timing import print_header, print_row

COLUMNS = ("Work", "Raw loop", "tensorgrove", "TorchRL", "Over raw", "Allowed")
# We may cost the larger of these over the raw loop.
SHARE_ALLOWED = 0.1
MICROSECONDS_AN_AGENT = 5.0
# TorchRL is slow enough to be timed well in fewer rounds.
PEER_EVERY = 5
LEAST_ROUNDS = 3


def print_title() -> None:
    print_header("Simulators, microseconds a step", *COLUMNS)


def seeded_rollout(env: Any, steps: int) -> tuple[float, Any]:
    """The seconds and the data of a random rollout, which is the same one every time."""
    with contextlib.suppress(NotImplementedError):
        env.set_seed(0)
    torch.manual_seed(0)
    started = time.perf_counter()
    data = env.rollout(steps, break_when_any_done=False)
    return time.perf_counter() - started, data


def _peer(label: str, make: Callable[[Any], Any], steps: int) -> Any:
    """TorchRL's environment, warmed up, or None if it does not work."""
    try:
        env = make(importlib.import_module("torchrl.envs"))
        seeded_rollout(env, steps)
    except Exception as error:
        print(f"{label}: TorchRL failed with {error!r:.200}", file=sys.stderr)
        return None
    return env


@torch.no_grad()
def report(
    label: str,
    make: Callable[[Any], Any],
    raw_lap: Callable[[int], float],
    *,
    steps: int = 200,
    agents: int = 1,
    seconds: float = 10.0,
) -> None:
    """Prints a row of `COLUMNS`. The sides take turns, and each keeps its best lap.

    Args:
        make: builds the environment from `tensorgrove.envs` or `torchrl.envs`.
        raw_lap: the seconds that a reset and so many bare steps take. A simulator's cost depends
            on its state, so it had best seed with 0 and replay the actions of `seeded_rollout`.
        seconds: about how long to go on, after a lap of each side to warm up.
    """
    torch.set_num_threads(1)
    ours = make(tensorgrove.envs)
    seeded_rollout(ours, steps)
    raw_lap(steps)
    theirs = _peer(label, make, steps)

    laps: tuple[list[float], ...] = ([], [], [])
    deadline = time.perf_counter() + seconds
    while len(laps[0]) < LEAST_ROUNDS or time.perf_counter() < deadline:
        if theirs is not None and len(laps[0]) % PEER_EVERY == 0:
            laps[2].append(seeded_rollout(theirs, steps)[0])
        laps[0].append(raw_lap(steps))
        laps[1].append(seeded_rollout(ours, steps)[0])
    ours.close()
    if theirs is not None:
        theirs.close()

    raw, own, *peer = (min(times) / steps * 1e6 for times in laps if times)
    allowed = max(SHARE_ALLOWED * raw, MICROSECONDS_AN_AGENT * agents)
    peer_cell = f"{peer[0]:.1f}" if peer else "-"
    print_row(label, f"{raw:.1f}", f"{own:.1f}", peer_cell, f"{own - raw:.1f}", f"{allowed:.1f}")
