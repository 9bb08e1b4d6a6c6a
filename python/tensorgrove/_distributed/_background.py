"""Transfers that go on after their call has returned.

A transfer has several steps, and the other rank may be blocked until they are done. So a thread
takes them, whether or not anyone waits.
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
_last_in_line: dict[Hashable, futures.Future[None]] = {}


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

        def settle(outcome: futures.Future[None]) -> None:
            error = outcome.exception()
            future.set_result(None) if error is None else future.set_exception(error)

        self._outcome.add_done_callback(settle)
        return future


def _in_turn(job: Job, line: Hashable) -> tuple[Job, futures.Future[None]]:
    """`job`, made to wait for those that have joined `line` before it, and its outcome."""
    outcome: futures.Future[None] = futures.Future()
    with _lock:
        previous, _last_in_line[line] = _last_in_line.get(line), outcome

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
            if _last_in_line.get(line) is outcome:
                del _last_in_line[line]

    return run, outcome


def run(job: Job, line: Hashable) -> None:
    """Does `job` in this thread, when its turn comes."""
    in_turn, outcome = _in_turn(job, line)
    in_turn()
    outcome.result()


class _Carrier(threading.Thread):
    """The thread of one transfer, on the CUDA stream of its caller."""

    def __init__(self, job: Job, line: Hashable, hang_up: Job | None) -> None:
        super().__init__(name="tensorgrove-transfer", daemon=True)
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        self._job, self.outcome = _in_turn(job, line)
        self.hang_up = hang_up

    def run(self) -> None:
        if self._stream is not None:
            torch.cuda.set_stream(self._stream)
        self._job()
        # Tensors and groups are freed in torch's code, so do it while `_end_transfers` would wait.
        del self._job
        self.hang_up = None


def start(job: Job, line: Hashable, hang_up: Job | None = None) -> list[Transfer]:
    """Does `job` in a new thread. `hang_up` ends it if the program ends first."""
    carrier = _Carrier(job, line, hang_up)
    carrier.start()
    return [Transfer(carrier.outcome)]


@atexit.register
def _end_transfers() -> None:
    """A thread that leaves torch's code while the interpreter shuts down aborts the process."""
    for thread in threading.enumerate():
        if isinstance(thread, _Carrier):
            if (hang_up := thread.hang_up) is not None and not thread.outcome.done():
                hang_up()
            thread.join(_SECONDS_TO_END)
