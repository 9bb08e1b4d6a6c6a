"""Rollouts beside TorchRL and beside a bare Gymnasium loop that records nothing."""

import itertools
from typing import Any

import gymnasium
import tensordict.nn
import torch
import torchrl.envs

import tensorgrove.envs
import tensorgrove.nn
from timing import Work, best_microseconds, print_header, print_row

RANDOM = ("CartPole-v1", "MountainCarContinuous-v0", "FrozenLake-v1", "HalfCheetah-v4")


def raw_loop(name: str) -> Work:
    env: Any = gymnasium.make(name, disable_env_checker=True)
    drawn = [env.action_space.sample() for _ in range(4096)]
    # Python integers are what a Discrete space checks fastest.
    actions = itertools.cycle([action if action.shape else int(action) for action in drawn])

    def run(steps: int) -> None:
        env.reset()
        for action in itertools.islice(actions, steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run


def rollout(envs: Any, name: str, policy: Any = None) -> Work:
    env = envs.GymEnv(name)
    return lambda steps: env.rollout(steps, policy, break_when_any_done=False)


def report(label: str, raw: Work, theirs: Work, ours: Work) -> None:
    floor, peer, own = best_microseconds([raw, theirs, ours], rounds=25, seconds=0.03)
    times = (f"{value:.1f}" for value in (floor, peer, own, own - floor))
    print_row(label, *times, f"{own / floor:.2f}", f"{peer / own:.1f}")


def report_policy() -> None:
    name, nn = "Pendulum-v1", torch.nn
    network = nn.Sequential(nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 1))
    observation, simulate = torch.zeros(3), raw_loop(name)

    def raw(steps: int) -> None:
        simulate(steps)
        for _ in range(steps):
            network(observation)

    theirs, ours = (
        rollout(envs, name, modules.TensorDictModule(network, ["observation"], ["action"]))
        for envs, modules in ((torchrl.envs, tensordict.nn), (tensorgrove.envs, tensorgrove.nn))
    )
    report(f"{name}, MLP policy", raw, theirs, ours)


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    title = f"Rollouts, microseconds a step, beside TorchRL {torchrl.__version__}"
    columns = ("Raw loop", "TorchRL", "tensorgrove", "Over raw", "Times raw", "Speed-up")
    print_header(title, "Work", *columns)
    for name in RANDOM:
        report(name, raw_loop(name), rollout(torchrl.envs, name), rollout(tensorgrove.envs, name))
    report_policy()


if __name__ == "__main__":
    main()
