"""Tensordicts on a Redis server. redis-py is imported when the first one connects."""

from tensorgrove.io._redis_stack import LazyStackedTensorDictStore
from tensorgrove.io._redis_store import STORE_BACKENDS, TensorDictStore

__all__ = ["STORE_BACKENDS", "LazyStackedTensorDictStore", "TensorDictStore"]
