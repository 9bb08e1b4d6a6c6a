"""Turns torch indices into the distinct, ordered rows that a store must read or write."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorgrove._containers._collection import TensorDict

Shape = tuple[int, ...]
Block = tuple[slice | NDArray[np.int64], ...]
"""An index for the leading dimensions of an array: slices, and at most one ascending list."""


class Rows:
    """A selection from the leading dimensions of entries. By default it is all of each entry.

    It is a tensordict of the selected positions' coordinates, one entry for each dimension that
    an index has reached. So whatever a tensordict makes of an index, this selects.
    """

    def __init__(self, source: Shape = (), coordinates: TensorDict | None = None) -> None:
        self.source = source
        self.coordinates = TensorDict() if coordinates is None else coordinates
        self.shape = tuple(self.coordinates.batch_size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of 0.1.0 also have what was cached, in other forms."""
        vars(self).update({name: state[name] for name in ("source", "coordinates", "shape")})

    @functools.cached_property
    def names(self) -> list[str | None]:
        return self.coordinates.names

    @property
    def is_whole(self) -> bool:
        return not self.source and not self.shape

    def shape_of(self, stored: Shape) -> Shape:
        """The shape in which these rows show an entry."""
        return (*self.shape, *stored[len(self.source) :])

    def names_of(self, stored: list[str | None]) -> list[str | None]:
        """The same for the names of a container's dimensions."""
        own, rest = self.names, stored[len(self.source) :]
        return [*own, *(None if name in own else name for name in rest)]

    def spanning(self, shown: Any, rank: int, first: torch.Tensor | None = None) -> Rows:
        """The same rows, with coordinates for `rank` dimensions of `shown`, a part that they show.

        `first` lists the only positions to keep along the first of the new dimensions.
        """
        sizes = tuple(shown.shape[len(self.shape) : rank])
        axes = [
            first if first is not None and dim == 0 else torch.arange(size, device="cpu")
            for dim, size in enumerate(sizes)
        ]
        batch = (*self.shape, *(axis.numel() for axis in axes))
        old = [own[(..., *[None] * len(axes))] for own in self.coordinates.values()]
        new = torch.meshgrid(axes, indexing="ij") if len(axes) > 1 else axes
        entries = {str(dim): own.expand(batch) for dim, own in enumerate((*old, *new))}
        names = None if isinstance(shown, torch.Tensor) else shown.names[: len(batch)]
        return Rows((*self.source, *sizes), TensorDict(entries, batch, names=names))

    def indexed(self, shown: Any, index: Any) -> Rows:
        """The rows of `shown[index]`, where `shown` is a part that these rows show."""
        TensorDict(None, shown.shape)[index]  # only for its errors
        if type(index) in (int, slice) and self.is_whole and shown.ndim:
            return _Range(shown, index)
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(map(_on_cpu, items))
        has_ellipsis = any(item is Ellipsis for item in items)
        rank = shown.ndim if has_ellipsis else sum(map(_dims_taken, items))
        first = None
        if not self.shape and items and rank:
            first, narrowed = _narrowed(items[0], shown.shape[0])
            items = (narrowed, *items[1:])
        wide = self.spanning(shown, rank, first)
        return Rows(wide.source, wide.coordinates[items])

    @functools.cached_property
    def _plan(self) -> tuple[NDArray[np.int64], NDArray[np.int64] | None, NDArray[np.int64] | None]:
        """`positions`, and unless the rows ascend, the indices from them to the rows and back."""
        flat = np.zeros(self.shape, np.int64)
        for size, own in zip(self.source, self.coordinates.values(), strict=True):
            flat = flat * size + own.numpy()
        flat = np.ravel(flat)
        if len(flat) < 2 or (flat[1:] > flat[:-1]).all():
            return flat, None, None
        distinct, order = np.unique(flat, return_inverse=True)
        last = np.empty_like(distinct)
        last[order] = np.arange(len(order))
        return distinct, order, last

    @property
    def positions(self) -> NDArray[np.int64]:
        """The distinct rows in ascending order, numbered as if `source` were flattened."""
        return self._plan[0]

    @functools.cached_property
    def blocks(self) -> list[tuple[Block, Shape]]:
        """Indices, with their shapes, that select `positions` one after another."""
        if not self.source or not len(self.positions):
            return [((), ())] * len(self.positions)
        return list(_blocks(np.stack(np.unravel_index(self.positions, self.source))))

    @functools.cached_property
    def runs(self) -> list[int]:
        """`positions` as `runs_of` gives them."""
        positions, count = self.positions, len(self.positions)
        if count and positions[-1] - positions[0] == count - 1:
            return [int(positions[0]), count]
        return runs_of(positions, 1)

    def spread(self, distinct: Any) -> Any:
        """An array with an item for each of `positions`, as these rows show it."""
        order = self._plan[1]
        listed = distinct if order is None else distinct[order]
        is_listed = len(self.shape) == 1
        return listed if is_listed else listed.reshape((*self.shape, *distinct.shape[1:]))

    def distinct(self, shown: Any) -> Any:
        """The inverse of `spread`. Of a row that is selected twice, the later value counts."""
        listed = shown.reshape((math.prod(self.shape), *shown.shape[len(self.shape) :]))
        last = self._plan[2]
        return listed if last is None else listed[last]


