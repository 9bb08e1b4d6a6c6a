"""The methods that turn containers into tables and back. Each format loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch

from tensorgrove import _C
from tensorgrove._tables._options import Nulls, ReadOptions, reading
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike

if TYPE_CHECKING:
    import pandas
    import pyarrow
    from typing_extensions import Self

    from tensorgrove._tables._files import PathOrStream


class Tables(_C.Container):
    """The table methods of every container class.

    The writers make a column of each leaf, and replace a file whole or not at all. They share:

    - `separator` joins nested keys into column names. Nested tensordicts need one.
    - `expand` accepts any shape. Each element of the batch is a row, a trailing dimension of size
      one is dropped, a vector `x` becomes `x[0]`, `x[1]` and so on, and the separator defaults
      to ".".

    The readers give a batch element for each row. Text is a value for each row, categories are
    their values, and dates are int64 nanoseconds. They share:

    - `separator` splits column names into nested keys, and `expand` also rebuilds vectors.
    - `like` is a container whose keys, dtypes, feature shapes and classes the result takes.
    - `dtype` casts all numbers and booleans. `device`, `batch_size`, `auto_batch_size` and
      `batch_dims` are as for `from_dict`.
    - `nulls` handles missing values. By default they are NaN, which makes integers float64, or
      raises if that might round one. "raise" refuses them; "fill" gives NaN, zero or None; "mask"
      also stores under `mask_key`, by default "_mask", where each such entry had a value.
    """

    __slots__ = ()

    @classmethod
    def _of_table(cls, td: Any) -> Self:
        adopted: Self = cls._result(td)  # type: ignore[attr-defined]
        return adopted

    def to_pandas(self, *, separator: str | None = None, expand: bool = False) -> pandas.DataFrame:
        """A DataFrame with a copy of each leaf as a column. With `expand`, the batch is its index.

        Raises:
            ValueError: without `expand`, if a leaf does not hold one value for each row, or if
                there is a nested tensordict and no separator.
        """
        from tensorgrove._tables import _pandas

        return _pandas.to_frame(self, separator, expand)

    @classmethod
    def from_pandas(
        cls,
        dataframe: pandas.DataFrame,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        separator: str | None = None,
        dtype: torch.dtype | None = None,
        expand: bool = False,
        like: _C.Container | None = None,
        nulls: Nulls | None = None,
        mask_key: NestedKey | None = None,
    ) -> Self:
        """A copy of the columns of a DataFrame. Its index is read only with `expand` or `like`."""
        from tensorgrove._tables import _pandas

        read_options = ReadOptions(
            auto_batch_size, batch_dims, device, batch_size, separator, dtype,
            expand, like, nulls, mask_key,
        )  # fmt: skip
        with reading("from_pandas"):
            return cls._of_table(_pandas.from_frame(dataframe, read_options))

    def to_csv(
        self,
        path: PathOrStream,
        *,
        separator: str | None = None,
        expand: bool = False,
        escape_formulas: bool = True,
        **kwargs: Any,
    ) -> None:
        """Writes a CSV file, whose floats read back exactly.

        With `escape_formulas`, text that a spreadsheet would run gets an apostrophe in front. With
        any other keyword but `sep`, `DataFrame.to_csv` writes the file.
        """
        from tensorgrove._tables import _csv

        table = _C.to_table("to_csv", self, separator, expand)
        _csv.write(table, path, expand=expand, escapes=escape_formulas, **kwargs)

    @classmethod
    def from_csv(
        cls,
        path: PathOrStream,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        separator: str | None = None,
        dtype: torch.dtype | None = None,
        expand: bool = False,
        like: _C.Container | None = None,
        nulls: Nulls | None = None,
        mask_key: NestedKey | None = None,
        escape_formulas: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Reads a CSV file, and detects its delimiter, decimal mark and header.

        `sep`, `decimal`, `thousands`, `skiprows` and `header`, which is 0 or None, override the
        detection. A file that is not Unicode needs its `encoding`. With any other keyword,
        `pandas.read_csv` reads the file. `escape_formulas` undoes what it does in `to_csv`.
        """
        from tensorgrove._tables import _csv

        read_options = ReadOptions(
            auto_batch_size, batch_dims, device, batch_size, separator, dtype,
            expand, like, nulls, mask_key,
        )  # fmt: skip
        with reading("from_csv", path):
            return cls._of_table(_csv.read(path, read_options, escape_formulas, **kwargs))

    def to_json(
        self,
        path: PathOrStream,
        *,
        separator: str | None = None,
        lines: bool = False,
        expand: bool = False,
        **kwargs: Any,
    ) -> None:
        """Writes an array of records, or with `lines` a record on each line.

        With any other keyword, `DataFrame.to_json` writes the file, and rounds floats.
        """
        from tensorgrove._tables import _json

        _json.write(_C.to_table("to_json", self, separator, expand), path, lines, **kwargs)

    @classmethod
    def from_json(
        cls,
        path: PathOrStream,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        separator: str | None = None,
        dtype: torch.dtype | None = None,
        lines: bool = False,
        expand: bool = False,
        like: _C.Container | None = None,
        nulls: Nulls | None = None,
        mask_key: NestedKey | None = None,
        **kwargs: Any,
    ) -> Self:
        """Reads an array of records, or a record on each line. `lines` insists on the second.

        With any other keyword but `encoding`, `pandas.read_json` reads the file.
        """
        from tensorgrove._tables import _json

        read_options = ReadOptions(
            auto_batch_size, batch_dims, device, batch_size, separator, dtype,
            expand, like, nulls, mask_key,
        )  # fmt: skip
        with reading("from_json", path):
            return cls._of_table(_json.read(path, read_options, lines, **kwargs))

    def to_parquet(
        self,
        path: PathOrStream,
        *,
        separator: str | None = None,
        expand: bool = False,
        arrays: Literal["list", "tensor"] | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes a Parquet file. With `expand` it has metadata to rebuild the container exactly.

        With `arrays`, a vector, an image or a jagged tensor is one column: of nested lists, or of
        Arrow's fixed-shape tensors. Nested tensordicts are then structs, unless there is a
        `separator` or `expand`.

        Other keywords go to `pyarrow.parquet.write_table`, or without pyarrow to fastparquet.
        """
        from tensorgrove._tables import _parquet

        _parquet.write(self, path, separator, expand, arrays, **kwargs)

    @classmethod
    def from_parquet(
        cls,
        path: PathOrStream,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        separator: str | None = None,
        dtype: torch.dtype | None = None,
        columns: Sequence[NestedKey] | None = None,
        expand: bool | None = None,
        like: _C.Container | None = None,
        nulls: Nulls | None = None,
        mask_key: NestedKey | None = None,
        **kwargs: Any,
    ) -> Self:
        """Reads a Parquet file, or a folder of them. By default it undoes a writer's `expand`.

        `columns` has names of columns, or keys of entries, which take all their columns.
        Other keywords go to `pyarrow.parquet.read_table`, or without pyarrow to fastparquet.
        """
        from tensorgrove._tables import _parquet

        read_options = ReadOptions(
            auto_batch_size, batch_dims, device, batch_size, separator, dtype,
            expand, like, nulls, mask_key,
        )  # fmt: skip
        with reading("from_parquet", path):
            return cls._of_table(_parquet.read(path, read_options, columns, **kwargs))

    def to_arrow(self, *, expand: bool = False) -> pyarrow.Table:
        """A pyarrow Table that shares contiguous CPU tensors. It needs one batch dimension.

        Features become fixed-shape tensors, jagged tensors lists, and nested tensordicts structs.
        `expand` takes any batch size, and gives the flat columns of `to_parquet` instead.
        """
        from tensorgrove._tables import _arrow

        return _arrow.to_table(self, expand)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """`to_arrow` of the flattened batch, as Polars and DuckDB read it, with no pyarrow."""
        from tensorgrove._tables import _arrow

        return _arrow.to_stream(self)

    @classmethod
    def from_arrow(
        cls,
        table: Any,
        *,
        copy: bool | None = None,
        nulls: Nulls = "raise",
        mask_key: NestedKey | None = None,
        device: DeviceLike | None = None,
        expand: bool | None = None,
        like: _C.Container | None = None,
    ) -> Self:
        """The inverse of `to_arrow`, for a pyarrow table or anything with `__arrow_c_stream__`.

        Tensors view the buffers that are known to be writable. `copy=True` copies those too.
        `copy=False` views all it can, and then a write to read-only memory ends the process.
        """
        from tensorgrove._tables import _arrow

        read_options = ReadOptions(
            device=device, expand=expand, like=like, nulls=nulls, mask_key=mask_key
        )
        with reading("from_arrow"):
            return cls._of_table(_arrow.from_table(table, read_options, copy=copy))

    def to_mds(
        self,
        *,
        columns: dict[str, str] | None = None,
        out: str | tuple[str, str],
        keep_local: bool = False,
        compression: str | None = None,
        hashes: list[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        writer: Any = None,
        finish_writer: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes a MosaicML Streaming dataset, with a sample for each row.

        The keywords are those of `streaming.MDSWriter`; `columns` defaults to what fits the first
        sample. A `writer` of your own replaces them, and is finished if `finish_writer`, which
        defaults to whether there is a batch dimension.
        """
        from tensorgrove._tables import _mds

        kwargs.update(out=out, keep_local=keep_local, compression=compression, hashes=hashes)
        _mds.write(self, columns, writer, finish_writer, size_limit=size_limit, **kwargs)
