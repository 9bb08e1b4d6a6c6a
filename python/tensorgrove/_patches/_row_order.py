"""Refuses a `tree_map` that would move a container's rows away from their text.

The function of a `tree_map` sees the tensors alone, and its results do not tell where their rows
came from. So where a container has an object for each row, the function's operators are watched.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import TorchDispatchMode, schema_of
from tensorgrove._patches._replace import originals, replace


class _Rows(NamedTuple):
    """An entry with an object for each row, and its container's number of rows."""

    key: str
    size: int


_Dims = Callable[[dict[str, Any]], list[int]]
_ALONG_ONE = ("cat", "stack", "gather", "index_select", "index_copy", "scatter", "sort", "topk")

# The dimensions along which an operator moves elements, from its arguments by name.
_MOVES: dict[str, _Dims] = {
    **{name: lambda given: [given["dim"]] for name in _ALONG_ONE},
    "flip": lambda given: given["dims"],
    "rot90": lambda given: given["dims"],
    "roll": lambda given: given["dims"] or [0],
    "take": lambda _: [0],
    "embedding": lambda _: [0],
    "index": lambda given: [at for at, part in enumerate(given["indices"]) if part is not None],
}
# These reorder rows only by exchanging two of the dimensions that span them.
_EXCHANGES: dict[str, _Dims] = {
    "t": lambda _: [0, -1],
    "transpose": lambda given: [given["dim0"], given["dim1"]],
    "permute": lambda given: [
        at for at, source in enumerate(given["dims"]) if source % len(given["dims"]) != at
    ],
}


def _tensors_in(values: Any) -> list[torch.Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in _tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


class _Watch(TorchDispatchMode):
    """Tracks the tensors that one call of the function derives from its `leaves`."""

    supports_higher_order_operators = True

    def __init__(self, leaves: tuple[Any, ...], rows: int) -> None:
        super().__init__()
        self._rows = rows
        # By id: a tensor derived from the leaves, and the operator that has moved its rows.
        self._made: dict[int, tuple[torch.Tensor, str | None]] = {
            id(leaf): (leaf, None) for leaf in _tensors_in(leaves)
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping Dynamo would import it.

    def mover_of(self, result: Any) -> str | None:
        return self._made.get(id(result), (None, None))[1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        used = [each for each in _tensors_in([args, [*kwargs.values()]]) if id(each) in self._made]
        if used:
            mover = next(filter(None, map(self.mover_of, used)), None)
            mover = mover or self._move_in(func, args, kwargs, result)
            self._made.update({id(each): (each, mover) for each in _tensors_in(result)})
        return result

    def _move_in(self, func: Any, args: Any, kwargs: Any, result: Any) -> str | None:
        name: str = func.__name__.partition(".")[0].rstrip("_")
        find_dims = _MOVES.get(name) or _EXCHANGES.get(name)
        if find_dims is None or not any(id(each) in self._made for each in _tensors_in(args[0])):
            return None
        given = {each.name: each.default_value for each in schema_of(func).arguments}
        given.update(zip(list(given), args, strict=False), **kwargs)
        source = _tensors_in(result if isinstance(args[0], (list, tuple)) else args[0])[0]
        if source.is_nested or source.ndim == 0:
            return None
        dims = {dim % source.ndim for dim in find_dims(given)}
        of_rows = [
            dim
            for dim in dims
            if source.shape[dim] > 1 and math.prod(source.shape[:dim]) < self._rows
        ]
        return name if len(of_rows) > (name in _EXCHANGES) else None


def _is_container(spec: Any) -> bool:
    return isinstance(spec.type, type) and issubclass(spec.type, _C.Container)


def _has_rows(spec: Any) -> bool:
    """Whether it describes a container with no tensors, and with an object for each row."""
    if not _is_container(spec) or spec.num_leaves > 0:
        return False
    is_listed = isinstance(spec.context.payload, list) or spec.context.stack_dim is not None
    return is_listed or any(map(_has_rows, spec.children()))


def _rows_of_leaves(spec: Any, rows: _Rows | None = None) -> Iterator[_Rows | None]:
    if spec.is_leaf():
        yield rows
        return
    if _is_container(spec):
        for key, child in zip(spec.context.keys, spec.children(), strict=False):
            if _has_rows(child):
                rows = _Rows(key, math.prod(spec.context.batch))
    for child in spec.children():
        yield from _rows_of_leaves(child, rows)


def _call(function: Callable[..., Any], leaves: tuple[Any, ...], rows: _Rows | None) -> Any:
    if rows is None:
        return function(*leaves)
    with (watch := _Watch(leaves, rows.size)):
        result = function(*leaves)
    if (mover := watch.mover_of(result)) is not None:
        raise ValueError(
            f'entry "{rows.key}" holds an object for each row, and cannot follow the tensors '
            f"through {mover}: exclude it, or map it too with is_leaf=is_non_tensor"
        )
    return result


_state = threading.local()


def unflatten(self: Any, leaves: Any) -> Any:
    """`tree_map` hands `TreeSpec.unflatten` a `map` that has yet to call the function."""
    is_mapping = not torch.compiler.is_compiling() and type(leaves) is map
    if is_mapping and vars(_state).pop("has_met_rows", False):
        function, *columns = leaves.__reduce__()[1]
        calls = zip(zip(*columns, strict=False), _rows_of_leaves(self), strict=True)
        leaves = [_call(function, *call) for call in calls]
    return originals["unflatten"](self, leaves)


def note_rows() -> None:
    """Call this on flattening objects in rows. Programs that have none are never patched."""
    owner, feature = "torch.utils._pytree:TreeSpec", "flattening text for each row"
    if "unflatten" not in originals and not replace(owner, feature, unflatten):
        raise RuntimeError(f"{feature} does not work on torch {torch.__version__}")
    _state.has_met_rows = True
