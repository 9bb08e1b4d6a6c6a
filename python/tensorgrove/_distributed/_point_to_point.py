"""Transfers from one rank to another: a request, an ack, and then the tensors."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._distributed import _background
from tensorgrove._distributed._communicator import REPLY, Communicator, pair_tag
from tensorgrove._distributed._contents import (
    PackedTensorDict,
    in_memory,
    pickled_objects,
    write_back,
)
from tensorgrove._typing import DeviceLike

# Data of up to this many bytes goes inside the request, which saves a message.
_INLINE_BYTES = 1 << 15


class Channel:
    """The transfers in one direction between two ranks, under one tag. They keep their order."""

    def __init__(
        self,
        op: str,
        place: Any,
        group: Any,
        rank: int | None,
        group_rank: int | None = None,
        tag: int = 0,
    ) -> None:
        sends = op in ("send", "isend", "init_remote")
        role = "dst" if sends else "src"
        if rank is not None and group_rank is not None:
            raise ValueError(f"{op}: `{role}` and `group_{role}` are mutually exclusive")
        if group_rank is not None and group is None:
            raise ValueError(f"{op}: `group_{role}` requires `group`")
        if (given := group_rank if rank is None else rank) is None:
            raise ValueError(f"{op}: Exactly one of `{role}` and `group_{role}` is needed")
        self._comm = Communicator(op, group, place)
        self._peer = self._comm.checked(given) if rank is None else self._comm.group_rank_of(given)
        if self._peer == self._comm.rank:
            raise ValueError(f"{op}: `{role}` is this very process")
        self._tag = pair_tag(tag)
        direction = (self._tag, sends) if self._comm.has_tags else None
        self._queue = (id(self._comm.group), self._peer, direction)

    def _run(self, job: _background.Job, early: bool = False) -> list[_background.Transfer] | None:
        if early:
            return _background.start(job, self._queue, lambda: self._comm.abort(self._peer))
        _background.run(job, self._queue)
        return None

    def send(self, td: Any, *, early: bool = False) -> list[_background.Transfer] | None:
        buckets = _C.Buckets(self._comm.op, td)
        objects = pickled_objects(self._comm.op, buckets)
        messages, inline = buckets.pack(self._comm.device), None
        if len(messages) == 1 and messages[0].is_cpu and messages[0].nbytes <= _INLINE_BYTES:
            inline = messages.pop().numpy().tobytes()
        request = buckets.manifest(), objects, inline
        return self._run(lambda: self._request_and_send("send", request, messages), early)

    def receive(self, td: Any, *, early: bool = False) -> list[_background.Transfer] | None:
        comm, target = self._comm, in_memory(td)
        buckets = _C.Buckets(comm.op, target)

        def job() -> None:
            with self._next_request("send") as (manifest, objects, inline):
                sender, receiver = comm.name(self._peer), comm.name(comm.rank)
                _C.check_agreement(comm.op, sender, manifest, receiver, buckets.manifest())
                messages = buckets.allocate(comm.device, map(pickle.loads, objects))
            if inline is None:
                comm.receive(messages, self._peer, self._tag)
            else:
                memoryview(messages[0].numpy())[:] = inline
            buckets.unpack()
            write_back(td, target)

        return self._run(job, early)

    def send_whole(self, td: Any) -> None:
        packed = PackedTensorDict(self._comm, td)
        self._run(lambda: self._request_and_send("init_remote", packed.metadata, [packed.buffer]))

    def receive_whole(self, device: DeviceLike) -> Any:
        received = []

        def job() -> None:
            with self._next_request("init_remote") as metadata:
                buffer = self._comm.empty(metadata.size)
                pickle.loads(metadata.structure)  # a missing class must fail before the ack
            self._comm.receive([buffer], self._peer, self._tag)
            received.append(metadata.unpack(buffer, device))

        self._run(job)
        return received.pop()

    def _request_and_send(
        self, kind: str, request: object, messages: Sequence[torch.Tensor]
    ) -> None:
        comm = self._comm
        comm.write((kind, request), self._peer, self._tag)
        if (refusal := comm.read(self._peer, self._tag + REPLY)) is not None:
            raise RuntimeError(f"{comm.op}: {comm.name(self._peer)} refused it. {refusal}")
        comm.send(messages, self._peer, self._tag)

    @contextlib.contextmanager
    def _next_request(self, expected: str) -> Iterator[Any]:
        """Yields the next request. Then acks it, or sends back the error that the block raised."""
        comm = self._comm
        kind, request = comm.read(self._peer, self._tag)
        try:
            if kind != expected:
                raise RuntimeError(
                    f"{comm.op}: {comm.name(self._peer)} called {kind}, not {expected}"
                )
            yield request
        except Exception as error:
            comm.write(str(error), self._peer, self._tag + REPLY)
            raise
        comm.write(None, self._peer, self._tag + REPLY)
