"""What all readers of tables share: their options, and the step from columns to a container."""

from __future__ import annotations

import contextlib
import dataclasses
import zipfile
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike

Nulls = Literal["raise", "fill", "mask"]


class Column(NamedTuple):
    name: str
    values: torch.Tensor | list[Any]
    valid: torch.Tensor | None = None
    """False where numbers are null. Among objects, a null is None."""


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The options of a reader. The class `Tables` describes them."""

    auto_batch_size: bool = False
    batch_dims: int | None = None
    device: DeviceLike | None = None
    batch_size: ShapeLike | None = None
    separator: str | None = None
    dtype: torch.dtype | None = None
    expand: bool | None = None
    like: _C.Container | None = None
    nulls: Nulls | None = None
    mask_key: NestedKey | None = None
    partial: bool = False
    """Whether `like` may have entries that the table lacks."""

    def __post_init__(self) -> None:
        if self.auto_batch_size and self.batch_size is not None:
            raise TypeError("pass batch_size or auto_batch_size=True, not both")
        if self.mask_key is not None and self.nulls != "mask":
            raise ValueError(f'a mask_key needs nulls="mask", not {self.nulls!r}')
        if self.mask_key == ():
            raise ValueError("the mask_key is empty")
        if not isinstance(self.mask_key, (str, tuple, type(None))):
            raise TypeError(f"the mask_key must be a key, not {self.mask_key!r}")

    def expected(self) -> dict[str, torch.Tensor | list[Any]]:
        """The columns of `like`, by name."""
        if self.like is None:
            return {}
        columns: dict[str, Any] = _C.to_table("like", self.like, self.separator, True).values()
        return columns

    def to_tensordict(self, table: _C.Table) -> Any:
        """Builds a container from the columns of `table`, which is left empty."""
        td = table.to_tensordict(
            separator=self.separator,
            expand=bool(self.expand),
            like=self.like,
            partial=self.partial,
            dtype=self.dtype,
            nulls=self.nulls,
            mask_key="_mask" if self.mask_key is None else self.mask_key,
        )
        if self.batch_size is not None:
            td.batch_size = self.batch_size
        if self.auto_batch_size:
            td.auto_batch_size_(self.batch_dims)
        return td if self.device is None else td.to(self.device)


@contextlib.contextmanager
def reading(op: str, source: object = None) -> Iterator[None]:
    """Adds the operation and the file name to the errors that bad content causes."""
    try:
        yield
    except (ValueError, zipfile.BadZipFile) as error:
        name = getattr(source, "name", None) if hasattr(source, "read") else source
        where = op if name is None else f"{op}: {name}"
        raise ValueError(f"{where}: {error}") from error