class _Range(Rows):
    """`shown[index]`, for an integer or a slice. Reading and writing it need no coordinates."""

    def __init__(self, shown: Any, index: int | slice) -> None:
        self.source = (shown.shape[0],)
        taken = range(*self.source)[index]
        if isinstance(taken, int):
            taken, self.shape, self.names = range(taken, taken + 1), (), []
        else:
            self.shape = (len(taken),)
            self.names = [None] if isinstance(shown, torch.Tensor) else shown.names[:1]
        self._plan = np.arange(len(taken)) * taken.step + taken.start, None, None

    @functools.cached_property
    def coordinates(self) -> TensorDict:  # type: ignore[override]
        positions = torch.from_numpy(self.positions).reshape(self.shape)
        return TensorDict({"0": positions}, self.shape, names=self.names)


def runs_of(starts: NDArray[np.int64], size: int) -> list[int]:
    """Pieces of one size, with neighbours joined: a start and a length for each run, in turn."""
    if len(starts) < 2:
        return [int(starts[0]), size] if len(starts) else []
    firsts = np.flatnonzero(np.concatenate(([True], np.diff(starts) != size, [True])))
    runs: list[int] = np.stack([starts[firsts[:-1]], np.diff(firsts) * size], 1).ravel().tolist()
    return runs


def _on_cpu(item: Any) -> Any:
    if isinstance(item, (list, tuple, range, np.ndarray)):
        array = np.array(item)
        array = array if array.size or array.dtype == bool else array.astype(int)
        return torch.as_tensor(array, device="cpu")
    return item.cpu() if isinstance(item, torch.Tensor) else item


def _is_mask(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8)


def _dims_taken(item: Any) -> int:
    if item is None or isinstance(item, (bool, np.bool_)):
        return 0
    return int(item.ndim) if _is_mask(item) else 1


def _narrowed(item: Any, size: int) -> tuple[torch.Tensor | None, Any]:
    """The positions that `item` takes of `size`, and the item that takes the same from those.

    This keeps the cost of an index from growing with the length of a dataset.
    """
    if type(item) is int:
        return torch.tensor([item % size], device="cpu"), 0
    if isinstance(item, slice):
        taken = range(size)[item]
        return torch.arange(len(taken), device="cpu") * taken.step + taken.start, slice(None)
    if isinstance(item, torch.Tensor) and not _is_mask(item):
        if bool(((item < -size) | (item >= size)).any()):
            raise IndexError(f"index: a position is out of range for dimension 0 of size {size}")
        return item.reshape(-1).long() % size, torch.arange(item.numel(), device="cpu").reshape(
            item.shape
        )
    return None, item


def _blocks(points: NDArray[np.int64]) -> Iterator[tuple[Block, Shape]]:
    """Covers `points`, whose columns are coordinates in row-major order."""
    axes = [np.unique(along) for along in points]
    block, shape = tuple(map(_as_slice, axes)), tuple(map(len, axes))
    lists = sum(not isinstance(item, slice) for item in block)
    if math.prod(shape) == points.shape[1] and lists <= 1:
        yield block, shape
        return
    along = points[next(dim for dim, size in enumerate(shape) if size > 1)]
    for part in np.split(points, np.flatnonzero(np.diff(along)) + 1, axis=1):
        yield from _blocks(part)


def _as_slice(axis: NDArray[np.int64]) -> slice | NDArray[np.int64]:
    step = int(axis[1] - axis[0]) if len(axis) > 1 else 1
    is_even = bool((np.diff(axis) == step).all())
    return slice(int(axis[0]), int(axis[-1]) + 1, step) if is_even else axis
