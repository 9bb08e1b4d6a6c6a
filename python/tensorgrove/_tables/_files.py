"""Reads and writes the bytes of a table: in a file, compressed by its suffix, or in a stream."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import lzma
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorgrove._base._staging import staged_file

PathOrStream = str | os.PathLike[str] | IO[Any]

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_ARCHIVES = (".zip", ".zst", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")


def needs_pandas(path: PathOrStream) -> bool:
    """Whether it is a URL or an archive, which pandas can open and we do not."""
    name = os.fspath(path) if isinstance(path, (str, os.PathLike)) else ""
    return "://" in name or name.lower().endswith(_ARCHIVES)


def _opener(path: Path) -> Callable[[Path, str], Any]:
    module = _COMPRESSORS.get(path.suffix.lower())
    return importlib.import_module(module).open if module else open


@contextlib.contextmanager
def decoding(encoding: str | None) -> Iterator[None]:
    """Explains the errors of turning a file's bytes into text."""
    try:
        yield
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise ValueError(f"it cannot be decompressed: {error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"it is not {encoding or 'Unicode'} ({error}). Pass its encoding=, such as "
            '"cp1252" for Western European text from Windows.'
        ) from None
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is no text encoding") from None


def read_text(source: PathOrStream, encoding: str | None) -> str:
    """Without `encoding` it must be Unicode: UTF-8, -16 or -32."""
    data: bytes | str
    if isinstance(source, (str, os.PathLike)):
        path = Path(source).expanduser()
        with _opener(path)(path, "rb") as file, decoding(encoding):
            data = file.read()
    else:
        data = source.read()
    if not isinstance(data, str):
        with decoding(encoding):
            data = data.decode(encoding or json.detect_encoding(data))
    return data.removeprefix("\ufeff")


@contextlib.contextmanager
def staged(target: PathOrStream, mode: str = "w") -> Iterator[Any]:
    """A temporary path that replaces `target` if the block succeeds. A stream passes through."""
    if not isinstance(target, (str, os.PathLike)):
        yield target
        return
    if "://" in os.fspath(target):
        raise ValueError(f"{target} is no local file. Open it, and pass the stream.")
    path = Path(target).expanduser()
    if "x" in mode and path.exists():
        raise FileExistsError(f"{path} exists")
    with staged_file(path) as temporary:
        if "a" in mode and path.exists():
            shutil.copyfile(path, temporary)
        yield temporary


@contextlib.contextmanager
def writing(target: PathOrStream) -> Iterator[Callable[[bytes], object]]:
    """A function that writes chunks of UTF-8 to `target`."""
    with staged(target) as place:
        if isinstance(place, Path):
            with _opener(place)(place, "wb") as file:
                yield file.write
        elif isinstance(place, io.TextIOBase) or hasattr(place, "encoding"):
            yield lambda part: place.write(part.decode())
        else:
            yield place.write
