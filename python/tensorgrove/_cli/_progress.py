"""Progress bars, which only a terminal shows."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def bar(action: str, total: int, unit: str = "B") -> Any:
    from tqdm import tqdm

    return tqdm(desc=action, total=total, unit=unit, unit_scale=True, leave=False, disable=None)


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        with contextlib.suppress(OSError):  # it is moved when the save ends
            size += sum(os.stat(os.path.join(parent, name)).st_size for name in names)
    return size


@contextlib.contextmanager
def watching_save(target: Path, total: int) -> Iterator[None]:
    """Follows a save, which is one call, by the size of its staging folder."""
    staging, has_ended = target.parent / f".{target.name}.tensorgrove-saving", threading.Event()
    with bar("writing", total) as progress:

        def watch() -> None:
            while not progress.disable and not has_ended.wait(0.5):
                progress.update(max(0, min(total, _size_of(staging)) - progress.n))

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            watcher.join()
