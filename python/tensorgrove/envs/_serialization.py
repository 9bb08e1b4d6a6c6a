"""Pickles values and functions for a worker process."""

from __future__ import annotations

import io
import operator
import pickle
from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, cast

import cloudpickle
import torch

from tensorgrove.specs._pickling import SIGNED_TWINS


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, part: Any) -> Any:
        if type(part) is torch.Tensor and part.dtype in SIGNED_TWINS:
            return operator.methodcaller("view", part.dtype), (part.view(SIGNED_TWINS[part.dtype]),)
        return super().reducer_override(part)


class _SharingPickler(_Pickler):
    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, torch.Tensor) and part.is_cpu and part.is_shared():
            return pickle.loads, (bytes(ForkingPickler.dumps(part)),)
        if isinstance(part, ByValue) and callable(part.function):
            # In this same pickle, since a tensor's memory can be handed to a process only once.
            return ByValue, (part.function,)
        return super().reducer_override(part)


def write(value: Any, buffer_callback: Callable[[Any], bool] | None = None) -> bytes:
    """A pickle in which lambdas and local classes go by value.

    So do tensors, but for those in shared memory that go to a process as it starts.
    """
    file = io.BytesIO()
    pickler = _Pickler if get_spawning_popen() is None else _SharingPickler
    pickler(file, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()


class ByValue:
    """A function that can be pickled, whatever it is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"expected a function that makes an environment, got {type(function).__name__}"
            )
        self.function: Callable[..., Any] | bytes = function

    def load(self) -> Callable[..., Any]:
        """The function, unpickled in this process if it is not yet."""
        if isinstance(self.function, bytes):
            self.function = pickle.loads(self.function)
        return cast("Callable[..., Any]", self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # It is unpickled when called, so that a worker can report a failure of that.
        return {
            "function": self.function if isinstance(self.function, bytes) else write(self.function)
        }
