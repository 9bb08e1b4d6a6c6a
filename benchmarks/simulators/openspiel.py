"""OpenSpiel's connect_four. The raw loop draws legal moves, and reads both players' boards."""

import random
import time
from typing import Any

from simulator_timing import report
from tensorgrove._base._optional import require

STEPS = 500


def make(envs: Any) -> Any:
    return envs.OpenSpielEnv("connect_four")


def main() -> None:
    game = require("pyspiel", feature="This benchmark").load_game("connect_four")

    def raw_lap(steps: int) -> float:
        random.seed(0)
        started = time.perf_counter()
        state = game.new_initial_state()
        for _ in range(steps):
            state.apply_action(random.choice(state.legal_actions()))
            state.observation_tensor(0), state.observation_tensor(1), state.rewards()
            if state.is_terminal():
                state = game.new_initial_state()
                state.observation_tensor(0), state.observation_tensor(1)
        return time.perf_counter() - started

    report("OpenSpiel connect_four", make, raw_lap, steps=STEPS, agents=2)


if __name__ == "__main__":
    main()
