"""The connection to Ray, and the local cluster that is started if there is none."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import threading
from typing import Any
from unittest import mock

from tensorgrove._optional import require

# Ray gives up if its agents take 15 seconds to come up, which happens on a busy machine.
_ATTEMPTS = 3

_starting = threading.Lock()


def connected_ray() -> Any:
    """The module `ray`, connected to the program's cluster or else to a new one."""
    ray = require("ray", feature='backend="ray"', package="tensorgrove[ray]")
    with _starting:
        if not ray.is_initialized():
            _start_local_cluster(ray)
    return ray


def connection(ray: Any) -> tuple[Any, ...] | None:
    """Tells this connection from later ones. Ray would make one if it were asked without."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _start_local_cluster(ray: Any) -> None:
    """One that listens on loopback and contacts nothing, which no arguments of `init` achieve.

    If Ray renames what is patched here, that is an error and nothing starts.
    """
    constants = importlib.import_module("ray._private.ray_constants")
    node = importlib.import_module("ray._private.node").Node
    # With clusters enabled, each of Ray's processes finds its address by aiming a socket at a
    # public name server, and then listens on every interface.
    variables = {constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
        # With the dashboard and the statistics off, all that this server does is to ask the
        # metadata addresses of three clouds which one it is in.
        stack.enter_context(mock.patch.object(node, "start_api_server"))
        # One machine needs no autoscaler.
        monitor = stack.enter_context(mock.patch.object(node, "start_monitor", autospec=True))
        # The actors have this interpreter, so `uv run` need not download another environment.
        stack.enter_context(mock.patch.object(constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, handler)
        for attempts_left in reversed(range(_ATTEMPTS)):
            monitor.reset_mock()
            try:
                # Without the address it would join any cluster that it finds. TPUs, too, are
                # looked up at a metadata address.
                ray.init(address="local", include_dashboard=False, resources={"TPU": 0})
                return
            except Exception:
                if not monitor.called:
                    raise
                # Ray would leave the half-started node running.
                monitor.call_args.args[0].kill_all_processes(check_alive=False, wait=True)
                ray.shutdown()
                if not attempts_left:
                    raise
