"""What `describe` returns."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey


class LeafSummary(NamedTuple):
    """One leaf. The range and the mean leave NaNs out, and are None if nothing is left."""

    shape: torch.Size
    dtype: torch.dtype | None
    numel: int
    bytes: int
    min: float | None
    max: float | None
    mean: float | None
    nans: int


class Description(Mapping[NestedKey, LeafSummary]):
    """The summary of each leaf by its key. It prints as a table."""

    def __init__(self, rows: Mapping[NestedKey, tuple[Any, ...]], text: str, html: str) -> None:
        self._rows = {key: LeafSummary(*row) for key, row in rows.items()}
        self._text = text
        self._html = html

    def __getitem__(self, key: NestedKey) -> LeafSummary:
        return self._rows[_C.unravel_key(key)]

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html
