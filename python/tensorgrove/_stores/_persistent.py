"""Tensordicts in HDF5 files and zarr stores."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from tensorgrove import _C
from tensorgrove._base._publish import publish
from tensorgrove._containers._collection import TensorDict
from tensorgrove._methods._conversions import _finished
from tensorgrove._methods._files import trusts_pickles
from tensorgrove._stores._backend import Backend, Group
from tensorgrove._stores._catalog import Catalog
from tensorgrove._stores._stored import StoredTensorDict, contents_of
from tensorgrove._typing import DeviceLike, ShapeLike

if TYPE_CHECKING:
    from typing_extensions import Self

_MODES = ("r", "r+", "a", "w", "w-", "x")


class PersistentTensorDict(StoredTensorDict):
    """A tensordict whose entries are in an HDF5 file or a zarr store.

    A leaf is read each time that it is asked for, and comes as a copy. Writes go to the store, also
    those made through a nested tensordict or an indexed part.

    Args:
        batch_size: by default it is empty. `from_h5` and `from_zarr` use the stored one.
        filename: a path, or a zarr store.
        group: an open group of h5py or zarr, instead of `filename`.
        mode: "r" reads, "r+" also writes, "a" also creates, "w" empties, and "x" or "w-" only
            creates.
        backend: "h5" or "zarr".
        device: where leaves are moved as they are read.
        validate_batch_size, non_tensor_as_stack: accepted for compatibility. The batch size is
            always checked, and a column of text always has a value for each row.
        allow_pickle: whether to read pickled objects, which can run any code.
        kwargs: for each new array, passed to h5py's `create_dataset` or zarr's `create_array`.
            `chunks` gives the sizes of a chunk's leading dimensions.
    """

    __slots__ = ()

    LOCKING: ClassVar[bool | None] = None
    """The `locking` argument of `h5py.File`."""

    def __init__(
        self,
        *,
        batch_size: ShapeLike | None = None,
        filename: Any = None,
        group: Any = None,
        mode: str = "r",
        backend: str = "h5",
        device: DeviceLike | None = None,
        validate_batch_size: bool = True,
        non_tensor_as_stack: bool = False,
        allow_pickle: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if (filename is None) == (group is None):
            raise RuntimeError("PersistentTensorDict takes either a filename or a group")
        batch = TensorDict(None, batch_size)._batch
        settings = _settings(allow_pickle, kwargs)
        if group is None:
            opened = self._open(backend, filename, mode, batch, settings)
        else:
            opened = _library(backend)(group, **settings)
        self._attach(opened, batch, device, (backend, filename, mode))

    @classmethod
    def _open(
        cls, backend: str, filename: Any, mode: str, batch: Any, settings: dict[str, Any]
    ) -> Any:
        if mode not in _MODES:
            raise ValueError(f"the mode must be one of {_MODES}, not {mode!r}")
        library, settings = _library(backend), {**settings, **cls._locking(backend)}
        exists = mode in ("r", "r+") or (mode != "w" and library.exists(filename))
        if exists and mode in ("w-", "x"):
            raise FileExistsError(f"{filename} exists already")
        if exists:
            return library.open(filename, writable=mode != "r", **settings)
        return library.save(filename, Group(batch), {}, **settings)

    @classmethod
    def _locking(cls, backend: str) -> dict[str, Any]:
        return {"locking": cls.LOCKING} if backend == "h5" else {}

    def _attach(
        self, opened: Backend, batch: Any, device: DeviceLike | None, origin: tuple[str, Any, str]
    ) -> Self:
        self.backend, self.filename, self.mode = origin
        try:
            self._catalog = Catalog(opened, batch, TensorDict(device=device).device)
        except BaseException:
            if self.filename is not None and self.backend == "h5":
                opened.close()  # the traceback would keep the file locked
            raise
        return self

    @classmethod
    def _load(
        cls,
        backend: str,
        filename: Any,
        mode: str,
        batch_size: ShapeLike | None,
        allow_pickle: bool | None,
    ) -> Self:
        batch = None if batch_size is None else TensorDict(None, batch_size)._batch
        opened = cls._open(backend, filename, mode, batch, _settings(allow_pickle, {}))
        return object.__new__(cls)._attach(opened, batch, None, (backend, filename, mode))

    @classmethod
    def from_dict(  # type: ignore[override]
        cls,
        input_dict: Mapping[Any, Any] | _C.Container,
        filename: Any,
        *,
        auto_batch_size: bool = False,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        backend: str = "h5",
        batch_dims: int | None = None,
        allow_pickle: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Writes a container or a mapping, all or nothing, and opens the result for writing.

        Without `batch_size` a mapping gets the longest that fits, cut to `batch_dims`, whatever
        `auto_batch_size` says. The result reads its own pickles unless `allow_pickle` is False.
        """
        library = _library(backend)
        td: Any = input_dict
        is_mapping = not isinstance(td, _C.Container)
        if is_mapping:
            td = TensorDict(TensorDict(td).copy(), batch_size)
        elif batch_size is not None:
            td = _C.Container.copy(td)
            td.batch_size = batch_size
        _finished(td, is_mapping, batch_size, batch_dims, None)
        settings = _settings(True if allow_pickle is None else allow_pickle, kwargs)
        entries = contents_of(td)
        opened = library.save(
            filename, entries.pop(()), entries, **settings, **cls._locking(backend)
        )
        return object.__new__(cls)._attach(opened, None, device, (backend, filename, "r+"))

    @classmethod
    def _reopen(cls, address: tuple[Any, ...]) -> Catalog:
        backend, *arguments = address
        return Catalog.unloaded(_module(backend)._reopened(*arguments))

    @property
    def file(self) -> Any:
        """The group of h5py or zarr that holds the entries."""
        backend: Any = self._catalog.backend
        return backend.root[backend._location(self._path)] if self._path else backend.root

    def clone(self, recurse: bool = True, newfile: Any = None) -> Any:
        """A copy in memory, or in the store `newfile`."""
        if newfile is None:
            return self._copy()
        backend: Any = self._catalog.backend
        return self.from_dict(
            self, newfile, backend=self.backend, device=self.device, **backend.options
        )

    def __getstate__(self) -> dict[str, Any]:  # type: ignore[override]
        # A zarr store travels with the backend, and an open Python file cannot.
        is_name = isinstance(self.filename, str) or hasattr(self.filename, "__fspath__")
        return {**super().__getstate__(), "filename": str(self.filename) if is_name else None}


def _module(backend: str) -> Any:
    """It imports h5py or zarr."""
    if backend not in ("h5", "zarr"):
        raise NotImplementedError(f'the backend must be "h5" or "zarr", not {backend!r}')
    return importlib.import_module(f"tensorgrove._stores._{'hdf5' if backend == 'h5' else 'zarr'}")


def _library(backend: str) -> Any:
    return getattr(_module(backend), "Hdf5" if backend == "h5" else "Zarr")


def _settings(allow_pickle: bool | None, options: dict[str, Any]) -> dict[str, Any]:
    return {"allow_pickle": trusts_pickles(allow_pickle), "options": options}


publish("tensorgrove", PersistentTensorDict)
