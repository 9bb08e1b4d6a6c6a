"""The calls to torch.distributed."""

from __future__ import annotations

import contextlib
import datetime
import operator
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

# A conversation has a block of tags, far from those that programs use for bare tensors. The rank
# that starts it sends under the first two, and the other answers under the last two.
_FRAME, _BODY, _ANSWER_FRAME, _ANSWER_BODY = range(4)
_BLOCK = 4
COLLECTIVE_TAG = 1 << 30
_UNUSED_TAG = COLLECTIVE_TAG - 1
_PAIR_BLOCKS = (2**31 - COLLECTIVE_TAG) // _BLOCK - 1

_LENGTH = struct.Struct("<q")
_PAIR_FRAME = 4096
_GROUP_FRAME = 256

# When a rank dies, gloo fails the messages that have not begun, but leaves one that is under way to
# time out. So from this many bytes on, each side waits first for a byte that follows them.
_LONG = 1 << 20


def pair_tag(tag: int) -> int:
    """The block for the transfers that a program makes under `tag`."""
    return COLLECTIVE_TAG + _BLOCK * (1 + operator.index(tag) % _PAIR_BLOCKS)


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
        self.has_tags = self.device.type == "cpu"  # NCCL matches messages by their order alone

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

    def wait(self, works: Iterable[Any]) -> None:
        """Starts all collective `works` and waits for each, so that none writes after an error."""
        started: list[Any] = []
        errors: list[RuntimeError] = []
        with self._talking_to(None):
            with _collecting(errors):
                for work in works:
                    started.append(work)
            for work in started:
                with _collecting(errors):
                    work.wait()
            if errors:
                raise errors[0]

    def send(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        with self._talking_to(peer):
            works = _post(self.group.send, tensors, peer, tag + _BODY)
            if _is_long(tensors):
                works += _post(self.group.send, [self.empty(1).zero_()], peer, tag + _BODY)
                works += _post(self.group.recv, [self.empty(1)], peer, tag + _ANSWER_BODY)
            _finish(works)

    def receive(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        with self._talking_to(peer):
            end = [self.empty(1)] if _is_long(tensors) else []
            _finish(_post(self.group.recv, [*tensors, *end], peer, tag + _BODY))
            _finish(_post(self.group.send, end, peer, tag + _ANSWER_BODY))

    def broadcast(self, tensors: dict[int, torch.Tensor]) -> None:
        """Each tensor, from the rank that it is listed under."""
        self.wait(
            dist.broadcast(tensor, group=self.group, async_op=True, group_src=rank)
            for rank, tensor in tensors.items()
            if tensor.numel()
        )

    def write(self, note: object, peer: int, tag: int, *, is_answer: bool = False) -> None:
        frame, rest = self._framed(note, _PAIR_FRAME)
        frame_tag, body_tag = _note_tags(tag, is_answer)
        with self._talking_to(peer):
            _finish(_post(self.group.send, [frame], peer, frame_tag))
            _finish(_post(self.group.send, [rest], peer, body_tag))

    def read(self, peer: int, tag: int, *, is_answer: bool = False) -> Any:
        frame = self.empty(_PAIR_FRAME)
        frame_tag, body_tag = _note_tags(tag, is_answer)
        with self._talking_to(peer):
            _finish(_post(self.group.recv, [frame], peer, frame_tag))
            head = _bytes_of(frame)
            rest = self._room_for_rest(head)
            _finish(_post(self.group.recv, [rest], peer, body_tag))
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
        if self.has_tags:
            with contextlib.suppress(RuntimeError):
                never = self.group.recv([self.empty(1)], peer, _UNUSED_TAG)
                never.wait(datetime.timedelta(milliseconds=1))

    @contextlib.contextmanager
    def _talking_to(self, peer: int | None) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            other = "the group" if peer is None else self.name(peer)
            raise RuntimeError(f"{self.op}: the exchange with {other} failed: {error}") from error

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


def _note_tags(tag: int, is_answer: bool) -> tuple[int, int]:
    return (tag + _ANSWER_FRAME, tag + _ANSWER_BODY) if is_answer else (tag + _FRAME, tag + _BODY)


def _is_long(tensors: Sequence[torch.Tensor]) -> bool:
    return sum(tensor.nbytes for tensor in tensors) >= _LONG


def _post(
    start: Callable[..., Any], tensors: Sequence[torch.Tensor], peer: int, tag: int
) -> list[Any]:
    return [start([tensor], peer, tag) for tensor in tensors if tensor.numel()]


def _finish(works: Sequence[Any]) -> None:
    """Waits for the last one first. An error closes the connection, so none writes after it."""
    for work in reversed(works):
        work.wait()


@contextlib.contextmanager
def _collecting(errors: list[RuntimeError]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        errors.append(error)
