"""Tensordicts on a Redis server."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch

from tensorgrove import _C
from tensorgrove._base._publish import publish
from tensorgrove._containers._collection import LazyStackedTensorDict, TensorDict
from tensorgrove._methods._conversions import _finished
from tensorgrove._stores import _copies
from tensorgrove._stores._backend import KeyPath, shown_key
from tensorgrove._stores._rows import Rows
from tensorgrove._stores._stored import StoredTensorDict, is_key
from tensorgrove._stores.redis._base import RedisTensorDict, device_name, merge
from tensorgrove._stores.redis._layout import Header
from tensorgrove._stores.redis._stack import LazyStackedTensorDictStore
from tensorgrove._tensorclass._base import TensorClassBase
from tensorgrove._tensorclass._objects import find_class, name_of_class
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove._values import _raw

if TYPE_CHECKING:
    from typing_extensions import Self

STORE_BACKENDS = Literal["redis", "dragonfly"]


class TensorDictStore(RedisTensorDict):
    """A tensordict on a Redis server, which any number of processes can read and write.

    Indexing gives a copy of those rows, and assigning to an index writes only them. A reader sees
    all of a write or none. The data stays on the server until `clear_redis`.

    Args:
        backend: a label, which `repr` shows.
        host, port, db, unix_socket_path: the server.
        prefix: what the names of the store's keys start with.
        batch_size: by default it is that of the existing store, or empty.
        device: where leaves are moved as they are read.
        client: a client of redis-py, whose address and credentials are used instead.
        td_id: the store to open or make. By default it is a new one.
        cache_metadata: whether `batch_size` and `names` answer without asking the server.
        allow_pickle: whether to read pickled objects, which can run any code.
        redis_kwargs: for `redis.Redis`. `socket_timeout` is 10 seconds by default.
    """

    __slots__ = ()

    _class: Any = None
    """The tensorclass whose fields are attributes of the store, and which its rows are."""

    def __init__(
        self,
        *,
        backend: STORE_BACKENDS = "redis",
        host: str = "localhost",
        port: int = 6379,
        db: int = 0,
        unix_socket_path: str | None = None,
        prefix: str = "tensordict",
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        client: Any = None,
        td_id: str | None = None,
        cache_metadata: bool = True,
        allow_pickle: bool | None = None,
        **redis_kwargs: Any,
    ) -> None:
        header, batch = Header(device=device_name(device)), TensorDict(None, batch_size)._batch
        self._connect(
            header,
            batch,
            backend=backend,
            host=host,
            port=port,
            db=db,
            unix_socket_path=unix_socket_path,
            prefix=prefix,
            client=client,
            td_id=td_id,
            cache_metadata=cache_metadata,
            allow_pickle=allow_pickle,
            **redis_kwargs,
        )
        if self._catalog.backend.is_blank or (batch_size is not None and batch != self._batch):
            self._fill(header, lambda draft: setattr(draft, "batch_size", batch))
        else:
            self._use_device(device)

    @classmethod
    def from_tensordict(cls, td: Any, *, device: DeviceLike | None = None, **kwargs: Any) -> Any:
        """Copies a container to the server, all or nothing. `kwargs` are the constructor's.

        A lazy stack gives a `LazyStackedTensorDictStore`.
        """
        if not _raw.is_nested(td):
            raise TypeError(f"a store holds a container with keys, not a {type(td).__name__}")
        source = td._copy() if isinstance(td, StoredTensorDict) else td._linked_as(None)
        if isinstance(source, LazyStackedTensorDict):
            return LazyStackedTensorDictStore.from_lazy_stack(source, device=device, **kwargs)
        name = name_of_class(type(td)) if isinstance(td, TensorClassBase) else ""
        header = Header(None, device_name(td._device if device is None else device), name)
        self = object.__new__(cls)._connect(header, source._batch, **kwargs)
        return self._fill(header, lambda draft: merge(draft, source))

    @classmethod
    def from_dict(  # type: ignore[override]
        cls,
        input_dict: Mapping[Any, Any] | _C.Container,
        *,
        auto_batch_size: bool = False,
        batch_size: ShapeLike | None = None,
        batch_dims: int | None = None,
        names: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> Any:
        """`from_tensordict` for a mapping, with the options of `TensorDict.from_dict`."""
        if batch_size is None and isinstance(input_dict, _C.Container):
            batch_size, batch_dims = input_dict._batch, None
        source: Any = input_dict
        td = TensorDict(TensorDict(source).copy(), batch_size)
        _finished(td, auto_batch_size or None, batch_size, batch_dims, names)
        return cls.from_tensordict(td, **kwargs)

    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Sequence[int], torch.dtype]],
        *,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> Self:
        """Zeros with the given shape for each element and dtype, which the server makes.

        Entries that the store `td_id` has already are kept, and must match.
        """
        zeros, header = TensorDict(None, batch_size), Header(device=device_name(device))
        for key, (features, dtype) in schema.items():
            zeros.set(
                key, torch.zeros((), dtype=dtype, device="cpu").expand((*zeros._batch, *features))
            )

        def allocate(draft: Any) -> None:
            draft.batch_size = zeros.batch_size
            for key, new in zeros.items(True, True):
                old = draft.setdefault(key, new)
                if (old.shape, getattr(old, "dtype", None)) != (new.shape, new.dtype):
                    raise ValueError(
                        f"from_schema: {self._catalog.backend.name} has an entry "
                        f"{shown_key(self._path_to(key))} already, of another shape or dtype"
                    )

        self = object.__new__(cls)._connect(header, zeros._batch, **kwargs)
        return self._fill(header, allocate)

    @classmethod
    def from_store(
        cls,
        *,
        td_id: str,
        device: DeviceLike | None = None,
        tensorclass_cls: type | str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Opens an existing store, or raises a KeyError. `kwargs` are the constructor's.

        `tensorclass_cls` is a class or its dotted name. By default it is the class that was
        stored, if that is defined already: the server must not choose what is imported.
        """
        kind = tensorclass_cls
        kind = pkgutil.resolve_name(kind) if isinstance(kind, str) else kind
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, TensorClassBase)):
            raise TypeError(f"from_store: tensorclass_cls must be a tensorclass, not {kind!r}")
        self = object.__new__(cls)._connect(Header(), None, td_id=td_id, **kwargs)
        if kind is None and (name := self._catalog.backend.header.tensorclass):
            kind = find_class(name, list(self._catalog.outline.keys()))
        vars(self)["_class"] = kind
        return self._use_device(device)

    def _copied(self, **options: Any) -> Any:
        copy = TensorDictStore.from_tensordict(self._copy(), **options)
        vars(copy)["_class"] = self._class
        return copy

    def _part(self, path: KeyPath, rows: Rows) -> Self:
        part = super()._part(path, rows)
        if path:
            vars(part)["_class"] = None
        return part

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if self._class is None or is_key(key) or found is self:
            return found
        rows = self._class.from_tensordict(found)
        return _copies.fresh(rows, self._catalog.backend.name, is_direct=False)

    if not TYPE_CHECKING:  # a type checker would let any attribute pass

        def __getattr__(self, name):
            if self._class is not None and name in self._class.__expected_keys__:
                return self[name] if name in self else None  # noqa: SIM401
            # The methods and properties that the class adds run on the store.
            member = inspect.getattr_static(self._class, name, None)
            is_added = not hasattr(TensorClassBase, name) and not name.startswith("__")
            if is_added and (inspect.isfunction(member) or isinstance(member, property)):
                return member.__get__(self)
            raise AttributeError(f"a {type(self).__name__} has no attribute {name!r}")

        def __setattr__(self, name, value):
            if self._class is not None and name in self._class.__expected_keys__:
                self[name] = value
            else:
                super().__setattr__(name, value)


publish("tensorgrove", TensorDictStore)
