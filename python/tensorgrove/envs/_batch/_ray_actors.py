"""The workers of a ParallelEnv as Ray actors."""

from __future__ import annotations

import importlib
import math
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from tensorgrove import _C
from tensorgrove._base._child_processes import prepare_process
from tensorgrove.envs._batch._pools import Pool, Settings
from tensorgrove.envs._batch._ray_cluster import connected_ray, connection
from tensorgrove.envs._batch._worker import WorkerEnvs
from tensorgrove.envs._serialization import ByValue, write

# A pickle, and the buffers that it has out of band.
Answer = tuple[bytes, list[Any]]

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _ParentSettings:
    """The import path and the alias, which a spawned process inherits and an actor does not."""

    node: str
    path: list[str]
    aliased: str | None

    def apply(self) -> None:
        if importlib.import_module("ray").get_runtime_context().get_node_id() == self.node:
            sys.path.extend([folder for folder in self.path if folder not in sys.path])
        if self.aliased:
            compat = importlib.import_module("tensorgrove.compat")
            compat.install(envs="torchrl" in self.aliased.split(","))


class EnvWorker:
    """The actor. It unpickles messages itself, so that it can report one that fails to load."""

    def __init__(self, numbers: range) -> None:
        self._envs = WorkerEnvs(numbers)
        self._servers: dict[int, _C.MessageWorker] = {}

    def start(self, parent: _ParentSettings, threads: int, message: bytes) -> Answer:
        def describe() -> list[Any]:
            parent.apply()
            prepare_process(threads)
            descriptions = self._envs.make(pickle.loads(message))
            for number, env in zip(self._envs.numbers, self._envs.envs, strict=True):
                self._servers[number] = _C.MessageWorker(env, number)
            return descriptions

        return self._answer(describe)

    def deliver(self, message: bytes) -> Answer:
        def answer_each() -> list[Any]:
            answers = []
            for number, request in pickle.loads(message).items():
                self._envs.latest = number
                answers.append(self._servers[number].answer(request))
            return answers

        return self._answer(answer_each)

    def call_members(self, message: bytes) -> Answer:
        return self._answer(lambda: self._envs.call_members(pickle.loads(message)))

    def call_worker(self, function: bytes, message: bytes) -> Answer:
        return self._answer(
            lambda: self._envs.call_worker(function, pickle.loads(message)), is_zero_copy=True
        )

    def close(self) -> None:
        self._envs.close()

    def __ray_shutdown__(self) -> None:
        self.close()

    def _answer(self, work: Callable[[], Any], is_zero_copy: bool = False) -> Answer:
        buffers: list[pickle.PickleBuffer] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            # An array would arrive read-only.
            if not is_zero_copy or isinstance(memoryview(buffer).obj, numpy.ndarray):
                return True
            buffers.append(buffer)
            return False

        self._envs.latest = None
        try:
            return write(work(), stays_in_band), buffers
        except Exception as error:
            return self._envs.report(error), []


class ActorPool(Pool):
    """Starts the actors and calls them. Ray ends them on garbage collection, or at exit."""

    def __init__(self, batch: Any, settings: Settings) -> None:
        self._ray = connected_ray()
        self._connection = connection(self._ray)
        self._actors: list[Any] = []
        super().__init__(batch, settings)

    def _start(self, loaders: list[ByValue], device: Any) -> None:
        messages = dict(enumerate(map(write, loaders)))
        node = self._ray.get_runtime_context().get_node_id()
        path = [os.path.abspath(folder) for folder in sys.path]
        parent = _ParentSettings(node, path, os.environ.get("TENSORGROVE_ALIAS"))
        self._place_actors()
        answers = self._ask("start", messages, parent, self.settings.threads)
        descriptions = [description for answer in answers for description in answer]
        self._batch()._attach_actors(descriptions, self, device)

    def deliver(self, requests: Mapping[int, Any]) -> list[Any]:
        """The answer to the request of each environment."""
        return self._ask_members("deliver", requests)

    def call_members(self, calls: Mapping[int, Any]) -> list[Any]:
        return self._ask_members("call_members", calls)

    def call_workers(self, function: bytes, arguments: Sequence[Any]) -> list[Any]:
        """The tensors in the results are zero-copy views of Ray's object store."""
        messages = dict(enumerate(map(write, arguments)))
        self._check_connection()
        # In the store, it crosses the network once for each machine.
        return self._ask("call_worker", messages, self._ray.put(function))

    def stop(self, seconds: float) -> None:
        actors, self._actors = self._actors, []
        if not actors or connection(self._ray) != self._connection:
            return
        try:
            closings = [actor.close.remote() for actor in actors]
            self._ray.wait(closings, num_returns=len(closings), timeout=seconds)
        finally:
            for actor in actors:
                self._ray.kill(actor)

    def _place_actors(self) -> None:
        options = {"scheduling_strategy": "SPREAD", **self.settings.actor_options}
        actor_class = self._ray.remote(EnvWorker).options(**options)
        self._actors.extend(actor_class.remote(numbers) for numbers in self.env_ranges)
        pending = {actor.__ray_ready__.remote(): at for at, actor in enumerate(self._actors)}
        list(self._as_completed(pending, self.settings.placement_timeout))
        if pending:
            raise TimeoutError(
                f"Ray did not start worker {min(pending.values())} within the placement_timeout of "
                f"{self.settings.placement_timeout} seconds. It has the options {options}, and "
                f"the cluster has {self._ray.available_resources()} free."
            )

    def _ask_members(self, method: str, requests: Mapping[int, Any]) -> list[Any]:
        messages = {worker: write(own) for worker, own in self.by_worker(requests).items()}
        return [result for results in self._ask(method, messages) for result in results]

    def _ask(self, method: str, messages: Mapping[int, bytes], *shared: Any) -> list[Any]:
        """An actor runs its calls in order, so an interrupted one does not affect later ones."""
        self._check_connection()
        pending = {
            getattr(self._actors[worker], method).remote(*shared, message): worker
            for worker, message in messages.items()
        }
        answers = {
            worker: self.unwrap(worker, pickle.loads(message, buffers=buffers))
            for worker, (message, buffers) in self._as_completed(pending)
        }
        return [answers[worker] for worker in messages]

    def _as_completed(
        self, pending: dict[Any, int], seconds: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        """Pops results from `pending` as they complete, so that a dead actor is noticed at once."""
        deadline = time.monotonic() + seconds
        while pending and time.monotonic() < deadline:
            ready, _ = self._ray.wait([*pending], num_returns=len(pending), timeout=_POLL_SECONDS)
            for reference in ready:
                worker = pending.pop(reference)
                try:
                    result = self._ray.get(reference)
                except self._ray.exceptions.RayError as error:
                    self.report_loss(worker, f"was lost ({type(error).__name__})", error)
                yield worker, result
            if pending:
                self._check_connection()

    def _check_connection(self) -> None:
        """Without a connection, any call of Ray's would start a cluster with its defaults."""
        if not self._actors:
            raise RuntimeError("the environment is closed")
        if connection(self._ray) != self._connection:
            self.report_loss(0, "ended when Ray was shut down")

    def _disown_workers(self) -> None:
        # Dropping a handle talks to Ray, whose threads a forked child does not have.
        _INHERITED.extend(self._actors)
        self._actors = []


# The handles that a forked child has from its parent, kept so that they are never dropped.
_INHERITED: list[Any] = []
