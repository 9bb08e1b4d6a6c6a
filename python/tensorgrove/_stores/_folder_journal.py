"""Edits of the files in a folder, by one writer at a time, that happen whole or not at all.

The writer locks a file in the folder, and notes there how to undo each step before it takes it.
So whoever finds notes in a file that nobody has locked can undo what a killed writer began.
Nothing is synced: this survives a kill, not a loss of power.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

LOG = ".tensorgrove-edit"
UNDO = ".tensorgrove-undo"
_NO_LOCKS = (errno.ENOSYS, errno.EOPNOTSUPP)
_POLL_SECONDS = 0.001

_held: dict[tuple[int, int, Path], Journal] = {}


class Journal:
    """Names are relative to the folder. A step is an old name, or None, and a new one."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder, self._descriptor = folder, descriptor
        self._covered: set[str] = set()
        self._numbers = itertools.count()
        self._is_own = False

    def _note(self, steps: Iterable[tuple[str | None, str]]) -> None:
        self._is_own = True
        text = "".join(json.dumps(step) + "\n" for step in steps).encode()
        while text:
            text = text[os.write(self._descriptor, text) :]

    def _spare_name(self) -> str:
        (self.folder / UNDO).mkdir(exist_ok=True)
        return f"{UNDO}/{next(self._numbers)}"

    def keep(self, names: Iterable[str]) -> None:
        """Call it before files or folders are made, and before files are replaced."""
        steps: list[tuple[str | None, str]] = []
        for name in names:
            if not self._covered.isdisjoint(map(str, (name, *Path(name).parents))):
                continue
            self._covered.add(name)
            if os.path.lexists(self.folder / name):
                # Not a link: some versions and codecs of zarr write into the old file.
                shutil.copy(self.folder / name, self.folder / (spare := self._spare_name()))
                steps.append((name, spare))
            else:
                steps.append((None, name))
        self._note(steps)

    def move(self, old: str, new: str) -> None:
        self._covered.clear()
        self._note([(old, new)])
        os.rename(self.folder / old, self.folder / new)

    def remove(self, name: str) -> None:
        self.move(name, self._spare_name())

    def commit(self) -> None:
        if os.fstat(self._descriptor).st_size:
            os.ftruncate(self._descriptor, 0)
        self._covered.clear()
        shutil.rmtree(self.folder / UNDO, ignore_errors=True)

    def roll_back(self) -> None:
        """Each step is forgotten once it is undone, so this can be killed and begun again."""
        end = os.fstat(self._descriptor).st_size
        for line in reversed(os.pread(self._descriptor, end, 0).splitlines(keepends=True)):
            if line.endswith(b"\n"):  # otherwise its step was never taken
                self._undo(*self._parsed(line))
            os.ftruncate(self._descriptor, end := end - len(line))
        self.commit()

    def _parsed(self, line: bytes) -> tuple[Path | None, Path]:
        try:
            old, new = json.loads(line)
            return None if old is None else self._inside(old), self._inside(new)
        except (TypeError, ValueError) as error:
            raise OSError(f"{self.folder / LOG} is damaged ({error})") from error

    def _inside(self, name: str) -> Path:
        """A log that came with the folder is not trusted: it must not name paths outside."""
        path = self.folder / name
        is_inside = path.name != ".." and path.parent.resolve().is_relative_to(self.folder)
        if not (is_inside or self._is_own):
            raise ValueError(f"{name} lies outside the folder")
        return path

    @staticmethod
    def _undo(old: Path | None, new: Path) -> None:
        if old is not None and os.path.lexists(new):
            os.rename(new, old)
        elif old is None and new.is_dir() and not new.is_symlink():
            shutil.rmtree(new)
        elif old is None:
            new.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Journal]:
    """Waits for the lock, and undoes what a killed writer left. A thread may enter it again."""
    folder = folder.resolve()
    if (key := (os.getpid(), threading.get_ident(), folder)) in _held:
        yield _held[key]
        return
    with _lock(folder / LOG, os.O_RDWR | os.O_CREAT | os.O_APPEND, fcntl.LOCK_EX) as descriptor:
        try:
            journal = _held[key] = Journal(folder, descriptor)
            journal.roll_back()
            yield journal
        finally:
            _held.pop(key, None)
            # Notes that could not be undone stay, for the next one who opens the folder.
            with contextlib.suppress(OSError):
                if not os.fstat(descriptor).st_size and _is_named(descriptor, folder / LOG):
                    os.unlink(folder / LOG)


def recover(folder: Path) -> None:
    """Waits for the edit that is under way, or undoes a killed one."""
    try:
        if not os.stat(folder / LOG).st_size:
            return
    except OSError:
        return
    if (os.getpid(), threading.get_ident(), folder.resolve()) in _held:
        return
    try:
        with _lock(folder / LOG, os.O_RDONLY, fcntl.LOCK_SH) as descriptor:
            if not os.fstat(descriptor).st_size:
                return
    except FileNotFoundError:
        return
    try:
        with locked(folder):
            pass
    except OSError as error:
        raise OSError(
            f"a writer of {folder} was killed, and its edit cannot be undone ({error}). "
            "Open the store, or a copy of it, with permission to write."
        ) from error


@contextlib.contextmanager
def _lock(path: Path, flags: int, kind: int) -> Iterator[int]:
    """The lock is on a regular file, since NFS keeps that of a folder to one host."""
    while True:
        descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o666)
        try:
            _flock(descriptor, kind)
            # The writer that we waited for removes the file when it is done.
            if _is_named(descriptor, path):
                yield descriptor
                return
        finally:
            _flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a forked child has it open
            os.close(descriptor)


def _flock(descriptor: int, kind: int) -> None:
    """It polls, since a library such as Polars has the system resume a call after Ctrl-C."""
    while True:
        try:
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return None


def _is_named(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
