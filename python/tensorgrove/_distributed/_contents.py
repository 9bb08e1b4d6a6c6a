"""Serialises a container for other ranks, and gives a store a copy in memory to work on."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._distributed._communicator import Communicator, dumps
from tensorgrove._typing import DeviceLike


class Metadata(NamedTuple):
    """What a rank needs to receive a container whose structure it does not know."""

    size: int
    device: torch.device
    structure: bytes

    def unpack(self, buffer: torch.Tensor, device: DeviceLike | None = None) -> Any:
        place = self.device if device is None else torch.device(device)
        return _C.join_consolidated(buffer.to(place), *pickle.loads(self.structure))


class PackedTensorDict:
    """A consolidated container as one buffer, and the metadata to rebuild it."""

    def __init__(
        self, comm: Communicator, td: Any, device: DeviceLike | None = None, *, copy: bool = False
    ) -> None:
        self.td = _C.as_consolidated(td, device, copy)
        buffer, *structure = _C.split_consolidated(self.td)
        try:
            self.metadata = Metadata(buffer.numel(), buffer.device, dumps(structure))
        except Exception:
            pickled_objects(comm.op, _C.Buckets(comm.op, self.td))  # raises with the entry's key
            raise
        self.buffer: torch.Tensor = buffer.to(comm.device)


def pickled_objects(op: str, buckets: _C.Buckets) -> list[bytes]:
    pickles = []
    for key, entry in buckets.objects().items():
        try:
            pickles.append(dumps(entry))
        except Exception as error:
            raise TypeError(f"{op}: entry {key} cannot be pickled: {error}") from error
    return pickles


def in_memory(td: Any) -> Any:
    """`td`, or for a store, a copy to work on and then to `write_back`."""
    return td._snapshot() if hasattr(type(td), "_snapshot") else td


def write_back(td: Any, copy: Any) -> None:
    if copy is not td:
        with torch.no_grad():
            td.update_(copy)
