"""Translates the values of many simulators at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy
import torch

from tensorgrove import _C, TensorDictBase
from tensorgrove.envs._adapters._spaces import Layout, Part


def _tiled(part: Part, size: int) -> Part:
    return replace(
        part,
        shape=(size, *part.shape),
        counts=part.counts * size,
        starts=part.starts * size,
        children=tuple(_tiled(child, size) for child in part.children),
    )


def _fills_its_leaves(part: Part) -> bool:
    """Whether a batch of `part` lies in memory as a batch of its leaves does."""
    return part.kind != "object" and not part.offset and all(map(_fills_its_leaves, part.children))


def _join(part: Part, rows: Sequence[Any]) -> Any:
    if part.kind == "dict":
        children = zip(part.names, part.children, strict=True)
        return {name: _join(child, [row[name] for row in rows]) for name, child in children}
    if part.kind == "tuple":
        return tuple(map(_join, part.children, zip(*rows, strict=True)))
    return tuple(rows) if part.kind == "object" else numpy.array(rows)


class BatchCodec:
    """A codec for `size` values of a layout, batched as in Gymnasium: dicts and tuples of columns.

    `row` is the codec of one value.
    """

    def __init__(self, what: str, layout: Layout, size: int) -> None:
        self._what, self._layout, self._size = what, layout, size
        self.row = _C.Codec(what, layout)
        self._whole = None
        if _fills_its_leaves(layout.root):
            leaves = [(path, (size, *shape), dtype) for path, shape, dtype in layout.leaves]
            tiled = SimpleNamespace(leaves=leaves, root=_tiled(layout.root, size))
            self._whole = _C.Codec(what, tiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchCodec, (self._what, self._layout, self._size)

    def read(self, raw: Any) -> TensorDictBase:
        """A new tensordict of batch size `[size]`."""
        batch: Any
        if self._whole is None:
            rows: list[Any] = [self.row.read(row) for row in self._split(self._layout.root, raw)]
            batch = torch.stack(rows)
        else:
            batch = self._whole.read(raw)
            batch.batch_size = (self._size,)
        return batch  # type: ignore[no-any-return]

    def write(self, tensordict: TensorDictBase) -> Any:
        """A new value for the simulators."""
        if self._whole is not None:
            return self._whole.write(tensordict)
        return _join(self._layout.root, [self.row.write(row) for row in tensordict.unbind(0)])

    def _split(self, part: Part, raw: Any) -> Sequence[Any]:
        is_nested = part.kind in ("dict", "tuple")
        expected = len(part.children) if is_nested else self._size
        if part.kind == "dict":
            raw = [raw[name] for name in part.names]
        if len(raw) != expected:
            raise RuntimeError(f"the {self._what} has {len(raw)} items in place of {expected}")
        if not is_nested:
            return list(raw)
        columns = list(map(self._split, part.children, raw))
        rows = [[column[row] for column in columns] for row in range(self._size)]
        if part.kind == "tuple":
            return rows
        return [dict(zip(part.names, row, strict=True)) for row in rows]
