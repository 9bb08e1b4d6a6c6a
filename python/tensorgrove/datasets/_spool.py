"""Gathers data that is larger than memory in a temporary file, which it maps."""

from __future__ import annotations

import contextlib
import ctypes
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tensorgrove
from tensorgrove import TensorDict, is_leaf_nontensor
from tensorgrove._stores._backend import bits_of
from tensorgrove._typing import FilePath

PART_BYTES = 64 << 20
_ALIGNMENT = 64


class PartsDifferError(ValueError):
    """The parts have other keys, shapes or kinds of values."""


class Pieces(NamedTuple):
    """A tensor whose rows come a few at a time."""

    shape: Sequence[int]
    dtype: torch.dtype
    rows: Iterable[torch.Tensor]


@contextlib.contextmanager
def beside(target: FilePath) -> Iterator[Path]:
    """A temporary folder on the disk of `target`. The usual one is often in memory."""
    parent = next(folder for folder in Path(target).absolute().parents if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=".tensorgrove-parts-", dir=parent) as folder:
        yield Path(folder)


def mapped(tensors: Mapping[Any, Pieces], folder: Path) -> dict[Any, torch.Tensor]:
    """The tensors as views of one file. It is written first, so a full disk is an OSError."""
    starts = {}
    with tempfile.TemporaryFile(dir=folder) as file:
        for key, pieces in tensors.items():
            starts[key] = file.tell()
            for rows in pieces.rows:
                file.write(bits_of(rows).numpy().data)
            file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
        file.flush()
        if not tensors:
            return {}
        memory = torch.from_numpy(np.memmap(file, np.uint8, "r+"))
    return {
        key: memory[starts[key] :][: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
        for key, (shape, dtype, _) in tensors.items()
    }


def _forms(part: TensorDict) -> dict[Any, Any]:
    """For each leaf, the shape of a row if it is a dense tensor, and else its kind."""

    def form(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return "objects"
        return "jagged" if leaf.is_nested else leaf.shape[1:]

    return {key: form(leaf) for key, leaf in part.items(True, True, is_leaf_nontensor)}


def _pieces(key: Any, leaves: list[torch.Tensor]) -> Pieces:
    """A column of a table may have integers in one part, and fractions or nulls in another."""
    dtypes = {leaf.dtype for leaf in leaves}
    if len(dtypes) > 1:
        integers = [leaf for leaf in leaves if leaf.dtype == torch.int64 and leaf.numel()]
        is_exact = all(leaf.min() > -(2**53) and leaf.max() < 2**53 for leaf in integers)
        if dtypes != {torch.int64, torch.float64} or not is_exact:
            raise PartsDifferError(f"entry {key!r} has the dtypes {sorted(map(str, dtypes))}")
    dtype = torch.float64 if len(dtypes) > 1 else leaves[0].dtype
    shape = (sum(map(len, leaves)), *leaves[0].shape[1:])
    return Pieces(shape, dtype, (leaf.to(dtype) for leaf in leaves))


def _return_freed_memory() -> None:
    """glibc keeps what lies between the small objects that stay, and so grows with each part."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def concatenated(parts: Iterable[TensorDict], folder: Path) -> TensorDict:
    """The rows of all `parts`, of which only the first few stay in memory.

    So do all non-tensor data and jagged tensors. The other leaves map a file in `folder`.
    """
    kept: list[TensorDict] = []
    forms: dict[Any, Any] = {}
    size = 0
    for part in parts:
        own = _forms(part)
        forms = forms if kept else own
        for key in (key for key in {**forms, **own} if forms.get(key) != own.get(key)):
            raise PartsDifferError(f"entry {key!r} has another form in some rows, or is missing")
        dense = part.select(*(key for key in own if isinstance(own[key], torch.Size)))
        if (size := size + dense.bytes()) > PART_BYTES:
            dense.memmap(path := folder / f"parts/{len(kept)}.tdz", copy_existing=True)
            part = part.replace(tensorgrove.load(path))
            _return_freed_memory()
        kept.append(part)
    if len(kept) < 2:
        return kept[0] if kept else TensorDict(batch_size=[0])

    keys = [key for key in forms if isinstance(forms[key], torch.Size)]
    tensors = mapped({key: _pieces(key, [part.get(key) for part in kept]) for key in keys}, folder)
    shutil.rmtree(folder / "parts", ignore_errors=True)
    rest = tensorgrove.cat([part.exclude(*keys) for part in kept])
    joined: TensorDict = rest.empty()
    for key in forms:
        joined.set(key, tensors[key] if key in tensors else rest.get(key))
    return joined
