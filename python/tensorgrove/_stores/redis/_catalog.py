"""A catalog that keeps up with a store which other clients change."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from tensorgrove._stores._backend import Data, KeyPath, Leaf
from tensorgrove._stores._catalog import Catalog, Result, untraced
from tensorgrove._stores._rows import Rows
from tensorgrove._stores.redis._backend import ATTEMPTS, OutdatedError, Redis


class RedisCatalog(Catalog):
    backend: Redis

    @property
    def mutex(self) -> threading.RLock:
        """The backend's, which it also takes for reads, since a transaction is its state."""
        return self.backend.lock

    @untraced
    def atomically(self, call: Callable[[], Result]) -> Result:
        """Runs `call` in one transaction, and again if what we knew of the store was outdated.

        The server checks that along with the reads and writes, which saves a round trip.
        """
        backend = self.backend
        with backend.lock:
            if backend.in_transaction:
                return call()
            for _ in range(ATTEMPTS):
                if backend.is_outdated or self.is_outdated:
                    self.refresh()
                known = self.stored
                try:
                    with backend.transaction():
                        return call()
                except OutdatedError:
                    pass
                except (LookupError, RuntimeError, TypeError, ValueError):
                    self.refresh()
                    if self.stored == known:
                        raise
            raise OutdatedError(f"other clients keep changing {backend.name}")

    def reload(self, device: torch.device | None) -> None:
        with self.backend.lock:
            self.device = device
            self._load_keeping_locks()

    def is_ragged(self, path: KeyPath) -> bool:
        """Whether the entry is a leaf whose shape differs among the members of a stack."""
        if self.backend.header.stack_dim is None or not isinstance(self.stored.get(path), Leaf):
            return False
        members = self.backend.value(path).members
        return members is not None and members.is_ragged

    def check_rows(self, paths: Iterable[KeyPath], rows: Rows) -> None:
        """The backend does it, which knows the shapes of ragged leaves."""

    def copy_of(self, path: KeyPath, rows: Rows, values: Mapping[KeyPath, Data]) -> Any:
        is_unread = path not in values and self.is_ragged(path)
        if is_unread and (shape := self.backend.value(path).shape_in(rows)):
            return self._placeholder(path, rows.shape_of(shape), self.leaf(path).dtype)
        return super().copy_of(path, rows, values)
