"""The classes that saved files name. The extension calls these."""

import warnings
from collections.abc import Sequence
from typing import Any

from tensorgrove._compile.traceable import with_subclasses
from tensorgrove._tensorclass._base import TensorClassBase
from tensorgrove._values._unbatched import UnbatchedTensor as UnbatchedTensor


def name_of_class(cls: type) -> str:
    """As in its repr. A spawned process has another name for the main module."""
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}.{cls.__qualname__}"


def find_class(name: str, fields: Sequence[str]) -> Any:
    """Nothing is imported: a file must not choose code to run."""
    _, *classes = with_subclasses(TensorClassBase)
    # The latest first, since a notebook defines a class again and again.
    for cls in reversed(classes):
        if name_of_class(cls) == name and cls.__expected_keys__.issuperset(fields):
            return cls
    warnings.warn(
        f"no tensorclass {name} with the fields {list(fields)} is defined, so its data loads as a "
        "TensorDict. Import its module first.",
        stacklevel=4,
    )
    return None
