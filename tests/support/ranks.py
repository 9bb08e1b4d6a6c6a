"""Real gloo ranks on the loopback interface, which run the functions that a test hands them."""

import datetime
import multiprocessing
import os
import sys
import traceback
from multiprocessing.connection import wait

import cloudpickle
import torch
import torch.distributed as dist

from tensorgrove import TensorClass

PATIENCE = 180


class Doubling(TensorClass):
    """Shows each time that it is constructed. It is here so that ranks can import it."""

    x: torch.Tensor

    def __post_init__(self):
        self.x = self.x * 2


def _serve(rank, size, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(store, size),
        rank=rank,
        world_size=size,
        timeout=datetime.timedelta(seconds=PATIENCE),
    )
    while task := connection.recv_bytes():
        try:
            torch.manual_seed(0)
            cloudpickle.loads(task)(rank)
        except BaseException:
            connection.send(f"rank {rank}: {traceback.format_exc()}")
        else:
            connection.send(None)


class Ranks:
    """The processes start on first use, and again after a failure."""

    def __init__(self, size, new_folder):
        self.size = size
        self._new_folder = new_folder
        self._processes, self._connections = [], []

    def start(self, method="forkserver"):
        """Starts anew. A fork server imports torch once, but its children skip Python's exit."""
        self.close()
        context = multiprocessing.get_context(method)
        # The first comparison of tensors would import the last of these.
        context.set_forkserver_preload(["tensorgrove.nn", "pytest", "torch.distributed.tensor"])
        store = str(self._new_folder() / "store")
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(rank, self.size, store, theirs))
            process.start()
            theirs.close()
            self._processes.append(process)
            self._connections.append(ours)

    def all(self, function, *, count=None, dying=()):
        """Runs `function(rank)` on all ranks or the first `count`, and raises if one does."""
        if not self._processes:
            self.start()
        module = sys.modules[function.__module__]
        cloudpickle.register_pickle_by_value(module)
        task = cloudpickle.dumps(function)
        cloudpickle.unregister_pickle_by_value(module)
        for connection in self._connections[:count]:
            connection.send_bytes(task)
        pending = [each for rank, each in enumerate(self._connections[:count]) if rank not in dying]
        try:
            while pending:
                ready = wait(pending, PATIENCE)
                assert ready, "the ranks hang"
                pending.remove(ready[0])
                if (failure := ready[0].recv()) is not None:
                    raise AssertionError(failure)
        except BaseException:
            for process in self._processes:
                process.kill()
            self.close()
            raise

    def two(self, function):
        self.all(function, count=2)

    def close(self):
        """Lets the processes end, and returns their exit codes."""
        processes, connections = self._processes, self._connections
        self._processes, self._connections = [], []
        for connection in connections:
            try:
                connection.send_bytes(b"")
            except OSError:  # it is dead already
                continue
        for process in processes:
            process.join(PATIENCE)
            process.kill()
        return [process.exitcode for process in processes]
