"""Transforms of an environment's data and specs. `tensorgrove.envs` exports them too."""

from tensorgrove._base._publish import publish_all
from tensorgrove.envs.transforms._auto_reset import AutoResetEnv as AutoResetEnv
from tensorgrove.envs.transforms._auto_reset import AutoResetTransform as AutoResetTransform
from tensorgrove.envs.transforms._base import ObservationTransform as ObservationTransform
from tensorgrove.envs.transforms._base import Transform as Transform
from tensorgrove.envs.transforms._base import _Function
from tensorgrove.envs.transforms._compose import Compose as Compose
from tensorgrove.envs.transforms._env import TransformedEnv as TransformedEnv
from tensorgrove.envs.transforms._env import _Borrowed
from tensorgrove.envs.transforms._episodes import ActionMask as ActionMask
from tensorgrove.envs.transforms._episodes import CatFrames as CatFrames
from tensorgrove.envs.transforms._episodes import EndOfLifeTransform as EndOfLifeTransform
from tensorgrove.envs.transforms._episodes import FrameSkipTransform as FrameSkipTransform
from tensorgrove.envs.transforms._episodes import InitTracker as InitTracker
from tensorgrove.envs.transforms._episodes import NoopResetEnv as NoopResetEnv
from tensorgrove.envs.transforms._episodes import RewardSum as RewardSum
from tensorgrove.envs.transforms._episodes import StepCounter as StepCounter
from tensorgrove.envs.transforms._episodes import TensorDictPrimer as TensorDictPrimer
from tensorgrove.envs.transforms._frame_slices import _StackSlices
from tensorgrove.envs.transforms._keys import CatTensors as CatTensors
from tensorgrove.envs.transforms._keys import ExcludeTransform as ExcludeTransform
from tensorgrove.envs.transforms._keys import RenameTransform as RenameTransform
from tensorgrove.envs.transforms._keys import SelectTransform as SelectTransform
from tensorgrove.envs.transforms._shapes import CenterCrop as CenterCrop
from tensorgrove.envs.transforms._shapes import FlattenObservation as FlattenObservation
from tensorgrove.envs.transforms._shapes import GrayScale as GrayScale
from tensorgrove.envs.transforms._shapes import PermuteTransform as PermuteTransform
from tensorgrove.envs.transforms._shapes import Resize as Resize
from tensorgrove.envs.transforms._shapes import SqueezeTransform as SqueezeTransform
from tensorgrove.envs.transforms._shapes import ToTensorImage as ToTensorImage
from tensorgrove.envs.transforms._shapes import UnsqueezeTransform as UnsqueezeTransform
from tensorgrove.envs.transforms._values import ClipTransform as ClipTransform
from tensorgrove.envs.transforms._values import DeviceCastTransform as DeviceCastTransform
from tensorgrove.envs.transforms._values import DoubleToFloat as DoubleToFloat
from tensorgrove.envs.transforms._values import DTypeCastTransform as DTypeCastTransform
from tensorgrove.envs.transforms._values import LineariseRewards as LineariseRewards
from tensorgrove.envs.transforms._values import ObservationNorm as ObservationNorm
from tensorgrove.envs.transforms._values import RewardClipping as RewardClipping
from tensorgrove.envs.transforms._values import RewardScaling as RewardScaling
from tensorgrove.envs.transforms._values import SignTransform as SignTransform
from tensorgrove.envs.transforms._vec_norm import VecNorm as VecNorm
from tensorgrove.envs.transforms._vec_norm import VecNormV2 as VecNormV2

publish_all(__name__, _Borrowed, _Function, _StackSlices)
