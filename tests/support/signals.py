"""Ctrl-C in tests."""

import contextlib
import signal


@contextlib.contextmanager
def interruptible():
    """A process that a shell starts in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
