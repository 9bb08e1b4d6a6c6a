"""A short-lived pool of processes that notices when one of them dies.

`multiprocessing.Pool` waits for ever for the result of a dead worker. It also retires workers whose
results are still on their way, and a tensor can only be received from a live process.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from tensorgrove._base._child_processes import Failure, describe_end, prepare_process, stop

# How long a worker with nothing to do gets to flush its output and leave.
_EXIT_SECONDS = 5.0


class Settings(NamedTuple):
    workers: int
    threads: int
    max_tasks: int | None
    start_method: str | None


def _serve(pipe: Connection, fn: Callable[[Any], Any], seed: int, threads: int) -> None:
    prepare_process(threads, seed)
    parent: Any = multiprocessing.parent_process()
    # Ctrl-C reaches the parent too, which reports it.
    with contextlib.suppress(KeyboardInterrupt):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            try:
                if (task := pipe.recv()) is None:
                    return
                pipe.send((fn(task), None))
            except Exception as error:
                pipe.send((None, Failure(error)))


class _Worker:
    def __init__(self, fn: Callable[[Any], Any], settings: Settings, seed: int) -> None:
        context: Any = multiprocessing.get_context(settings.start_method)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(theirs, fn, seed, settings.threads), daemon=True
        )
        self.position: int | None = None
        self.finished = 0
        with theirs:
            self.process.start()

    def give(self, position: int, task: Any) -> None:
        self.position = position
        # `take` reports a worker that is gone.
        with contextlib.suppress(ConnectionError):
            self.pipe.send(task)

    def take(self) -> Any:
        try:
            if not self.pipe.poll():
                raise EOFError
            result, failure = self.pipe.recv()
        except (EOFError, ConnectionError):
            how = describe_end(self.process, _EXIT_SECONDS)
            raise RuntimeError(f"the worker for chunk {self.position} {how}") from None
        self.position = None
        self.finished += 1
        if failure is not None:
            if (error := failure.exception()) is None:
                error = RuntimeError(failure.summary)
            raise error from RuntimeError(f"in a worker process:\n{failure.trace}")
        return result


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        if worker.position is None:
            with contextlib.suppress(ConnectionError):
                worker.pipe.send(None)
        else:
            worker.process.kill()
    processes, pipes = [each.process for each in workers], [each.pipe for each in workers]
    stop(processes, pipes, _EXIT_SECONDS, signals=False)


def run(
    fn: Callable[[Any], Any], tasks: Iterable[Any], settings: Settings, first_seed: int
) -> Generator[Any, None, None]:
    """`fn` of each task, in order. Workers start when needed, and end with the generator."""
    workers: list[_Worker] = []
    seeds = itertools.count(first_seed)
    waiting = enumerate(tasks)
    results: dict[int, Any] = {}

    def hand_out() -> None:
        # Results that wait for an earlier one hold memory, so workers run only so far ahead.
        while len(results) < 2 * settings.workers:
            idle = [worker for worker in workers if worker.position is None]
            is_full = not idle and len(workers) == settings.workers
            if is_full or (task := next(waiting, None)) is None:
                return
            if not idle:
                workers.append(_Worker(fn, settings, next(seeds)))
            (idle[0] if idle else workers[-1]).give(*task)

    def collect(busy: list[_Worker]) -> None:
        ready = wait([end for worker in busy for end in (worker.pipe, worker.process.sentinel)])
        for worker in busy:
            if (position := worker.position) is not None and (
                worker.pipe in ready or worker.process.sentinel in ready
            ):
                results[position] = worker.take()
                if worker.finished == settings.max_tasks:
                    workers.remove(worker)
                    _stop([worker])

    try:
        hand_out()
        for position in itertools.count():
            while position not in results:
                if not (busy := [worker for worker in workers if worker.position is not None]):
                    return
                collect(busy)
                hand_out()
            result = results.pop(position)
            hand_out()
            yield result
    finally:
        _stop(workers)
