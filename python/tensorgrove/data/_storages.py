"""Where a replay buffer keeps its rows."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tensorgrove import _C, NestedKey
from tensorgrove._typing import DeviceLike
from tensorgrove.data._pytrees import as_rows


@dataclasses.dataclass(frozen=True)
class StackedFrames:
    """Tells a storage that an entry is a stack of frames, so that it keeps each frame once.

    Args:
        key: the entry. The same key under "next" is a stack too.
        N: the number of frames in a stack.
        dim: the dimension along which they are joined, counted from the end, as for `CatFrames`.
    """

    key: NestedKey
    N: int
    dim: int


def _remove(folder: Path, process: int) -> None:
    # A forked child must leave its parent's files alone.
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


class TensorStorage(_C.ReplayStorage):
    """A full storage whose rows are existing data. Writes change that data, oldest row first.

    Args:
        storage: a tensordict, or tensors as `ReplayBuffer` takes them.
        max_size: if given, it must be the number of rows.
        device: if given, the data must be there.
        ndim: the batch dimensions that rows are counted over: time, then those of environments.
    """

    device: torch.device | None
    """Where the rows are. None if each entry stays where it came from."""

    _frames: tuple[StackedFrames, ...] = ()

    def __init__(
        self,
        storage: Any,
        max_size: int | None = None,
        *,
        device: DeviceLike | None = None,
        ndim: int = 1,
    ) -> None:
        rows = as_rows(storage, ndim)
        super().__init__(rows, ndim)
        if max_size not in (None, self.max_size):
            raise ValueError(f"max_size is {max_size}, but the data has {self.max_size} rows")
        self.device = rows.device
        if device not in (None, "auto"):
            self.device = torch.empty(0, device=device).device
            for key, leaf in rows.items(include_nested=True, leaves_only=True):
                if leaf.device != self.device:
                    raise ValueError(f"entry {key!r} is on {leaf.device}, and not on {device}")

    def _start_empty(self, max_size: int, ndim: int) -> None:
        _C.ReplayStorage.__init__(self, max_size, ndim, self.device, None, False, self._stacks())

    def _stacks(self) -> list[_C.StackedFrames]:
        return [_C.StackedFrames(each.key, each.N, each.dim) for each in self._frames]

    def _settings(self) -> tuple[Any, ...]:
        """What `_restart` needs to make an empty storage like this one."""
        return dict(vars(self)), self.max_size, self.ndim

    def _restart(self, attributes: dict[str, Any], max_size: int, ndim: int) -> None:
        vars(self).update(attributes)
        self._start_empty(max_size, ndim)

    def _bare_buffer(self) -> _C.ReplayBuffer:
        return _C.ReplayBuffer(self, _C.RandomSampler(), None, None, None, torch.Generator())

    def __getstate__(self) -> tuple[Any, ...]:
        return self._settings(), self._bare_buffer()._state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._restart(*state[0])
        self._bare_buffer()._load_state(state[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(len={len(self)}, max_size={self.max_size}, ndim={self.ndim})"


class LazyTensorStorage(TensorStorage):
    """Rows in memory. The first write decides their keys, shapes and dtypes.

    Args:
        max_size: the most rows. Later ones replace the oldest.
        device: where to keep them, or "auto" for where they come from.
        ndim: the batch dimensions that rows are counted over. With 2, the buffer is extended by
            batches of size [environments, time].
        frames: the entries that are stacks of frames. Those frames are kept on the CPU.
    """

    def __init__(
        self,
        max_size: int,
        *,
        device: DeviceLike = "cpu",
        ndim: int = 1,
        frames: StackedFrames | Sequence[StackedFrames] = (),
    ) -> None:
        self.device = None if device == "auto" else torch.empty(0, device=device).device
        self._frames = (frames,) if isinstance(frames, StackedFrames) else tuple(frames)
        is_whole = isinstance(max_size, float) and max_size.is_integer()
        self._start_empty(int(max_size) if is_whole else max_size, ndim)


class LazyMemmapStorage(LazyTensorStorage):
    """Rows in mapped files, which may be larger than memory. Text stays in memory.

    Args:
        max_size: the most rows. Later ones replace the oldest.
        scratch_dir: the folder of the files. By default it is a temporary one.
        device: only the CPU.
        ndim: as for `LazyTensorStorage`.
        existsok: whether the files of an earlier storage in that folder may be replaced.
        auto_cleanup: whether to remove the folder with the storage. By default a temporary one is.
        frames: the entries that are stacks of frames.
    """

    scratch_dir: Path
    """The folder of the files."""

    def __init__(
        self,
        max_size: int,
        *,
        scratch_dir: str | os.PathLike[str] | None = None,
        device: DeviceLike = "cpu",
        ndim: int = 1,
        existsok: bool = False,
        auto_cleanup: bool | None = None,
        frames: StackedFrames | Sequence[StackedFrames] = (),
    ) -> None:
        folder = None if scratch_dir is None else Path(scratch_dir).absolute()
        if auto_cleanup and folder is not None and folder.is_dir() and any(folder.iterdir()):
            raise ValueError(f"auto_cleanup would remove {folder}, which has other files")
        self._place = folder, existsok, folder is None if auto_cleanup is None else auto_cleanup
        device = "cpu" if device == "auto" else device
        super().__init__(max_size, device=device, ndim=ndim, frames=frames)

    def _start_empty(self, max_size: int, ndim: int) -> None:
        # A copy has no place: it must not write to the files of its original.
        folder, existsok, cleans_up = vars(self).pop("_place", (None, False, True))
        self.scratch_dir = folder or Path(tempfile.mkdtemp(prefix="tensorgrove-replay-"))
        if cleans_up:
            weakref.finalize(self, _remove, self.scratch_dir, os.getpid())
        _C.ReplayStorage.__init__(
            self, max_size, ndim, self.device, self.scratch_dir, existsok, self._stacks()
        )
