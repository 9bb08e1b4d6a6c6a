"""The methods that save and load the built-in formats."""

from __future__ import annotations

import concurrent.futures
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._typing import DeviceLike, FilePath, NestedKey
from tensorgrove._values._future import TensorDictFuture
from tensorgrove._values._mapped_tensor import MemoryMappedTensor, RowShapes, template


def _made_whole(td: Any) -> Any:
    """`td` with a plain tensor for each DTensor. Every rank of their meshes must make the call."""
    sharded = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    if sharded is None or not any(isinstance(leaf, sharded) for leaf in td._tensors()):
        return td
    return td.apply(
        lambda leaf: leaf.detach().full_tensor() if isinstance(leaf, sharded) else leaf,
        filter_empty=False,
    )


def _store(
    write: Callable[..., Any], td: Any, prefix: FilePath | None, early: bool, **options: Any
) -> Any:
    if write is _C.memmap or write is _C.save:
        td = _made_whole(td)
    if not early or (options["num_threads"] or 0) < 2:
        return write(td, prefix, **options)
    future = TensorDictFuture([], None)
    path = prefix and Path(prefix).absolute()
    source = td if write is _C.memmap_ else td._twin()

    def finish() -> None:
        future.resulting_td = write(source, path, **options)

    pool = concurrent.futures.ThreadPoolExecutor(1)
    future.futures = [pool.submit(finish)]
    pool.shutdown(wait=False)
    return future


def trusts_pickles(allow_pickle: object) -> bool:
    """Takes only a bool or None, since a string such as "False" is true."""
    if allow_pickle is not None and not isinstance(allow_pickle, bool):
        raise TypeError(f"allow_pickle must be a bool or None, not {allow_pickle!r}")
    return bool(allow_pickle)


def _is_device(asked: torch.device, own: torch.device) -> bool:
    return asked.type == own.type and (None in (asked.index, own.index) or asked == own)


def _as_instance_of(cls: Any, td: Any) -> Any:
    """What was loaded, as an instance of `cls` if that is a class with fields."""
    is_foreign = getattr(cls, "__expected_keys__", None) and not isinstance(td, cls)
    return cls._adopt(td) if is_foreign else td


def _load(
    cls: Any,
    prefix: FilePath,
    device: DeviceLike | None,
    non_blocking: bool,
    out: Any,
    subpath: NestedKey | None,
    mode: str | None,
    allow_pickle: bool | None,
    **options: Any,
) -> Any:
    if isinstance(subpath, str | os.PathLike):
        subpath = tuple(filter(None, os.fspath(subpath).split("/")))
    if out is not None and out.device is not None:
        if device is not None and not _is_device(torch.device(device), out.device):
            raise ValueError(f"cannot load onto {device} into a tensordict on {out.device}")
        device = out.device
    td = _C.load(
        prefix, mode, subpath or None, allow_pickle=trusts_pickles(allow_pickle), **options
    )
    if device is not None:
        td = _C.Container.to(td, device, non_blocking=non_blocking)
    if out is not None:
        return _C.take_loaded(out, td)
    return td if subpath else _as_instance_of(cls, td)


