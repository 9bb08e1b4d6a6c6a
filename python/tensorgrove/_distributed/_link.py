"""The calls to torch.distributed."""

from __future__ import annotations

import contextlib
import datetime
import pickle
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

# Far from the tags that programs use for bare tensors.
COLLECTIVE_TAG = 1 << 30
_UNUSED_TAG = COLLECTIVE_TAG + 2
FIRST_PAIR_TAG = COLLECTIVE_TAG + 4

_LENGTH = struct.Struct("<q")
_PAIR_FRAME = 4096
_GROUP_FRAME = 256


class Link:
    """A process group, during one call. Ranks count within the group.

    A note is a plain Python value. It goes as a frame of fixed size that starts with its length,
    and then, if it is longer, as a second message.
    """

    def __init__(self, op: str, group: Any) -> None:
        self.op = op
        self.group: Any = dist.group.WORLD if group is None else group
        if self.group is None:
            raise ValueError(f"{op}: call torch.distributed.init_process_group first")
        if is_outside(group):
            raise ValueError(f"{op}: this process is not in the group")
        self.rank: int = self.group.rank()
        self.size: int = self.group.size()
        self.device = _device_of(self.group)

    def name(self, rank: int) -> str:
        try:
            return f"rank {dist.get_global_rank(self.group, rank)}"
        except ValueError:  # a group that was made by hand has no global ranks
            return f"rank {rank}"

    def within(self, global_rank: int) -> int:
        return self.checked(dist.get_group_rank(self.group, global_rank))

    def checked(self, rank: int) -> int:
        if rank not in range(self.size):
            raise ValueError(f"{self.op}: a group of {self.size} has no rank {rank!r}")
        return int(rank)

    def others(self) -> list[int]:
        return [rank for rank in range(self.size) if rank != self.rank]

    def empty(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def wait(self, works: Iterable[Any], peer: int | None = None) -> None:
        """Starts all `works` and waits for each, so that none is still writing after an error."""
        started, errors = [], []
        with _collecting(errors):
            for work in works:
                started.append(work)
        for work in started:
            with _collecting(errors):
                work.wait()
        if errors:
            other = "the group" if peer is None else self.name(peer)
            raise RuntimeError(
                f"{self.op}: the exchange with {other} failed: {errors[0]}"
            ) from errors[0]

    def send(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        self.wait((self.group.send([each], peer, tag) for each in tensors if each.numel()), peer)

    def receive(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        self.wait((self.group.recv([each], peer, tag) for each in tensors if each.numel()), peer)

    def broadcast(self, tensors: dict[int, torch.Tensor]) -> None:
        """Each tensor, from the rank that it is listed under."""
        self.wait(
            dist.broadcast(tensor, group=self.group, async_op=True, group_src=rank)
            for rank, tensor in tensors.items()
            if tensor.numel()
        )

    def write(self, note: object, peer: int, tag: int) -> None:
        """Uses `tag` and the next."""
        frame, rest = self._framed(note, _PAIR_FRAME)
        self.send([frame], peer, tag)
        self.send([rest], peer, tag + 1)

    def read(self, peer: int, tag: int) -> Any:
        frame = self.empty(_PAIR_FRAME)
        self.receive([frame], peer, tag)
        head = _bytes_of(frame)
        rest = self._room_for_rest(head)
        self.receive([rest], peer, tag + 1)
        return _note_in(head, rest)

    def share(self, note: object) -> list[Any]:
        """The note of each rank, on every rank."""
        frame, own_rest = self._framed(note, _GROUP_FRAME)
        frames = [self.empty(_GROUP_FRAME) for _ in range(self.size)]
        self.wait(dist.all_gather(frames, own, self.group, async_op=True) for own in [frame])
        heads = [_bytes_of(frame) for frame in frames]
        rests = [self._room_for_rest(head) for head in heads]
        rests[self.rank] = own_rest
        self.broadcast(dict(enumerate(rests)))
        return list(map(_note_in, heads, rests))

    def hang_up(self, peer: int) -> None:
        """Fails every wait of this process in the group: gloo does so when one runs out of time."""
        if self.device.type == "cpu":
            with contextlib.suppress(RuntimeError):
                never = self.group.recv([self.empty(1)], peer, _UNUSED_TAG)
                never.wait(datetime.timedelta(milliseconds=1))

    def _framed(self, note: object, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        data = dumps(note)
        whole = bytearray(_LENGTH.pack(len(data)) + data).ljust(size, b"\0")
        tensor = torch.frombuffer(whole, dtype=torch.uint8).to(self.device)
        return tensor[:size], tensor[size:]

    def _room_for_rest(self, head: bytes) -> torch.Tensor:
        return self.empty(max(_LENGTH.size + _LENGTH.unpack_from(head)[0] - len(head), 0))


def is_outside(group: Any) -> bool:
    """Whether `new_group` made `group` for other processes."""
    return isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER


def dumps(value: object) -> bytes:
    return pickle.dumps(value, protocol=4)


def _device_of(group: Any) -> torch.device:
    """Where a message must lie: on the CPU if the group allows it."""
    kinds = {device.type for device in getattr(group, "_device_types", ())}
    if "cpu" in kinds or group.name() in ("gloo", "mpi") or not torch.accelerator.is_available():
        return torch.device("cpu")
    return torch.empty(0, device=torch.accelerator.current_accelerator()).device


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def _note_in(head: bytes, rest: torch.Tensor) -> Any:
    return pickle.loads(head[_LENGTH.size :] + (_bytes_of(rest) if rest.numel() else b""))


@contextlib.contextmanager
def _collecting(errors: list[RuntimeError]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        errors.append(error)
