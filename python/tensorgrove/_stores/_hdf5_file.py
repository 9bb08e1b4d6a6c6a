"""Opens HDF5 files so that a write which fails, or is killed, leaves them whole.

After a failed write HDF5 can neither go on nor close the file. So a writer gives it a file object
that never fails, and that commits all of an edit or none.
"""

from __future__ import annotations

import atexit
import contextlib
import errno
import fcntl
import os
import threading
import weakref
from typing import Any

from tensorgrove import _C
from tensorgrove._base._optional import require

h5py: Any = require("h5py", feature="HDF5", package="'tensorgrove[h5]'")

_STREAMS: weakref.WeakSet[Stream] = weakref.WeakSet()


class Stream(_C.JournaledFile):
    """The bytes of an open file. HDF5 keeps this alive, until the file is closed."""

    def __init__(self, path: str, writable: bool) -> None:
        super().__init__(path, writable)
        self.path, self.writable, self.process = path, writable, os.getpid()
        self.status = os.fstat(self.fileno())
        self.number: object = None
        """What HDF5 knows the file by."""
        self.edits = 0
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        self.lock = threading.RLock()
        _STREAMS.add(self)

    def open(self, mode: str, **options: Any) -> Any:
        file = h5py.File(self.path, mode, driver="fileobj", fileobj=self, **options)
        self.number = file.id.fileno
        return file

    def file(self) -> Any:
        """The open file, or None."""
        h5f = h5py.h5f
        for handle in h5f.get_obj_ids(types=h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET):
            if handle.fileno == self.number:
                return h5py.File(h5py.h5i.get_file_id(handle))
        return None

    def commit(self) -> None:
        """Commits what HDF5 has written since `is_held` was set."""
        self.is_held = False
        self.flush()
        self.is_held = True  # if `check` raises, this tells the caller to `discard`
        self.check()
        self.is_held = False
        self.edits += 1

    def close(self) -> None:
        while (file := self.file()) is not None:
            file.close()

    def discard(self) -> None:
        """Closes the file as it was at the last commit. Only closing empties HDF5's caches."""
        self.abandon()
        self.close()
        self.roll_back()
        self.is_held = False
        self.edits += 1


def stream_of(node: Any) -> Stream | None:
    number = node.id.fileno
    return next((stream for stream in list(_STREAMS) if stream.number == number), None)


def open_file(path: str, writable: bool, locking: bool | None) -> Any:
    """All who open a file in this process share the writer's, as they do in HDF5."""
    status = os.stat(path)
    for stream in list(_STREAMS):
        is_writer = stream.writable and stream.process == os.getpid()
        if is_writer and os.path.samestat(stream.status, status) and (file := stream.file()):
            return file
    if writable or _C.JournaledFile.has_journal(path):
        stream = Stream(path, writable)
        # If h5py holds the lock in this process, it shares its file. Otherwise it raises.
        if _lock(stream, locking):
            return stream.open("r+" if writable else "r")
        del stream
    return h5py.File(path, "r+" if writable else "r", locking=locking)


def _lock(stream: Stream, locking: bool | None) -> bool:
    """Takes the lock that HDF5 would. A writer then admits readers, such as h5py in its process."""
    if locking is False or os.environ.get("HDF5_USE_FILE_LOCKING") in ("FALSE", "0"):
        return True
    try:
        if stream.writable:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno == errno.ENOSYS  # as HDF5 does on a file system with no locks
    return True


def check_room(file: Any, size: int) -> None:
    """Raises unless a file that h5py writes by itself can grow by `size` bytes."""
    if file.driver != "sec2" or not hasattr(os, "posix_fallocate"):
        return
    descriptor = file.id.get_vfd_handle()
    end = os.fstat(descriptor).st_size
    try:
        os.posix_fallocate(descriptor, end, size)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
    finally:
        os.ftruncate(descriptor, end)


@atexit.register
def _close_all() -> None:
    """HDF5 closes what is left only after Python has ended, and would then call into it."""
    for stream in list(_STREAMS):
        with contextlib.suppress(OSError):
            stream.close()
