"""Transforms of an environment's data and specs. `tensorgrove.envs` exports them too."""

from tensorgrove._base._publish import publish_all
from tensorgrove.envs.transforms._auto_reset import AutoResetEnv, AutoResetTransform
from tensorgrove.envs.transforms._base import ObservationTransform, Transform, _Function
from tensorgrove.envs.transforms._compose import Compose
from tensorgrove.envs.transforms._env import TransformedEnv, _Borrowed
from tensorgrove.envs.transforms._episodes import (
    ActionMask,
    CatFrames,
    EndOfLifeTransform,
    FrameSkipTransform,
    InitTracker,
    NoopResetEnv,
    RewardSum,
    StepCounter,
    TensorDictPrimer,
)
from tensorgrove.envs.transforms._keys import (
    CatTensors,
    ExcludeTransform,
    RenameTransform,
    SelectTransform,
)
from tensorgrove.envs.transforms._shapes import (
    CenterCrop,
    FlattenObservation,
    GrayScale,
    PermuteTransform,
    Resize,
    SqueezeTransform,
    ToTensorImage,
    UnsqueezeTransform,
)
from tensorgrove.envs.transforms._values import (
    ClipTransform,
    DeviceCastTransform,
    DoubleToFloat,
    DTypeCastTransform,
    LineariseRewards,
    ObservationNorm,
    RewardClipping,
    RewardScaling,
    SignTransform,
)
from tensorgrove.envs.transforms._vec_norm import VecNorm, VecNormV2

__all__ = [
    "ActionMask",
    "AutoResetEnv",
    "AutoResetTransform",
    "CatFrames",
    "CatTensors",
    "CenterCrop",
    "ClipTransform",
    "Compose",
    "DTypeCastTransform",
    "DeviceCastTransform",
    "DoubleToFloat",
    "EndOfLifeTransform",
    "ExcludeTransform",
    "FlattenObservation",
    "FrameSkipTransform",
    "GrayScale",
    "InitTracker",
    "LineariseRewards",
    "NoopResetEnv",
    "ObservationNorm",
    "ObservationTransform",
    "PermuteTransform",
    "RenameTransform",
    "Resize",
    "RewardClipping",
    "RewardScaling",
    "RewardSum",
    "SelectTransform",
    "SignTransform",
    "SqueezeTransform",
    "StepCounter",
    "TensorDictPrimer",
    "ToTensorImage",
    "Transform",
    "TransformedEnv",
    "UnsqueezeTransform",
    "VecNorm",
    "VecNormV2",
]

publish_all(__name__, _Borrowed, _Function)
