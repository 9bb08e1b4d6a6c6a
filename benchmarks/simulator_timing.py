"""A simulator's rollouts beside TorchRL's, and beside a bare loop that records nothing."""

import contextlib
import importlib
import statistics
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
LEAST_ROUNDS = 7
LEAST_SECONDS = 5.0
# TorchRL is slow enough to be timed well in fewer.
PEER_ROUNDS = 3

Lap = Callable[[], float]
"""Plays, and returns the seconds that it took."""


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


def _lap(env: Any, steps: int, *, resets: bool) -> Lap:
    """Laps of `env`, which has then played one to warm up."""
    start = None if resets else env.reset()

    def lap() -> float:
        nonlocal start
        if start is None:
            return seeded_rollout(env, steps)[0]
        started = time.perf_counter()
        data = env.rollout(steps, auto_reset=False, tensordict=start, break_when_any_done=False)
        seconds = time.perf_counter() - started
        start = env.maybe_reset(env.step_mdp(data[..., -1].clone()))
        return seconds

    lap()
    return lap


def _take_turns(raw: Lap, ours: Lap, theirs: Lap | None) -> list[float]:
    """The seconds of a lap for each side.

    The machine's speed drifts, so a lap counts as a multiple of the raw one just before it.
    """
    pairs: list[tuple[float, float]] = []
    deadline = time.perf_counter() + LEAST_SECONDS
    while len(pairs) < LEAST_ROUNDS or time.perf_counter() < deadline:
        pairs.append((raw(), ours()))
    sides = [pairs, [(raw(), theirs()) for _ in range(PEER_ROUNDS)]] if theirs else [pairs]
    base = statistics.median(bare for bare, _ in pairs)
    return [base, *(base * statistics.median(lap / bare for bare, lap in side) for side in sides)]


@torch.no_grad()
def report(
    label: str,
    make: Callable[[Any], Any],
    raw_lap: Callable[[int], float],
    *,
    steps: int = 200,
    agents: int = 1,
    resets: bool = True,
) -> None:
    """Prints a row of `COLUMNS`.

    Args:
        make: builds the environment from `tensorgrove.envs` or `torchrl.envs`.
        raw_lap: the seconds that a reset and so many bare steps take. A simulator's cost depends
            on its state, so it had best seed with 0 and replay the actions of `seeded_rollout`.
        resets: false if starting anew is too slow. Each lap then goes on from the last.
    """
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:

        def lap_of(envs: Any) -> Lap:
            env = make(envs)
            stack.callback(env.close)
            return _lap(env, steps, resets=resets)

        ours, theirs = lap_of(tensorgrove.envs), None
        raw_lap(steps)
        try:
            theirs = lap_of(importlib.import_module("torchrl.envs"))
        except Exception as error:
            print(f"{label}: TorchRL failed with {error!r:.200}", file=sys.stderr)
        laps = _take_turns(lambda: raw_lap(steps), ours, theirs)

    raw, own, *peer = (lap / steps * 1e6 for lap in laps)
    allowed = max(SHARE_ALLOWED * raw, MICROSECONDS_AN_AGENT * agents)
    peer_cell = f"{peer[0]:.1f}" if peer else "-"
    print_row(label, f"{raw:.1f}", f"{own:.1f}", peer_cell, f"{own - raw:.1f}", f"{allowed:.1f}")
