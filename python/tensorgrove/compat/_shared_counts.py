"""Lets the environments of one EnvCreator count together, as TorchRL's TrajCounter needs.

It counts in a `multiprocessing.Value`, which only a process that is just starting can be given.
"""

import fcntl
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing.sharedctypes import Synchronized
from typing import Any

from typing_extensions import Self

from tensorgrove.envs import EnvBase, Transform


def _release(descriptor: int, path: str, owner: int | None) -> None:
    os.close(descriptor)
    if owner == os.getpid():
        os.unlink(path)


class SharedCount:
    """An integer with the interface of such a Value, in a file that each copy opens."""

    def __init__(self, value: int, path: str | None = None) -> None:
        self._thread_lock = threading.RLock()
        if path is not None and os.path.exists(path):
            self._descriptor, self._path, owner = os.open(path, os.O_RDWR), path, None
        else:
            self._descriptor, self._path = tempfile.mkstemp(prefix="tensorgrove-count-")
            self.value, owner = value, os.getpid()
        weakref.finalize(self, _release, self._descriptor, self._path, owner)

    @property
    def value(self) -> int:
        return int.from_bytes(os.pread(self._descriptor, 8, 0), "little", signed=True)

    @value.setter
    def value(self, value: int) -> None:
        os.pwrite(self._descriptor, value.to_bytes(8, "little", signed=True), 0)

    def get_lock(self) -> Self:
        return self

    def __enter__(self) -> None:
        self._thread_lock.acquire()
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *error: object) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._thread_lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCount, (self.value, self._path)


# Clones of a transform have one Value, and so count together though their creators differ.
_stand_ins: weakref.WeakKeyDictionary[Any, SharedCount] = weakref.WeakKeyDictionary()


class SharingCounts:
    """Calls `make`, and gives the transforms of each environment the counts of the first."""

    def __init__(self, make: Callable[..., EnvBase]) -> None:
        self._make = make
        self._counts: dict[tuple[str, str], SharedCount] | None = None

    def __call__(self, /, **kwargs: Any) -> EnvBase:
        env = self._make(**kwargs)
        modules = env.named_modules() if isinstance(env, EnvBase) else ()
        transforms = {path: each for path, each in modules if isinstance(each, Transform)}
        if self._counts is None:
            self._counts = {
                (path, name): _stand_ins.setdefault(count, SharedCount(count.value))
                for path, transform in transforms.items()
                for name, count in vars(transform).items()
                if isinstance(count, Synchronized) and isinstance(count.value, int)
            }
        for (path, name), count in self._counts.items():
            if path in transforms:
                setattr(transforms[path], name, count)
        return env
