"""Loads what tensordict and TorchRL's specs have pickled as tensorgrove's classes, with no alias.

Use it in the place of `pickle`, or as the `pickle_module` of `torch.load`. As with `pickle`, a file
can run any code: load only those that you trust.
"""

import io
import pickle
from typing import IO, Any

from tensorgrove.compat._modules import SOURCES, contents, pickled_names

__all__ = ["Unpickler", "load", "loads"]


class Unpickler(pickle.Unpickler):
    """Finds our classes under the peers' names, whether or not the peers are installed."""

    def find_class(self, module: str, name: str) -> Any:
        """Ours, if `module` is one of the peers' and we have `name`."""
        ours = {**contents(module), **pickled_names(module)} if module in SOURCES else {}
        first, *attributes = name.split(".")
        if first not in ours:
            return super().find_class(module, name)
        found = ours[first]
        for attribute in attributes:
            found = getattr(found, attribute)
        return found


def load(file: IO[bytes], **options: Any) -> Any:
    """`pickle.load` of an open `file`, with the `options` of that function."""
    return Unpickler(file, **options).load()


def loads(data: bytes, **options: Any) -> Any:
    """`pickle.loads` of `data`, with the `options` of that function."""
    return load(io.BytesIO(data), **options)
