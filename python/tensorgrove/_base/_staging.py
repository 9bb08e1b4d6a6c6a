"""All-or-nothing saves for the formats that Python libraries write."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tensorgrove import _C


@contextlib.contextmanager
def staged_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to write the file that replaces `path` if the block ends without an error."""
    with contextlib.closing(_C.StagedFile(path)) as stage:
        yield Path(stage.path)
        stage.commit()


@contextlib.contextmanager
def staged_folder(
    path: str | os.PathLike[str], own_files: Callable[[Path], Iterable[str]]
) -> Iterator[Path]:
    """An empty folder whose content replaces the files and folders that `own_files` lists."""
    with contextlib.closing(_C.StagedFolder(path)) as stage:
        yield Path(stage.path)
        target = Path(stage.target)
        stage.commit(own_files(target) if target.exists() else ())


def current_version(path: str | os.PathLike[str]) -> Path:
    """The folder with the complete data: `path`, unless a save into it was killed."""
    return Path(_C.current_version(path))


def recover(path: str | os.PathLike[str]) -> None:
    """Finishes a killed save."""
    _C.recover(path)
