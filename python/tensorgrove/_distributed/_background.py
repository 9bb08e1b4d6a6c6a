"""Transfers that continue after their call has returned.

A transfer has several steps, and the other rank may be blocked until they are done. So a thread
runs them, whether or not anyone waits.
"""

from __future__ import annotations

import atexit
import datetime
import threading
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Any

import torch

Job = Callable[[], object]

_SECONDS_TO_END = 30

_lock = threading.Lock()
_last_queued: dict[Hashable, futures.Future[None]] = {}


class Transfer:
    """A transfer under way, with the methods of `torch.distributed.Work`."""

    def __init__(self, outcome: futures.Future[None]) -> None:
        self._outcome = outcome

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Returns when it is done, or raises its error. It goes on if `timeout` runs out."""
        if not futures.wait([self._outcome], timeout.total_seconds() if timeout else None).done:
            raise RuntimeError(f"the transfer is not done after {timeout}")
        self._outcome.result()
        return True

    def is_completed(self) -> bool:
        """Whether it is done. If it has failed, this raises its error."""
        return self._outcome.done() and self.wait()

    def is_success(self) -> bool:
        """Whether it has not failed so far."""
        return self.exception() is None

    def exception(self) -> BaseException | None:
        """Its error, if it has failed."""
        return self._outcome.exception() if self._outcome.done() else None

    def get_future(self) -> torch.futures.Future[None]:
        """A future that is set when it ends."""
        future: torch.futures.Future[Any] = torch.futures.Future()

        def complete(outcome: futures.Future[None]) -> None:
            error = outcome.exception()
            future.set_result(None) if error is None else future.set_exception(error)

        self._outcome.add_done_callback(complete)
        return future


def _enqueue(job: Job, queue: Hashable) -> tuple[Job, futures.Future[None]]:
    """Wraps `job` to wait for the earlier jobs of `queue`. Also returns a future of its outcome."""
    outcome: futures.Future[None] = futures.Future()
    with _lock:
        previous, _last_queued[queue] = _last_queued.get(queue), outcome

    def run() -> None:
        try:
            if previous is not None:
                futures.wait([previous])
            job()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
        with _lock:
            if _last_queued.get(queue) is outcome:
                del _last_queued[queue]

    return run, outcome


def run(job: Job, queue: Hashable) -> None:
    """Runs `job` in this thread, after the earlier jobs of `queue`."""
    queued, outcome = _enqueue(job, queue)
    queued()
    outcome.result()


class _TransferThread(threading.Thread):
    """The thread of one transfer, on the CUDA stream of its caller."""

    def __init__(self, job: Job, queue: Hashable, abort: Job | None) -> None:
        super().__init__(name="tensorgrove-transfer", daemon=True)
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        self._job, self.outcome = _enqueue(job, queue)
        self.abort = abort

    def run(self) -> None:
        if self._stream is not None:
            torch.cuda.set_stream(self._stream)
        self._job()
        # Freeing tensors and groups runs torch's code, so do it while `_end_transfers` still waits.
        del self._job
        self.abort = None


def start(job: Job, queue: Hashable, abort: Job | None = None) -> list[Transfer]:
    """Runs `job` in a new thread. If the program exits first, `abort` is called to stop it."""
    thread = _TransferThread(job, queue, abort)
    thread.start()
    return [Transfer(thread.outcome)]


@atexit.register
def _end_transfers() -> None:
    """Joins all transfers, since a thread still in torch's code at shutdown aborts the process."""
    for thread in threading.enumerate():
        if isinstance(thread, _TransferThread):
            if (abort := thread.abort) is not None and not thread.outcome.done():
                abort()
            thread.join(_SECONDS_TO_END)
