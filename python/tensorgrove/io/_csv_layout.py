"""Finds the table in a CSV file as people save it: its encoding, delimiter, header and rows."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import json
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from tensorgrove import _C

_DELIMITERS = ",;\t|"
# The number of rows from which the delimiter and the header are judged.
_SAMPLE = 100
# Western text has no run of accents, and no symbol inside a word. Other scripts read as it do.
_NOT_WESTERN = re.compile(r"[^\0-\x7f]{3}|[a-z][\xa1-\xb1\xb3\xb6\xb8-\xbf][a-z]")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    delimiter: str
    names: list[str]
    columns: list[list[str]]
    lines: list[int]
    """The line on which each row starts."""


def decode(data: bytes, encoding: str | None) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        # It tells UTF-8, -16 and -32 apart, by their marks or by their zero bytes.
        encoding = encoding or (found if (found := json.detect_encoding(data)) != "utf-8" else None)
        return data.decode(encoding or "utf-8")
    if encoding is not None:
        raise ValueError(f"it is cut short or is not {encoding}. Pass its encoding=.")
    text = data.decode("cp1252", errors="replace")
    has_utf8 = not data.decode("utf-8", errors="ignore").isascii()
    if has_utf8 or "\ufffd" in text or _NOT_WESTERN.search(text):
        raise ValueError(
            "it is neither Unicode nor Western text, and does not tell its code page. "
            'Pass one, such as encoding="cp1251".'
        )
    if text != data.decode("cp1250", errors="replace"):
        warnings.warn(
            "from_csv: the file is not Unicode, and was read as Western European (cp1252). "
            "If it has another code page, pass encoding=.",
            stacklevel=4,
        )
    return text


def _rows(
    lines: list[str], first: int, delimiter: str, spaced: bool
) -> Iterator[tuple[int, list[str]]]:
    """The rows from line `first` on, counted from zero, that are not blank."""
    reader = csv.reader(
        itertools.islice(lines, first, None),
        delimiter=delimiter,
        skipinitialspace=spaced,
        strict=True,
    )
    start = first
    try:
        for cells in reader:
            # Quotes tell a row of gaps from a spreadsheet's blank one.
            if (cells and cells[0].strip()) or "".join(cells).strip() or '"' in lines[start]:
                yield start + 1, cells
            start = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"the row at line {start + 1} is cut short or misquoted: {error}"
        ) from None


def _sample(lines: list[str], first: int, delimiter: str) -> list[Row]:
    rows = []
    with contextlib.suppress(ValueError):
        for row in itertools.islice(_rows(lines, first, delimiter, True), _SAMPLE):
            rows.append(Row(*row))
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells. Later rows win a tie, since titles come first."""
    widths = collections.Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0] if rows else 0


def _fitness(rows: list[Row]) -> tuple[int, int, int]:
    """How well a delimiter cuts these rows: into one width, into numbers, and into many cells."""
    width = _usual_width(rows)
    even = [row.cells for row in rows if len(row.cells) == width > 1]
    cells = itertools.chain.from_iterable(cells[:_SAMPLE] for cells in even)
    return len(even), sum(_C.is_number(cell.replace(",", ".")) for cell in cells), width


def _find_header(rows: list[Row]) -> Row:
    """The first row, unless it is a title over a row that must be the header."""
    width = _usual_width(rows)
    used = max(_filled_width(row.cells[:width]) for row in rows)
    for at, row in enumerate(rows):
        # The first name may be empty, as that of an index is.
        if len(row.cells) < width or not all(row.cells[1:used]):
            continue
        if at == 0 or any(map(_C.is_number, row.cells)):
            break
        below = (cell.replace(",", ".") for other in rows[at + 1 :] for cell in other.cells)
        if row.line > rows[at - 1].line + 1 or any(map(_C.is_number, below)):
            return row
        break
    return rows[0]


def _filled_width(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _names(header: list[str], line: str) -> list[str]:
    """Names without the spaces around them, unless those are in quotes. As in pandas, an empty one
    is "Unnamed: 2" and a repeated one "a.1"."""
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


def _gather(
    header: Row, rows: Iterator[tuple[int, list[str]]], lines: list[str], delimiter: str
) -> Sheet:
    width = len(header.cells)
    named = max((at + 1 for at, cell in enumerate(header.cells) if cell), default=width)
    # One list for all cells: a list for each row would keep the cycle collector busy.
    starts: list[int] = []
    flat: list[str] = []
    for line, cells in rows:
        if len(cells) != width:
            if len(cells) < named or _filled_width(cells) > width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the header at line {header.line} "
                    f"has {width}: {lines[line - 1]!r:.40}. If the file is not cut short, pass "
                    "skiprows= for the lines above the header, or sep= if the delimiter is not "
                    f"{delimiter!r}."
                )
            cells = (cells + [""] * width)[:width]
        starts.append(line)
        flat += cells
    columns = [flat[at::width] for at in range(width)]
    while len(columns) > named and not "".join(columns[-1]).strip():
        columns.pop()
    text = "".join(lines[header.line - 1 : starts[0] - 1 if starts else None])
    return Sheet(delimiter, _names(header.cells[: len(columns)], text), columns, starts)


def read_sheet(text: str, delimiter: str | None, skiprows: int | None) -> Sheet:
    """With `skiprows`, the header is the first row after that many lines."""
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    first = skiprows or 0
    if skiprows is None and lines and (told := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0])):
        delimiter, first = delimiter or told[1], 1
    with _cells_up_to(len(text)):
        samples = {each: _sample(lines, first, each) for each in delimiter or _DELIMITERS}
        delimiter = max(samples, key=lambda each: _fitness(samples[each]))
        if _usual_width(samples[delimiter]) == 1:
            delimiter = next(iter(samples))
        if skiprows is None and samples[delimiter]:
            first = _find_header(samples[delimiter]).line - 1
        line, names = next(_rows(lines, first, delimiter, False), (0, []))
        if not names:
            raise ValueError("it is empty")
        spaced = all(name[:1] == " " for name in names[1:]) and f"{delimiter} " in lines[line - 1]
        spaced = spaced and len(names) > 1
        rows = _rows(lines, first, delimiter, spaced)
        return _gather(Row(*next(rows)), rows, lines, delimiter)
