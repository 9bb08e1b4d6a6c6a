"""A function applied to the chunks of a container, in other processes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove import _C
from tensorgrove._values import _joining

if TYPE_CHECKING:
    from multiprocessing.pool import Pool

    from tensorgrove._methods._process_pool import Settings

Results = Generator[Any, None, None]


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"map: {name} must be at least 1, not {count}")


def _settings(
    pool: Any, workers: int | None, threads: int, max_tasks: int | None, start_method: str | None
) -> Settings:
    from tensorgrove._methods._process_pool import Settings

    _require_positive(num_workers=workers, max_tasks_per_child=max_tasks, worker_threads=threads)
    workers = getattr(pool, "_processes", workers) or os.cpu_count() or 1
    return Settings(workers, threads, max_tasks, start_method)


class Job:
    """One call of `map` or `map_iter`, with its arguments checked."""

    def __init__(
        self,
        td: Any,
        fn: Callable[[Any], Any],
        dim: int,
        chunksize: int | None,
        num_chunks: int | None,
        pool: Any,
        settings: Settings,
        generator: torch.Generator | None,
        pbar: bool,
    ) -> None:
        batch = td._batch
        if not -len(batch) <= dim < len(batch):
            raise IndexError(f"map: the batch size {list(batch)} has no dimension {dim}")
        if chunksize is not None and num_chunks is not None:
            raise ValueError("map takes chunksize or num_chunks, but not both")
        if chunksize is not None and chunksize < 0:
            raise ValueError(f"map: chunksize must be at least 0, not {chunksize}")
        _require_positive(num_chunks=num_chunks)
        self.td, self.fn, self.pool, self.settings, self.pbar = td, fn, pool, settings, pbar
        self.dim = dim % len(batch)
        self.length = batch[dim]
        self.unbinds = chunksize == 0
        if chunksize is None:
            chunksize = -(-self.length // (num_chunks or settings.workers))
        self.step = max(chunksize, 1)
        # A dimension of size zero still gives one chunk, from which the result gets its keys.
        self.starts = range(0, self.length or int(not self.unbinds), self.step)
        self.seed = int(
            torch.empty((), dtype=torch.int64, device=getattr(generator, "device", "cpu")).random_(
                generator=generator
            )
        )

    def _index(self, start: int, size: int, order: torch.Tensor | None = None) -> tuple[Any, ...]:
        rows: Any = start if self.unbinds else slice(start, start + size)
        if order is not None:
            rows = order[rows].item() if self.unbinds else order[rows]
        return (*[slice(None)] * self.dim, rows)

    def results(self, order: torch.Tensor | None = None) -> Results:
        """The result for each chunk. The rows are taken in `order`, if there is one."""
        has_private = False
        if not hasattr(self.td, "_snapshot"):  # a store's chunks write to the store
            has_private = any(_C.is_mapped_privately(tensor) for tensor in self.td._tensors())
            _C.share_text(self.td)
        call = functools.partial(_call, self.fn)

        def chunk(start: int) -> Any:
            return self.td[self._index(start, self.step, order)]

        tasks = (_task(chunk(start), has_private) for start in self.starts)
        with contextlib.ExitStack() as cleanup:
            results: Iterator[Any]
            if self.pool is None:
                from tensorgrove._methods._process_pool import run

                running = run(call, tasks, self.settings, self.seed)
                results = cleanup.enter_context(contextlib.closing(running))
            else:
                results = self.pool.imap(call, tasks)
            if self.pbar:
                from tqdm import tqdm

                results = cleanup.enter_context(tqdm(results, total=len(self.starts)))
            for start, (result, changed) in zip(self.starts, results, strict=True):
                if changed:
                    _write_back(chunk(start), changed)
                yield result

    def joined(self) -> Any:
        """The results put together, or None if there are none."""
        with contextlib.closing(self.results()) as results:
            # Each tensor received keeps a file open, and its copy does not.
            parts = [_copied(result) for result in results if result is not None]
        if not parts:
            return None
        if self.unbinds:
            return _joining.maybe_dense_stack(parts, self.dim)
        return torch.cat(parts, self.dim)

    def write_to(self, out: Any) -> Any:
        """Copies the results into `out`, one after another."""
        written = 0
        write = type(out).update_at_ if hasattr(out, "_snapshot") else _C.Container.update_at_
        with contextlib.closing(self.results()) as results:
            for result in results:
                size = self.step if result is None or self.unbinds else result._batch[self.dim]
                if result is not None:
                    write(out, _checked(result), self._index(written, size))
                written += size
        return out


def _task(chunk: Any, has_private: bool) -> tuple[Any, list[int]]:
    """A chunk, and which of its tensors are private mappings. A worker maps those for itself."""
    tensors = enumerate(chunk._tensors() if has_private else ())
    return chunk, [at for at, tensor in tensors if _C.is_mapped_privately(tensor)]


def _call(fn: Callable[[Any], Any], task: tuple[Any, list[int]]) -> tuple[Any, dict[int, Any]]:
    """Runs in a worker. Returns the result, and the private tensors that `fn` may have changed."""
    chunk, private = task
    tensors = chunk._tensors() if private else []
    result = fn(chunk)
    return result, {at: tensors[at] for at in private if _C.reference_to(tensors[at]) is None}


def _write_back(chunk: Any, changed: dict[int, torch.Tensor]) -> None:
    tensors = chunk._tensors()
    for at, values in changed.items():
        # As arithmetic in place does, this stays in memory whatever the mode.
        torch.Tensor.copy_(tensors[at], values)


def _checked(result: Any) -> Any:
    if not isinstance(result, (_C.Container, torch.Tensor)):
        raise TypeError(f"map: fn must return a tensordict or None, not {type(result).__name__}")
    return result


def _copied(result: Any) -> Any:
    is_tensor = isinstance(_checked(result), torch.Tensor)
    return result.clone() if is_tensor else _C.Container.clone(result)


def map(
    self: Any,
    fn: Callable[[Any], Any],
    dim: int = 0,
    num_workers: int | None = None,
    *,
    out: _C.Container | None = None,
    chunksize: int | None = None,
    num_chunks: int | None = None,
    pool: Pool | None = None,
    generator: torch.Generator | None = None,
    max_tasks_per_child: int | None = None,
    worker_threads: int = 1,
    index_with_generator: bool = False,
    pbar: bool = False,
    mp_start_method: str | None = None,
) -> Any:
    """Calls `fn` on chunks along `dim` in worker processes, and joins what is not None.

    Args:
        num_workers: how many processes to start. By default, one for each processor.
        out: takes the results in place, as they arrive.
        chunksize: the rows in a chunk. With 0, `fn` gets single rows, without `dim`.
        num_chunks: an alternative to `chunksize`. By default, one for each worker.
        pool: a `multiprocessing` pool to use instead of new processes.
        generator: gives the workers' seeds, in place of torch's default generator.
        max_tasks_per_child: how many chunks a worker handles before it is replaced.
        worker_threads: the number of threads that torch uses in each worker.
        index_with_generator: accepted for compatibility. Chunks are always cut when needed.
        pbar: whether to show a progress bar.
        mp_start_method: "fork", "spawn" or "forkserver".
    """
    settings = _settings(pool, num_workers, worker_threads, max_tasks_per_child, mp_start_method)
    job = Job(self, fn, dim, chunksize, num_chunks, pool, settings, generator, pbar)
    return job.joined() if out is None else job.write_to(out)


def map_iter(
    self: Any,
    fn: Callable[[Any], Any],
    dim: int = 0,
    num_workers: int | None = None,
    *,
    shuffle: bool = False,
    chunksize: int | None = None,
    num_chunks: int | None = None,
    pool: Pool | None = None,
    generator: torch.Generator | None = None,
    max_tasks_per_child: int | None = None,
    worker_threads: int = 1,
    index_with_generator: bool = True,
    pbar: bool = False,
    mp_start_method: str | None = None,
) -> Iterator[Any]:
    """Like `map`, but yields each result. With `shuffle`, the rows come in a random order."""
    settings = _settings(pool, num_workers, worker_threads, max_tasks_per_child, mp_start_method)
    job = Job(self, fn, dim, chunksize, num_chunks, pool, settings, generator, pbar)
    return job.results(torch.randperm(job.length, device="cpu") if shuffle else None)
