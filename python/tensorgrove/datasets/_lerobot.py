"""LeRobot's folders of Parquet tables, in versions 2 and 3 of their format."""

from __future__ import annotations

import io
import itertools
import json
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorgrove import TensorDict
from tensorgrove._base._optional import require
from tensorgrove._tables import _arrow
from tensorgrove._tables._options import ReadOptions
from tensorgrove._typing import FilePath
from tensorgrove.datasets import _arrays
from tensorgrove.datasets._dataset import EpisodeDataset, Recorded, Unobserved


class _Episode(NamedTuple):
    number: int
    length: int
    file: str


def _require(module: str) -> Any:
    return require(module, feature="LeRobotDataset", package="'tensorgrove[lerobot]'")


def _parquet() -> Any:
    _require("pyarrow")
    return _require("pyarrow.parquet")


class LeRobotDataset(EpisodeDataset):
    """The folder of a LeRobot dataset. Its video files are not read, and a warning names them.

    Dotted names become nested keys. Images in the tables are decoded to uint8 of shape [height,
    width, channels]. "next.done" is kept as ("next", "recorded_done"). It is a termination only on
    an episode's last step, and only if "next.truncated" is not set there.

    Args:
        observations: the features to read of those that start with "observation", such as
            "observation.state". By default, all that are in the tables.
        unobserved: "repeat" keeps the last step of a truncated episode, and "drop" leaves it out.

    Attributes:
        tasks: the text of each "task_index".
        videos: the features that are in video files.
    """

    _ignores_early_flags = True

    def __init__(
        self,
        path: FilePath,
        *,
        observations: Sequence[str] | None = None,
        unobserved: Unobserved = "repeat",
    ) -> None:
        super().__init__(path, unobserved)
        with self._naming():
            self.metadata = json.loads((self.path / "meta/info.json").read_bytes())
            version = str(self.metadata["codebase_version"])
            if not version.startswith(("v2.", "v3.")):
                raise ValueError(f"its format is {version}, and this release reads v2 and v3")
            list_episodes = self._list_v2 if version.startswith("v2.") else self._list_v3
            episodes, tasks = list_episodes()
            self._episodes = sorted(episodes)
            self.tasks: dict[int, str] = dict(sorted(tasks.items()))
            self._kinds = {name: it["dtype"] for name, it in self.metadata["features"].items()}
            self.videos: list[str] = [name for name, it in self._kinds.items() if it == "video"]
            self._columns = self._choose_columns(observations)
        if self.videos and observations is None:
            warnings.warn(
                f"LeRobotDataset: video files are not read, so the steps lack {self.videos}",
                stacklevel=2,
            )

    def _choose_columns(self, observations: Sequence[str] | None) -> list[str]:
        stored = [name for name in self._kinds if name not in self.videos]
        if observations is None:
            return stored
        wanted = [observations] if isinstance(observations, str) else observations
        for name in (name for name in wanted if name not in stored):
            cause = "is in video files, which are not read" if name in self.videos else "is missing"
            raise ValueError(f'the feature "{name}" {cause}. The tables have {stored}.')
        return [name for name in stored if name in wanted or name.split(".")[0] != "observation"]

    def _records(self, name: str) -> list[Any]:
        lines = (self.path / "meta" / name).read_bytes().splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def _list_v2(self) -> tuple[list[_Episode], dict[int, str]]:
        episodes, pattern = [], self.metadata["data_path"]
        for record in self._records("episodes.jsonl"):
            number = record["episode_index"]
            chunk = number // self.metadata["chunks_size"]
            file = pattern.format(episode_chunk=chunk, episode_index=number)
            episodes.append(_Episode(number, record["length"], file))
        return episodes, {it["task_index"]: it["task"] for it in self._records("tasks.jsonl")}

    def _list_v3(self) -> tuple[list[_Episode], dict[int, str]]:
        episodes, pattern = [], self.metadata["data_path"]
        columns = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        for path in self.path.glob("meta/episodes/*/*.parquet"):
            table = _parquet().read_table(path, columns=columns)
            for number, length, chunk, file in zip(*table.to_pydict().values(), strict=True):
                name = pattern.format(chunk_index=chunk, file_index=file)
                episodes.append(_Episode(number, length, name))
        if not episodes and self.metadata.get("total_episodes"):
            raise KeyError("meta/episodes")
        # The text is the index of a DataFrame, whose column has a name only in later releases.
        tasks = _parquet().read_table(self.path / "meta/tasks.parquet").to_pydict()
        numbers = tasks.pop("task_index")
        return episodes, dict(zip(numbers, next(iter(tasks.values())), strict=True))

    def __len__(self) -> int:
        return len(self._episodes)

    def _read_file(self, file: str, episodes: list[_Episode]) -> Any:
        """The rows of those episodes, in their order."""
        wanted = [("episode_index", "in", [episode.number for episode in episodes])]
        table = _parquet().read_table(self.path / file, columns=self._columns, filters=wanted)
        owners, frames = (table[name].to_numpy() for name in ("episode_index", "frame_index"))
        order = np.lexsort((frames, owners))
        owners, rows = owners[order], []
        for number, length, _ in episodes:
            start, stop = np.searchsorted(owners, [number, number + 1])
            if stop - start != length:
                raise ValueError(
                    f"{file} has {stop - start} rows of episode {number}, not {length}"
                )
            rows.append(order[start:stop])
        return table.take(np.concatenate(rows))

    def _decoded(self, column: Any) -> Any:
        _require("PIL")
        open_image = _require("PIL.Image").open
        sources = (
            io.BytesIO(image["bytes"]) if image["bytes"] else self.path / image["path"]
            for image in column.to_pylist()
        )
        return _arrays.as_entry(np.stack([np.atleast_3d(open_image(it)) for it in sources]))

    def _recorded(self, positions: list[int]) -> Recorded:
        episodes = [self._episodes[at] for at in positions]
        by_file = itertools.groupby(episodes, lambda episode: episode.file)
        tables = [self._read_file(file, list(own)) for file, own in by_file]
        table = _require("pyarrow").concat_tables(tables)
        images = [name for name in self._columns if self._kinds[name] == "image"]
        plain = table.drop_columns([*images, "episode_index"])
        flat: TensorDict = _arrow.from_table(plain, ReadOptions(), dense_lists=True)
        flat.update({name: self._decoded(table[name]) for name in images})
        steps = TensorDict(batch_size=flat.batch_size)
        for name in (name for name in self._columns if name in flat):
            steps.set(self._key_of(name), flat.get(name))
        self._name_outcomes(steps)
        states = steps.separates("observation") if "observation" in steps else None
        numbers, lengths, _ = zip(*episodes, strict=True)
        return Recorded(steps, states, lengths, numbers)

    def _key_of(self, name: str) -> tuple[str, ...]:
        """A name is not split where its start is a feature too: "action.gripper" and "action"."""
        parts = name.split(".")
        starts = (".".join(parts[: at + 1]) for at in range(len(parts)))
        depth = next(at for at, start in enumerate(starts) if start in self._kinds)
        return (*parts[:depth], ".".join(parts[depth:]))

    @staticmethod
    def _name_outcomes(steps: TensorDict) -> None:
        outcome = steps.get("next", TensorDict())
        for name, leaf in list(outcome.items()):
            if isinstance(leaf, torch.Tensor):
                outcome[name] = _arrays.as_column(leaf)
        if "done" in outcome:
            done = outcome["recorded_done"] = outcome.pop("done").bool()
            if "terminated" not in outcome:
                outcome["terminated"] = done & ~outcome.get("truncated", done & False).bool()
