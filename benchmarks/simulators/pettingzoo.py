"""PettingZoo: particles that act at once, and a board game in turns."""

import random
import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout
from tensorgrove._base._optional import require

STEPS = 100


def build(kind: str, task: str) -> Any:
    """TorchRL cannot find the tasks of a recent PettingZoo, so both sides wrap them."""
    require("mpe2", feature="This benchmark")
    return require("pettingzoo", feature="This benchmark").make(kind, task)


def spread(envs: Any) -> Any:
    return envs.PettingZooWrapper(build("parallel", "mpe/simple_spread_v4"))


def connect_four(envs: Any) -> Any:
    return envs.PettingZooWrapper(build("aec", "classic/connect_four_v3"), use_mask=True)


def report_parallel() -> None:
    env = spread(tensorgrove.envs)
    rows = seeded_rollout(env, STEPS)[1]["agent", "action"].tolist()
    raw = env._env
    actions = [dict(zip(raw.possible_agents, row, strict=True)) for row in rows]

    def raw_lap(steps: int) -> float:
        raw.reset(seed=0)
        started = time.perf_counter()
        raw.reset()
        for action in actions[:steps]:
            raw.step(action)
            if not raw.agents:
                raw.reset()
        return time.perf_counter() - started

    report("PettingZoo simple_spread", spread, raw_lap, steps=STEPS, agents=3)


def report_turns() -> None:
    raw = build("aec", "classic/connect_four_v3")
    players = raw.possible_agents

    def raw_lap(steps: int) -> float:
        random.seed(0)
        started = time.perf_counter()
        raw.reset()
        seen = {player: raw.observe(player) for player in players}
        for _ in range(steps):
            (moves,) = seen[raw.agent_selection]["action_mask"].nonzero()
            raw.step(random.choice(moves.tolist()))
            seen = {player: raw.observe(player) for player in players}
            _, terminated, truncated = raw.rewards, raw.terminations, raw.truncations
            if any(terminated.values()) or any(truncated.values()):
                raw.reset()
                seen = {player: raw.observe(player) for player in players}
        return time.perf_counter() - started

    report("PettingZoo connect_four", connect_four, raw_lap, steps=3 * STEPS, agents=2)


if __name__ == "__main__":
    report_parallel()
    report_turns()
