"""Writes videos. Frames go straight to the encoder, and are not kept."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy
import numpy.typing

from tensorgrove._base._optional import require
from tensorgrove.envs import EnvBase

WriteFrame = Callable[[numpy.typing.NDArray[Any]], None]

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


def frame_rate(adapter: EnvBase) -> float:
    """The steps a second at which a simulator plays in real time, if it says."""
    metadata = getattr(adapter, "metadata", None)
    rate = metadata.get("render_fps") if isinstance(metadata, dict) else None
    if timestep := getattr(adapter, "control_timestep", None):
        rate = 1 / timestep()
    return float((rate or _USUAL_RATE) / getattr(adapter, "frame_skip", 1))


@contextlib.contextmanager
def video_writer(path: Path, suffix: str, rate: float) -> Iterator[WriteFrame]:
    """A function that adds a uint8 frame of shape `[height, width, 3]` to the file."""
    import av

    codec, pixel_format = _ENCODINGS[suffix]
    # Given a name, FFmpeg would take what precedes a colon for a protocol.
    with path.open("wb") as file, av.open(file, "w", suffix.removeprefix(".")) as container:
        stream = container.add_stream(codec, Fraction(rate).limit_denominator(1000))
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.pix_fmt = pixel_format

        def write(frame: numpy.typing.NDArray[Any]) -> None:
            if not encoder.is_open:
                # Colour is stored for pairs of pixels.
                encoder.height, encoder.width = (size + size % 2 for size in frame.shape[:2])
            image = av.VideoFrame.from_ndarray(numpy.ascontiguousarray(frame), "rgb24")
            container.mux(stream.encode(image))

        yield write
        container.mux(stream.encode())
