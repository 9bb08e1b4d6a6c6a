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

import torch

Job = Callable[[], object]

_lock = threading.Lock()
_last_in_line: dict[Hashable, futures.Future[None]] = {}
_hang_ups: dict[threading.Thread, Job] = {}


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
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome.done() else None

    def get_future(self) -> torch.futures.Future[None]:
        future: torch.futures.Future[None] = torch.futures.Future()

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


def start(job: Job, line: Hashable, hang_up: Job = lambda: None) -> list[Transfer]:
    """Does `job` in a new thread. `hang_up` ends it if the program ends first."""
    in_turn, outcome = _in_turn(job, line)
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None

    def main() -> None:
        if stream is not None:
            torch.cuda.set_stream(stream)
        in_turn()
        del _hang_ups[thread]

    thread = threading.Thread(target=main, name="tensorgrove-transfer", daemon=True)
    _hang_ups[thread] = hang_up
    thread.start()
    return [Transfer(outcome)]


@atexit.register
def _end_transfers() -> None:
    """A thread that leaves torch's code while the interpreter shuts down aborts the process."""
    for thread, hang_up in _hang_ups.copy().items():
        if thread.is_alive():
            hang_up()
            thread.join(timeout=5)
