"""A real Redis server on a free loopback port, which keeps nothing on disk."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


class Server:
    """`options` reach it. `raw` is a plain client."""

    def __init__(self, process, port, socket_path):
        self.process, self.socket_path = process, socket_path
        self.options = {"host": "127.0.0.1", "port": port}
        self.raw = redis.Redis(unix_socket_path=socket_path, retry=Retry(NoBackoff(), 0))

    def answers(self):
        """Whether it came up. Its own socket is asked, for another program may have the port."""
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(redis.RedisError):
                return self.raw.ping()
            time.sleep(0.02)
        return False


def program():
    """Debian's redis-tools has the server under another name. It acts by the name it is given."""
    found = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    if found is None:
        raise RuntimeError("redis-server is not installed: run scripts/bootstrap.sh")
    return found


@contextlib.contextmanager
def running():
    for _ in range(10):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "socket"))
            settings = {"bind": "127.0.0.1", "port": port, "unixsocket": path, "dir": folder}
            settings |= {"save": "", "appendonly": "no", "logfile": "log"}
            words = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
            with subprocess.Popen(["redis-server", *words], executable=program()) as process:
                try:
                    server = Server(process, port, path)
                    with contextlib.closing(server.raw):
                        if server.answers():
                            yield server
                            return
                finally:
                    process.kill()
    raise RuntimeError("redis-server did not start")
