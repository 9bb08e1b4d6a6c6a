"""Collects experience from environments, and evaluates policies."""

from tensorgrove._base._publish import publish_all

publish_all(__name__)
