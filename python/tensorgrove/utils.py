"""Small helpers, under the names that tensordict's module of this name gives them."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy
import torch
from torch.nn import Buffer

from tensorgrove._base._settings import (
    capture_non_tensor_stack,
    get_printoptions,
    lazy_legacy,
    list_to_stack,
    set_capture_non_tensor_stack,
    set_lazy_legacy,
    set_list_to_stack,
    set_printoptions,
)
from tensorgrove._containers._comparison import assert_close
from tensorgrove._containers._functions import (
    is_non_tensor,
    isin,
    remove_duplicates,
    unravel_key,
    unravel_key_list,
)
from tensorgrove._containers._non_tensor import LinkedList
from tensorgrove._containers._repr_parser import parse_tensor_dict_string
from tensorgrove._tensorclass._tensorclass import is_tensorclass
from tensorgrove._typing import DeviceLike, NestedKey
from tensorgrove._values._describe import Description, LeafSummary
from tensorgrove._values._future import TensorDictFuture
from tensorgrove._values._keys_view import KeysView

__all__ = [
    "KEY_SEPARATOR",
    "Buffer",
    "Description",
    "DeviceType",
    "IndexType",
    "KeysView",
    "LeafSummary",
    "LinkedList",
    "NestedKey",
    "TensorDictFuture",
    "assert_allclose_td",
    "assert_close",
    "capture_non_tensor_stack",
    "convert_ellipsis_to_idx",
    "expand_as_right",
    "expand_right",
    "get_printoptions",
    "is_bool",
    "is_floating",
    "is_inexact",
    "is_integer",
    "is_non_tensor",
    "is_seq_of_nested_key",
    "is_tensorclass",
    "isin",
    "lazy_legacy",
    "list_to_stack",
    "logger",
    "parse_tensor_dict_string",
    "print_directory_tree",
    "remove_duplicates",
    "set_capture_non_tensor_stack",
    "set_lazy_legacy",
    "set_list_to_stack",
    "set_printoptions",
    "timeit",
    "unravel_key",
    "unravel_key_list",
    "unravel_key_to_tuple",
]

DeviceType: TypeAlias = DeviceLike
IndexType: TypeAlias = int | slice | str | torch.Tensor | list[Any] | tuple[Any, ...] | None

KEY_SEPARATOR = "."
"""The default separator of `flatten_keys` and `unflatten_keys`."""

assert_allclose_td = assert_close

logger = logging.getLogger("tensorgrove")
"""Where `timeit.print` and `print_directory_tree` write: by default, to standard error."""

if not logger.handlers:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False


def expand_right(tensor: Any, shape: Sequence[int]) -> Any:
    """A view of a tensor or tensordict in `shape`, with new dimensions added on the right."""
    for _ in range(len(shape) - tensor.ndim):
        tensor = tensor.unsqueeze(-1)
    return tensor.expand(shape)


def expand_as_right(tensor: Any, dest: Any) -> Any:
    """`expand_right` to the shape of `dest`."""
    pairs = zip(tensor.shape, dest.shape, strict=False)
    if tensor.ndim > dest.ndim or any(size != 1 and size != wanted for size, wanted in pairs):
        raise RuntimeError(
            f"expand_as_right: the shape {list(tensor.shape)} does not expand to the start of "
            f"{list(dest.shape)}"
        )
    return expand_right(tensor, dest.shape)


def is_bool(*args: Any) -> bool:
    """Whether the last argument is a boolean tensor. A key may come before it."""
    return args[-1].dtype is torch.bool


def is_floating(*args: Any) -> bool:
    """Whether the last argument is a tensor of real floating-point numbers."""
    return bool(args[-1].dtype.is_floating_point)


def is_inexact(*args: Any) -> bool:
    """Whether the last argument is a tensor of floating-point or complex numbers."""
    return is_floating(*args) or bool(args[-1].dtype.is_complex)


def is_integer(*args: Any) -> bool:
    """Whether the last argument is a tensor of integers."""
    return not is_inexact(*args) and not is_bool(*args)


def unravel_key_to_tuple(key: Any) -> tuple[str, ...]:
    """A key as a flat tuple, which is empty if `key` is no key."""
    if isinstance(key, str):
        return (key,)
    parts = [unravel_key_to_tuple(part) for part in key] if isinstance(key, tuple) else []
    return sum(parts, ()) if all(parts) else ()


def is_seq_of_nested_key(seq: Any) -> bool:
    """Whether `seq` is a sequence of strings, and of flat tuples or lists of strings."""
    return isinstance(seq, Sequence) and all(
        isinstance(key, str)
        or (isinstance(key, (list, tuple)) and key and all(isinstance(part, str) for part in key))
        for key in seq
    )


def _dimensions_used(index: Any) -> int:
    if index is None or index is ... or isinstance(index, bool):
        return 0
    if isinstance(index, (list, numpy.ndarray)):
        index = numpy.asarray(index)
        return int(index.ndim) if index.dtype == bool else 1
    return index.ndim if isinstance(index, torch.Tensor) and is_bool(index) else 1


def convert_ellipsis_to_idx(idx: Any, batch_size: Sequence[int]) -> Any:
    """An index with its ellipsis written out as full slices."""
    parts = idx if isinstance(idx, tuple) else (idx,)
    found = [position for position, part in enumerate(parts) if part is ...]
    if not found:
        return idx
    if len(found) > 1:
        raise RuntimeError("an index can have only one ellipsis")
    spare = len(batch_size) - sum(map(_dimensions_used, parts))
    if spare < 0:
        raise RuntimeError(f"the index has too many parts for the batch size {list(batch_size)}")
    return (*parts[: found[0]], *[slice(None)] * spare, *parts[found[0] + 1 :])


class timeit(contextlib.ContextDecorator):
    """Adds up, under `name`, the time spent in a `with` block or a decorated function."""

    _totals: ClassVar[dict[str, tuple[float, int]]] = {}

    def __init__(self, name: str) -> None:
        self.name = name
        self._starts: list[float] = []

    def __enter__(self) -> None:
        self._starts.append(time.perf_counter())

    def __exit__(self, *_: object) -> None:
        seconds, count = self._totals.get(self.name, (0.0, 0))
        self._totals[self.name] = (seconds + time.perf_counter() - self._starts.pop(), count + 1)

    @classmethod
    def print(cls, prefix: str | None = None) -> None:
        """Logs the mean and the total time of each name."""
        for name, (seconds, count) in sorted(cls._totals.items()):
            line = f"{name}: {1000 * seconds / count:.4g} ms x {count} = {seconds:.4g} s"
            logger.info(f"{prefix} {line}" if prefix else line)

    @classmethod
    def erase(cls) -> None:
        """Forgets all times."""
        cls._totals.clear()


def _tree(path: Path, depth: int = 0) -> Iterator[tuple[Path, int]]:
    yield path, depth
    # A link further down may lead back up.
    if path.is_dir() and (depth == 0 or not path.is_symlink()):
        for child in sorted(path.iterdir()):
            yield from _tree(child, depth + 1)


def print_directory_tree(
    path: str | os.PathLike[str], indent: str = "", display_metadata: bool = True
) -> str:
    """Logs and returns a listing of a folder, after its total size if `display_metadata`."""
    if not Path(path).exists():
        raise FileNotFoundError(f"print_directory_tree: {path} does not exist")
    items = list(_tree(Path(os.path.abspath(path))))
    lines = [
        f"{indent}{'    ' * depth}{item.name}{'/' if item.is_dir() else ''}"
        for item, depth in items
    ]
    if display_metadata:
        size = sum(item.stat().st_size for item, _ in items if item.is_file())
        power = min(max(size.bit_length() - 1, 0) // 10, 4)
        unit = ("B", "KB", "MB", "GB", "TB")[power]
        lines.insert(0, f"Directory size: {size / 1024**power:.2f} {unit}")
    for line in lines:
        logger.info(line)
    return "\n".join(lines)
