"""A million steps leave memory and file descriptors as they were.

Each run has an interpreter of its own, whose heap has no old holes for a leak to hide in.
"""

import functools
import multiprocessing
import os
import re
import sys
from pathlib import Path

import pytest
import torch

from support.processes import python
from tensorgrove import data, nn
from tensorgrove.collectors import Collector
from tensorgrove.envs import (
    Compose,
    NativeEnv,
    ObservationNorm,
    ParallelEnv,
    RewardSum,
    StepCounter,
    TransformedEnv,
)

STEPS = 1_000_000
LAP = 100
# The smallest allocation, lost once for each step of a batch, would come to more.
SLACK_BYTES = 1_000_000


def native():
    return NativeEnv("CartPole-v1", num_envs=10, num_threads=2)


def transformed():
    norm = ObservationNorm(0.5, 2.0, in_keys=["observation"])
    return TransformedEnv(native(), Compose(StepCounter(), RewardSum(), norm))


ENVS = {
    "parallel": lambda: ParallelEnv(2, transformed, mp_start_method="fork"),
    "native": native,
    "training": transformed,
}


def lap(env):
    """Takes 3 * LAP steps, in each of the ways there are."""
    env.rollout(LAP, break_when_any_done=False)
    env.rollout(LAP, lambda td: env.rand_action(td), break_when_any_done=False)
    td = env.reset()
    for _ in range(LAP):
        _, td = env.step_and_maybe_reset(env.rand_action(td))


def usage(pid):
    (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024, len(os.listdir(f"/proc/{pid}/fd"))


def training(env):
    """A function that collects 3 * LAP steps into a buffer, and trains on samples of it."""
    network = torch.nn.Linear(4, 2)
    policy = nn.TensorDictSequential(
        nn.TensorDictModule(network, ["observation"], ["action_value"]), nn.QValueModule("one_hot")
    )
    optimizer = torch.optim.Adam(network.parameters())
    buffer = data.TensorDictPrioritizedReplayBuffer(
        alpha=0.6, beta=0.4, storage=data.LazyTensorStorage(1000), batch_size=32
    )
    collector = Collector(env, policy, frames_per_batch=10 * env.numel(), replay_buffer=buffer)

    @nn.capture
    def update(batch):
        error = (network(batch["observation"]) - batch["next", "reward"]).square()
        optimizer.zero_grad()
        error.mean().backward()
        optimizer.step()
        batch["td_error"] = error.detach().sum(-1)

    def lap():
        for _ in range(3 * LAP // 10):
            collector.next()
            update(batch := buffer.sample())
            buffer.update_tensordict_priority(batch)
        assert update.why_not_captured() is None

    return lap


def main(kind):
    env = ENVS[kind]()
    run = training(env) if kind == "training" else functools.partial(lap, env)
    for _ in range(10):
        run()
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    assert len(processes) == (3 if kind == "parallel" else 1)
    before = [usage(pid) for pid in processes]
    for _ in range(0, STEPS, 3 * LAP * env.batch_size.numel()):
        run()
    for pid, (memory, descriptors) in zip(processes, before, strict=True):
        assert usage(pid)[0] - memory < SLACK_BYTES, (memory, usage(pid))
        assert usage(pid)[1] == descriptors
    env.close()


@pytest.mark.one_route
@pytest.mark.measures_memory
@pytest.mark.parametrize("kind", ENVS)
def test_a_million_steps(kind):
    python(__file__, kind, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])})


if __name__ == "__main__":
    main(sys.argv[1])
