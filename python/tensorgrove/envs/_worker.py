"""What a worker process of a ParallelEnv runs."""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, NoReturn

import numpy
import torch

from tensorgrove import _C
from tensorgrove.envs._mail import write
from tensorgrove.envs.common import EnvBase

LoadMakers = Callable[[], Sequence[Callable[[], Any]]]


@dataclass(frozen=True)
class Failure:
    """An exception, in a form that can always be sent."""

    environment: int
    summary: str
    trace: str
    pickled: bytes | None

    @classmethod
    def of(cls, error: BaseException, environment: int) -> Failure:
        pickled = None
        with contextlib.suppress(Exception):
            pickled = write(error)
        summary = "".join(traceback.format_exception_only(error)).strip()
        return cls(environment, summary, "".join(traceback.format_exception(error)), pickled)


def make_member(maker: Callable[[], Any]) -> EnvBase:
    env = maker()
    if not isinstance(env, EnvBase):
        raise TypeError(f"create_env_fn must return an environment, got {type(env).__name__}")
    return env


def _nameless_file() -> Any:
    """A file with no name, so that no crash can leave it behind."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("tensorgrove"), "rb")
    return tempfile.TemporaryFile()


class _Stop(BaseException):
    pass


def _stop(*_: Any) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stop


class _Worker:
    def __init__(self, pipe: Connection, share: range) -> None:
        self.pipe = pipe
        self.share = share
        self.envs: list[EnvBase] = []

    def start(self, load_makers: LoadMakers, spins: bool) -> _C.Station | None:
        """Sends the specs and the shared memory, or else what went wrong."""
        with _nameless_file() as file:
            try:
                for maker in load_makers():
                    self.envs.append(make_member(maker))
                station = _C.Station(self.envs, self.share.start, file.fileno(), spins)
                letter = write([_C.describe_env(env) for env in self.envs])
            except Exception as error:
                number = self.share[min(len(self.envs), len(self.share) - 1)]
                self.pipe.send_bytes(write(Failure.of(error, number)))
                return None
            self.pipe.send_bytes(letter)
            send_handle(self.pipe, file.fileno(), os.getppid())
        return station

    def answer(self, station: _C.Station) -> bytes:
        """Serves until a letter is needed. A list asks for steps or resets, a dict for calls."""
        called = None
        try:
            if (result := station.serve()) is None:
                request = pickle.loads(self.pipe.recv_bytes())
                if isinstance(request, list):
                    return write(station.run(request))
                result = []
                for called, function in request.items():
                    result.append(function(self.envs[called - self.share.start]))
            return write(result)
        except Exception as error:
            return write(Failure.of(error, station.latest if called is None else called))


def main(
    pipe: Connection, load_makers: LoadMakers, share: range, threads: int, spins: bool
) -> None:
    """Runs the environments with those numbers until SIGTERM comes, or the parent goes."""
    _C.exit_on_hangup(pipe.fileno())
    # Ctrl-C reaches the parent too, which decides.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    torch.set_num_threads(threads)
    # Forked workers would all draw the same numbers.
    torch.default_generator.seed()
    numpy.random.seed()
    random.seed()
    worker = _Worker(pipe, share)
    try:
        station = worker.start(load_makers, spins)
        while station is not None:
            letter = worker.answer(station)
            station.announce()
            pipe.send_bytes(letter)
    except (_Stop, ConnectionError):
        sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for env in worker.envs:
            env.close()
