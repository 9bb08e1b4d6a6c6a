"""The worker processes of a ParallelEnv, and the sockets to them."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.context
import multiprocessing.util
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any, NoReturn

from tensorgrove._base import _child_processes
from tensorgrove.envs import _serialization
from tensorgrove.envs._batch import _worker
from tensorgrove.envs._batch._pools import GRACE_SECONDS, Pool, Settings, WorkerError

# multiprocessing settles on its default method at the first use of almost anything, such as a lock
# or a spawn of ours. An instance of our own for that default tells it from a choice of the program.
_DEFAULT: Any = multiprocessing.context._default_context
_UNCHOSEN = _DEFAULT._default_context = type(_DEFAULT._default_context)()


def chosen_start_method() -> str | None:
    """The start method that the program has set, if any."""
    method = multiprocessing.get_start_method(allow_none=True)
    return None if method is None or multiprocessing.get_context() is _UNCHOSEN else method


def usable_cores() -> float:
    """How many cores this process may use, by its affinity and its cgroup's quota."""
    cores: float = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, int(quota) / int(period))
    return cores


class WorkerPool(Pool):
    """Starts the workers and sends them messages. They stop on garbage collection, or at exit."""

    def __init__(self, batch: Any, settings: Settings) -> None:
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []
        super().__init__(batch, settings)
        # Workers busy-wait only if each has a core. The parent needs none while it waits.
        self._spins = len(self.env_ranges) <= usable_cores()
        # At exit, this runs before multiprocessing joins its children.
        multiprocessing.util.Finalize(
            self,
            _child_processes.stop,
            (self._processes, self._pipes, settings.shutdown_timeout),
            exitpriority=10,
        )

    def _start(self, loaders: list[_serialization.ByValue], device: Any) -> None:
        settings = self.settings
        context: Any = multiprocessing.get_context(settings.start_method)
        for numbers, loader in zip(self.env_ranges, loaders, strict=True):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            arguments = theirs, loader, numbers, settings.threads, self._spins
            process = context.Process(target=_worker.main, args=arguments, daemon=settings.daemon)
            with theirs:
                process.start()
            self._processes.append(process)
        descriptions, files = [], []
        try:
            for worker in range(len(loaders)):
                descriptions += self.receive(worker)
                with self._using(worker) as pipe:
                    files.append(recv_handle(pipe))
            self._batch()._attach_workers(
                descriptions, settings.envs_per_worker, files, self._spins, self, device
            )
        finally:
            for file in files:
                os.close(file)

    def call_members(self, calls: Mapping[int, Any]) -> list[Any]:
        answers = self._batch()._ask(self.by_worker(calls))
        return [result for results in answers for result in results]

    def call_workers(self, function: bytes, arguments: Sequence[Any]) -> list[Any]:
        return list(self._batch()._ask({at: (function, own) for at, own in enumerate(arguments)}))

    def stop(self, seconds: float) -> None:
        _child_processes.stop(self._processes, self._pipes, seconds)

    write = staticmethod(_serialization.write)

    def send(self, worker: int, message: bytes) -> None:
        with self._using(worker) as pipe:
            pipe.send_bytes(message)

    def read(self, worker: int) -> bytes:
        with self._using(worker) as pipe:
            # A dead worker's children may keep its end of the socket open.
            while not pipe.poll(0.1):
                self.check()
            return pipe.recv_bytes()

    def receive(self, worker: int) -> Any:
        """A worker's answer. Raises if that is a failure."""
        return self.unwrap(worker, pickle.loads(self.read(worker)))

    def check(self) -> None:
        """Raises if a worker has died."""
        if not self._processes:
            raise RuntimeError("the environment is closed")
        for worker, process in enumerate(self._processes):
            if not process.is_alive():
                self._report_death(worker)

    @contextlib.contextmanager
    def _using(self, worker: int) -> Iterator[Connection]:
        if not self._pipes:
            raise RuntimeError("the environment is closed")
        try:
            yield self._pipes[worker]
        except (EOFError, OSError):
            self._report_death(worker)
        except WorkerError:
            raise
        except BaseException:
            self._lose("it was interrupted in the middle of a message to or from a worker")
            raise

    def _report_death(self, worker: int) -> NoReturn:
        how = _child_processes.describe_end(self._processes[worker], GRACE_SECONDS)
        self.report_loss(worker, how)

    def _disown_workers(self) -> None:
        # The sockets are left for `stop` to close: a worker ends when nobody holds the other end.
        self._processes.clear()
