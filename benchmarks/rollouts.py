"""Rollouts beside TorchRL and beside a bare Gymnasium loop that records nothing.

A simulator's cost depends on its state, so every side plays the same seeded trajectory.
"""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import tensordict.nn
import torch
import torchrl.envs

import tensorgrove.envs
import tensorgrove.nn
from timing import print_header, print_row

RANDOM = ("CartPole-v1", "MountainCarContinuous-v0", "FrozenLake-v1", "HalfCheetah-v4")
STEPS = 500
ROUNDS = 100
# TorchRL is slow enough to be timed well in fewer rounds.
PEER_EVERY = 10

Lap = Callable[[], float]
"""Seeds its environment, and returns the seconds that STEPS steps then take."""


def rollout(env: Any, policy: Any, callback: Any = None) -> tuple[float, Any]:
    env.set_seed(0)
    torch.manual_seed(0)
    started = time.perf_counter()
    data = env.rollout(STEPS, policy, callback, break_when_any_done=False)
    return time.perf_counter() - started, data


def raw_loop(name: str, data: Any, network: torch.nn.Module | None) -> Lap:
    """Replays the actions in `data`. A `network` is called on ready tensors, for nothing."""
    env: Any = gymnasium.make(name, disable_env_checker=True)
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    # Python integers are what a Discrete space checks fastest.
    actions = data["action"].argmax(-1).tolist() if is_discrete else list(data["action"].numpy())
    steps = list(zip(data["observation"].clone(), actions, strict=True))

    def lap() -> float:
        env.reset(seed=0)
        started = time.perf_counter()
        env.reset()
        for observation, action in steps:
            if network is not None:
                network(observation)
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return time.perf_counter() - started

    return lap


def report(
    label: str, name: str, network: torch.nn.Module | None = None, callback: Any = None
) -> None:
    ours, theirs = (
        (envs.GymEnv(name), network and nn.TensorDictModule(network, ["observation"], ["action"]))
        for envs, nn in ((tensorgrove.envs, tensorgrove.nn), (torchrl.envs, tensordict.nn))
    )
    raw = raw_loop(name, rollout(*ours)[1], network)
    laps: tuple[list[float], ...] = ([], [], [])
    for turn in range(ROUNDS):
        laps[0].append(raw())
        laps[1].append(rollout(*ours, callback)[0])
        if turn % PEER_EVERY == 0:
            laps[2].append(rollout(*theirs, callback)[0])
    floor, own, peer = (min(seconds) / STEPS * 1e6 for seconds in laps)
    times = (f"{value:.1f}" for value in (floor, peer, own, own - floor))
    print_row(label, *times, f"{own / floor:.2f}", f"{peer / own:.1f}")


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    title = f"Rollouts, microseconds a step, beside TorchRL {torchrl.__version__}"
    columns = ("Raw loop", "TorchRL", "tensorgrove", "Over raw", "Times raw", "Speed-up")
    print_header(title, "Work", *columns)
    for name in RANDOM:
        report(name, name)
    nn = torch.nn
    network = nn.Sequential(nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 1))
    report("Pendulum-v1, MLP policy", "Pendulum-v1", network)
    report("CartPole-v1, empty callback", "CartPole-v1", callback=lambda *_: None)


if __name__ == "__main__":
    main()
