"""The connection to Ray, and the local cluster that is started if there is none."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any
from unittest import mock

from tensorgrove._base._optional import require

# Ray gives up if its agents take 15 seconds to come up, which happens on a busy machine.
_ATTEMPTS = 3

_starting = threading.Lock()


def connected_ray() -> Any:
    """The module `ray`, connected to the program's cluster or else to a new one."""
    ray = require("ray", feature='backend="ray"', package="tensorgrove[ray]")
    with _starting:
        if not ray.is_initialized():
            _in_long_lived_thread(lambda: _start_local_cluster(ray))
    return ray


def connection(ray: Any) -> tuple[Any, ...] | None:
    """Identifies the current connection, or is None. Asked without one, Ray would connect."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _in_long_lived_thread(start: Callable[[], None]) -> None:
    """Linux kills Ray's processes when the thread that started them ends."""
    if threading.current_thread() is threading.main_thread():
        handler = signal.getsignal(signal.SIGTERM)
        try:
            return start()
        finally:
            # Ray replaces the program's handler.
            if handler is not None:
                signal.signal(signal.SIGTERM, handler)
    outcome: Future[None] = Future()

    def start_and_stay() -> None:
        try:
            start()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
            threading.Event().wait()

    threading.Thread(target=start_and_stay, name="parent of Ray", daemon=True).start()
    return outcome.result()


@contextlib.contextmanager
def _switched_off(variable: str) -> Iterator[None]:
    # `mock.patch.dict` would empty the whole environment for a moment, under Ray's threads.
    before, os.environ[variable] = os.environ.get(variable), "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before


@contextlib.contextmanager
def _local_only() -> Iterator[None]:
    """Stops Ray from using the network, as `init` cannot. Raises if Ray has renamed a part."""
    constants = importlib.import_module("ray._private.ray_constants")
    with (
        # With clusters enabled, each of Ray's processes finds its address by aiming a socket at a
        # public name server, and then listens on every interface.
        _switched_off(constants.ENABLE_RAY_CLUSTERS_ENV_VAR),
        mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False),
        _switched_off("RAY_USAGE_STATS_ENABLED"),
        # With the dashboard and the statistics off, all that this server does is to ask the
        # metadata addresses of three clouds which one it is in.
        mock.patch("ray._private.node.Node.start_api_server"),
        # The actors have this interpreter, so `uv run` need not download another environment.
        mock.patch.object(constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


def _start_local_cluster(ray: Any) -> None:
    """Starts a cluster that listens on loopback and contacts no other host."""
    nodes: list[Any] = []
    # One machine needs no autoscaler. The patch also records the node, to stop it if `init` fails.
    no_monitor = mock.patch("ray._private.node.Node.start_monitor", lambda node: nodes.append(node))
    with _local_only(), no_monitor:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                # Without the address it would join any cluster that it finds. TPUs, too, are
                # looked up at a metadata address.
                ray.init(address="local", include_dashboard=False, resources={"TPU": 0})
                return
            except BaseException as error:
                if not nodes:
                    raise
                # Ray would leave the half-started node running.
                nodes.pop().kill_all_processes(check_alive=False, wait=True)
                ray.shutdown()
                if not attempts_left or not isinstance(error, Exception):
                    raise
