"""JSON files of records."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._tables import _pandas
from tensorgrove._tables._files import PathOrStream, needs_pandas, read_text, staged, writing
from tensorgrove._tables._options import Column, ReadOptions


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"JSON has no {type(value).__name__}")


def _encode(column: str, value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
    except (TypeError, ValueError) as error:
        raise type(error)(f'to_json: column "{column}": {error}') from error


def write(table: _C.Table, path: PathOrStream, lines: bool, **options: Any) -> None:
    if options or needs_pandas(path):
        frame = _pandas.frame_of("to_json with the options of pandas", table)
        with staged(path, options.get("mode", "w")) as place:
            frame.to_json(
                place, orient="records", lines=lines, **{"double_precision": 15, **options}
            )
        return
    with writing(path) as sink:
        table.write_json(sink, lines=lines, encode=_encode)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(a for a, b in zip(keys, [*record, None], strict=False) if a != b)
        raise ValueError(f'an object has the field "{repeated}" twice')
    return record


def _parse(text: str, lines: bool) -> Any:
    decode = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).decode
    parts = text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if lines else [text]
    values = []
    for number, part in enumerate(parts):
        try:
            if part.strip() or not lines:
                values.append(decode(part))
        except json.JSONDecodeError as error:
            hint = ""
            if lines and text.lstrip().startswith("["):
                hint = ". Pass lines=False if it is one array."
            place = f"line {number + error.lineno}, column {error.colno}"
            found = f"{part[error.pos : error.pos + 20]!r}" if part[error.pos :] else "its end"
            cause = f"it is not JSON at {place}, at {found}: {error.msg}{hint}"
            raise ValueError(cause if text.strip() else "it is empty") from None
        except RecursionError:
            raise ValueError("it nests too deep") from None
    return values if lines else values[0]


def _parse_either(text: str) -> Any:
    """One document, or a record on each line if the first line is a whole record."""
    first, *rest = re.split(r"[\r\n]", text.lstrip(), maxsplit=1)
    if not first.startswith("{") or not first.rstrip().endswith("}"):
        return _parse(text, lines=False)
    try:
        record = _parse(first, lines=False)
    except ValueError:
        return _parse(text, lines=False)
    if "".join(rest).strip():
        return _parse(text, lines=True)
    # A log with one line so far, as opposed to columns, or to records inside an object.
    is_columns = set(map(type, record.values())) <= {list, dict}
    lists = (value for value in record.values() if isinstance(value, list))
    has_rows = any(isinstance(item, dict) for value in lists for item in value)
    return [record] if rest and not is_columns and not has_rows else record


def _is_of_pandas(data: dict[str, Any]) -> bool:
    """Whether pandas wrote it with orient="table" or "split"."""
    rows = data["data"] if isinstance(data["data"], list) else [None]
    if data.keys() == {"schema", "data"}:
        return all(isinstance(row, dict) for row in rows)
    names = data.get("columns")
    is_split = isinstance(names, list) and data.keys() <= {"columns", "index", "data"}
    return is_split and all(isinstance(row, list) and len(row) == len(names or ()) for row in rows)


def _records_of_pandas(data: dict[str, Any]) -> Any:
    if "schema" in data:
        return data["data"]
    names, rows = list(map(str, data["columns"])), data["data"]
    if (index := data.get("index")) not in (None, list(range(len(rows)))):
        names, rows = ["index", *names], [[at, *row] for at, row in zip(index, rows, strict=True)]
    return [_without_repeats(list(zip(names, row, strict=True))) for row in rows]


def _fields(data: Any) -> tuple[int, dict[str, list[Any]]]:
    """The number of rows and the columns of records, or of an object with a member per column."""
    if isinstance(data, list) and all(isinstance(record, dict) for record in data):
        names = dict.fromkeys(itertools.chain.from_iterable(data))
        return len(data), {name: [record.get(name) for record in data] for name in names}
    kinds = set(map(type, data.values())) if isinstance(data, dict) else None
    if kinds and "data" in data and _is_of_pandas(data):
        return _fields(_records_of_pandas(data))
    if kinds == {list}:
        return len(next(iter(data.values()))), data
    if kinds == {dict}:
        rows = dict.fromkeys(itertools.chain.from_iterable(data.values()))
        return len(rows), {name: list(map(cells.get, rows)) for name, cells in data.items()}
    raise ValueError("it holds no array of records. For one object, use json.load and from_dict.")


def _dtype(name: str, values: list[Any], may_round: bool) -> Any:
    """The NumPy type that holds the values, which are not None. None if they stay objects."""
    kinds = set(map(type, values))
    if kinds == {bool}:
        return numpy.bool_
    if kinds == {int}:
        low, high = min(values), max(values)
        if low >= -(2**63) and high < 2**63:
            return numpy.int64
        return numpy.uint64 if low >= 0 and high < 2**64 else None
    if not kinds <= {int, float}:
        return None
    for value in (each for each in values if type(each) is int) if int in kinds else ():
        if abs(value) >= 2**1023:
            return None
        if not may_round and abs(value) < 2**64 and float(value) != value:
            raise ValueError(
                f'column "{name}" has fractions and the integer {value}, which float64 would '
                "round. Pass a float dtype= to accept that."
            )
    return numpy.float64


def _column(name: str, values: list[Any], may_round: bool) -> Column:
    given = [value for value in values if value is not None]
    dtype = _dtype(name, given, may_round)
    if dtype is None:
        return Column(name, values)
    if len(given) == len(values):
        return Column(name, torch.from_numpy(numpy.array(values, dtype)))
    valid = numpy.array([value is not None for value in values])
    numbers = numpy.zeros(len(values), dtype)
    numbers[valid] = numpy.array(given, dtype)
    return Column(name, torch.from_numpy(numbers), torch.from_numpy(valid))


def read(path: PathOrStream, read_options: ReadOptions, lines: bool, **options: Any) -> Any:
    encoding = options.pop("encoding", None)
    if options or needs_pandas(path):
        pandas = _pandas.module("from_json with the options of pandas")
        exact = {"precise_float": True, "dtype_backend": "numpy_nullable", "encoding": encoding}
        frame = pandas.read_json(path, lines=lines, **{**exact, **options})
        return read_options.to_tensordict(_C.Table(len(frame), _pandas.columns_of(frame)))
    text = read_text(path, encoding)
    rows, fields = _fields(_parse(text, lines=True) if lines else _parse_either(text))
    may_round = read_options.dtype is not None and read_options.dtype.is_floating_point
    objects = {name for name, kind in read_options.expected().items() if isinstance(kind, list)}
    columns = [
        Column(name, values) if name in objects else _column(name, values, may_round)
        for name, values in fields.items()
    ]
    return read_options.to_tensordict(_C.Table(rows, columns))
