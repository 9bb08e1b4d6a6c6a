"""A container's contents, on their way out and in."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._distributed._link import Link, dumps
from tensorgrove._typing import DeviceLike


class Label(NamedTuple):
    """What a rank needs to receive a container of a structure that it does not know."""

    size: int
    device: torch.device
    outline: bytes

    def unpack(self, buffer: torch.Tensor, device: DeviceLike | None = None) -> Any:
        place = self.device if device is None else torch.device(device)
        return _C.put_together(buffer.to(place), *pickle.loads(self.outline))


class Parcel:
    """A consolidated container, as its buffer and a label."""

    def __init__(
        self, link: Link, td: Any, device: DeviceLike | None = None, *, copy: bool = False
    ) -> None:
        self.td = _C.in_one_buffer(td, device, copy)
        buffer, *outline = _C.take_apart(self.td)
        try:
            self.label = Label(buffer.numel(), buffer.device, dumps(outline))
        except Exception:
            pickled_objects(link.op, _C.Cargo(link.op, self.td))  # to name the entry
            raise
        self.buffer: torch.Tensor = buffer.to(link.device)


def pickled_objects(op: str, cargo: _C.Cargo) -> list[bytes]:
    pickles = []
    for label, entry in cargo.objects().items():
        try:
            pickles.append(dumps(entry))
        except Exception as error:
            raise TypeError(f"{op}: entry {label} cannot be pickled: {error}") from error
    return pickles


def in_memory(td: Any) -> Any:
    """`td`, or for a store, a copy to work on and then to `write_back`."""
    return td._snapshot() if hasattr(type(td), "_snapshot") else td


def write_back(td: Any, copy: Any) -> None:
    if copy is not td:
        with torch.no_grad():
            td.update_(copy)
