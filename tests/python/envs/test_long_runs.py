"""A million steps leave memory and file descriptors as they were.

Each run has an interpreter of its own, whose heap has no old holes for a leak to hide in.
"""

import multiprocessing
import os
import re
import sys
from pathlib import Path

import pytest

from support.processes import python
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


ENVS = {"parallel": lambda: ParallelEnv(2, transformed, mp_start_method="fork"), "native": native}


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


def main(kind):
    env = ENVS[kind]()
    for _ in range(10):
        lap(env)
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    assert len(processes) == (3 if kind == "parallel" else 1)
    before = [usage(pid) for pid in processes]
    for _ in range(0, STEPS, 3 * LAP * env.batch_size.numel()):
        lap(env)
    for pid, (memory, descriptors) in zip(processes, before, strict=True):
        assert usage(pid)[0] - memory < SLACK_BYTES, (memory, usage(pid))
        assert usage(pid)[1] == descriptors
    env.close()


@pytest.mark.one_route
@pytest.mark.parametrize("kind", ENVS)
def test_a_million_steps(kind):
    python(__file__, kind, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])})


if __name__ == "__main__":
    main(sys.argv[1])
