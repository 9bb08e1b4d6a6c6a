"""CSV files. Python's own parser cuts them into cells, and compiled code does the rest."""

from __future__ import annotations

import dataclasses
import re
import warnings
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove.io import _pandas
from tensorgrove.io._csv_layout import Sheet, decode, read_sheet
from tensorgrove.io._folding import Column, Folding
from tensorgrove.io._table_files import PathOrStream, needs_pandas, read_all, staged, writing

_SPACES = " \xa0\u202f"
_UNITS = "$€£¥%" + _SPACES
_OWN_OPTIONS = {"sep", "delimiter", "encoding", "decimal", "thousands", "skiprows"}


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


def write(table: _C.Table, path: PathOrStream, expand: bool, escapes: bool, **options: Any) -> None:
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


@dataclasses.dataclass(frozen=True)
class _Marks:
    """How numbers are punctuated: the decimal mark, and those that may part thousands."""

    decimal: str
    thousands: str

    def plain(self, cells: list[str]) -> list[str] | None:
        """The cells as plain numbers and gaps, if they all are that."""
        groups = rf"[1-9]\d{{0,2}}(?:[{re.escape(self.thousands)}]\d{{3}})+|" * bool(self.thousands)
        number = re.compile(
            rf"\s*[-+\u2212]?(?:{groups}\d*)(?:{re.escape(self.decimal)}\d*)?(?:[eE][-+]?\d+)?\s*"
            r"|\s*[-+]?(?i:inf|infinity)\s*"
        )
        if not all(number.fullmatch(cell) or _C.is_gap(cell) for cell in cells):
            return None
        marks = {**dict.fromkeys(map(ord, self.thousands)), ord(self.decimal): ".", 0x2212: "-"}
        return [cell.translate(marks) for cell in cells]


_COMMA = _Marks(",", "." + _SPACES)
_POINT = _Marks(".", "," + _SPACES)


def _may_part_thousands(cells: list[str], mark: str) -> int | None:
    """The first row with `mark`, if each such is like 1,234, which can be read in two ways."""
    shape = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*")
    marked = [row for row, cell in enumerate(cells) if mark in cell]
    return marked[0] if marked and all(shape.fullmatch(cells[row]) for row in marked) else None


