"""What the workers of `map` and of a `ParallelEnv` share: their start, their errors, their end."""

import contextlib
import gc
import pickle
import random
import signal
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy
import torch


def prepare_process(threads: int, seed: int | None = None) -> None:
    """Seeds every generator, by default at random: forked workers would draw the same numbers."""
    # A fork must not collect its parent's garbage. That would write the parent's buffers a second
    # time, and crash or hang in objects whose threads the fork lacks, such as EnvPool's.
    gc.freeze()
    torch.set_num_threads(threads)
    if seed is None:
        torch.default_generator.seed()
    else:
        torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(numpy.random.SeedSequence(seed).generate_state(4))


class Failure:
    """An exception, in a form that can always be sent. `origin` numbers the task that raised it."""

    def __init__(
        self,
        error: BaseException,
        origin: int | None = None,
        dumps: Callable[[Any], bytes] = pickle.dumps,
    ) -> None:
        self.origin = origin
        self.summary = "".join(traceback.format_exception_only(error)).strip()
        self.trace = "".join(traceback.format_exception(error))
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = dumps(error)

    def exception(self) -> BaseException | None:
        """A copy of the exception, or None if it did not survive pickling."""
        with contextlib.suppress(Exception):
            return pickle.loads(self._pickled)  # type: ignore[no-any-return]
        return None


def describe_end(process: Any, seconds: float) -> str:
    """How a worker that no longer answers has ended, after waiting up to `seconds` for that."""
    process.join(seconds)
    if process.exitcode is None:
        return "closed its socket"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-process.exitcode).name}"
    return f"exited with code {process.exitcode}"


def stop(processes: list[Any], pipes: list[Any], seconds: float, *, signals: bool = True) -> None:
    """Ends the workers, and empties both lists. Those still alive after `seconds` are killed.

    They get SIGTERM first if it `signals`. Otherwise the caller has asked them to leave.
    """
    deadline = time.monotonic() + seconds
    try:
        for process in processes if signals else ():
            process.terminate()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        while pipes:
            pipes.pop().close()
        while processes:
            process = processes.pop()
            process.kill()
            process.join()
            process.close()
