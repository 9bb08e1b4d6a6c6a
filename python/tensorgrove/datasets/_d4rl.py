"""D4RL's HDF5 files, which have the steps of all episodes end to end."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tensorgrove._typing import FilePath
from tensorgrove.datasets import _arrays
from tensorgrove.datasets._dataset import EpisodeDataset, Recorded, Unobserved

_KEYS = {
    "observations": ("observation",),
    "next_observations": ("next", "observation"),
    "actions": ("action",),
    "rewards": ("next", "reward"),
    "terminals": ("next", "terminated"),
    "timeouts": ("next", "truncated"),
    "infos": ("info",),
}


def _key_of(name: str) -> _arrays.KeyPath:
    first, *rest = name.split("/")
    return (*_KEYS.get(first, (first,)), *rest)


class D4RLDataset(EpisodeDataset):
    """An HDF5 file in the layout of D4RL. Opening it reads only its flags and its metadata.

    "terminals" are terminations and "timeouts" truncations. "infos" go under "info", and arrays
    that do not have a row for each step go to `metadata`.

    Args:
        max_episode_steps: the environment's time limit. A file with no "timeouts" needs it.
        unobserved: for a file with no "next_observations". "drop" leaves out the last step of a
            truncated episode, as `d4rl.qlearning_dataset` does. "repeat" keeps it.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        max_episode_steps: int | None = None,
        unobserved: Unobserved = "drop",
    ) -> None:
        super().__init__(path, unobserved)
        if max_episode_steps is not None and max_episode_steps < 1:
            raise ValueError(f"max_episode_steps must be at least 1, got {max_episode_steps}")
        with self._naming(), _arrays.open_hdf5(self.path) as file:
            for name in ("observations", "actions", "rewards", "terminals"):
                if name not in file:
                    raise KeyError(name)
            self._names: list[str] = []
            self.metadata.update(file.attrs)
            count = len(file["rewards"])
            file.visititems(lambda name, node: self._add(name, node, count))
            if "timeouts" not in file and max_episode_steps is None:
                raise ValueError(
                    'it has no "timeouts", so nothing shows where its episodes were cut. Pass '
                    "max_episode_steps= for the time limit of its environment."
                )
            ends = np.zeros(count, bool)
            for name in {"terminals", "timeouts"} & set(file):
                ends |= file[name][()].reshape(count).astype(bool)
            ends[-1:] = True
            offsets = np.concatenate([[0], np.flatnonzero(ends) + 1])
            if "timeouts" not in file and count:
                spans = itertools.pairwise(offsets)
                starts = [np.arange(*span, max_episode_steps) for span in spans]
                offsets = np.concatenate([*starts, [count]])
            self._offsets = offsets

    def _add(self, name: str, node: Any, count: int) -> None:
        if not hasattr(node, "shape"):
            return
        first = name.split("/")[0]
        if first != "metadata" and (node.shape or ())[:1] == (count,):
            self._names.append(name)
        elif first in _KEYS and first != "infos":
            raise ValueError(f'"{name}" has the shape {node.shape}, but there are {count} rewards')
        else:
            self.metadata[name.removeprefix("metadata/")] = node[()]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _recorded(self, positions: list[int]) -> Recorded:
        starts, stops = self._offsets[positions], self._offsets[1:][positions]
        # Episodes that follow one another are read at once.
        gaps = np.flatnonzero(starts[1:] != stops[:-1])
        runs = list(map(slice, starts[[0, *gaps + 1]], stops[[*gaps, -1]]))
        with _arrays.open_hdf5(self.path) as file:
            arrays = {_key_of(name): file[name] for name in self._names}
            parts = [{key: array[run] for key, array in arrays.items()} for run in runs]
        steps = _arrays.joined(
            parts, positions[: len(runs)], [run.stop - run.start for run in runs]
        )
        steps["next", "reward"] = _arrays.as_column(steps["next", "reward"])
        states = None if "observation" in steps["next"] else steps.separates("observation")
        return Recorded(steps, states, (stops - starts).tolist(), positions)
