"""Trains a CartPole policy with PPO until its mean return is 475, and plots the learning curve.

The plot needs matplotlib, which is the extra `tensorgrove[plot]`.
"""

import argparse
import sys
import time

import torch
from matplotlib.figure import Figure
from torch import nn

from tensorgrove import TensorDict
from tensorgrove.envs import NativeEnv, RewardSum
from tensorgrove.nn import (
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    set_interaction_type,
)

GOAL = 475
ENVS, STEPS = 32, 500  # No episode is longer, so each environment finishes at least one.
MAX_ROUNDS, EPOCHS, BATCH = 100, 4, 1000
DISCOUNT, SMOOTHING, CLIP = 0.99, 0.95, 0.2


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def add_advantages(data: TensorDict, critic: TensorDictModule) -> None:
    """Generalised advantage estimation. An episode that was only cut short keeps its future."""
    outcome = critic(critic(data)["next"])
    future = outcome["value"] * ~outcome["terminated"]
    # Scaled so that values stay below one.
    advantage = (1 - DISCOUNT) * outcome["reward"] + DISCOUNT * future - data["value"]
    carried = DISCOUNT * SMOOTHING * ~outcome["done"]
    for step in reversed(range(STEPS - 1)):
        advantage[:, step] += carried[:, step] * advantage[:, step + 1]
    data["target"] = data["value"] + advantage
    data["advantage"] = ((advantage - advantage.mean()) / advantage.std()).squeeze(-1)


def train(seed: int) -> dict[int, float]:
    """The mean return of each round, by the number of steps taken so far."""
    torch.manual_seed(seed)
    env = NativeEnv("CartPole-v1", ENVS, categorical_action_encoding=True)
    env = env.append_transform(RewardSum())
    env.set_seed(seed)
    policy = ProbabilisticTensorDictSequential(
        TensorDictModule(mlp(2), ["observation"], ["logits"]),
        ProbabilisticTensorDictModule(
            ["logits"],
            ["action"],
            distribution_class=torch.distributions.Categorical,
            return_log_prob=True,
        ),
    )
    critic = TensorDictModule(mlp(1), ["observation"], ["value"])
    optimiser = torch.optim.Adam([*policy.parameters(), *critic.parameters()], lr=1e-3)

    curve = {}
    for rounds in range(1, MAX_ROUNDS + 1):
        with torch.no_grad(), set_interaction_type("random"):
            data = env.rollout(STEPS, policy, break_when_any_done=False)
            add_advantages(data, critic)
        steps = rounds * data.numel()
        curve[steps] = data["next", "episode_reward"][data["next", "done"]].mean().item()
        print(f"{steps:9,} steps: mean return {curve[steps]:5.1f}")
        if curve[steps] >= GOAL:
            break

        transitions = data.flatten()
        for _ in range(EPOCHS):
            for batch in transitions[torch.randperm(len(transitions))].split(BATCH):
                log_prob = policy.get_dist(batch).log_prob(batch["action"])
                ratio, advantage = (log_prob - batch["action_log_prob"]).exp(), batch["advantage"]
                gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
                error = critic(batch)["value"] - batch["target"]
                optimiser.zero_grad()
                (error.square().mean() - gain.mean()).backward()
                optimiser.step()
    return curve


def plot(curve: dict[int, float], path: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title="PPO on CartPole", xlabel="Steps", ylabel="Mean return")
    axes.plot(list(curve), list(curve.values()), marker="o")
    axes.axhline(GOAL, color="grey", linestyle="--")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="ppo.png", metavar="FILE", help="default: ppo.png")
    options = parser.parse_args()
    torch.set_num_threads(1)  # More would only slow networks this small.

    started = time.perf_counter()
    curve = train(options.seed)
    seconds = time.perf_counter() - started
    plot(curve, options.plot)
    if max(curve.values()) < GOAL:
        sys.exit(f"Not solved in {seconds:.1f} s. The curve is in {options.plot}")
    print(f"Solved in {seconds:.1f} s. The curve is in {options.plot}")
