"""New values on their way to a Redis server, under keys that no reader knows yet."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorgrove._stores._backend import Data, KeyPath, bits_of, encoded_object, shown_key
from tensorgrove._stores.redis._server import SLAB_BYTES, Server

_SLAB_FIELDS = 1000
_COMMANDS_IN_FLIGHT = 64
_SECONDS_TO_LIVE = 3600
"""How long what a killed writer has staged stays on the server."""
# One command, so that a writer cannot die between making a hash and making it expire.
_NEW_HASH = "redis.call('HSET', KEYS[1], 0, '') redis.call('EXPIRE', KEYS[1], ARGV[1])"


class Staging:
    """Uploads values in pipelined slabs, to keys that start with `namespace`."""

    def __init__(self, server: Server, name: str, namespace: str) -> None:
        self._server, self._name, self._namespace = server, name, namespace
        self._queue: list[tuple[KeyPath, tuple[Any, ...]]] = []
        self.keys: list[str] = []

    def new_key(self) -> str:
        self.keys.append(f"{self._namespace}staged:{uuid.uuid4().hex}")
        return self.keys[-1]

    def tensors(self, path: KeyPath, tensors: Sequence[torch.Tensor]) -> str:
        """The key that gets their bytes, one after another."""
        if any(tensor.is_quantized for tensor in tensors):
            raise TypeError(f"entry {shown_key(path)} is quantized: store a plain tensor")
        key, offset = self._allocated(path, sum(tensor.nbytes for tensor in tensors)), 0
        for tensor in tensors:
            if tensor.numel() and not _is_blank(tensor):
                self._fill(path, key, offset, bits_of(tensor).numpy().data)
            offset += tensor.nbytes
        return key

    def objects(self, path: KeyPath, values: Data) -> tuple[str, dict[str, str]]:
        """The key that gets non-tensor data, and the fields that describe it."""
        if not values.shape:
            payload, encoding = encoded_object(values.item())
            key = self._allocated(path, len(payload))
            self._fill(path, key, 0, memoryview(payload))
            return key, {"is_non_tensor": "1", "encoding": encoding}
        key, numbered = self.new_key(), enumerate(tagged(values))
        if values.size:
            self._add(path, "EVAL", _NEW_HASH, 1, key, _SECONDS_TO_LIVE)
        while slab := list(itertools.islice(numbered, _SLAB_FIELDS)):
            self._add(path, "HSET", key, *itertools.chain.from_iterable(slab))
        shape = json.dumps(list(values.shape))
        return key, {"is_non_tensor": "1", "encoding": "rows", "shape": shape}

    def _allocated(self, path: KeyPath, size: int) -> str:
        """A new key with that many zeros. What is too large thus fails before it is sent."""
        key = self.new_key()
        self._add(path, "SET", key, b"", "EX", _SECONDS_TO_LIVE)
        if size:
            self._add(path, "SETRANGE", key, size - 1, b"\0")
        return key

    def _fill(self, path: KeyPath, key: str, offset: int, payload: memoryview) -> None:
        for start in range(0, len(payload), SLAB_BYTES):
            self._add(path, "SETRANGE", key, offset + start, payload[start : start + SLAB_BYTES])

    def _add(self, path: KeyPath, *command: Any) -> None:
        self._queue.append((path, command))
        if len(self._queue) >= _COMMANDS_IN_FLIGHT:
            self.send()

    def send(self) -> None:
        """Waits until the server has all that was staged."""
        if not self._queue:
            return
        queue, self._queue = self._queue, []
        replies = self._server.send(self._name, [command for _, command in queue])
        for (path, _), reply in zip(queue, replies, strict=True):
            if isinstance(reply, Exception):
                reason = str(reply).rpartition("caused error: ")[2]
                if "maximum allowed size" in reason:
                    reason = (
                        "it is larger than the server lets a string be, which is 512 MB unless "
                        "proto-max-bulk-len is raised. Raise that, or split the entry."
                    )
                raise type(reply)(f"cannot write entry {shown_key(path)} of {self._name}: {reason}")

    def forget(self) -> list[str]:
        """Starts afresh, and gives the keys that were in use."""
        keys, self.keys, self._queue = self.keys, [], []
        return keys


def tagged(values: Data) -> Iterator[bytes]:
    """Each object encoded, behind the first letter of its encoding."""
    return (encoding[0].encode() + data for data, encoding in map(encoded_object, values.flat))


def _is_blank(tensor: torch.Tensor) -> bool:
    """Whether it is one zero, expanded."""
    return not any(tensor.stride()) and not bits_of(tensor[(0,) * tensor.ndim]).any()
