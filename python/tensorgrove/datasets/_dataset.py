"""What all datasets of episodes share: indexing, reading in parts, and saving."""

from __future__ import annotations

import abc
import contextlib
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import torch

from tensorgrove import _C, TensorDict
from tensorgrove._typing import FilePath
from tensorgrove.data import Episodes
from tensorgrove.data._episodes import Positions, is_one_position, positions_among
from tensorgrove.datasets import _spool

Unobserved = Literal["drop", "repeat"]


class Recorded(NamedTuple):
    """Episodes as a file has them. `RecordedEpisodes`, in episodes/transitions.h, describes it."""

    steps: TensorDict
    states: TensorDict | None
    lengths: Sequence[int]
    ids: Sequence[int]


class EpisodeDataset(abc.ABC):
    """Episodes in another tool's files, each of which is read when it is asked for.

    An integer index gives one episode's transitions, and any other gives `Episodes`. Each step has
    the number of its episode in the dataset under "episode".

    Attributes:
        path: the file or the folder.
        metadata: what the dataset says of itself.
    """

    _ignores_early_flags = False

    def __init__(self, path: FilePath, unobserved: Unobserved = "drop") -> None:
        if unobserved not in ("drop", "repeat"):
            raise ValueError(f'unobserved must be "drop" or "repeat", not {unobserved!r}')
        self.path = Path(path).expanduser().absolute()
        self.metadata: dict[str, Any] = {}
        self._unobserved = unobserved

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _recorded(self, positions: list[int]) -> Recorded:
        """Reads those episodes, of which there is at least one."""

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        """Adds the path to the errors that bad content causes."""
        try:
            yield
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{type(self).__name__}: {self.path}: {cause}") from error

    def read(self, episodes: Positions = slice(None)) -> Episodes:
        """All episodes in memory, or those that a slice, a mask or a list of positions takes."""
        if not (positions := positions_among(len(self), episodes).tolist()):
            return Episodes(TensorDict(batch_size=[0]), [0])
        with self._naming():
            steps, states, *numbers = self._recorded(positions)
            lengths, ids = (torch.tensor(each, device="cpu") for each in numbers)
            core = _C.to_transitions(
                *(steps, states, lengths, ids),
                ignores_early_flags=self._ignores_early_flags,
                drops_unobserved=self._unobserved == "drop",
            )
        return Episodes._of(core)

    def _parts(self) -> Iterator[tuple[int, Episodes]]:
        """All episodes, a bounded number of bytes at a time, each with how many were read."""
        start, count = 0, 1
        while start < len(self):
            count = min(count, len(self) - start)
            part = self.read(slice(start, start := start + count))
            yield count, part
            count = max(1, min(8 * count, count * _spool.PART_BYTES // max(1, part.steps.bytes())))

    def save(self, path: FilePath) -> Episodes:
        """Saves all episodes as `Episodes.save` does, and maps them. They may exceed memory."""
        lengths = [torch.zeros(1, dtype=torch.int64, device="cpu")]

        def steps() -> Iterator[TensorDict]:
            for _, part in self._parts():
                lengths.append(part.lengths)
                yield part.steps

        with _spool.beside(path) as folder:
            joined = _spool.concatenated(steps(), folder)
            Episodes(joined, torch.cat(lengths).cumsum(0)).save(path)
        return Episodes.load(path)

    @overload
    def __getitem__(self, index: Positions) -> Episodes: ...
    @overload
    def __getitem__(self, index: int) -> TensorDict: ...
    def __getitem__(self, index: Any) -> TensorDict | Episodes:
        return (
            self.read([operator.index(index)]).steps if is_one_position(index) else self.read(index)
        )

    def __iter__(self) -> Iterator[TensorDict]:
        return (episode for _, part in self._parts() for episode in part)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r}, {len(self):,} episodes)"
