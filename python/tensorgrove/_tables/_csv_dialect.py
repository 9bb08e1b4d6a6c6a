"""Detects the delimiter and the header of a CSV file, and splits it into rows."""

from __future__ import annotations

import collections
import importlib.util
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorgrove import _C

# The first line by which a file tells Excel its delimiter.
DELIMITER_LINE = re.compile(r'"?sep=(.)"?[\r\n]*')
_RARER_DELIMITERS = ";\t|"
# How many rows are sampled to detect the delimiter and the header.
_SAMPLE = 100


def _own_csv_module() -> Any:
    """A second instance of the module. Its limit on a cell's size would otherwise be everyone's."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(sys.maxsize)
    return module


csv = _own_csv_module()


class Row(NamedTuple):
    line: int
    cells: list[str]


class Dialect(NamedTuple):
    delimiter: str
    start: int
    """How many lines lie above the table."""
    has_header: bool
    is_spaced: bool
    """Whether a space follows each delimiter."""


class _MisquotedError(ValueError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"the row at line {line} is cut short or misquoted: {cause}")
        self.line = line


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
        raise _MisquotedError(line, error) from None


def _lines(tokenizer: _C.CsvTokenizer, first: int, last: int) -> str:
    """The text of those lines, counted from one. It leaves the tokenizer just after them."""
    tokenizer.seek(first - 1)
    return "".join(tokenizer.read_line() for _ in range(first, last + 1))


def _sample(tokenizer: _C.CsvTokenizer, first: int, delimiter: str) -> list[Row]:
    tokenizer.seek(first)
    rows: list[Row] = []
    while len(rows) < _SAMPLE:
        try:
            for row in itertools.islice(_rows(tokenizer, delimiter, True), _SAMPLE - len(rows)):
                rows.append(row)
            break
        except _MisquotedError as error:
            # A title is free text, whose quotes need not be those of a row.
            rows.append(Row(error.line, [_lines(tokenizer, error.line, error.line)]))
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
    # Stable-Baselines3 starts with "#{...}", also in a log that has no episode yet.
    if rows[1:] and rows[0].cells[0].startswith('#{"'):
        rows = rows[1:]
    width = _usual_width(rows)
    used = max(_filled_width(row.cells[:width]) for row in rows)
    for at, row in enumerate(rows):
        # The first name may be empty, as that of an index is.
        if len(row.cells) < width or not all(row.cells[1:used]):
            continue
        if at > 0 and all(other.cells[0].startswith("#") for other in rows[:at]):
            return row
        if at == 0 or any(map(_C.is_number, row.cells)):
            break
        below = (cell for other in rows[at + 1 :] for cell in other.cells)
        has_numbers = any(_C.is_number(cell, either_mark=True) for cell in below)
        if row.line > rows[at - 1].line + 1 or has_numbers:
            return row
        break
    return rows[0]


def _is_header(rows: list[Row], spelling: str, warn: Callable[[str], object]) -> bool:
    """Whether the first row has names. It is in doubt if it has a number wherever the rest do."""
    first, columns = rows[0], zip(*(row.cells for row in rows), strict=False)
    numeric = [cells for cells in columns if all(map(_is_numeric, filter(None, cells[1:])))]
    numeric = [cells for cells in numeric if any(cells[1:])] if rows[1:] else numeric
    names = [cells[0].strip() for cells in numeric]
    if not names or not all(map(_is_numeric, names)) or f'"{names[0]}"' in spelling:
        return True
    # Years, and the positions by which pandas names columns.
    counts = [int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 19]
    if len(counts) < len(names) or counts != sorted(set(counts)):
        warn(
            f"line {first.line} has numbers, so it was read as a row, and the columns are named "
            "by position. Pass header=0 if it has their names, or header=None to confirm"
        )
        return False
    if any(all(cell.strip(" -").isdigit() for cell in cells[1:] if cell) for cells in numeric):
        warn(
            f"line {first.line} has numbers, but was read as the header. Pass header=None if the "
            "table has none, or header=0 to confirm"
        )
    return True


def _is_numeric(cell: str) -> bool:
    return cell.strip().lower() == "nan" or _C.is_number(cell, either_mark=True)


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


def _read_rows(tokenizer: _C.CsvTokenizer, dialect: Dialect) -> list[str]:
    """Adds the rows of the table. Returns the column names."""
    delimiter, first, has_header, spaced = dialect
    tokenizer.seek(first)
    rows = _rows(tokenizer, delimiter, spaced)
    header = next(rows)
    spelling = _lines(tokenizer, header.line, tokenizer.lines_read)
    width = len(header.cells)
    named = max((at + 1 for at, cell in enumerate(header.cells) if cell), default=width)
    tokenizer.start_table(width)
    if not has_header:
        tokenizer.add_row(*header)
    tokenizer.add_plain_rows(delimiter, spaced)
    for line, cells in rows:
        if len(cells) != width:
            if len(cells) < named or _filled_width(cells) > width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the table starts at line "
                    f"{header.line} with {width}: {_lines(tokenizer, line, line)!r:.40}. If the "
                    "file is not cut short, pass skiprows= for the lines above the header, or "
                    f"sep= if the delimiter is not {delimiter!r}."
                )
            cells = (cells + [""] * width)[:width]
        tokenizer.add_row(line, cells)
        tokenizer.add_plain_rows(delimiter, spaced)
    while width > named and tokenizer.is_blank(width - 1):
        width -= 1
    return _names(header.cells[:width], spelling) if has_header else list(map(str, range(width)))


def _candidates(text: str) -> str:
    # A space parts the cells only of a table of nothing but numbers, as numpy.savetxt writes.
    start = re.sub(r"\A(#.*\n)+", "", text[:10_000]).partition("\n")[0].split()
    is_spaced = len(start) > 1 and all(map(_C.is_number, start[:-1] if start[2:] else start))
    return "," + "".join(each for each in _RARER_DELIMITERS if each in text) + " " * is_spaced


def find_dialect(
    text: str,
    delimiter: str | None,
    skiprows: int | None,
    has_header: bool | None,
    warn: Callable[[str], object],
) -> Dialect:
    """Detects what is not given. With `skiprows`, the table starts after that many lines."""
    tokenizer, first = _C.CsvTokenizer(text), skiprows or 0
    if first < 0:
        raise ValueError(f"skiprows={skiprows} is negative")
    if skiprows is None and (told := DELIMITER_LINE.fullmatch(tokenizer.read_line())):
        delimiter, first = delimiter or told[1], 1
    delimiter, sample = _choose_delimiter(tokenizer, first, delimiter or _candidates(text))
    if skiprows is None and sample:
        rows = [row for row in sample if delimiter != " " or row.cells[0][:1] != "#"]
        first = _find_header(rows or sample).line - 1
    tokenizer.seek(first)
    line, names = next(_rows(tokenizer, delimiter, False), (0, []))
    if not names:
        raise ValueError("it is empty")
    spelling = _lines(tokenizer, line, line)
    spaced = len(names) > 1 and all(name[:1] == " " for name in names[1:])
    if has_header is None:
        below = [row for row in sample if row.line > line and len(row.cells) == len(names)]
        has_header = _is_header([Row(line, names), *below], spelling, warn)
    return Dialect(delimiter, line - 1, has_header, spaced and f"{delimiter} " in spelling)


def split_table(text: str, dialect: Dialect) -> tuple[_C.CsvTokenizer, list[str]]:
    """A tokenizer that holds all cells, and the column names."""
    tokenizer = _C.CsvTokenizer(text)
    return tokenizer, _read_rows(tokenizer, dialect)
