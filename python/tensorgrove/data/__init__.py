"""Replay buffers, episodes, and their returns and advantages. It exports the specs too."""

from tensorgrove._base._publish import publish_all
from tensorgrove.data._buffers import PrioritizedReplayBuffer as PrioritizedReplayBuffer
from tensorgrove.data._buffers import ReplayBuffer as ReplayBuffer
from tensorgrove.data._buffers import (
    TensorDictPrioritizedReplayBuffer as TensorDictPrioritizedReplayBuffer,
)
from tensorgrove.data._buffers import TensorDictReplayBuffer as TensorDictReplayBuffer
from tensorgrove.data._episodes import Episodes as Episodes
from tensorgrove.data._episodes import episode_ids as episode_ids
from tensorgrove.data._episodes import split_episodes as split_episodes
from tensorgrove.data._episodes import split_trajectories as split_trajectories
from tensorgrove.data._estimators import GAE as GAE
from tensorgrove.data._estimators import TD0Estimator as TD0Estimator
from tensorgrove.data._estimators import TD1Estimator as TD1Estimator
from tensorgrove.data._estimators import TDLambdaEstimator as TDLambdaEstimator
from tensorgrove.data._estimators import ValueEstimatorBase as ValueEstimatorBase
from tensorgrove.data._returns import (
    generalized_advantage_estimate as generalized_advantage_estimate,
)
from tensorgrove.data._returns import reward2go as reward2go
from tensorgrove.data._returns import td0_advantage_estimate as td0_advantage_estimate
from tensorgrove.data._returns import td0_return_estimate as td0_return_estimate
from tensorgrove.data._returns import td1_advantage_estimate as td1_advantage_estimate
from tensorgrove.data._returns import td1_return_estimate as td1_return_estimate
from tensorgrove.data._returns import td_lambda_advantage_estimate as td_lambda_advantage_estimate
from tensorgrove.data._returns import td_lambda_return_estimate as td_lambda_return_estimate
from tensorgrove.data._samplers import PrioritizedSampler as PrioritizedSampler
from tensorgrove.data._samplers import PrioritizedSliceSampler as PrioritizedSliceSampler
from tensorgrove.data._samplers import RandomSampler as RandomSampler
from tensorgrove.data._samplers import SamplerWithoutReplacement as SamplerWithoutReplacement
from tensorgrove.data._samplers import SliceSampler as SliceSampler
from tensorgrove.data._storages import LazyMemmapStorage as LazyMemmapStorage
from tensorgrove.data._storages import LazyTensorStorage as LazyTensorStorage
from tensorgrove.data._storages import StackedFrames as StackedFrames
from tensorgrove.data._storages import TensorStorage as TensorStorage
from tensorgrove.data._transforms import MultiStepTransform as MultiStepTransform
from tensorgrove.specs import *  # noqa: F403

publish_all(__name__)
