"""The methods of every container that write and open HDF5 files, zarr stores and Redis stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._typing import DeviceLike, ShapeLike

_STORAGES = (None, "shared", "memmap", "h5", "zarr", "redis", "dragonfly")


class Stores(_C.Container):
    """A part of every container class."""

    __slots__ = ()

    def to_h5(self, filename: Any, **kwargs: Any) -> _late.PersistentTensorDict:
        """Writes an HDF5 file, all or nothing, and opens it for writing.

        `kwargs` go to h5py's `create_dataset`: for example `chunks` and `compression`.
        """
        return _late.PersistentTensorDict.from_dict(self, filename, backend="h5", **kwargs)

    def to_zarr(
        self, filename: Any, *, allow_pickle: bool | None = None, **kwargs: Any
    ) -> _late.PersistentTensorDict:
        """Writes a zarr store and opens it for writing. A folder is written all or nothing.

        `kwargs` go to zarr's `create_array`: for example `chunks` and `compressors`.
        """
        return _late.PersistentTensorDict.from_dict(
            self, filename, backend="zarr", allow_pickle=allow_pickle, **kwargs
        )

    def to_store(
        self,
        *,
        backend: str = "redis",
        host: str = "localhost",
        port: int = 6379,
        db: int = 0,
        unix_socket_path: str | None = None,
        prefix: str = "tensordict",
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """Copies this to a Redis server, all or nothing. `TensorDictStore` describes the options.

        A lazy stack gives a `LazyStackedTensorDictStore`. The store of a tensorclass has its
        fields as attributes, and gives its rows as instances.
        """
        server = {"host": host, "port": port, "db": db, "unix_socket_path": unix_socket_path}
        store = _late.TensorDictStore.from_tensordict(
            self, backend=backend, prefix=prefix, device=device, **server, **kwargs
        )
        if store._catalog.backend.header.tensorclass and hasattr(self, "__expected_keys__"):
            vars(store)["_class"] = type(self)
        return store

    @classmethod
    def from_h5(
        cls,
        filename: Any,
        *,
        mode: str = "r",
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        batch_size: ShapeLike | None = None,
        non_tensor_as_stack: bool = False,
        allow_pickle: bool | None = None,
    ) -> Any:
        """Opens an HDF5 file as a `PersistentTensorDict`, which describes the options.

        The batch size is `batch_size`, or else the stored one. If there is none, or with
        `auto_batch_size` or `batch_dims`, it is the longest that fits, cut to `batch_dims`.
        A class with fields gives an instance in memory instead.
        """
        sizing = (auto_batch_size, batch_dims, batch_size)
        return _opened(cls, "h5", filename, mode, sizing, allow_pickle)

    @classmethod
    def from_zarr(
        cls,
        filename: Any,
        *,
        mode: str = "r",
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        batch_size: ShapeLike | None = None,
        non_tensor_as_stack: bool = False,
        allow_pickle: bool | None = None,
    ) -> Any:
        """The same as `from_h5` for a zarr store, or the path of one."""
        sizing = (auto_batch_size, batch_dims, batch_size)
        return _opened(cls, "zarr", filename, mode, sizing, allow_pickle)

    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Sequence[int], torch.dtype]],
        *,
        batch_size: ShapeLike | None = None,
        storage: str | None = None,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """Zeros with the given shape for each element and dtype. Those in files take no memory.

        Args:
            storage: None, "shared", "memmap" (with the options of `memmap_like`), "h5" or
                "zarr" (with a `filename` and the options of `to_h5` or `to_zarr`), or "redis" or
                "dragonfly" (with those of `TensorDictStore`).
        """
        if storage in ("redis", "dragonfly"):
            return _late.TensorDictStore.from_schema(
                schema, batch_size=batch_size, device=device, backend=storage, **kwargs
            )
        if storage not in _STORAGES:
            raise ValueError(f"from_schema: storage must be one of {_STORAGES}, not {storage!r}")
        in_memory = storage in (None, "shared")
        if in_memory and kwargs:
            raise TypeError(f"from_schema: storage {storage!r} takes none of {list(kwargs)}")
        td: Any = _late.TensorDict(None, batch_size, device if in_memory else None)
        for key, (features, dtype) in schema.items():
            shape = (*td.batch_size, *features)
            zeros = torch.zeros(shape if in_memory else (), dtype=dtype, device=td.device)
            td.set(key, zeros if in_memory else zeros.expand(shape))
        if storage in ("h5", "zarr"):
            if "filename" not in kwargs:
                raise TypeError(f"from_schema: storage {storage!r} needs a filename")
            return getattr(td, f"to_{storage}")(device=device, **kwargs)
        if storage == "memmap":
            td = td.memmap_like(kwargs.pop("prefix", None), **kwargs)
        container: Any = cls
        return container._result(td.share_memory_() if storage == "shared" else td)


def _opened(
    cls: Any,
    backend: str,
    filename: Any,
    mode: str,
    sizing: tuple[bool, int | None, ShapeLike | None],
    allow_pickle: bool | None,
) -> Any:
    auto, batch_dims, batch_size = sizing
    if auto and batch_size is not None:
        raise TypeError(f"from_{backend} takes batch_size or auto_batch_size=True, not both")
    has_fields = hasattr(cls, "__expected_keys__")
    if has_fields and mode != "r":
        raise ValueError(
            f"from_{backend}: a {cls.__name__} is read into memory, so it cannot write to the "
            f"store. Use TensorDict.from_{backend}."
        )
    base = _late.PersistentTensorDict
    td = (cls if issubclass(cls, base) else base)._load(
        backend, filename, mode, batch_size, allow_pickle
    )
    if batch_size is None and (auto or batch_dims is not None):
        td._catalog.look_into((), deep=True)
        td._catalog.guess_batch_size(batch_dims)
    return cls._adopt(td._copy()) if has_fields else td


def from_h5(
    h5_file: Any,
    *,
    mode: str = "r",
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: ShapeLike | None = None,
    non_tensor_as_stack: bool = False,
    allow_pickle: bool | None = None,
) -> Any:
    """The same as `TensorDict.from_h5`."""
    sizing = (auto_batch_size, batch_dims, batch_size)
    return _opened(_late.TensorDict, "h5", h5_file, mode, sizing, allow_pickle)


def from_zarr(
    zarr_file: Any,
    *,
    mode: str = "r",
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: ShapeLike | None = None,
    non_tensor_as_stack: bool = False,
    allow_pickle: bool | None = None,
) -> Any:
    """The same as `TensorDict.from_zarr`."""
    sizing = (auto_batch_size, batch_dims, batch_size)
    return _opened(_late.TensorDict, "zarr", zarr_file, mode, sizing, allow_pickle)