class Files(_C.Container):
    """Folders of mapped files, archives, consolidated files and safetensors.

    Every save is all or nothing, whatever `atomic` says. Writes to mapped non-tensor data reach the
    files, whatever `share_non_tensor` says.
    """

    __slots__ = ()

    def memmap(
        self,
        prefix: FilePath | None = None,
        copy_existing: bool = False,
        *,
        num_threads: int | None = 0,
        return_early: bool = False,
        share_non_tensor: bool = False,
        existsok: bool = True,
        robust_key: bool | None = True,
        archive: bool | None = None,
        compression: str | int | None = None,
        atomic: bool = False,
    ) -> Any:
        """Writes the data to `prefix`, and returns it mapped from there.

        From a folder the result is locked, and writes to it reach the files. From an archive it
        is as `load` gives it.

        Args:
            prefix: by default the folder that this came from, or else anonymous shared memory.
            copy_existing: allow a second file for a tensor that is mapped from another folder.
            num_threads: how many files to write at once.
            return_early: with several threads, return a future while they write.
            existsok: allow a tensor's file to be replaced.
            robust_key: escape keys in file names. Without it, unsafe keys are an error.
            archive: write one ZIP file. By default, if `prefix` ends in ".tdz".
            compression: "deflate", "bzip2" or "lzma", for the tensors in an archive.
        """
        return _store(
            *(_C.memmap, self, prefix, return_early),
            copy_existing=copy_existing,
            num_threads=num_threads,
            existsok=existsok,
            robust_key=robust_key,
            archive=archive,
            compression=compression,
        )

    def save(
        self,
        prefix: FilePath | None = None,
        copy_existing: bool = False,
        *,
        num_threads: int | None = 0,
        return_early: bool = False,
        share_non_tensor: bool = False,
        robust_key: bool | None = True,
        archive: bool | None = None,
        compression: str | int | None = None,
        atomic: bool = False,
    ) -> Any:
        """`memmap`, which also waits until the data is on the disk."""
        return _store(
            *(_C.save, self, prefix, return_early),
            copy_existing=copy_existing,
            num_threads=num_threads,
            robust_key=robust_key,
            archive=archive,
            compression=compression,
        )

    dumps = save

    def memmap_(
        self,
        prefix: FilePath | None = None,
        copy_existing: bool = False,
        *,
        num_threads: int | None = 0,
        return_early: bool = False,
        share_non_tensor: bool = False,
        existsok: bool = True,
        robust_key: bool | None = True,
        atomic: bool = False,
    ) -> Any:
        """`memmap` in place, to a folder."""
        return _store(
            *(_C.memmap_, self, prefix, return_early),
            copy_existing=copy_existing,
            num_threads=num_threads,
            existsok=existsok,
            robust_key=robust_key,
            archive=False,
        )

    def memmap_like(
        self,
        prefix: FilePath | None = None,
        copy_existing: bool = False,
        *,
        existsok: bool = True,
        num_threads: int | None = 0,
        return_early: bool = False,
        share_non_tensor: bool = False,
        robust_key: bool | None = True,
        archive: bool | None = None,
    ) -> Any:
        """`memmap` of zeros, which take no room until they are written. Use it to make a buffer.

        It replaces what was saved there. To go on with an earlier buffer, use `load_memmap`.
        """
        return _store(
            *(_C.memmap_like, self, prefix, return_early),
            num_threads=num_threads,
            existsok=existsok,
            robust_key=robust_key,
            archive=archive,
        )

    @classmethod
    def load_memmap(
        cls,
        prefix: FilePath,
        device: DeviceLike | None = None,
        non_blocking: bool = False,
        *,
        out: Any = None,
        robust_key: bool | None = True,
        subpath: NestedKey | None = None,
        mode: str | None = None,
        num_threads: int | None = 0,
        allow_pickle: bool | None = None,
    ) -> Self:
        """`load`, but with no `mode`, writes reach the files of a writable folder."""
        loaded: Self = _load(
            *(cls, prefix, device, non_blocking, out, subpath, mode, allow_pickle),
            robust_key=robust_key,
            num_threads=num_threads,
            writes_through=True,
        )
        return loaded

    @classmethod
    def load(
        cls,
        prefix: FilePath,
        device: DeviceLike | None = None,
        non_blocking: bool = False,
        *,
        out: Any = None,
        robust_key: bool | None = True,
        subpath: NestedKey | None = None,
        mode: str | None = None,
        num_threads: int | None = 0,
        allow_pickle: bool | None = None,
    ) -> Self:
        """Maps a saved folder or archive. Tensors are read only where they are used.

        Args:
            device: where to copy the tensors.
            out: a container to hold the result in place of its own entries.
            subpath: the nested container to load alone, as a key or as "a/b".
            mode: with "r+" writes reach the files, and with "r" they stay in memory. With none,
                arithmetic in place stays in memory, and any other write is an error.
            num_threads: how many entries of an archive to decompress at once.
            allow_pickle: load pickled objects, which can run any code.
        """
        loaded: Self = _load(
            *(cls, prefix, device, non_blocking, out, subpath, mode, allow_pickle),
            robust_key=robust_key,
            num_threads=num_threads,
        )
        return loaded

    def load_memmap_(
        self,
        prefix: FilePath,
        robust_key: bool | None = True,
        *,
        allow_pickle: bool | None = None,
        mode: str | None = None,
    ) -> Self:
        """`load_memmap` with `out=self`."""
        Files.load_memmap(
            prefix, out=self, robust_key=robust_key, allow_pickle=allow_pickle, mode=mode
        )
        return self

    def load_(
        self,
        prefix: FilePath,
        robust_key: bool | None = True,
        *,
        allow_pickle: bool | None = None,
        mode: str | None = None,
    ) -> Self:
        """`load` with `out=self`."""
        Files.load(prefix, out=self, robust_key=robust_key, allow_pickle=allow_pickle, mode=mode)
        return self

    def memmap_refresh_(self, *, allow_pickle: bool | None = None) -> Self:
        """Loads its folder again, to see the entries and rows that others have added."""
        if not _C.is_memmap(self) or not _C.folder_of(self):
            raise RuntimeError("memmap_refresh_: this tensordict is not mapped from a folder")
        return Files.load_memmap_(self, _C.folder_of(self), allow_pickle=allow_pickle)

    def is_memmap(self) -> bool:
        """Whether this came from `memmap` or its like, and is still locked."""
        return _C.is_memmap(self)

    @property
    def saved_path(self) -> Path | None:
        """The folder of a memory-mapped tensordict, or None if it is in anonymous memory."""
        if not _C.is_memmap(self):
            raise AttributeError("saved_path: this tensordict is not memory-mapped")
        return Path(folder) if (folder := _C.folder_of(self)) else None

    def make_memmap(
        self,
        key: NestedKey,
        shape: RowShapes,
        *,
        dtype: torch.dtype | None = None,
        robust_key: bool | None = True,
    ) -> MemoryMappedTensor:
        """Adds zeros to a memory-mapped tensordict and to its folder, though it is locked.

        A table of shapes, with a line for each row, gives a nested tensor.
        """
        return Files.make_memmap_from_tensor(
            self, key, template(shape, dtype), copy_data=False, robust_key=robust_key
        )

    def make_memmap_from_tensor(
        self,
        key: NestedKey,
        tensor: torch.Tensor,
        *,
        copy_data: bool = True,
        existsok: bool = True,
        robust_key: bool | None = True,
    ) -> MemoryMappedTensor:
        """`make_memmap` with the form of `tensor`, and with `copy_data`, its values."""
        made = _C.make_memmap(
            self, key, tensor, copies_values=bool(copy_data), escapes_keys=robust_key is not False
        )
        return cast(MemoryMappedTensor, made)

    def make_memmap_from_storage(
        self,
        key: NestedKey,
        storage: torch.UntypedStorage,
        shape: RowShapes,
        *,
        dtype: torch.dtype | None = None,
        robust_key: bool | None = True,
    ) -> MemoryMappedTensor:
        """`make_memmap` with the bytes of `storage`, which are copied unless they are its file."""
        tensor = MemoryMappedTensor.from_storage(storage, shape=shape, dtype=dtype)
        return Files.make_memmap_from_tensor(self, key, tensor, robust_key=robust_key)

    @classmethod
    def from_consolidated(cls, filename: FilePath) -> Self:
        """Maps a file that `consolidate` wrote. Writes to the result stay in memory."""
        loaded: Self = _as_instance_of(cls, _C.load_consolidated(filename))
        return loaded


