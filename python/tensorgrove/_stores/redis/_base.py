"""What plain and stacked Redis stores share: connecting, and calls that are atomic."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tensorgrove._containers._collection import TensorDict
from tensorgrove._containers._functions import is_leaf_nontensor
from tensorgrove._methods._files import trusts_pickles
from tensorgrove._stores import _copies
from tensorgrove._stores._backend import Data, Group, KeyPath, Leaf
from tensorgrove._stores._catalog import Catalog, data_of, walk
from tensorgrove._stores._editing import Change, commit
from tensorgrove._stores._rows import Rows, Shape
from tensorgrove._stores._stored import StoredTensorDict, contents_of, is_key
from tensorgrove._stores.redis._backend import Redis
from tensorgrove._stores.redis._catalog import RedisCatalog
from tensorgrove._stores.redis._layout import Header
from tensorgrove._stores.redis._server import Server, settings_of
from tensorgrove._typing import DeviceLike, NestedKey
from tensorgrove._values import _raw

if TYPE_CHECKING:
    from typing_extensions import Self


class RedisTensorDict(StoredTensorDict):
    """Each call reads at one moment, and writes all or nothing."""

    __slots__ = ()

    _catalog: RedisCatalog
    _backend: str
    _caches_header: bool
    _is_part = False

    def _connect(
        self,
        header: Header,
        batch: Shape | None,
        /,
        *,
        backend: str = "redis",
        host: str = "localhost",
        port: int = 6379,
        db: int = 0,
        unix_socket_path: str | None = None,
        prefix: str = "tensordict",
        client: Any = None,
        td_id: str | None = None,
        cache_metadata: bool = True,
        allow_pickle: bool | None = None,
        **redis_kwargs: Any,
    ) -> Self:
        """Opens the store, which must exist unless there is a `batch` size to make it with."""
        td_id = str(td_id or uuid.uuid4())
        if ":{" in td_id:
            raise ValueError(f'the td_id {td_id!r} has ":{{" in it, which ends a prefix')
        address = {"host": host, "port": port, "db": db, "unix_socket_path": unix_socket_path}
        trusted = trusts_pickles(allow_pickle)
        server = Server({**redis_kwargs, **(address if client is None else settings_of(client))})
        opened = Redis(
            server, prefix, td_id, trusted, header, None if batch is None else Group(batch)
        )
        try:
            catalog = RedisCatalog(opened, None, None)
            if (opened.header.stack_dim is None) != (header.stack_dim is None):
                kind = "a" if header.stack_dim is None else "no"
                raise KeyError(f"{opened.name} is {kind} lazy stack, so no {type(self).__name__}")
        except BaseException as error:
            server.close()
            if isinstance(error, FileNotFoundError):
                raise KeyError(str(error)) from None
            raise
        vars(self).update(_catalog=catalog, _backend=backend, _caches_header=cache_metadata)
        return self

    @classmethod
    def _reopen(cls, address: tuple[Any, ...]) -> Catalog:
        settings, prefix, td_id, trusted, header, blank = address
        root = blank and Group(*blank)
        opened = Redis(Server(settings), prefix, td_id, trusted, Header(*header), root)
        return RedisCatalog.unloaded(opened)

    def _fill(
        self,
        header: Header,
        change: Callable[[Any], object],
        ragged: Mapping[KeyPath, list[torch.Tensor]] | None = None,
    ) -> Self:
        """Makes the store, all or nothing, with what `change` puts in a draft and `ragged`."""
        catalog, backend = self._catalog, self._catalog.backend

        def fill() -> None:
            known = backend.header
            backend.header = known._replace(
                device=header.device or known.device,
                tensorclass=header.tensorclass or known.tensorclass,
            )
            commit([Change(catalog, change)])
            backend.create(ragged or {})  # even with none, this has the header written

        try:
            catalog.atomically(fill)
            catalog.reload(torch.device(header.device) if header.device else None)
        except BaseException:
            self.close()
            raise
        return self

    def _use_device(self, device: DeviceLike | None) -> Self:
        if device := device_name(device) or self._catalog.backend.header.device:
            self._catalog.reload(torch.device(device))
        return self

    def _part(self, path: KeyPath, rows: Rows) -> Self:
        part = super()._part(path, rows)
        vars(part)["_is_part"] = True
        return part

    def _header(self) -> Any:
        if not self._caches_header or self._catalog.backend.is_outdated:
            self._catalog.refresh()
        return self._known_header()

    @property
    def td_id(self) -> str:
        """What `from_store` finds this store by."""
        return self._catalog.backend.td_id

    _td_id = td_id  # tensordict documents this name

    @property
    def device(self) -> torch.device | None:
        """Where leaves are moved as they are read. Setting it affects no other client."""
        return self._catalog.device

    @device.setter
    def device(self, device: Any) -> None:
        self._catalog.reload(TensorDict(device=device).device)

    def close(self) -> None:
        """Closes the connection, unless this is only a part of the store. The data stays."""
        if not self._is_part:
            super().close()

    def clear_redis(self) -> None:
        """Deletes the store from the server. Of a nested tensordict, it deletes the entries."""
        self._check_whole("delete")
        if self._path:
            self.clear()
        else:
            self._catalog.backend.erase()

    def __repr__(self) -> str:
        shown = {
            "batch_size": list(self.batch_size),
            "keys": list(self.keys(True, True, is_leaf_nontensor)),
            **self._details(),
            "backend": self._backend,
            "td_id": self.td_id,
        }
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    def _details(self) -> dict[str, Any]:
        return {} if self.device is None else {"device": str(self.device)}

    def to_local(self) -> Any:
        """The same as `to_tensordict`."""
        return self.to_tensordict()

    def clone(self, recurse: bool = True) -> Any:
        """A new store on the same server. Without `recurse`, another handle on this one."""
        if not recurse:
            return self.__copy__()
        if not self._rows.is_whole:
            return self._copy()
        backend = self._catalog.backend
        return self._copied(
            **backend.server.settings,
            backend=self._backend,
            prefix=backend.prefix,
            cache_metadata=self._caches_header,
            allow_pickle=backend.allow_pickle,
        )

    def _copied(self, **options: Any) -> Any:
        raise NotImplementedError

    def _contents(self) -> dict[KeyPath, Group | Data]:
        return contents_of(self._copy())  # not slice by slice, for others may be writing

    def is_contiguous(self) -> bool:
        return False

    def share_memory_(self) -> Self:
        raise NotImplementedError("a store is shared already: pickle it, or pass on its td_id")

    # Rows come as a copy, since leaves that were read one by one could be of different writes.

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return found if is_key(key) or found is self else found._fresh_copy()

    def _fresh_copy(self) -> Any:
        return _copies.fresh(self._copy(), self._catalog.backend.name)

    def _entry_at(self, key: NestedKey, index: Any) -> Any:
        found = super()._entry_at(key, index)
        return found._fresh_copy() if isinstance(found, RedisTensorDict) else found

    def __setitem__(self, key: Any, value: Any) -> None:
        part, path = (self, self._path_to(key)) if is_key(key) else (self._at(key), self._path)
        if not part._overwrite(path, value):
            super().__setitem__(key, value)

    def _overwrite(self, path: KeyPath, value: Any) -> bool:
        """Writes `value` with no draft and no read, if it has exactly the form of what is there."""
        catalog, rows, leaves = self._catalog, self._rows, {}
        is_rows = _raw.is_nested(value) and path == self._path and value._stack_state is None
        if not is_rows and (type(value) is not torch.Tensor or path == self._path):
            return False
        for at, entry in walk(value, path):
            stored = catalog.stored.get(at)
            if _raw.is_nested(entry):
                shape = rows.shape_of(catalog.at(at)._batch) if isinstance(stored, Group) else None
                if entry._batch != shape:
                    return False
                continue
            if not isinstance(stored, Leaf) or not _is_kind_of(entry, stored):
                return False
            shape = catalog.backend.value(at).shape_in(rows)
            if shape is None or rows.shape_of(shape) != entry.shape:
                return False
            data = data_of(entry, at, detach=True)
            leaves[at] = data if stored.dtype else np.broadcast_to(data, entry.shape)
        if rows.is_whole:
            catalog.backend.write(leaves)
        else:
            catalog.backend.write({at: rows.distinct(data) for at, data in leaves.items()}, rows)
        return True


def _is_kind_of(entry: Any, leaf: Leaf) -> bool:
    if type(entry) is torch.Tensor:
        return entry.dtype == leaf.dtype and not entry.is_nested
    return leaf.takes_objects and _raw.holds_objects(entry)


def atomic(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: RedisTensorDict, /, *args: Any, **kwargs: Any) -> Any:
        return self._catalog.atomically(lambda: method(self, *args, **kwargs))

    return run


# Each then reads at one moment, and needs no round trip of its own to check the structure.
for _name in (
    *("_read", "_entry", "_entry_at", "_without_tensors"),
    *("__getitem__", "__getitems__", "__setitem__", "get_at", "set_at_"),
):
    setattr(RedisTensorDict, _name, atomic(getattr(RedisTensorDict, _name)))


def device_name(device: DeviceLike | None) -> str:
    return "" if device is None else str(torch.device(device))


def merge(draft: Any, source: Any) -> None:
    """Gives a draft the entries, the batch size and the names of `source`."""
    if draft.batch_size != source.batch_size:
        draft.exclude(*source.keys(), inplace=True).batch_size = source.batch_size
    draft.update(source)
    if any(source.names):
        draft.names = source.names
