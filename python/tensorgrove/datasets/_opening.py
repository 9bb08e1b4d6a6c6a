"""Tells the kinds of dataset apart."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tensorgrove._typing import FilePath
from tensorgrove.datasets import _arrays
from tensorgrove.datasets._d4rl import D4RLDataset
from tensorgrove.datasets._dataset import EpisodeDataset
from tensorgrove.datasets._lerobot import LeRobotDataset
from tensorgrove.datasets._minari import MinariDataset, data_folder
from tensorgrove.datasets._robomimic import RobomimicDataset


def class_of(path: Path) -> type[EpisodeDataset] | None:
    if (path / "meta/info.json").is_file():
        return LeRobotDataset
    if data_folder(path):
        return MinariDataset
    if not path.is_file() or path.suffix.lower() not in (".h5", ".hdf5", ".hdf"):
        return None
    with _arrays.open_hdf5(path) as file:
        if "observations" in file and "terminals" in file:
            return D4RLDataset
        return RobomimicDataset if "data" in file else None


def open_dataset(path: FilePath, **options: Any) -> EpisodeDataset:
    """Opens a Minari, D4RL, robomimic or LeRobot dataset. `options` are those of its class."""
    if not (path := Path(path).expanduser()).exists():
        raise FileNotFoundError(f"there is no dataset at {path}")
    if (kind := class_of(path)) is None:
        raise ValueError(f"{path} is not a dataset of Minari, D4RL, robomimic or LeRobot")
    return kind(path, **options)
