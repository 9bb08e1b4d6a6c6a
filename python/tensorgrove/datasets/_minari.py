"""Minari's datasets, which its own library opens and writes."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorgrove import TensorDictBase, is_leaf_nontensor, unravel_key_to_tuple
from tensorgrove._base._optional import require
from tensorgrove.data import Episodes, split_episodes
from tensorgrove.datasets import _arrays, _minari_files
from tensorgrove.datasets import _minari_spaces as spaces
from tensorgrove.datasets._dataset import EpisodeDataset, Recorded
from tensorgrove.envs.libs.gym import GymWrapper

_OUTCOMES = {"rewards": "reward", "terminations": "terminated", "truncations": "truncated"}
# Entries that Minari's layout implies.
_IMPLIED = {"done", "terminated", "truncated", "reward", "episode", "traj_ids", "is_init"}


def _minari() -> Any:
    return require("minari", feature="Minari", package="'tensorgrove[minari]'")


def data_folder(path: Path) -> Path | None:
    """The folder with a Minari dataset's metadata, given that folder or its parent."""
    return next((it for it in (path / "data", path) if (it / "metadata.json").is_file()), None)


class MinariDataset(EpisodeDataset):
    """A Minari dataset, with the keys that `GymEnv(..., categorical_action_encoding=True)` gives.

    Args:
        dataset: an id such as "mujoco/hopper/expert-v0", a folder, or a `minari.MinariDataset`,
            of which only the episodes that it was filtered to are read.
        download: let Minari download an id that it does not have.
        infos: read the infos, under "info". Those that some episodes lack, or that do not have a
            row for each step, are left out with a warning.

    Attributes:
        source: the `minari.MinariDataset`, which has the spaces and can make the environment.
    """

    def __init__(self, dataset: Any, *, download: bool = False, infos: bool = True) -> None:
        minari = _minari()
        if isinstance(dataset, (str, os.PathLike)):
            super().__init__(dataset)
            if folder := data_folder(self.path):
                with self._naming():
                    dataset = minari.MinariDataset(folder)
            elif isinstance(dataset, str):
                dataset = minari.load_dataset(dataset, download=download)
            else:
                raise FileNotFoundError(f"there is no Minari dataset at {dataset}")
        elif not isinstance(dataset, minari.MinariDataset):
            raise TypeError(f"MinariDataset takes an id, a folder or a dataset, not {dataset!r}")
        super().__init__(dataset.storage.data_path)
        self.source: Any = dataset
        self.metadata, self._reads_infos = dataset.storage.metadata, infos

    def __len__(self) -> int:
        return len(self.source)

    def _episodes(self, ids: list[int]) -> Iterator[dict[str, Any]]:
        storage = self.source.storage
        is_direct = _minari_files.can_read(storage)
        return _minari_files.episodes(storage, ids) if is_direct else storage.get_episodes(ids)

    def _recorded(self, positions: list[int]) -> Recorded:
        ids = np.asarray(self.source.episode_indices)[positions].tolist()
        observed, acted = self.source.observation_space, self.source.action_space
        observations = (observed, *spaces.place_of(observed, "observation"))
        actions = (acted, *spaces.place_of(acted, "action"))
        steps, states, infos, lengths = [], [], [], []
        for episode in self._episodes(ids):
            states.append(dict(spaces.entries_of(episode["observations"], *observations)))
            steps.append(dict(spaces.entries_of(episode["actions"], *actions)))
            for name, key in _OUTCOMES.items():
                steps[-1]["next", key] = _arrays.as_column(episode[name])
            given = self._reads_infos and episode.get("infos")
            infos.append(dict(_arrays.leaves(given or {}, ("info",))))
            lengths.append(len(episode["rewards"]))
        _add_infos(infos, steps, states, lengths)
        return Recorded(
            _arrays.joined(steps, ids, lengths),
            _arrays.joined(states, ids, [length + 1 for length in lengths]),
            lengths,
            ids,
        )


def _add_infos(
    infos: list[_arrays.Arrays],
    steps: list[_arrays.Arrays],
    states: list[_arrays.Arrays],
    lengths: list[int],
) -> None:
    """An info is a part of the state if the reset gave one too, and else of the step's outcome."""
    left_out = []
    for key in dict.fromkeys(key for own in infos for key in own):
        shapes = [np.shape(own.get(key, 0)) or (-1,) for own in infos]
        forms = {(shape[0] - n, shape[1:]) for shape, n in zip(shapes, lengths, strict=True)}
        extra_rows = forms.pop()[0]
        if forms or extra_rows not in (0, 1):
            left_out.append(".".join(key[1:]))
            continue
        for own, target in zip(infos, states if extra_rows else steps, strict=True):
            target[key if extra_rows else ("next", *key)] = own[key]
    if left_out:
        warnings.warn(
            f"MinariDataset: the infos {left_out} were left out, since they do not have a row of "
            "one shape for each step",
            stacklevel=4,
        )


