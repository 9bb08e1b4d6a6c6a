"""Replay buffers of a million HalfCheetah steps, beside TorchRL's and the bare operations."""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensordict
import torch
import torchrl
import torchrl.data

import tensorgrove
import tensorgrove.data
from timing import best_microseconds, print_header, print_row

ROWS, BATCH = 1_000_000, 256
Job = Callable[[], object]

SAMPLERS: dict[str, Callable[[ModuleType], Any]] = {
    "uniform": lambda data: data.RandomSampler(),
    "without replacement": lambda data: data.SamplerWithoutReplacement(),
    "prioritised": lambda data: data.PrioritizedSampler(ROWS, 0.7, 0.5),
    "slices of 32": lambda data: data.SliceSampler(slice_len=32),
    "prioritised slices": lambda data: data.PrioritizedSliceSampler(ROWS, 0.7, 0.5, slice_len=32),
}


def steps(containers: ModuleType, count: int) -> Any:
    """In episodes of 1,000."""

    def outcome() -> dict[str, torch.Tensor]:
        flags = ("done", "terminated", "truncated")
        return {key: torch.zeros(count, 1, dtype=torch.bool) for key in flags} | {
            "observation": torch.ones(count, 17)
        }

    entries = {
        **outcome(),
        "action": torch.ones(count, 6),
        "collector": {"traj_ids": torch.arange(count) // 1000},
        "next": {**outcome(), "reward": torch.ones(count, 1)},
    }
    made = containers.TensorDict(entries, [count])
    made["next", "done"][999::1000] = True
    return made


def indices() -> Callable[[], torch.Tensor]:
    """Enough batches that their rows do not stay in the processor's caches."""
    return functools.partial(next, itertools.cycle(torch.randint(ROWS, (4000, BATCH)).unbind()))


def jobs(containers: ModuleType, data: ModuleType, sampler: str) -> dict[str, Job]:
    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(ROWS), sampler=SAMPLERS[sampler](data), batch_size=BATCH
    )
    buffer.extend(steps(containers, ROWS))
    found: dict[str, Job] = {f"Sample, {sampler}": buffer.sample}
    if sampler == "uniform":
        ten = steps(containers, 10)
        found["Add a step"] = functools.partial(buffer.add, ten[0].clone())
        found["Extend by 10 steps"] = functools.partial(buffer.extend, ten)
    if sampler == "prioritised":
        index, priorities = indices(), torch.rand(BATCH) + 0.1
        found["Update priorities"] = lambda: buffer.update_priority(index(), priorities)
    if sampler == "slices of 32":
        batch = steps(containers, 100)
        found["Extend by 100, then sample slices"] = lambda: (buffer.extend(batch), buffer.sample())
    return found


def bare_jobs() -> dict[str, tuple[str, Job]]:
    """For some of the work, the container operation that it cannot do without."""
    # A clone lies on huge pages, as a storage does.
    td, index, cursor = steps(tensorgrove, ROWS).clone(), indices(), itertools.cycle(range(ROWS))
    row = td[0].clone()

    def write() -> None:
        td[next(cursor)] = row

    gather = ("`td[index]`", lambda: td[index()])
    return {
        "Sample, uniform": gather,
        "Sample, without replacement": gather,
        "Sample, prioritised": gather,
        "Add a step": ("`td[i] = row`", write),
    }


def repeated(job: Job) -> Callable[[int], None]:
    def work(count: int) -> None:
        for _ in range(count):
            job()

    return work


def main() -> None:
    torch.set_num_threads(1)
    title = f"{BATCH} of {ROWS:,} rows, microseconds a call, beside TorchRL {torchrl.__version__}"
    print_header(title, "Work", "TorchRL", "tensorgrove", "Speed-up", "Times the bare operation")
    bare = bare_jobs()
    for sampler in SAMPLERS:
        theirs = jobs(tensordict, torchrl.data, sampler)
        for name, ours in jobs(tensorgrove, tensorgrove.data, sampler).items():
            sides = [theirs[name], ours, *bare.get(name, ())[1:]]
            times = best_microseconds([repeated(each) for each in sides], rounds=9, seconds=0.01)
            against = f"{times[1] / times[2]:.2f} of {bare[name][0]}" if name in bare else ""
            print_row(
                name, f"{times[0]:.1f}", f"{times[1]:.2f}", f"{times[0] / times[1]:.1f}", against
            )


if __name__ == "__main__":
    main()
