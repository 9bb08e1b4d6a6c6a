"""D4RL and robomimic files as transitions."""

import pickle

import h5py
import numpy as np
import pytest

from support.datasets import d4rl, robomimic
from support.tables import assert_same
from tensorgrove.data import SliceSampler, TensorDictReplayBuffer, TensorStorage, split_episodes
from tensorgrove.datasets import D4RLDataset, RobomimicDataset, _spool, open_dataset


def flagged(steps, name):
    assert steps["next", name].shape == (len(steps), 1)
    return steps["next", name][:, 0].nonzero()[:, 0].tolist()


def test_d4rl_drops_only_steps_whose_outcome_is_needed_and_unknown(tmp_path):
    dataset = open_dataset(d4rl(tmp_path / "a.hdf5"))
    steps = (episodes := dataset.read()).steps
    assert (len(dataset), episodes.lengths.tolist()) == (3, [3, 1, 1])
    assert steps["next", "reward"].tolist() == [[0], [1], [2], [3], [5]]
    assert steps["observation"][:, 0].tolist() == [0, 2, 4, 6, 10]
    assert steps["next", "observation"][:, 0].tolist() == [2, 4, 4, 8, 12]
    assert (flagged(steps, "terminated"), flagged(steps, "truncated")) == ([2], [3, 4])
    assert (flagged(steps, "done"), flagged(steps, "observed")) == ([2, 3, 4], [0, 1, 3, 4])
    assert steps["info", "qpos"].tolist() == [0, 1, 2, 3, 5]
    assert steps["episode"].tolist() == [0, 0, 0, 1, 2]
    assert set(dataset.metadata) == {"algorithm", "policy/bias"}
    assert split_episodes(steps).offsets.equal(episodes.offsets)


@pytest.mark.parametrize(
    ("changes", "options", "following"),
    [
        ({"next_observations": np.arange(1, 15).reshape(7, 2)}, {}, [1, 3, 5, 7, 9, 11, 13]),
        ({}, {"unobserved": "repeat"}, [2, 4, 4, 8, 8, 12, 12]),
        ({"terminals": np.eye(7)[:, 2:3]}, {"unobserved": "repeat"}, [2, 4, 4, 8, 8, 12, 12]),
    ],
)
def test_d4rl_keeps_every_step(tmp_path, changes, options, following):
    dataset = D4RLDataset(d4rl(tmp_path / "a.hdf5", **changes), **options)
    steps = dataset.read().steps
    assert steps["next", "observation"][:, 0].tolist() == following
    assert (flagged(steps, "terminated"), flagged(steps, "truncated")) == ([2], [4, 6])
    assert_same(dataset[[2, 0, 1]].steps, steps[[5, 6, 0, 1, 2, 3, 4]])
    assert_same(pickle.loads(pickle.dumps(dataset))[-2], steps[3:5])


def test_d4rl_without_timeouts_needs_the_time_limit(tmp_path):
    path = d4rl(tmp_path / "a.hdf5", timeouts=None)
    with pytest.raises(ValueError, match="a.hdf5.*max_episode_steps"):
        D4RLDataset(path)
    episodes = D4RLDataset(path, max_episode_steps=3, unobserved="repeat").read()
    assert episodes.lengths.tolist() == [3, 3, 1]
    assert D4RLDataset(path, max_episode_steps=3).read().lengths.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"actions": None}, "lacks 'actions'"), ({"actions": np.zeros(6)}, '"actions" has the shape')],
)
def test_a_damaged_d4rl_file_is_named(tmp_path, changes, words):
    with pytest.raises(ValueError, match=f"a.hdf5.*{words}"):
        D4RLDataset(d4rl(tmp_path / "a.hdf5", **changes))


def test_a_robomimic_demonstration_is_one_episode(tmp_path):
    dataset = open_dataset(robomimic(tmp_path / "a.hdf5"))
    steps = dataset.read().steps
    assert steps["episode"].tolist() == [0, 0, 0, 2, 2, 10, 10]
    assert steps["action"][:, 0].tolist() == [0, 1, 2, 20, 21, 100, 101]
    assert steps["next", "observation", "object"].equal(steps["action"] + 1)
    assert (flagged(steps, "terminated"), flagged(steps, "truncated")) == ([2, 4], [6])
    assert flagged(steps, "recorded_done") == [1, 2, 4]
    assert (dataset.metadata["env_args"], dataset.splits) == ({"env_name": "Lift"}, ["train"])
    sampler = SliceSampler(slice_len=3)
    batch = TensorDictReplayBuffer(storage=TensorStorage(steps), sampler=sampler).sample(6)
    assert batch["action"][:, 0].tolist() == [0, 1, 2] * 2


def test_a_split_of_robomimic_without_next_observations(tmp_path):
    path = robomimic(tmp_path / "a.hdf5", has_next=False)
    steps = RobomimicDataset(path, split="train", observations=["object"]).read().steps
    assert steps["next", "observation"].to_dict(convert_tensors=True) == {
        "object": [[1], [2], [2], [101], [101]]
    }
    assert flagged(steps, "observed") == [0, 1, 3]
    with pytest.raises(ValueError, match=r"no split 'valid', only \['train'\]"):
        RobomimicDataset(path, split="valid")
    with pytest.raises(ValueError, match="lacks.*demo_0/obs/arm"):
        RobomimicDataset(path, observations=["arm"])[0]


def test_only_the_episode_that_is_asked_for_is_read(tmp_path):
    with h5py.File(path := robomimic(tmp_path / "a.hdf5"), "r+") as file:
        del file["data/demo_2/rewards"]
        file["data/demo_2/rewards"] = [1.0]
    dataset = RobomimicDataset(path)
    assert len(dataset[0]) + len(dataset[2]) == 5
    with pytest.raises(ValueError, match="a.hdf5.*reward.*episode 2 has 1 rows, not 2"):
        dataset.read()


@pytest.mark.parametrize("part_bytes", [1, 1 << 20])
def test_a_dataset_is_saved_in_parts(tmp_path, monkeypatch, part_bytes):
    monkeypatch.setattr(_spool, "PART_BYTES", part_bytes)
    dataset = RobomimicDataset(robomimic(tmp_path / "a.hdf5"))
    saved, whole = dataset.save(tmp_path / "saved"), dataset.read()
    assert saved.offsets.equal(whole.offsets)
    assert (saved.steps == whole.steps).all()
    assert [len(episode) for episode in dataset] == [3, 2, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.hdf5", "saved"]
