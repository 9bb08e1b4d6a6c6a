"""robomimic's HDF5 files, which have a group for each demonstration."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from tensorgrove._typing import FilePath
from tensorgrove.datasets import _arrays
from tensorgrove.datasets._dataset import EpisodeDataset, Recorded, Unobserved

_KEYS = {
    "obs": ("observation",),
    "next_obs": ("next", "observation"),
    "actions": ("action",),
    "rewards": ("next", "reward"),
    "dones": ("next", "recorded_done"),
}


def _number_of(name: str) -> int:
    if not (found := re.fullmatch(r"demo_(\d+)", name)):
        raise ValueError(f'"data/{name}" is not named as a demonstration is, such as "demo_0"')
    return int(found[1])


class RobomimicDataset(EpisodeDataset):
    """An HDF5 file in the layout of robomimic, with the demonstrations in numerical order.

    "obs" goes under "observation". robomimic can set "dones" on every step at which the task is
    solved, so they are kept as ("next", "recorded_done"), and only the last is a termination.

    Args:
        split: the name of a list under "mask", such as "train". By default, all demonstrations.
        observations: the names under "obs" to read. By default, all.
        unobserved: for a file with no "next_obs". "repeat" keeps the last step of a truncated
            episode, and "drop" leaves it out.

    Attributes:
        splits: the names that `split` can take.
    """

    _ignores_early_flags = True

    def __init__(
        self,
        path: FilePath,
        *,
        split: str | None = None,
        observations: Sequence[str] | None = None,
        unobserved: Unobserved = "repeat",
    ) -> None:
        super().__init__(path, unobserved)
        self._observations = [observations] if isinstance(observations, str) else observations
        with self._naming(), _arrays.open_hdf5(self.path) as file:
            if "data" not in file:
                raise KeyError("data")
            self.splits: list[str] = list(file.get("mask", ()))
            if split is not None and split not in self.splits:
                raise ValueError(f"it has no split {split!r}, only {self.splits}")
            names = file["data"] if split is None else file["mask"][split].asstr()[()]
            self._demos = sorted((_number_of(name), name) for name in names)
            self.metadata.update(file["data"].attrs)
            if "env_args" in self.metadata:
                self.metadata["env_args"] = json.loads(self.metadata["env_args"])

    def __len__(self) -> int:
        return len(self._demos)

    def _read_demo(self, demo: Any) -> _arrays.Arrays:
        arrays: _arrays.Arrays = {}
        if "actions" not in demo:
            raise KeyError(f"{demo.name}/actions")
        for name in demo:
            key = _KEYS.get(name, (name,))
            if key[-1] == "observation" and self._observations is not None:
                group = demo[name]
                tree = {each: _arrays.read_member(group, each) for each in self._observations}
            else:
                tree = _arrays.read_member(demo, name)
            arrays.update(_arrays.leaves(tree, key))
        return arrays

    def _recorded(self, positions: list[int]) -> Recorded:
        ids = [self._demos[at][0] for at in positions]
        with _arrays.open_hdf5(self.path) as file:
            demos = [self._read_demo(file["data"][self._demos[at][1]]) for at in positions]
        lengths = [len(demo["action",]) for demo in demos]
        steps = _arrays.joined(demos, ids, lengths)
        if (reward := steps.get(("next", "reward"), None)) is not None:
            steps["next", "reward"] = _arrays.as_column(reward)
        if (done := steps.get(("next", "recorded_done"), None)) is not None:
            done = _arrays.as_column(done.bool())
            steps["next", "recorded_done"] = steps["next", "terminated"] = done
        lacks_next = "observation" in steps and ("next", "observation") not in steps
        return Recorded(steps, steps.separates("observation") if lacks_next else None, lengths, ids)
