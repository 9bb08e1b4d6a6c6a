"""The base class and the settings of a ParallelEnv's workers: processes or Ray actors."""

from __future__ import annotations

import abc
import functools
import multiprocessing
import operator
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tensorgrove._base._child_processes import Failure
from tensorgrove.envs._serialization import ByValue

# How long the other workers get to close their environments after one has failed.
GRACE_SECONDS = 0.5

# An actor that Ray restarted would have no environments, and one with threads or a name could
# get two calls at once.
_FIXED_OPTIONS = {"max_restarts", "max_task_retries", "max_concurrency", "name", "lifetime"}


class WorkerError(RuntimeError):
    """A worker raised an exception, which is then this one's cause, or died."""


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")


@dataclass(frozen=True)
class Settings:
    """The options of a ParallelEnv that concern its workers."""

    envs_per_worker: int
    start_method: str
    threads: int
    daemon: bool
    shutdown_timeout: float
    backend: str = "multiprocessing"
    actor_options: dict[str, Any] = field(default_factory=dict)
    placement_timeout: float = 300.0

    def __post_init__(self) -> None:
        check_counts(envs_per_worker=self.envs_per_worker, num_sub_threads=self.threads)
        multiprocessing.get_context(self.start_method)  # raises for an unknown method
        if self.backend not in ("multiprocessing", "ray"):
            raise ValueError(f'backend must be "multiprocessing" or "ray", got {self.backend!r}')
        if self.actor_options and self.backend != "ray":
            raise ValueError('actor_options need backend="ray"')
        if fixed := sorted(_FIXED_OPTIONS & self.actor_options.keys()):
            raise ValueError(f"actor_options cannot set {fixed}: the batch manages its actors")
        if not self.placement_timeout > 0:
            raise ValueError(f"placement_timeout must be positive, got {self.placement_timeout}")


class Pool(abc.ABC):
    """The workers of a batch. `env_ranges` has the numbers of each one's environments."""

    def __init__(self, batch: Any, settings: Settings) -> None:
        self.settings = settings
        count, step = batch.num_workers, settings.envs_per_worker
        self.env_ranges = [range(count)[first : first + step] for first in range(0, count, step)]
        # Weak, so that the workers stop as soon as nobody uses the batch.
        self._batch: Callable[[], Any] = weakref.ref(batch)
        _POOLS.add(self)

    def start(self, makers: Sequence[Callable[[], Any]], device: Any) -> None:
        """Starts the workers, and attaches them to the batch. An error stops them all."""
        groups = [makers[numbers.start : numbers.stop] for numbers in self.env_ranges]
        try:
            self._start([ByValue(functools.partial(list, group)) for group in groups], device)
        except BaseException:
            self.stop(GRACE_SECONDS)
            raise

    @abc.abstractmethod
    def _start(self, loaders: list[ByValue], device: Any) -> None:
        """Each worker calls its loader for the functions that make its environments."""

    @abc.abstractmethod
    def call_members(self, calls: Mapping[int, Any]) -> list[Any]:
        """Calls each function on the environment of that number."""

    @abc.abstractmethod
    def call_workers(self, function: bytes, arguments: Sequence[Any]) -> list[Any]:
        """Calls a pickled function in each worker, on its environments and its argument."""

    @abc.abstractmethod
    def stop(self, seconds: float) -> None:
        """Lets the workers close their environments, and kills those that take longer."""

    @abc.abstractmethod
    def _disown_workers(self) -> None:
        """Called in a forked child, so that `stop` leaves the parent's workers running."""

    def by_worker(self, by_member: Mapping[int, Any]) -> dict[int, dict[int, Any]]:
        grouped: dict[int, dict[int, Any]] = {}
        for member, value in by_member.items():
            grouped.setdefault(member // self.settings.envs_per_worker, {})[member] = value
        return grouped

    def unwrap(self, worker: int, answer: Any) -> Any:
        """A worker's answer. Raises if that is a failure."""
        if not isinstance(answer, Failure):
            return answer
        where = "" if answer.origin is None else f", in environment {answer.origin},"
        raise WorkerError(
            f"worker {worker}{where} raised {answer.summary}\n\n{answer.trace}"
        ) from answer.exception()

    def report_loss(self, worker: int, how: str, cause: BaseException | None = None) -> NoReturn:
        """Closes the batch and raises, since a worker has ended. `how` says in what way."""
        first, last = self.env_ranges[worker][0], self.env_ranges[worker][-1]
        which = f"environment {first}" if first == last else f"environments {first} to {last}"
        reason = f"worker {worker}, which ran {which}, {how}"
        self._lose(reason)
        raise WorkerError(f"{reason}. The other workers were stopped.") from cause

    def _lose(self, reason: str) -> None:
        if (batch := self._batch()) is not None:
            batch._lose(reason)
        self.stop(GRACE_SECONDS)


_POOLS: weakref.WeakSet[Pool] = weakref.WeakSet()


def _after_fork() -> None:
    for pool in list(_POOLS):
        pool._disown_workers()
        pool._lose("its workers belong to the process that this one was forked from")


os.register_at_fork(after_in_child=_after_fork)
