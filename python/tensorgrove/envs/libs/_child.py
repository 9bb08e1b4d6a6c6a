"""A child interpreter that holds a simulator's driver. `_subprocess` has the other end."""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, NoReturn

from tensorgrove.envs.libs._subprocess.channel import Channel, encode

_SCRIPT = Path(__file__).parent / "_subprocess" / "__main__.py"
# These would show the child the parent's packages.
_WITHHELD = ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR")
_CHECK_SECONDS = 0.5
_EXIT_SECONDS = 5.0

_children: weakref.WeakSet[Child] = weakref.WeakSet()


class ChildTraceback(Exception):
    """The cause of an exception that was raised in a child: its traceback there."""


def _rebuild(kinds: list[str], message: str) -> Exception:
    """An exception of the nearest built-in class that takes a message alone."""
    for kind in kinds:
        with contextlib.suppress(AttributeError, TypeError):
            error: Exception = getattr(builtins, kind)(message)
            return error
    return RuntimeError(message)


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Has the kernel kill a process group once nobody can write to `pipe`.

    That holds however the parent dies and whatever the child is busy with, and covers a game that
    the child has launched. Without it, as on macOS, a child leaves when it next reads its channel.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _stop(
    process: subprocess.Popen[bytes], notices: socket.socket, held: contextlib.ExitStack
) -> None:
    with held:
        notices.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
        finally:
            process.kill()
    process.wait()


class Child:
    """The process. It ends with `close`, with this object, or with this process."""

    def __init__(self, python: str | os.PathLike[str]) -> None:
        found = shutil.which(os.path.expanduser(python))
        if found is None:
            raise FileNotFoundError(f"there is no Python interpreter at {os.fspath(python)!r}")
        self.python = found
        with contextlib.ExitStack() as held, contextlib.ExitStack() as given:
            ours, theirs = socket.socketpair()
            held.enter_context(ours)
            given.enter_context(theirs)
            file = held.enter_context(tempfile.TemporaryFile()).fileno()
            # The parent keeps a reader too: the kernel signals a hangup only while there is one.
            reader, writer = os.pipe()
            held.callback(os.close, reader)
            held.callback(os.close, writer)
            self.process = subprocess.Popen(
                [found, str(_SCRIPT), str(theirs.fileno()), str(file)],
                stdin=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name not in _WITHHELD},
                pass_fds=(theirs.fileno(), file, reader),
                # So that Ctrl-C reaches only the parent.
                start_new_session=True,
            )
            _kill_on_hangup(reader, self.process.pid)
            self._held = held.pop_all()
        ours.settimeout(_CHECK_SECONDS)
        self._channel = Channel(ours, file)
        self._lock = threading.Lock()
        self._number = 0
        self._is_waiting = False
        self.close = weakref.finalize(self, _stop, self.process, ours, self._held)
        _children.add(self)

    @property
    def is_idle(self) -> bool:
        """Whether it would answer at once."""
        return self.close.alive and not self._is_waiting and self.process.poll() is None

    def ask(self, *question: Any) -> Any:
        """What the server answers, or the exception that it met."""
        if not self.close.alive:
            raise RuntimeError(
                f"the simulator's interpreter {self.python} is closed, or is another process's"
            )
        message = encode(question, plain=False)
        with self._lock:
            if self._is_waiting:
                # An interrupt left a question open. The child needs the file until it is done.
                self._exchange(b"")
            self._is_waiting = True
            value, failure = self._channel.read(self._exchange(message))
            self._is_waiting = False
        if failure is None:
            return value
        kinds, text, trace = failure
        raise _rebuild(kinds, text) from ChildTraceback(f"in {self.python}\n{trace}")

    def _exchange(self, message: bytes) -> int:
        """Sends a message, and returns the size of the answer to it."""
        self._number += 1
        try:
            self._channel.send(self._number, message)
            while True:
                try:
                    number, size = self._channel.wait()
                except TimeoutError:
                    # What the child has forked may keep the socket open after its death.
                    if self.process.poll() is not None:
                        self._report_death()
                else:
                    if number == self._number:
                        return size
        except (EOFError, ConnectionError):
            self._report_death()

    def _report_death(self) -> NoReturn:
        self.close()
        code = self.process.returncode
        how = f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
        hint = " It must be Python 3.8 or later, with NumPy." if self._number == 1 else ""
        raise RuntimeError(
            f"the simulator's interpreter {self.python} {how}. See what it printed.{hint}"
        ) from None

    def _disown(self) -> None:
        """In a fork of the parent, which must neither use the child nor keep it alive."""
        if self.close.detach():
            self._held.close()


def _disown_all() -> None:
    for child in _children:
        child._disown()


os.register_at_fork(after_in_child=_disown_all)


class Remote:
    """An object in a child. Attributes that are plain values come over, and others stay Remote."""

    def __init__(self, child: Child, path: tuple[str, ...] = ()) -> None:
        self._child, self._path = child, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        path = (*self._path, name)
        found = self._child.ask("look_up", path)
        return found[0] if found else Remote(self._child, path)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._child.ask("call", self._path, args, kwargs)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a simulator in its own interpreter cannot be pickled or copied. "
            "Pass a function that makes the environment."
        )

    def __repr__(self) -> str:
        return f"<{'.'.join(self._path) or 'driver'} in {self._child.python}>"
