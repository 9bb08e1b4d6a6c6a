"""OpenSpiel's connect_four. The raw loop asks for the same observations, moves and rewards."""

import time
from typing import Any

import tensorgrove.envs
from simulator_timing import report, seeded_rollout

STEPS = 500


def make(envs: Any) -> Any:
    return envs.OpenSpielEnv("connect_four")


def main() -> None:
    env = make(tensorgrove.envs)
    moves = seeded_rollout(env, STEPS)[1]["agents", "action"].argmax(-1).tolist()
    game = env.get_game()

    def raw_lap(steps: int) -> float:
        started = time.perf_counter()
        state = game.new_initial_state()
        for move in moves[:steps]:
            state.legal_actions()
            state.apply_action(move[state.current_player()])
            state.observation_tensor(0), state.observation_tensor(1), state.rewards()
            if state.is_terminal():
                state = game.new_initial_state()
                state.observation_tensor(0), state.observation_tensor(1)
        return time.perf_counter() - started

    report("OpenSpiel connect_four", make, raw_lap, steps=STEPS, agents=2)


if __name__ == "__main__":
    main()
