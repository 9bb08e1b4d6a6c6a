"""Reads the videos that tests write."""

import av
from av.video.reformatter import VideoReformatter


def read_video(path):
    """The mean brightness and the time of each frame."""
    # A frame's own conversion keeps threads for good, and a later fork hangs when it frees them.
    to_rgb = VideoReformatter().reformat
    with open(path, "rb") as file, av.open(file) as video:
        frames = list(video.decode(video=0))
        greys = [to_rgb(frame, format="rgb24").to_ndarray().mean() for frame in frames]
        return greys, [frame.time for frame in frames]