def load(prefix: FilePath, *args: Any, **options: Any) -> _late.TensorDict:
    """`TensorDict.load`."""
    return cast("_late.TensorDict", Files.load(prefix, *args, **options))


def load_memmap(prefix: FilePath, *args: Any, **options: Any) -> _late.TensorDict:
    """`TensorDict.load_memmap`."""
    return cast("_late.TensorDict", Files.load_memmap(prefix, *args, **options))


def save(data: Files, *args: Any, **options: Any) -> Any:
    """`data.save`."""
    return Files.save(data, *args, **options)


def memmap(data: Files, *args: Any, **options: Any) -> Any:
    """`data.memmap`."""
    return Files.memmap(data, *args, **options)


def from_consolidated(filename: FilePath) -> _late.TensorDict:
    """`TensorDict.from_consolidated`."""
    return cast("_late.TensorDict", Files.from_consolidated(filename))


def append_memmap(prefix: FilePath, rows: Files, *, allow_pickle: bool | None = None) -> None:
    """Adds rows to the data in a folder, along its first dimension, all or nothing.

    They must have its keys, dtypes and shapes. Several writers take turns.
    """
    _C.append_memmap(prefix, rows, trusts_pickles(allow_pickle))


def to_safetensors(data: Files, path: FilePath) -> None:
    """Saves each tensor under its keys joined with ".", and the structure as metadata."""
    _C.save_safetensors(data, path)


def from_safetensors(path: FilePath, *, device: DeviceLike | None = None) -> Any:
    """Loads what `to_safetensors` saved. Names in any other such file are split at ".".

    A name is not split where its start is a tensor's name too: `fc.weight.absmax` lies beside
    `fc.weight`, under the key ("fc", "weight.absmax").
    """
    td = _C.load_safetensors(path)
    return td if device is None else _C.Container.to(td, device)


def is_memmap_archive(path: FilePath) -> bool:
    """Whether `path` is a ZIP file that holds a saved tensordict."""
    return _C.is_archive(path)


def pack_memmap(
    prefix: FilePath,
    archive_path: FilePath,
    *,
    compression: str | int | None = None,
    compresslevel: int | None = None,
) -> Path:
    """Makes an archive of a saved folder, and returns its path."""
    _C.pack_folder(prefix, archive_path, compression, compresslevel)
    return Path(archive_path)


def unpack_memmap(archive_path: FilePath, prefix: FilePath) -> Path:
    """Makes a folder of an archive, and returns its path. Checksums are verified."""
    _C.unpack_archive(archive_path, prefix)
    return Path(prefix)


def verify_archive(archive_path: FilePath) -> None:
    """Reads all of an archive, and raises a ValueError that names an entry whose checksum fails."""
    _C.verify_archive(archive_path)


def refresh_archive_checksums(archive_path: FilePath) -> Path:
    """Makes an archive's checksums right again after writes with `mode="r+"`."""
    _C.refresh_checksums(archive_path)
    return Path(archive_path)
