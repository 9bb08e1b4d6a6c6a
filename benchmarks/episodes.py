"""Splitting a million steps into episodes beside TorchRL, and loading a dataset beside Minari."""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium
import minari
import tensordict
import torch
import torchrl
from torchrl.collectors.utils import split_trajectories

import tensorgrove
from tensorgrove import data, datasets
from timing import print_header, print_row

Call = Callable[[], object]


def steps(library: ModuleType, count: int, lengths: tuple[int, int], width: int) -> Any:
    """Transitions with `width` numbers in an observation, and a third of that in an action."""
    torch.manual_seed(0)
    ends = torch.randint(*lengths, (count // lengths[0],)).cumsum(0)
    done = torch.zeros(count, 1, dtype=torch.bool).index_fill_(0, ends[ends <= count] - 1, True)
    states = torch.randn(count + 1, width)
    outcome = {"observation": states[1:], "reward": torch.rand(count, 1), "done": done}
    entries = {"observation": states[:-1], "action": torch.rand(count, width // 3)}
    return library.TensorDict({**entries, "next": {**outcome, "terminated": done}}, [count])


def compare(name: str, theirs: Call, ours: Call, rounds: int) -> None:
    def seconds(call: Call) -> float:
        started = time.process_time()
        call()
        return time.process_time() - started

    laps = [(seconds(theirs), seconds(ours)) for _ in range(rounds)]
    slow, fast = map(min, zip(*laps, strict=True))
    print_row(name, f"{slow * 1e3:,.1f}", f"{fast * 1e3:,.1f}", f"{slow / fast:,.1f}")


def splitting() -> None:
    title = f"A million steps into episodes, milliseconds, beside TorchRL {torchrl.__version__}"
    print_header(title, "Work", "TorchRL", "tensorgrove", "Ratio")
    for name, lengths, as_nested in (
        ("Padded, 100 to 300 steps each", (100, 301), False),
        ("Padded, 500 to 1,000 steps each", (500, 1001), False),
        ("Jagged, 100 to 300 steps each", (100, 301), True),
    ):
        theirs, ours = (
            functools.partial(split, steps(library, 1_000_000, lengths, 17), as_nested=as_nested)
            for split, library in [
                (split_trajectories, tensordict),
                (data.split_trajectories, tensorgrove),
            ]
        )
        compare(name, theirs, ours, rounds=3)


def loading() -> None:
    title = f"Loading a Minari dataset, milliseconds, beside Minari {minari.__version__}"
    print_header(title, "Dataset", "Minari's iteration", "tensorgrove", "Ratio")
    observations, actions = (gymnasium.spaces.Box(-9, 9, (size,)) for size in (17, 5))
    for number, (data_format, length) in enumerate(
        [("hdf5", 100), ("hdf5", 1000), ("arrow", 1000)]
    ):
        name = f"timed-v{number}"
        datasets.to_minari(
            steps(tensorgrove, 200 * length, (length, length + 1), 17),
            name,
            observation_space=observations,
            action_space=actions,
            data_format=data_format,
        )
        compare(
            f"200 episodes of {length:,} steps, {data_format}",
            functools.partial(lambda name: list(minari.load_dataset(name)), name),
            functools.partial(lambda name: datasets.MinariDataset(name).read(), name),
            rounds=3,
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    splitting()
    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        loading()
