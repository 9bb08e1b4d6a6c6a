"""Reads a file that may be larger than memory in parts, into a mapped temporary file."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import torch

from tensorgrove import TensorDict
from tensorgrove._cli._formats import STORES, TEXT
from tensorgrove._cli._progress import bar
from tensorgrove._cli._reading import Source, expanded
from tensorgrove._stores._catalog import ALL
from tensorgrove._tables import _arrow, _csv, _files, _parquet
from tensorgrove._tables._csv_dialect import DELIMITER_LINE
from tensorgrove._tables._options import ReadOptions, reading
from tensorgrove.datasets import _spool

IsExcluded = Callable[[tuple[str, ...]], bool]

_TWO_RECORDS = re.compile(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{")


def _from_store(store: Any, is_excluded: IsExcluded, folder: Path) -> TensorDict:
    catalog = store._catalog
    paths = [path for path in store._below([()]) if not is_excluded(path)]
    tensors = {path: catalog.at(path) for path in paths if catalog.leaf(path).dtype is not None}
    total = sum(leaf.nbytes for leaf in tensors.values())

    with bar("reading", total) as progress:

        def slabs(path: tuple[str, ...], leaf: torch.Tensor) -> Iterator[torch.Tensor]:
            step = (
                max(1, _spool.PART_BYTES * len(leaf) // leaf.nbytes)
                if leaf.nbytes > _spool.PART_BYTES
                else 0
            )
            for start in range(0, len(leaf), step) if step else [0]:
                rows = (
                    store.get_at(path, slice(start, start + step))
                    if step
                    else catalog.read([path])[path]
                )
                progress.update(rows.nbytes)
                yield rows

        pieces = {
            at: _spool.Pieces(it.shape, it.dtype, slabs(at, it)) for at, it in tensors.items()
        }
        values = _spool.mapped(pieces, folder)
    values.update(catalog.read([path for path in paths if path not in tensors]))
    td: TensorDict = catalog.copy_of((), ALL, values)
    return td


def _chunks(file: IO[str], *, is_quoted: bool) -> Iterator[str]:
    """Whole rows. Parsing takes several times the memory of the text."""
    while chunk := file.read(_spool.PART_BYTES // 8) + "".join(itertools.islice(file, 3)):
        lines, quotes = [chunk], chunk.count('"') if is_quoted else 0
        while quotes % 2 and (line := file.readline()):
            lines.append(line)
            quotes += line.count('"')
        yield "".join(lines)


def _read_chunk(source: Source, text: str, lines_above: int, options: dict[str, Any]) -> Any:
    """If there is anything to say, it is read again below blank lines, to give the right line."""

    def read(skipped: int) -> Any:
        stream: Any = io.StringIO("\n" * skipped + text, newline="")
        stream.name = source.path
        if source.format == "csv":
            return TensorDict.from_csv(stream, **{**options, "skiprows": skipped})
        return TensorDict.from_json(stream, **options)

    with warnings.catch_warnings(), contextlib.suppress(UserWarning, ValueError):
        warnings.simplefilter("error", UserWarning)
        return read(0)
    return read(lines_above)


def _decoded(source: Source, raw: IO[bytes]) -> Iterator[str]:
    """The text of the open file, in chunks."""
    opener, encoding = _files._opener(source.path), source.given.get("encoding")
    binary: Any = raw if opener is open else opener(raw, "rb")  # type: ignore[arg-type]
    with reading("reading", source.path), _files.decoding(encoding):
        known = encoding or json.detect_encoding(binary.peek(4)[:4])
        text = io.TextIOWrapper(binary, known, newline="")
        chunks = _chunks(text, is_quoted=source.format == "csv")
        yield next(chunks, "").removeprefix("\ufeff")
        yield from chunks
        text.detach()


def title_lines(source: Source) -> list[str]:
    """What a CSV file says above its table, unless --skiprows leaves that out."""
    options = {**source.text_options(), "header": 0}
    if "skiprows" in options or _files.needs_pandas(source.path) or not _csv.is_own(options):
        return []
    with open(source.path, "rb") as raw:
        text = next(_decoded(source, raw))
    dialect = _csv.dialect_of(text, options)
    above = itertools.islice(io.StringIO(text, newline=""), dialect.start)
    titles = (line for line in above if not DELIMITER_LINE.fullmatch(line))
    return list(filter(None, (line.strip(f"{dialect.delimiter} \t\r\n") for line in titles)))


def _text_parts(source: Source) -> Iterator[TensorDict]:
    options = source.text_options() | source.options("nulls", "mask_key", "dtype")
    options.pop("encoding", None)
    with open(source.path, "rb") as raw, bar("reading", source.path.stat().st_size) as progress:
        chunks = _decoded(source, raw)
        first = io.StringIO(next(chunks), newline="")
        header, above = "", 0
        if source.format == "csv":
            with reading("from_csv", source.path):
                dialect = _csv.dialect_of(first.getvalue(), options)
            options.update(sep=dialect.delimiter, header=0 if dialect.has_header else None)
            above = len(list(itertools.islice(first, dialect.start)))
            while (
                dialect.has_header
                and (not header or header.count('"') % 2)
                and (line := first.readline())
            ):
                header += line
        elif not options.setdefault("lines", bool(_TWO_RECORDS.match(first.getvalue()))):
            raise _spool.PartsDifferError("it is one JSON document")
        for chunk in itertools.chain([first.read()], chunks):
            if chunk.strip():
                yield _read_chunk(source, header + chunk, above, options)
            above += chunk.count("\n") or chunk.count("\r")
            progress.update(raw.tell() - progress.n)


def parquet_tables(source: Source) -> Iterator[Any]:
    """The rows of a Parquet file or folder, as at least one pyarrow table."""
    pyarrow = _arrow._pyarrow("Parquet")
    from pyarrow import dataset

    with reading("from_parquet", source.path), _parquet.finding_damage():
        files = dataset.dataset(source.path, format="parquet", partitioning="hive")
        keys, separator = source.given.get("columns"), source.given.get("separator")
        columns, index = _parquet.selection(files.schema, keys, separator)
        total, start = files.count_rows(), 0
        scan = {"columns": columns, "use_threads": False, "batch_readahead": 1}
        scan["fragment_scan_options"] = dataset.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True
        )
        sample = files.head(16, batch_size=16, fragment_readahead=1, **scan)
        # Decoding takes eight bytes for each byte of an image.
        size = _spool.PART_BYTES // 4 * max(1, len(sample)) // max(1, sample.nbytes) + 1
        if any(len(values) != total for values in index.values()):
            _parquet.with_index(sample.slice(0, 0), index)  # for its warning
            index = {}

        def table_of(batches: list[Any]) -> Any:
            table = pyarrow.Table.from_batches(batches, sample.schema)
            own = {name: values[start : start + len(table)] for name, values in index.items()}
            return _parquet.with_index(table, own).replace_schema_metadata(files.schema.metadata)

        with bar("reading", total, "row") as progress:
            waiting: list[Any] = []
            for fragment in files.get_fragments():
                for batch in fragment.to_batches(
                    files.schema, batch_size=min(size, 1 << 17), **scan
                ):
                    if sum(map(len, waiting)) >= size:
                        yield (table := table_of(waiting))
                        start, waiting = start + len(table), []
                    waiting.append(batch)
                    progress.update(len(batch))
            yield table_of(waiting)


def _is_position(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("[") and name.endswith("]")


def _table_parts(source: Source) -> Iterator[TensorDict]:
    """Each part has one batch dimension, and keeps any columns of positions as they are."""
    if source.format == "parquet":
        options = ReadOptions(**source.table_options())
        for table in parquet_tables(source):
            names = list(filter(_is_position, table.column_names))
            with reading("from_parquet", source.path):
                part = _arrow.from_table(table.drop_columns(names), options, dense_lists=True)
            yield part.reshape(-1).update({name: table[name].to_numpy().copy() for name in names})
        return
    for flat in _text_parts(source):
        positions = flat.select(*filter(_is_position, flat.keys()))
        flat = flat.exclude(*positions.keys())
        if source.given.get("expand") or source.nests([*flat.keys(), *positions.keys()]):
            flat = expanded(flat, source.given.get("separator"))
        elif "separator" in source.given:
            flat = flat.unflatten_keys(source.given["separator"])
        yield flat.update(positions)


def _with_batch(rows: TensorDict) -> TensorDict:
    """The batch that columns of positions spell out, in their place."""
    positions = rows.select(*filter(_is_position, rows.keys()))
    if positions.is_empty() or not (batch := expanded(positions)).is_empty():
        return rows
    td: TensorDict = rows.exclude(*positions.keys()).reshape(batch.shape)
    return td.rename(*batch.names)


def _is_large(source: Source) -> bool:
    if source.format in TEXT and _files.needs_pandas(source.path):
        return False
    # Compression can hide a size of many times the file's.
    is_plain = source.format in TEXT and _files._opener(source.path) is open
    limit = _spool.PART_BYTES // (1 if is_plain else 16)
    return source.path.is_dir() or source.path.stat().st_size > limit


def _from_dataset(dataset: Any, is_excluded: IsExcluded, folder: Path) -> TensorDict:
    def parts() -> Iterator[TensorDict]:
        with bar("reading", len(dataset), "episode") as progress:
            for count, part in dataset._parts():
                progress.update(count)
                yield without(part.steps, is_excluded)

    return _spool.concatenated(parts(), folder)


def without(td: TensorDict, is_excluded: IsExcluded) -> TensorDict:
    paths = (key if isinstance(key, tuple) else (key,) for key in td._linked_as(None).keys(True))
    unwanted = [path for path in paths if is_excluded(path) and not is_excluded(path[:-1])]
    return td.exclude(*unwanted) if unwanted else td


def read_table(source: Source, folder: Path) -> TensorDict:
    if _is_large(source):
        try:
            # With no rows, the parts do not show the columns.
            if len(rows := _spool.concatenated(_table_parts(source), folder)):
                return rows if source.given.get("expand") is False else _with_batch(rows)
        except _spool.PartsDifferError as error:
            if source.path.stat().st_size > _spool.PART_BYTES:
                warnings.warn(f"{source.path} is read whole, since {error}", stacklevel=1)
    td: TensorDict = source.open()
    return td


def read(source: Source, opened: Any, is_excluded: IsExcluded, folder: Path) -> TensorDict:
    """`opened` is what `source.open()` gave, or None for a table that can be read in parts."""
    if opened is None:
        opened = read_table(source, folder)
    elif source.format in STORES:
        opened = _from_store(opened, is_excluded, folder)
    elif source.format == "dataset":
        opened = _from_dataset(opened, is_excluded, folder)
    return without(opened, is_excluded)
