"""What a child interpreter does: it holds one driver, and answers questions about it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import socket
import sys
import traceback
from typing import Any

from .channel import Channel, NotPlainError, encode


class _Session:
    driver: Any = None

    def start(self, module: str, name: str, options: dict[str, Any]) -> None:
        self.driver = getattr(importlib.import_module(f".{module}", __package__), name)(**options)

    def call(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return functools.reduce(getattr, path, self.driver)(*args, **kwargs)

    def look_up(self, path: tuple[str, ...]) -> list[Any]:
        """An attribute in a list, or an empty list if it has to stay here."""
        value = functools.reduce(getattr, path, self.driver)
        try:
            encode(value, plain=True)
        except NotPlainError:
            return []
        return [value]


def _answer(session: _Session, channel: Channel, size: int) -> bytes:
    try:
        verb, *arguments = channel.read(size)
        return encode((getattr(session, verb)(*arguments), None), plain=True)
    except Exception as error:
        kinds = [cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins"]
        return encode((None, (kinds, str(error), traceback.format_exc())), plain=True)
    finally:
        sys.stdout.flush()


def serve(notices: int, file: int) -> None:
    """Answers until the parent hangs up."""
    for descriptor in (notices, file):
        os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=notices), file)
    session = _Session()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            number, size = channel.wait()
            # An empty message only asks whether all before it have been dealt with.
            channel.send(number, _answer(session, channel, size) if size else b"")
