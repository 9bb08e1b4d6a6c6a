"""Collects experience from environments, and evaluates policies."""

from tensorgrove._base._publish import publish_all
from tensorgrove.collectors._collector import Collector as Collector
from tensorgrove.collectors._evaluate import evaluate as evaluate

publish_all(__name__)
