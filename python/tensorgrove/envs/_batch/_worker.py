"""What a worker of a ParallelEnv runs."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, NoReturn

from tensorgrove import _C
from tensorgrove._base._child_processes import Failure, prepare_process
from tensorgrove.envs._serialization import write
from tensorgrove.envs.common import EnvBase

LoadMakers = Callable[[], Sequence[Callable[[], Any]]]


def make_member(maker: Callable[[], Any]) -> EnvBase:
    env = maker()
    if not isinstance(env, EnvBase):
        raise TypeError(f"create_env_fn must return an environment, got {type(env).__name__}")
    env._become_member()
    return env


class WorkerEnvs:
    """The environments of one process or actor. `numbers` are their positions in the batch."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers
        self.envs: list[EnvBase] = []
        # The environment that is running, which an error report names.
        self.latest: int | None = None

    def make(self, load_makers: LoadMakers) -> list[Any]:
        """Makes the environments, and describes each."""
        self.latest = self.numbers.start
        for number, maker in zip(self.numbers, load_makers(), strict=True):
            self.latest = number
            self.envs.append(make_member(maker))
        _C.check_distinct(self.envs)
        return [_C.describe_env(env) for env in self.envs]

    def call_members(self, calls: Mapping[int, Callable[[EnvBase], Any]]) -> list[Any]:
        results = []
        for number, function in calls.items():
            self.latest = number
            results.append(function(self.envs[number - self.numbers.start]))
        return results

    def call_worker(self, function: bytes, argument: Any) -> Any:
        """Calls a pickled function on all the environments and `argument`."""
        return pickle.loads(function)(self.envs, argument)

    def report(self, error: BaseException) -> bytes:
        return write(Failure(error, self.latest, write))

    def close(self) -> None:
        envs, self.envs = self.envs, []
        for env in envs:
            env.close()


def _anonymous_file() -> Any:
    """A file with no name, so that no crash can leave it behind."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("tensorgrove"), "rb")
    return tempfile.TemporaryFile()


class _Stop(BaseException):
    """Raised on SIGTERM, so that the environments are closed."""


def _stop(*_: Any) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stop


class _Worker(WorkerEnvs):
    def __init__(self, pipe: Connection, numbers: range) -> None:
        super().__init__(numbers)
        self.pipe = pipe

    def start(self, load_makers: LoadMakers, spins: bool) -> _C.SharedMemoryWorker | None:
        """Makes the environments. Sends their specs and the shared memory, or else the error."""
        with _anonymous_file() as file:
            try:
                message = write(self.make(load_makers))
                server = _C.SharedMemoryWorker(self.envs, self.numbers.start, file.fileno(), spins)
            except Exception as error:
                self.pipe.send_bytes(self.report(error))
                return None
            self.pipe.send_bytes(message)
            send_handle(self.pipe, file.fileno(), os.getppid())
        return server

    def answer(self, server: _C.SharedMemoryWorker) -> bytes:
        """Serves requests in shared memory until an answer must go by socket, and returns that.

        Of requests by socket, a list has steps or resets, a dict is for `call_members` and a tuple
        for `call_worker`.
        """
        request = self.latest = None
        try:
            if (result := server.serve()) is not None:
                return write(result)
            request = pickle.loads(self.pipe.recv_bytes())
            if isinstance(request, list):
                return write(server.run(request))
            if isinstance(request, dict):
                return write(self.call_members(request))
            return write(self.call_worker(*request))
        except Exception as error:
            if not isinstance(request, dict | tuple):
                self.latest = server.latest
            return self.report(error)


def main(
    pipe: Connection, load_makers: LoadMakers, numbers: range, threads: int, spins: bool
) -> None:
    """Runs the environments with those numbers until it gets SIGTERM, or the parent exits."""
    _C.exit_on_hangup(pipe.fileno())
    # The parent gets Ctrl-C too, and decides whether to stop the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker = _Worker(pipe, numbers)
    try:
        signal.signal(signal.SIGTERM, _stop)
        prepare_process(threads)
        if (server := worker.start(load_makers, spins)) is None:
            # The parent may still be waiting for another worker, and would report our exit instead.
            pipe.poll(None)
        while server is not None:
            message = worker.answer(server)
            server.notify_message()
            pipe.send_bytes(message)
    except (_Stop, ConnectionError):
        sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        worker.close()
