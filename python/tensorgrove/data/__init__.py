"""Replay buffers, and the returns and advantages of trajectories."""

from tensorgrove._base._publish import publish_all

publish_all(__name__)
