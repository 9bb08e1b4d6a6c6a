"""The switches of the fast paths, set for one block."""

import contextlib
import functools

import tensorgrove


@contextlib.contextmanager
def _switched(setter, is_on):
    before = setter(is_on)
    try:
        yield
    finally:
        setter(before)


direct_route = functools.partial(_switched, tensorgrove.set_direct_route)
capturing = functools.partial(_switched, tensorgrove.set_capture)
