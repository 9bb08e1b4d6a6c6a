"""Records a video of an environment. Frames go straight to the encoder, and are not kept."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from tensorgrove import TensorDictBase
from tensorgrove._base._optional import require
from tensorgrove.envs.libs.gym import GymWrapper
from tensorgrove.envs.transforms import ExcludeTransform, TransformedEnv

# The codec and the pixel format that most players take, for each suffix.
_ENCODINGS = {
    ".mp4": ("libx264", "yuv420p"),
    ".webm": ("libvpx-vp9", "yuv420p"),
    ".gif": ("gif", "rgb8"),
}
_USUAL_RATE = 30


def check_can_record(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS:
        raise ValueError(f"{path} has an unknown suffix. Use one of {', '.join(_ENCODINGS)}.")
    require("av", feature="A video", package='"tensorgrove[video]"')


@contextlib.contextmanager
def recorded(env: GymWrapper, path: Path, suffix: str) -> Iterator[TransformedEnv]:
    """`env`, made with `from_pixels`, with a frame written to `path` for each reset and step.

    Pixels stay in its outputs only if they are the simulator's own observation.
    """
    import av

    codec, pixel_format = _ENCODINGS[suffix]
    height, width, _ = env.observation_spec["pixels"].shape
    rate = Fraction(env.metadata.get("render_fps") or _USUAL_RATE) / env.frame_skip
    # Given a name, FFmpeg would take what precedes a colon for a protocol.
    with path.open("wb") as file, av.open(file, "w", suffix.removeprefix(".")) as container:
        stream = container.add_stream(codec, rate.limit_denominator(1000))
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.pix_fmt = pixel_format
        # Colour is stored for pairs of pixels.
        encoder.height, encoder.width = height + height % 2, width + width % 2

        def write_frame(data: TensorDictBase) -> TensorDictBase:
            frame = av.VideoFrame.from_ndarray(data["pixels"].numpy(), "rgb24")
            container.mux(stream.encode(frame))
            return data

        result = env.append_transform(write_frame)
        own_keys = getattr(env.observation_space, "spaces", ())
        if env.observation_keys != ["pixels"] and "pixels" not in own_keys:
            result.append_transform(ExcludeTransform("pixels"))
        yield result
        container.mux(stream.encode())