class _Reader:
    """Tells what the cells of a sheet mean."""

    def __init__(self, sheet: Sheet, folding: Folding, marks: _Marks | None) -> None:
        self.sheet, self.marks, self.dtype = sheet, marks, folding.dtype
        self.expected = folding.expected()
        self.with_commas: set[int] = set()

    def columns(self, escapes: bool) -> list[Column]:
        names = list(map(_unescaped, self.sheet.names)) if escapes else self.sheet.names
        columns = [self._column(at, name, escapes) for at, name in enumerate(names)]
        if self.with_commas:
            self._check_marks(columns)
        last = [cells[-1].strip(" :").lower() for cells in self.sheet.columns if cells]
        if not self.expected and len(last) > 1 and last[0] in ("total", "totals", "sum"):
            self._warn(f"line {self.sheet.lines[-1]} looks like totals, and was read as a row")
        return columns

    def _column(self, at: int, name: str, escapes: bool) -> Column:
        cells, like = self.sheet.columns[at], self.expected.get(name)
        wants_text = isinstance(like, list) and any(isinstance(value, str) for value in like)
        dtype = like.dtype if isinstance(like, torch.Tensor) else None
        if not wants_text and (numbers := self._numbers(at, name, dtype)):
            return Column(name, *numbers)
        if not isinstance(like, list):
            self._check_text(name, cells, dtype)
        empty = "" if isinstance(like, list) and "" in like and None not in like else None
        texts = map(_unescaped, cells) if escapes and "'" in "".join(cells) else cells
        return Column(name, [text or empty for text in texts])

    def _numbers(self, at: int, name: str, dtype: torch.dtype | None) -> Any:
        cells = self.sheet.columns[at]
        if self.marks is not None:
            plain = self.marks.plain(cells)
            if plain is None and any(map(_C.is_number, cells)):
                return None
            return _C.parse_cells(name, plain or cells, dtype or self.dtype)
        if numbers := _C.parse_cells(name, cells, dtype or self.dtype):
            return numbers
        # Between commas, "1,2" is text. With a point as well it can only be a number.
        if self.sheet.delimiter != "," and (plain := _COMMA.plain(cells)):
            has_comma = any("," in cell for cell in cells)
            if has_comma and (numbers := _C.parse_cells(name, plain, dtype or self.dtype)):
                self.with_commas.add(at)
                return numbers
        if plain := _POINT.plain(cells):
            text = "".join(cells)
            if "." in text or not ("," in text or text.isascii()):
                return _C.parse_cells(name, plain, dtype or self.dtype)
        return None

    def _check_marks(self, columns: list[Column]) -> None:
        """Refuses numbers whose mark may be decimal or may part thousands."""
        cells = self.sheet.columns
        doubts = {at: _may_part_thousands(cells[at], ",") for at in self.with_commas}
        if self.sheet.delimiter == ";" or None in doubts.values():
            doubts = {
                at: _may_part_thousands(cells[at], ".")
                for at, column in enumerate(columns)
                if at not in self.with_commas and not isinstance(column.values, list)
            }
        for at, row in doubts.items():
            if row is not None:
                raise ValueError(
                    f'"{cells[at][row]}" at line {self.sheet.lines[row]} may have a decimal mark '
                    'or a thousands mark. Pass decimal="," and thousands=".", or the reverse.'
                )

    def _check_text(self, name: str, cells: list[str], dtype: torch.dtype | None) -> None:
        """Tells of the few cells that keep a column from being numbers."""
        sample = [
            cell.replace(",", ".").strip(_UNITS) for cell in cells[:200] if not _C.is_gap(cell)
        ]
        if dtype is None and 2 * sum(map(_C.is_number, sample)) <= len(sample):
            return
        for line, cell in zip(self.sheet.lines, cells, strict=True):
            if not _C.is_number(cell.replace(",", ".")) and not _C.is_gap(cell):
                cause = f'column "{name}" has {cell!r:.40} at line {line}, which is no number'
                if dtype is not None:
                    raise ValueError(cause)
                self._warn(f"{cause}, and so was read as text")
                return
        if dtype is None and any("," in cell for cell in cells):
            self._warn(f'column "{name}" was read as text. For numbers, pass decimal or thousands')

    @staticmethod
    def _warn(message: str) -> None:
        warnings.warn(f"from_csv: {message}.", stacklevel=2)


def _is_own(options: dict[str, Any]) -> bool:
    delimiter = options.get("sep") or options.get("delimiter") or ","
    is_count = isinstance(options.get("skiprows") or 0, int)
    return options.keys() <= _OWN_OPTIONS and len(delimiter) == 1 and is_count


def _read_with_pandas(path: PathOrStream, escapes: bool, **options: Any) -> _C.Table:
    pandas = _pandas.module("from_csv with the options of pandas")
    exact = {"dtype_backend": "numpy_nullable", "index_col": False}
    delimiter = options.get("sep", options.get("delimiter", ","))
    is_fast = delimiter is not None and (len(delimiter) == 1 or delimiter == r"\s+")
    # From 3.1 on it reads floats exactly without being asked.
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


def read(path: PathOrStream, folding: Folding, escapes: bool, **options: Any) -> Any:
    if needs_pandas(path) or not _is_own(options):
        return folding.fold(_read_with_pandas(path, escapes, **options))
    data = read_all(path)
    text = data if isinstance(data, str) else decode(data, options.get("encoding"))
    sheet = read_sheet(
        text, options.get("sep") or options.get("delimiter"), options.get("skiprows")
    )
    decimal, thousands = options.get("decimal"), options.get("thousands")
    marks = None
    if decimal or thousands:
        marks = _Marks(decimal or ("," if thousands == "." else "."), thousands or "")
    columns = _Reader(sheet, folding, marks).columns(escapes)
    return folding.fold(_C.Table(len(sheet.lines), columns))
