"""Messages between two interpreters, which take turns.

A message lies in a file that both hold open, and a short notice on a socket announces it. A notice
is sent and received whole, so an interrupt can lose a message but never tear one.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy

_NOTICE = struct.Struct("=QQ")
_BUILDERS = (numpy.ndarray, numpy.array, numpy.dtype, bool, int, float, complex, str, bytes, dict)


class NotPlainError(TypeError):
    """A value that the other interpreter may have no class for."""


class _Pickler(pickle.Pickler):
    """Writes arrays without NumPy's own pickles, whose module names differ between versions."""

    plain = False

    def reducer_override(self, value: Any) -> Any:
        tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
        if isinstance(value, tensor):
            value = value.detach().cpu().numpy()
        if isinstance(value, numpy.ndarray):
            if value.dtype.hasobject:
                return numpy.array, (value.tolist(), "O")
            dtype = value.dtype.descr if value.dtype.names else value.dtype.str
            return numpy.ndarray, (value.shape, dtype, bytearray(value.tobytes()))
        if isinstance(value, numpy.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, numpy.dtype):
            return numpy.dtype, (value.str,)
        if not self.plain or any(value is builder for builder in _BUILDERS):
            return NotImplemented
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        raise NotPlainError(
            f"a {type(value).__name__} cannot leave the simulator's interpreter. "
            "Only numbers, text, arrays and containers of them can."
        )


def encode(value: Any, *, plain: bool) -> bytes:
    """With `plain`, anything but numbers, text, arrays and their containers is refused."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, protocol=5)
    pickler.plain = plain
    pickler.dump(value)
    return stream.getvalue()


class Channel:
    """One end. An answer has the number of its question."""

    def __init__(self, notices: socket.socket, file: int) -> None:
        self.notices = notices
        self._file = file

    def send(self, number: int, message: bytes = b"") -> None:
        written = 0
        while written < len(message):
            written += os.pwrite(self._file, message[written:], written)
        self.notices.sendall(_NOTICE.pack(number, len(message)))

    def wait(self) -> tuple[int, int]:
        """The number and the size of the next message. An EOFError if the other end is gone."""
        notice = self.notices.recv(_NOTICE.size)
        if not notice:
            raise EOFError
        number, size = _NOTICE.unpack(notice)
        return number, size

    def read(self, size: int) -> Any:
        return pickle.loads(os.pread(self._file, size, 0))
