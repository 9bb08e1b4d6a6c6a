"""LeRobot's tables as transitions."""

import pytest
from pyarrow import parquet

from support.datasets import lerobot
from support.tables import assert_same
from tensorgrove.datasets import LeRobotDataset, open_dataset

pytestmark = [
    pytest.mark.parametrize("version", ["v2.1", "v3.0"]),
    pytest.mark.filterwarnings("error:LeRobot"),
]


def test_frames_become_transitions(tmp_path, version):
    dataset = open_dataset(lerobot(tmp_path, version))
    steps = (episodes := dataset.read()).steps
    assert dataset.tasks == {0: "Push the T"}
    assert episodes.table()["ending"] == ["terminated", "truncated", "terminated"]
    assert steps["next", "done"][:, 0].nonzero()[:, 0].tolist() == [2, 4, 6]
    assert steps["next", "observation", "state"][:, 0].tolist() == [1, 2, 2, 4, 4, 6, 6]
    assert steps["next", "reward"].tolist() == [[at] for at in range(7)]
    assert (steps["action"].shape, steps["action.gripper"].shape) == ((7, 3), (7,))
    images = steps["observation", "images", "top"]
    assert (images.shape, images[:, 0, 0, 0].tolist()) == ((7, 4, 6, 3), list(range(7)))
    assert_same(dataset[[1, 0, 2, 1]].steps, steps[[3, 4, 0, 1, 2, 5, 6, 3, 4]])


def test_videos_are_said_to_be_unread(tmp_path, version):
    lerobot(tmp_path, version, has_video=True)
    with pytest.warns(UserWarning, match="video files are not read.*images.wrist"):
        assert LeRobotDataset(tmp_path).videos == ["observation.images.wrist"]
    with pytest.raises(ValueError, match="wrist.*video files, which are not read"):
        LeRobotDataset(tmp_path, observations=["observation.images.wrist"])
    steps = LeRobotDataset(tmp_path, observations=["observation.state"])[0]
    assert list(steps["observation"].keys()) == ["state"]


def test_lost_rows_are_found_when_their_episode_is_read(tmp_path, version):
    last = max(lerobot(tmp_path, version).glob("data/*/*"))
    parquet.write_table(parquet.read_table(last).slice(1), last)
    dataset = LeRobotDataset(tmp_path)
    assert len(dataset[0]) == 3
    with pytest.raises(ValueError, match=f"{last.name} has 1 rows of episode 2, not 2"):
        dataset[2]
