"""Detects the delimiter and the header of a CSV file, and splits it into rows."""

from __future__ import annotations

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorgrove import _C

_RARER_DELIMITERS = ";\t|"
# How many rows are sampled to detect the delimiter and the header.
_SAMPLE = 100


class Row(NamedTuple):
    line: int
    cells: list[str]


def _rows(tokenizer: _C.CsvTokenizer, delimiter: str, spaced: bool) -> Iterator[Row]:
    """Parses the rows that are not blank, each from the tokenizer's position at that time."""
    lines = iter(tokenizer.read_line, "")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = tokenizer.lines_read + 1
    try:
        for cells in reader:
            # We write a row of nulls with quotes, which a spreadsheet's blank row lacks.
            if (cells and cells[0].strip()) or "".join(cells).strip() or '"' in tokenizer.last_line:
                yield Row(line, cells)
            line = tokenizer.lines_read + 1
    except csv.Error as error:
        raise ValueError(f"the row at line {line} is cut short or misquoted: {error}") from None


def _lines(tokenizer: _C.CsvTokenizer, first: int, last: int) -> str:
    """The text of those lines, counted from one. It leaves the tokenizer just after them."""
    tokenizer.seek(first - 1)
    return "".join(tokenizer.read_line() for _ in range(first, last + 1))


def _sample(tokenizer: _C.CsvTokenizer, first: int, delimiter: str) -> list[Row]:
    tokenizer.seek(first)
    rows = []
    with contextlib.suppress(ValueError):
        for row in itertools.islice(_rows(tokenizer, delimiter, True), _SAMPLE):
            rows.append(row)
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells. Later rows win a tie, since titles come first."""
    widths = collections.Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0] if rows else 0


def _score(rows: list[Row]) -> tuple[int, int, int]:
    """Scores a delimiter by its rows of the usual width, then their numbers, then that width."""
    width = _usual_width(rows)
    even = [row.cells for row in rows if len(row.cells) == width > 1]
    cells = itertools.chain.from_iterable(cells[:_SAMPLE] for cells in even)
    return len(even), sum(_C.is_number(cell, either_mark=True) for cell in cells), width


def _choose_delimiter(
    tokenizer: _C.CsvTokenizer, first: int, candidates: str
) -> tuple[str, list[Row]]:
    """The best candidate, or the first if none splits the rows, and the rows that it gives."""
    samples = {each: _sample(tokenizer, first, each) for each in candidates}
    best = max(samples, key=lambda each: _score(samples[each])) if candidates[1:] else candidates
    best = candidates[0] if _usual_width(samples[best]) == 1 else best
    return best, samples[best]


def _find_header(rows: list[Row]) -> Row:
    """The first row, unless that is a title and a later row is clearly the header."""
    width = _usual_width(rows)
    used = max(_filled_width(row.cells[:width]) for row in rows)
    for at, row in enumerate(rows):
        # The first name may be empty, as that of an index is.
        if len(row.cells) < width or not all(row.cells[1:used]):
            continue
        if at == 0 or any(map(_C.is_number, row.cells)):
            break
        below = (cell for other in rows[at + 1 :] for cell in other.cells)
        has_numbers = any(_C.is_number(cell, either_mark=True) for cell in below)
        if row.line > rows[at - 1].line + 1 or has_numbers:
            return row
        break
    return rows[0]


def _filled_width(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _names(header: list[str], line: str) -> list[str]:
    """Column names, stripped of spaces unless those are quoted. As in pandas, an empty name
    becomes "Unnamed: 2" and a repeated one "a.1"."""
    names: dict[str, None] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for at, cell in enumerate(header):
        base = cell.strip()
        if base != cell and '"{}"'.format(cell.replace('"', '""')) in line:
            base = cell
        name = base = base or f"Unnamed: {at}"
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


@contextlib.contextmanager
def _cells_up_to(size: int) -> Iterator[None]:
    limit = csv.field_size_limit(max(size, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _read_rows(tokenizer: _C.CsvTokenizer, first: int, delimiter: str, spaced: bool) -> list[str]:
    """Adds the rows below the header, which follows `first` lines. Returns the column names."""
    tokenizer.seek(first)
    rows = _rows(tokenizer, delimiter, spaced)
    header = next(rows)
    spelling = _lines(tokenizer, header.line, tokenizer.lines_read)
    width = len(header.cells)
    named = max((at + 1 for at, cell in enumerate(header.cells) if cell), default=width)
    tokenizer.start_table(width)
    tokenizer.add_plain_rows(delimiter, spaced)
    for line, cells in rows:
        if len(cells) != width:
            if len(cells) < named or _filled_width(cells) > width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the header at line {header.line} "
                    f"has {width}: {_lines(tokenizer, line, line)!r:.40}. If the file is not cut "
                    "short, pass skiprows= for the lines above the header, or sep= if the "
                    f"delimiter is not {delimiter!r}."
                )
            cells = (cells + [""] * width)[:width]
        tokenizer.add_row(line, cells)
        tokenizer.add_plain_rows(delimiter, spaced)
    while width > named and tokenizer.is_blank(width - 1):
        width -= 1
    return _names(header.cells[:width], spelling)


def find_table(
    text: str, delimiter: str | None, skiprows: int | None
) -> tuple[_C.CsvTokenizer, str, list[str]]:
    """A tokenizer that holds all cells, the delimiter, and the column names.

    With `skiprows`, the header is the first row after that many lines.
    """
    tokenizer, first = _C.CsvTokenizer(text), skiprows or 0
    if first < 0:
        raise ValueError(f"skiprows={skiprows} is negative")
    if skiprows is None and (told := re.fullmatch(r'"?sep=(.)"?[\r\n]*', tokenizer.read_line())):
        delimiter, first = delimiter or told[1], 1
    with _cells_up_to(len(text)):
        candidates = delimiter or "," + "".join(each for each in _RARER_DELIMITERS if each in text)
        delimiter, sample = _choose_delimiter(tokenizer, first, candidates)
        if skiprows is None and sample:
            first = _find_header(sample).line - 1
        tokenizer.seek(first)
        line, names = next(_rows(tokenizer, delimiter, False), (0, []))
        if not names:
            raise ValueError("it is empty")
        spaced = len(names) > 1 and all(name[:1] == " " for name in names[1:])
        spaced = spaced and f"{delimiter} " in _lines(tokenizer, line, line)
        return tokenizer, delimiter, _read_rows(tokenizer, first, delimiter, spaced)