def _states(episodes: Episodes, keys: list[_arrays.KeyPath]) -> tuple[TensorDictBase, list[int]]:
    """Each episode's first observation and then its next ones, and the offsets of those."""
    now, after = episodes.steps.select(*keys), episodes.steps["next"].select(*keys)
    starts = episodes.offsets[:-1]
    follows = torch.ones(len(now), dtype=torch.bool, device="cpu").index_fill_(0, starts, False)
    for key, leaf in now.items(True, True):
        before = after[key].roll(1, 0)
        is_same = (leaf == before) | (leaf.isnan() & before.isnan())
        differs = ~is_same.reshape(len(now), -1).all(1).cpu() & follows
        if differs.any():
            raise ValueError(
                f"entry {key!r} of step {int(differs.nonzero()[0])} is not the one that the step "
                'before has under "next". Minari stores each observation once, so it needs whole '
                "runs of steps."
            )
    order = np.insert(np.arange(len(now)) + len(starts), starts.numpy(), np.arange(len(starts)))
    parts: list[Any] = [now[starts], after]
    states: Any = torch.cat(parts)
    return states[order], (episodes.offsets.numpy() + np.arange(len(starts) + 1)).tolist()


def _rows(values: Any, start: int, stop: int) -> Any:
    if isinstance(values, dict):
        return {name: _rows(part, start, stop) for name, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_rows(part, start, stop) for part in values)
    return values[start:stop]


def _buffers(episodes: Episodes, observed: Any, acted: Any) -> list[Any]:
    """An `EpisodeBuffer` for each episode."""
    from minari.data_collector import EpisodeBuffer

    steps, bounds = episodes.steps, episodes.offsets.tolist()
    observations = (observed, *spaces.place_of(observed, "observation"))
    actions = (acted, *spaces.place_of(acted, "action"))
    keys = spaces.keys_of(*observations)
    if "info" in steps and ("next", "info") in steps and ("info",) not in keys:
        keys.append(("info",))
    written = [*keys, *(("next", *key) for key in keys), *spaces.keys_of(*actions)]
    rest = map(unravel_key_to_tuple, steps.exclude(*written).keys(True, True, is_leaf_nontensor))
    if left_out := [".".join(key) for key in rest if key[-1] not in _IMPLIED]:
        warnings.warn(f"to_minari: Minari has no place for the entries {left_out}", stacklevel=3)

    states, state_bounds = _states(episodes, keys)
    for_states = {"observations": spaces.values_of(states, *observations)}
    if "info" in states and "info" not in getattr(observed, "spaces", ()):
        for_states["infos"] = states["info"].cpu().to_dict(convert_tensors="numpy")
    rewards = steps["next", "reward"].numpy(force=True)
    for_steps = {
        "actions": spaces.values_of(steps, *actions),
        "rewards": rewards.reshape(-1) if rewards.size == len(steps) else rewards,
    }
    # An unfinished episode is truncated, as in Minari's own collector.
    last, terminated = episodes.offsets[1:].numpy() - 1, episodes.table()["terminated"].numpy()
    for name, ends in {"terminations": terminated, "truncations": ~terminated}.items():
        given = steps.get(("next", _OUTCOMES[name]), torch.zeros(len(steps), device="cpu"))
        for_steps[name] = given.numpy(force=True).reshape(len(steps), -1).any(1)
        for_steps[name][last] |= ends
    return [
        EpisodeBuffer(
            **_rows(for_steps, *bounds[at : at + 2]),
            **_rows(for_states, *state_bounds[at : at + 2]),
        )
        for at in range(len(episodes))
    ]


def to_minari(
    data: Episodes | TensorDictBase,
    dataset_id: str,
    *,
    env: Any = None,
    observation_space: Any = None,
    action_space: Any = None,
    **options: Any,
) -> MinariDataset:
    """Writes episodes, or a rollout, as a new Minari dataset, and opens it.

    The keys are those of `GymEnv`, with choices as positions or one-hot. "info" becomes the infos,
    and a warning names other entries. After an error no dataset is left.

    Args:
        dataset_id: such as "cartpole/random-v0". Minari decides the folder.
        env: a `GymEnv`, a Gymnasium environment or its id. Without one, pass both spaces.
        options: for `minari.create_dataset_from_buffers`. Images are stored exactly, unless
            `jpeg_encoding=True`.
    """
    minari = _minari()
    import gymnasium
    from minari.storage import get_dataset_path

    episodes = data if isinstance(data, Episodes) else split_episodes(data)
    if not len(episodes):
        raise ValueError("to_minari: there are no episodes")
    env = env._env if isinstance(env, GymWrapper) else env
    if env is None and (observation_space is None or action_space is None):
        raise TypeError("to_minari needs an env, or both observation_space and action_space")
    if not isinstance(env, (gymnasium.Env, type(None))):
        with gymnasium.make(env) as made:
            given = {"observation_space": observation_space, "action_space": action_space}
            return to_minari(episodes, dataset_id, env=made, **given, **options)
    observed = env.observation_space if observation_space is None else observation_space
    acted = env.action_space if action_space is None else action_space
    try:
        buffers = _buffers(episodes, observed, acted)
    except ValueError as error:
        raise ValueError(f"to_minari: {error}") from error
    if (folder := get_dataset_path(dataset_id)).exists():
        raise FileExistsError(f"to_minari: the dataset {dataset_id} exists already, at {folder}")
    options = {"jpeg_encoding": False, "observation_space": observed, **options}
    try:
        written = minari.create_dataset_from_buffers(
            dataset_id, buffers, env=env, action_space=acted, **options
        )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return MinariDataset(written)
