"""Collects trajectories on Ray's actors, with a policy that learns, into a single dataset.

To use a cluster of several machines, call `ray.init(address=...)` first.
"""

import tempfile
from pathlib import Path

import ray
import torch

import tensorgrove
from tensorgrove.envs import NativeEnv, ParallelEnv
from tensorgrove.nn import TensorDictModule

ROUNDS, STEPS = 3, 150
torch.manual_seed(0)

policy = TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])
optimiser = torch.optim.SGD(policy.parameters(), lr=0.01)
env = ParallelEnv(4, lambda: NativeEnv("Pendulum-v1"), backend="ray", envs_per_worker=2)
try:
    env.set_seed(0)
    start = env.reset()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "pendulum"
        for number in range(ROUNDS):
            # The actors get the weights as they are now, and go on where they stopped.
            data = env.rollout_in_workers(STEPS, policy, auto_reset=False, tensordict=start)
            start = env.step_mdp(data[:, -1])
            if number == 0:
                data.save(folder)
            else:
                tensorgrove.append_memmap(folder, data)

            # A stand-in for learning: imitate a brake on the angular velocity.
            optimiser.zero_grad()
            seen = data["observation"]
            torch.nn.functional.mse_loss(policy.module(seen), -seen[..., 2:]).backward()
            optimiser.step()

        dataset = tensorgrove.load(folder, mode="r")
        print("trajectories:", list(dataset.batch_size))
        print("episodes ended:", int(dataset["next", "done"].sum()))
finally:
    env.close()
    ray.shutdown()
