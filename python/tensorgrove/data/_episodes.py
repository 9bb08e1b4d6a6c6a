"""Episodes: finding them in a batch of steps, their layouts, and their files."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

import torch
from torch import Tensor

import tensorgrove
from tensorgrove import _C, NestedKey, TensorDict, TensorDictBase, unravel_key_to_tuple
from tensorgrove._typing import FilePath

_VERSION = 1
Positions = slice | Sequence[int] | Tensor


def positions_among(count: int, index: Positions) -> Tensor:
    """The positions that a slice, a mask or a list of them takes among `count` episodes."""
    if isinstance(index, slice):
        taken = range(count)[index]
        return torch.arange(len(taken), device="cpu") * taken.step + taken.start
    picks = torch.as_tensor(index, device="cpu")
    if picks.ndim != 1 or (picks.numel() and (picks.is_floating_point() or picks.is_complex())):
        raise IndexError(
            "episodes are indexed by an integer, a slice, a mask or a list of integers"
        )
    return torch.arange(count, device="cpu")[picks if picks.dtype == torch.bool else picks.long()]


def is_one_position(index: Any) -> bool:
    return hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0


class Episodes:
    """Episodes of any lengths, as their steps end to end and the offset at which each one starts.

    An integer index gives a view of one episode's steps. A slice, a mask or a list of positions
    gives those episodes. `split_episodes` finds the episodes in a rollout.

    Args:
        steps: a container with one batch dimension, which is shared.
        offsets: integers that rise from 0 to `len(steps)`, one more than there are episodes.
    """

    def __init__(self, steps: TensorDictBase, offsets: Tensor | Sequence[int]) -> None:
        self._core = _C.Episodes(steps, torch.as_tensor(offsets, device="cpu"))
        self._origin: tuple[TensorDict, Tensor | None] | None = None

    @classmethod
    def _of(cls, core: _C.Episodes, origin: Any = None) -> Episodes:
        episodes = object.__new__(cls)
        episodes._core, episodes._origin = core, origin
        return episodes

    @classmethod
    def from_padded(cls, padded: TensorDictBase, mask_key: NestedKey = "mask") -> Episodes:
        """The inverse of `padded`: the steps where the mask is true, without the mask."""
        return cls._of(_C.Episodes.from_padded(padded, mask_key))

    @classmethod
    def from_jagged(cls, jagged: TensorDictBase) -> Episodes:
        """The inverse of `jagged`. It takes nested tensors of either layout."""
        return cls._of(_C.Episodes.from_jagged(jagged))

    @property
    def steps(self) -> TensorDict:
        """The steps of all episodes, end to end. A replay buffer takes them as they are."""
        return self._core.steps()

    @property
    def offsets(self) -> Tensor:
        """Where each episode starts in `steps`, and then where the last one ends."""
        return self._core.offsets()

    @property
    def lengths(self) -> Tensor:
        """The number of steps in each episode."""
        return self._core.lengths()

    def __len__(self) -> int:
        return self._core.size()

    @overload
    def __getitem__(self, index: Positions) -> Episodes: ...
    @overload
    def __getitem__(self, index: int) -> TensorDict: ...
    def __getitem__(self, index: Any) -> TensorDict | Episodes:
        if is_one_position(index):
            return self._core.at(operator.index(index))
        return self._of(self._core.take(positions_among(len(self), index)))

    def __iter__(self) -> Iterator[TensorDict]:
        return map(self._core.at, range(len(self)))

    def __repr__(self) -> str:
        return f"Episodes({len(self):,} episodes, steps={self.steps!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.steps, self.offsets), {"_origin": self._origin}

    def padded(self, value: float = 0, mask_key: NestedKey = "mask") -> TensorDict:
        """A copy of batch size [episodes, longest], with a mask that is true at the real steps.

        Numbers are padded with `value`, flags with False, and non-tensor data with None.
        """
        return self._core.padded(value, mask_key)

    def jagged(self) -> TensorDict:
        """A row for each episode, with jagged views of the steps. Non-tensor data is padded."""
        return self._core.jagged()

    def merge(self, data: TensorDictBase, mask_key: NestedKey = "mask") -> TensorDict:
        """Puts `data` in the batch size and the order that the steps had before they were split.

        `data` has any entries, laid out as `steps`, as `padded()` or as `jagged()`.
        """
        if any(leaf.is_nested for leaf in data._tensors()):
            data = Episodes.from_jagged(data).steps
        elif data.ndim == 2:
            lengths = self.lengths
            if data.shape[0] != len(self) or bool((lengths > data.shape[1]).any()):
                raise ValueError(
                    f"merge: the batch size {list(data.shape)} does not hold these {len(self)} "
                    "episodes"
                )
            mask = torch.arange(data.shape[1], device="cpu") < lengths[:, None]
            data = data.exclude(*[mask_key] * (mask_key not in self.steps.keys(True)))[mask]
        return _C.merge_episodes(data, *(self._origin or (self.steps, None)))

    def table(self) -> TensorDict:
        """A row for each episode, with its "length", its "return" and its "ending".

        The ending is "terminated", "truncated" or "unfinished", which the flags "done" and
        "terminated" say too. Each group of agents that has a reward gets a return of its own.
        """
        return self._core.table()

    def save(self, path: FilePath, *, compression: str | None = None) -> None:
        """Saves the steps and the offsets as a folder, or as a .tdz archive, all or nothing."""
        entries = {"episodes_version": _VERSION, "offsets": self.offsets, "steps": self.steps}
        TensorDict(entries).save(path, copy_existing=True, compression=compression)

    @classmethod
    def load(
        cls, path: FilePath, *, mode: str | None = None, allow_pickle: bool | None = None
    ) -> Episodes:
        """Maps what `save` wrote, and reads no step. The options are as for `tensorgrove.load`."""
        saved = tensorgrove.load(path, mode=mode, allow_pickle=allow_pickle)
        if not {"episodes_version", "offsets", "steps"} <= set(saved.keys()):
            raise ValueError(f"{path} holds no saved episodes. Use load, and then split_episodes.")
        if (version := int(saved["episodes_version"])) != _VERSION:
            raise ValueError(f"{path} has version {version}, and this release reads {_VERSION}")
        try:
            return cls(saved["steps"], saved["offsets"])
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


def episode_ids(
    steps: TensorDictBase, *, done_key: NestedKey | None = None, id_key: NestedKey | None = None
) -> Tensor:
    """For each step, its position in `split_episodes(steps)`, in the shape of the batch."""
    return _C.episode_ids(steps, done_key, id_key).to(steps.device or "cpu")


def split_episodes(
    steps: TensorDictBase, *, done_key: NestedKey | None = None, id_key: NestedKey | None = None
) -> Episodes:
    """The episodes of a rollout, a collector's batch or a dataset, row by row.

    Time is the dimension named "time", or else the last. A step starts an episode if the one
    before it is done, if its id is another, or if it has "is_init". An episode that is not done
    goes on at the next step of its row that has its id.

    Args:
        done_key: by default ("next", "done").
        id_key: by default ("collector", "traj_ids") or "episode", if the steps have one.
    """
    core, *origin = _C.split_episodes(steps, done_key, id_key)
    return Episodes._of(core, tuple(origin))


def split_trajectories(
    rollout_tensordict: TensorDictBase,
    *,
    prefix: NestedKey | None = None,
    trajectory_key: NestedKey | None = None,
    done_key: NestedKey | None = None,
    as_nested: bool = False,
) -> TensorDict:
    """`split_episodes(...).padded()`, with the arguments and the keys of TorchRL's function.

    Args:
        prefix: the group of "traj_ids" and "mask". By default "collector", if there is one.
        trajectory_key: the ids, beside which the mask goes. If they are missing, they are added.
        done_key: the flag under "next". By default "done".
        as_nested: give `jagged()` instead.
    """
    steps = rollout_tensordict
    if trajectory_key is None:
        group = prefix or ("collector" if "collector" in steps else None)
        trajectory_key = (*unravel_key_to_tuple(group), "traj_ids") if group else "traj_ids"
    done = ("next", *unravel_key_to_tuple(done_key)) if done_key else None
    if trajectory_key not in steps.keys(True):
        steps = steps.copy().set(trajectory_key, episode_ids(steps, done_key=done))
    episodes = split_episodes(steps, done_key=done, id_key=trajectory_key)
    if as_nested:
        return episodes.jagged()
    return episodes.padded(mask_key=(*unravel_key_to_tuple(trajectory_key)[:-1], "mask"))
