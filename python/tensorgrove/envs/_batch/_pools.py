"""What the workers of a ParallelEnv have in common, be they processes or Ray's actors."""

from __future__ import annotations

import abc
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tensorgrove._base._child_processes import Failure

# How long the other workers get to close their environments after one has failed.
GRACE_SECONDS = 0.5

# An actor that Ray started again would have no environments, and one with threads or a name could
# be entered twice.
_FIXED_OPTIONS = {"max_restarts", "max_task_retries", "max_concurrency", "name", "lifetime"}


class WorkerError(RuntimeError):
    """A worker raised an exception, which is then this one's cause, or died."""


@dataclass(frozen=True)
class Settings:
    envs_per_worker: int
    start_method: str
    threads: int
    daemon: bool
    shutdown_timeout: float
    backend: str = "multiprocessing"
    actor_options: dict[str, Any] = field(default_factory=dict)
    placement_timeout: float = 300.0

    def __post_init__(self) -> None:
        if self.backend not in ("multiprocessing", "ray"):
            raise ValueError(f'backend must be "multiprocessing" or "ray", got {self.backend!r}')
        if self.actor_options and self.backend != "ray":
            raise ValueError('actor_options need backend="ray"')
        if fixed := sorted(_FIXED_OPTIONS & self.actor_options.keys()):
            raise ValueError(f"actor_options cannot set {fixed}: the batch manages its actors")
        if not self.placement_timeout > 0:
            raise ValueError(f"placement_timeout must be positive, got {self.placement_timeout}")


class Pool(abc.ABC):
    """`on_loss` is a weak reference to what must hear that the workers are out of reach."""

    def __init__(self, count: int, settings: Settings, on_loss: weakref.WeakMethod[Any]) -> None:
        self.settings = settings
        self.shares = [
            range(count)[first : first + settings.envs_per_worker]
            for first in range(0, count, settings.envs_per_worker)
        ]
        self._on_loss = on_loss
        _POOLS.add(self)

    @abc.abstractmethod
    def stop(self, seconds: float) -> None:
        """Lets the workers close their environments, and kills those that take longer."""

    @abc.abstractmethod
    def _forget_workers(self) -> None:
        """In a forked child, so that `stop` leaves them to the parent."""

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
        share = self.shares[worker]
        which = (
            f"environment {share[0]}"
            if len(share) == 1
            else f"environments {share[0]} to {share[-1]}"
        )
        reason = f"worker {worker}, which ran {which}, {how}"
        self._lose(reason)
        raise WorkerError(f"{reason}. The other workers were stopped.") from cause

    def _lose(self, reason: str) -> None:
        if (listener := self._on_loss()) is not None:
            listener(reason)
        self.stop(GRACE_SECONDS)


_POOLS: weakref.WeakSet[Pool] = weakref.WeakSet()


def _after_fork() -> None:
    for pool in list(_POOLS):
        pool._forget_workers()
        pool._lose("its workers belong to the process that this one was forked from")


os.register_at_fork(after_in_child=_after_fork)
