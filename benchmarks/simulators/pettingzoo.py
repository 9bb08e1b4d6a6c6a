"""PettingZoo: particles that act at once, and a board game in turns."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout
from tensorgrove._optional import require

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
    env = connect_four(tensorgrove.envs)
    data, raw = seeded_rollout(env, STEPS)[1], env._env
    players = raw.possible_agents
    moves = {player: data[player, "action"].flatten().tolist() for player in players}

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        raw.reset()
        for step in range(steps):
            raw.step(moves[raw.agent_selection][step])
            for player in players:
                raw.observe(player)
            if raw.last(observe=False)[2]:
                raw.reset()
                for player in players:
                    raw.observe(player)
        return time.perf_counter() - started

    report("PettingZoo connect_four", connect_four, raw_lap, steps=STEPS, agents=2)


if __name__ == "__main__":
    report_parallel()
    report_turns()
