"""Records a video of an environment."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tensorgrove import TensorDictBase
from tensorgrove.collectors._video import frame_rate, video_writer
from tensorgrove.envs.libs.gym import GymWrapper
from tensorgrove.envs.transforms import ExcludeTransform, TransformedEnv


@contextlib.contextmanager
def recorded(env: GymWrapper, path: Path, suffix: str) -> Iterator[TransformedEnv]:
    """`env`, made with `from_pixels`, with a frame written to `path` for each reset and step.

    Pixels stay in its outputs only if they are the simulator's own observation.
    """
    with video_writer(path, suffix, frame_rate(env)) as write:

        def write_frame(data: TensorDictBase) -> TensorDictBase:
            write(data["pixels"].numpy())
            return data

        result = env.append_transform(write_frame)
        own_keys = getattr(env.observation_space, "spaces", ())
        if env.observation_keys != ["pixels"] and "pixels" not in own_keys:
            result.append_transform(ExcludeTransform("pixels"))
        yield result
