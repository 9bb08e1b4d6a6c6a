"""Transfers from one rank to another: an offer, a verdict, and then the tensors."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._distributed import _background
from tensorgrove._distributed._contents import Parcel, in_memory, pickled_objects, write_back
from tensorgrove._distributed._link import Link, pair_tag
from tensorgrove._typing import DeviceLike


class Channel:
    """The transfers in one direction between two ranks, under one tag. They keep their order."""

    def __init__(
        self, op: str, group: Any, rank: int | None, group_rank: int | None = None, tag: int = 0
    ) -> None:
        sends = op in ("send", "isend", "init_remote")
        role = "dst" if sends else "src"
        if rank is not None and group_rank is not None:
            raise ValueError(f"{op}: `{role}` and `group_{role}` are mutually exclusive")
        if group_rank is not None and group is None:
            raise ValueError(f"{op}: `group_{role}` requires `group`")
        if rank is not None:
            self._link = Link(op, group)
            self._peer = self._link.within(rank)
        elif group_rank is not None:
            self._link = Link(op, group)
            self._peer = self._link.checked(group_rank)
        else:
            raise ValueError(f"{op}: Exactly one of `{role}` and `group_{role}` is needed")
        if self._peer == self._link.rank:
            raise ValueError(f"{op}: `{role}` is this very process")
        self._tag = pair_tag(tag)
        lane = (self._tag, sends) if self._link.has_tags else None
        self._line = (id(self._link.group), self._peer, lane)

    def run(self, job: _background.Job) -> None:
        _background.run(job, self._line)

    def start(self, job: _background.Job) -> list[_background.Transfer]:
        return _background.start(job, self._line, lambda: self._link.hang_up(self._peer))

    def sending(self, td: Any) -> _background.Job:
        cargo = _C.Cargo(self._link.op, td)
        offer = cargo.manifest(), pickled_objects(self._link.op, cargo)
        messages = cargo.load(self._link.device)
        return lambda: self._deliver("send", offer, messages)

    def receiving(self, td: Any) -> _background.Job:
        link, target = self._link, in_memory(td)
        cargo = _C.Cargo(link.op, target)

        def job() -> None:
            with self._considering("send") as (manifest, objects):
                sender, receiver = link.name(self._peer), link.name(link.rank)
                _C.check_agreement(link.op, sender, manifest, receiver, cargo.manifest())
                messages = cargo.make_room(link.device, map(pickle.loads, objects))
            link.receive(messages, self._peer, self._tag)
            cargo.unload()
            write_back(td, target)

        return job

    def send_whole(self, td: Any) -> None:
        parcel = Parcel(self._link, td)
        self.run(lambda: self._deliver("init_remote", parcel.label, [parcel.buffer]))

    def receive_whole(self, device: DeviceLike) -> Any:
        arrived = []

        def job() -> None:
            with self._considering("init_remote") as label:
                buffer = self._link.empty(label.size)
                pickle.loads(label.outline)  # so that the sender hears of a class that is missing
            self._link.receive([buffer], self._peer, self._tag)
            arrived.append(label.unpack(buffer, device))

        self.run(job)
        return arrived.pop()

    def _deliver(self, kind: str, offer: object, messages: Sequence[torch.Tensor]) -> None:
        link = self._link
        link.write((kind, offer), self._peer, self._tag)
        if (refusal := link.read(self._peer, self._tag, is_answer=True)) is not None:
            raise RuntimeError(f"{link.op}: {link.name(self._peer)} refused it. {refusal}")
        link.send(messages, self._peer, self._tag)

    @contextlib.contextmanager
    def _considering(self, expected: str) -> Iterator[Any]:
        """Gives the next offer, and accepts it unless the block raises."""
        link = self._link
        kind, offer = link.read(self._peer, self._tag)
        try:
            if kind != expected:
                raise RuntimeError(
                    f"{link.op}: {link.name(self._peer)} called {kind}, not {expected}"
                )
            yield offer
        except Exception as error:
            link.write(str(error), self._peer, self._tag, is_answer=True)
            raise
        link.write(None, self._peer, self._tag, is_answer=True)
