"""CSV files. Compiled code reads and writes them, unless an option needs pandas."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._tables import _pandas
from tensorgrove._tables._csv_dialect import Dialect, find_dialect, split_table
from tensorgrove._tables._files import PathOrStream, needs_pandas, read_text, staged, writing
from tensorgrove._tables._options import Column, ReadOptions

_OWN_OPTIONS = {"sep", "delimiter", "encoding", "decimal", "thousands", "skiprows", "header"}


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _C.looks_like_formula(value) else value


def _unescaped(value: Any) -> Any:
    is_escaped = isinstance(value, str) and value[:1] == "'" and _C.looks_like_formula(value)
    return value[1:] if is_escaped else value


def _with_texts(column: Column, change: Any) -> Column:
    values = list(map(change, column.values)) if isinstance(column.values, list) else column.values
    return Column(change(column.name), values, column.valid)


def _widened(column: Column) -> Column:
    if isinstance(column.values, list) or not column.values.is_floating_point():
        return column
    return column._replace(values=column.values.double())


def write(
    table: _C.Table, path: PathOrStream, *, expand: bool, escapes: bool, **options: Any
) -> None:
    delimiter = options.pop("sep", ",")
    if options or needs_pandas(path) or len(delimiter.encode()) != 1:
        columns = [Column(*item) for item in table.values().items()]
        if expand:
            columns = list(map(_widened, columns))
        if escapes:
            columns = [_with_texts(column, _escaped) for column in columns]
            if options.get("columns") is not None:
                options["columns"] = list(map(_escaped, options["columns"]))
        frame = _pandas.frame_of("to_csv with the options of pandas", _C.Table(table.rows, columns))
        with staged(path, options.get("mode", "w")) as place:
            frame.to_csv(place, sep=delimiter, **{"index": False, **options})
        return
    with writing(path) as sink:
        table.write_csv(sink, delimiter=delimiter, escape_formulas=escapes, widen_floats=expand)


def _hint(like: torch.Tensor | list[Any]) -> tuple[torch.dtype | None, bool, bool]:
    """For a column of `like`: its dtype, whether it has text, and whether "" is not null in it."""
    if isinstance(like, torch.Tensor):
        return like.dtype, False, False
    return None, any(isinstance(value, str) for value in like), "" in like and None not in like


def _warn(message: str, depth: int = 4) -> None:
    warnings.warn(f"from_csv: {message}.", stacklevel=depth)


def is_own(options: dict[str, Any]) -> bool:
    """Whether our reader takes these options. pandas takes the others."""
    delimiter = options.get("sep") or options.get("delimiter") or ","
    is_count = isinstance(options.get("skiprows") or 0, int)
    is_count = is_count and options.get("header") in (None, 0)
    return options.keys() <= _OWN_OPTIONS and len(delimiter) == 1 and is_count


def _read_with_pandas(path: PathOrStream, escapes: bool, **options: Any) -> _C.Table:
    pandas = _pandas.module("from_csv with the options of pandas")
    exact = {"dtype_backend": "numpy_nullable", "index_col": False}
    delimiter = options.get("sep", options.get("delimiter", ","))
    is_fast = delimiter is not None and (len(delimiter) == 1 or delimiter == r"\s+")
    # pandas before 3.1 rounds floats unless it is asked not to.
    rounds = tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1)
    if rounds and is_fast and options.get("engine", "c") == "c" and not options.get("skipfooter"):
        exact["float_precision"] = "round_trip"
    elif options.get("engine") == "pyarrow":
        del exact["index_col"]
    frame = pandas.read_csv(path, **{**exact, **options})
    columns = _pandas.columns_of(frame)
    return _C.Table(
        len(frame), [_with_texts(c, _unescaped) for c in columns] if escapes else columns
    )


def dialect_of(text: str, options: dict[str, Any]) -> Dialect:
    delimiter = options.get("sep") or options.get("delimiter")
    has_header = options["header"] == 0 if "header" in options else None
    warn = functools.partial(_warn, depth=7)
    return find_dialect(text, delimiter, options.get("skiprows"), has_header, warn)


def read(path: PathOrStream, read_options: ReadOptions, escapes: bool, **options: Any) -> Any:
    if needs_pandas(path) or not is_own(options):
        return read_options.to_tensordict(_read_with_pandas(path, escapes, **options))
    text = read_text(path, options.get("encoding"))
    decimal, thousands = options.get("decimal"), options.get("thousands") or ""
    if thousands and not decimal:
        decimal = "," if thousands == "." else "."
    if decimal and (len(decimal) != 1 or decimal in thousands):
        raise ValueError(f"decimal={decimal!r} must be one character, and no thousands mark")
    # The columns of `like` are found by name.
    dialect = dialect_of(text, options if read_options.like is None else {"header": 0, **options})
    tokenizer, names = split_table(text, dialect)
    table = tokenizer.read_columns(
        list(map(_unescaped, names)) if escapes else names,
        delimiter=dialect.delimiter,
        decimal=decimal or None,
        thousands=list(thousands),
        dtype=read_options.dtype,
        hints={name: _hint(like) for name, like in read_options.expected().items()},
        escape_formulas=bool(escapes),
        warn=_warn,
    )
    return read_options.to_tensordict(table)
