"""Wraps a process group: control messages, tensor messages, and errors that name the peer."""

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

from tensorgrove import _C
from tensorgrove._values import _raw

# An exchange uses a block of four tags, far from those that programs use for bare tensors. The rank
# that starts it sends headers and bodies under the first two, and the other replies under the rest.
_BODY, REPLY, _BLOCK = 1, 2, 4
COLLECTIVE_TAG = 1 << 30
_UNUSED_TAG = COLLECTIVE_TAG - 1
_PAIR_BLOCKS = (2**31 - COLLECTIVE_TAG) // _BLOCK - 1

_LENGTH = struct.Struct("<q")
_PAIR_HEADER = 4096
_GROUP_HEADER = 256

# When a rank dies, gloo fails the messages that have not begun, but lets one in progress time out.
# So from this many bytes on, each side waits first for an extra byte that is sent after the data.
_LONG = 1 << 20


def pair_tag(tag: int) -> int:
    """The first tag of the block that is used for a program's transfers under `tag`."""
    return COLLECTIVE_TAG + _BLOCK * (1 + operator.index(tag) % _PAIR_BLOCKS)


class Communicator:
    """A process group, for the length of one call. Ranks count within the group.

    A control message is a pickled Python value. Its first part has a fixed size and starts with
    the length. Whatever does not fit there follows as a second message.

    `places` are the call's containers and devices. A group that cannot send from the CPU uses the
    first accelerator among them, which need not be the current one.
    """

    def __init__(self, op: str, group: Any, *places: Any) -> None:
        self.op = op
        self.group: Any = dist.group.WORLD if group is None else group
        if self.group is None:
            raise ValueError(f"{op}: call torch.distributed.init_process_group first")
        if is_outside(group):
            raise ValueError(f"{op}: this process is not in the group")
        self.rank: int = self.group.rank()
        self.size: int = self.group.size()
        self.device = _device_of(self.group, places)
        self.has_tags = self.device.type == "cpu"  # NCCL matches messages by their order alone

    def name(self, rank: int) -> str:
        try:
            return f"rank {dist.get_global_rank(self.group, rank)}"
        except ValueError:  # a group that was made by hand has no global ranks
            return f"rank {rank}"

    def group_rank_of(self, global_rank: int) -> int:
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
        with self._naming_errors(None), contextlib.ExitStack() as waits:
            for work in works:
                waits.callback(work.wait)

    def send(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        with self._naming_errors(peer):
            works = _post(self.group.send, tensors, peer, tag + _BODY)
            if _is_long(tensors):
                works += _post(self.group.send, [self.empty(1).zero_()], peer, tag + _BODY)
                works += _post(self.group.recv, [self.empty(1)], peer, tag + REPLY + _BODY)
            _finish(works)

    def receive(self, tensors: Sequence[torch.Tensor], peer: int, tag: int) -> None:
        with self._naming_errors(peer):
            end = [self.empty(1)] if _is_long(tensors) else []
            _finish(_post(self.group.recv, [*tensors, *end], peer, tag + _BODY))
            _finish(_post(self.group.send, end, peer, tag + REPLY + _BODY))

    def broadcast(self, tensors: dict[int, torch.Tensor]) -> None:
        """Broadcasts each tensor from the rank that is its key."""
        self.wait(
            dist.broadcast(tensor, group=self.group, async_op=True, group_src=rank)
            for rank, tensor in tensors.items()
            if tensor.numel()
        )

    def write(self, message: object, peer: int, tag: int) -> None:
        header, rest = self._encode(message, _PAIR_HEADER)
        with self._naming_errors(peer):
            _finish(_post(self.group.send, [header], peer, tag))
            _finish(_post(self.group.send, [rest], peer, tag + _BODY))

    def read(self, peer: int, tag: int) -> Any:
        header = self.empty(_PAIR_HEADER)
        with self._naming_errors(peer):
            _finish(_post(self.group.recv, [header], peer, tag))
            head = _bytes_of(header)
            rest = self._allocate_rest(head)
            _finish(_post(self.group.recv, [rest], peer, tag + _BODY))
        return _decode(head, rest)

    def share(self, message: object) -> list[Any]:
        """Gives every rank the control messages of all ranks."""
        header, own_rest = self._encode(message, _GROUP_HEADER)
        headers = [self.empty(_GROUP_HEADER) for _ in range(self.size)]
        self.wait(dist.all_gather(headers, own, self.group, async_op=True) for own in [header])
        heads = [_bytes_of(header) for header in headers]
        rests = [self._allocate_rest(head) for head in heads]
        rests[self.rank] = own_rest
        self.broadcast(dict(enumerate(rests)))
        return list(map(_decode, heads, rests))

    def abort(self, peer: int) -> None:
        """Fails all of this process's waits in the group, as gloo does when any one times out."""
        if self.has_tags:
            with contextlib.suppress(RuntimeError):
                never = self.group.recv([self.empty(1)], peer, _UNUSED_TAG)
                never.wait(datetime.timedelta(milliseconds=1))

    @contextlib.contextmanager
    def _naming_errors(self, peer: int | None) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            other = "the group" if peer is None else self.name(peer)
            raise RuntimeError(f"{self.op}: the exchange with {other} failed: {error}") from error

    def _encode(self, message: object, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        data = dumps(message)
        whole = bytearray(_LENGTH.pack(len(data)) + data).ljust(size, b"\0")
        tensor = torch.frombuffer(whole, dtype=torch.uint8).to(self.device)
        return tensor[:size], tensor[size:]

    def _allocate_rest(self, head: bytes) -> torch.Tensor:
        return self.empty(max(_LENGTH.size + _LENGTH.unpack_from(head)[0] - len(head), 0))


def is_outside(group: Any) -> bool:
    """Whether `new_group` made `group` for other processes."""
    return isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER


def dumps(value: object) -> bytes:
    return pickle.dumps(value, protocol=4)


def _device_of(group: Any, places: Iterable[Any]) -> torch.device:
    """The device for messages: the CPU, if the group supports it."""
    kinds = {device.type for device in getattr(group, "_device_types", ())}
    if "cpu" in kinds or group.name() in ("gloo", "mpi") or not torch.accelerator.is_available():
        return torch.device("cpu")
    usual = getattr(group, "bound_device_id", None) or torch.accelerator.current_accelerator()
    found = (device for place in places for device in _devices_of(place) if device.type != "cpu")
    return torch.empty(0, device=next(found, usual)).device


def _devices_of(place: Any) -> Iterator[torch.device]:
    if isinstance(place, (str, int, torch.device)):
        yield torch.device(place)
    elif isinstance(place, torch.Tensor):
        yield place.device
    elif isinstance(place, (list, tuple, _C.Container)):
        for part in _raw.children(place) if isinstance(place, _C.Container) else place:
            yield from _devices_of(part)


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def _decode(head: bytes, rest: torch.Tensor) -> Any:
    return pickle.loads(head[_LENGTH.size :] + (_bytes_of(rest) if rest.numel() else b""))


def _is_long(tensors: Sequence[torch.Tensor]) -> bool:
    return sum(tensor.nbytes for tensor in tensors) >= _LONG


def _post(
    start: Callable[..., Any], tensors: Sequence[torch.Tensor], peer: int, tag: int
) -> list[Any]:
    return [start([tensor], peer, tag) for tensor in tensors if tensor.numel()]


def _finish(works: Sequence[Any]) -> None:
    """Waits in reverse order. An error closes the connection, so no work writes after it."""
    for work in reversed(works):
        work.wait()
