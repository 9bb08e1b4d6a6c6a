"""Tensordicts on a Redis server. redis-py is imported when the first one connects."""

from tensorgrove._stores.redis._stack import LazyStackedTensorDictStore
from tensorgrove._stores.redis._store import STORE_BACKENDS, TensorDictStore

__all__ = ["STORE_BACKENDS", "LazyStackedTensorDictStore", "TensorDictStore"]
