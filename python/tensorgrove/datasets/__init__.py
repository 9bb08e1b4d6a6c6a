"""Other tools' datasets of episodes, read as transitions in the layout of a rollout."""

from tensorgrove._base._publish import publish_all
from tensorgrove.datasets._d4rl import D4RLDataset as D4RLDataset
from tensorgrove.datasets._dataset import EpisodeDataset as EpisodeDataset
from tensorgrove.datasets._lerobot import LeRobotDataset as LeRobotDataset
from tensorgrove.datasets._minari import MinariDataset as MinariDataset
from tensorgrove.datasets._minari import to_minari as to_minari
from tensorgrove.datasets._opening import open_dataset as open_dataset
from tensorgrove.datasets._robomimic import RobomimicDataset as RobomimicDataset

publish_all(__name__)
