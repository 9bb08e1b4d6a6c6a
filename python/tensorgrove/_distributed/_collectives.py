"""Calls that every rank of a group makes. Each begins with a handshake."""

from __future__ import annotations

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._distributed import _background
from tensorgrove._distributed._communicator import COLLECTIVE_TAG, Communicator, is_outside
from tensorgrove._distributed._contents import Metadata, PackedTensorDict, in_memory, write_back
from tensorgrove._typing import DeviceLike
from tensorgrove._values._joining import lazy_stack, stack

T = TypeVar("T")
_Received = tuple[Metadata, torch.Tensor]
_Packed = tuple[Any, _C.Buckets, list[torch.Tensor]]
"""A container in memory, its buckets, and their messages to reduce."""


class _StructureError(Exception):
    """Structures differ. It is raised on all ranks at once, so that they can retry together."""


def _handshake(
    comm: Communicator,
    call: str,
    prepare: Callable[[], T],
    summary: Callable[[T], object] = lambda _: None,
) -> tuple[T, list[Any]]:
    """Runs `prepare`. Returns its result, and from each rank the `summary` of that rank's result.

    Raises on all ranks if it fails on one, or if they are not in the same `call`.
    """
    try:
        prepared = prepare()
        own = summary(prepared)
    except Exception as error:
        comm.share((call, str(error), None))
        raise
    answers = comm.share((call, None, own))
    for rank, (other, failure, _) in enumerate(answers):
        if other != call:
            raise RuntimeError(f"{call} was called here, but {other} on {comm.name(rank)}")
        if failure is not None:
            raise RuntimeError(f"{comm.op}: failed on {comm.name(rank)}. {failure}")
    return prepared, [answer[2] for answer in answers]


def broadcast(td: Any, src: int, group: Any, device: DeviceLike | None) -> Any:
    comm = Communicator("broadcast", group, td, device)
    root = comm.group_rank_of(src)
    packed, all_metadata = _handshake(
        comm,
        f"broadcast(src={src})",
        lambda: PackedTensorDict(comm, td, device) if comm.rank == root else None,
        lambda packed: packed and packed.metadata,
    )
    buffer = packed.buffer if packed else comm.empty(all_metadata[root].size)
    comm.broadcast({root: buffer})
    return packed.td if packed else all_metadata[root].unpack(buffer, device)


def all_gather(td: Any, group: Any) -> list[Any]:
    comm = Communicator("all_gather", group, td)
    own, all_metadata = _handshake(
        comm,
        "all_gather()",
        lambda: PackedTensorDict(comm, _plain(td), copy=True),
        lambda own: own.metadata,
    )
    buffers = {rank: comm.empty(all_metadata[rank].size) for rank in comm.others()}
    comm.broadcast({rank: buffers.get(rank, own.buffer) for rank in range(comm.size)})
    return [
        metadata.unpack(buffers[rank], own.metadata.device) if rank in buffers else own.td
        for rank, metadata in enumerate(all_metadata)
    ]


def scatter(
    own: Any, tds: Sequence[Any] | None, src: int, group: Any, device: DeviceLike | None
) -> Any:
    comm = Communicator("scatter", group, own, device, tds)
    root = comm.group_rank_of(src)

    def prepare() -> list[PackedTensorDict]:
        if comm.rank != root:
            return []
        if tds is None or len(tds) != comm.size:
            raise ValueError(
                f"scatter: the source needs {comm.size} tensordicts, one for each rank"
            )
        return [
            PackedTensorDict(comm, _plain(td), copy=rank == root) for rank, td in enumerate(tds)
        ]

    shards, _ = _handshake(comm, f"scatter(src={src})", prepare)
    if comm.rank != root:
        metadata, buffer = _receive_packed(comm, root)
        return metadata.unpack(buffer, device)
    for rank in comm.others():
        _send_packed(comm, shards[rank], rank)
    return shards[root].td


def gather_and_stack(td: Any, dst: int, group: Any) -> bool:
    """Returns whether this is rank `dst`."""
    comm = Communicator("gather_and_stack", group, td)
    root, call = comm.group_rank_of(dst), f"gather_and_stack(dst={dst})"

    def prepare() -> PackedTensorDict | None:
        if comm.rank != root:
            return PackedTensorDict(comm, td)
        if td._batch[:1] != (comm.size - 1,):
            raise RuntimeError(
                f"gather_and_stack: the destination needs a row for each of the {comm.size - 1} "
                f"other ranks, but its batch size is {list(td._batch)}"
            )
        return None

    packed, _ = _handshake(comm, call, prepare)
    if packed:
        _send_packed(comm, packed, root)
    received = {} if packed else {rank: _receive_packed(comm, rank) for rank in comm.others()}
    _handshake(comm, call, lambda: _fill_rows(comm, td, received) if received else None)
    return packed is None


def _fill_rows(comm: Communicator, td: Any, received: dict[int, _Received]) -> None:
    target = in_memory(td)
    rows = {rank: metadata.unpack(buffer, "cpu") for rank, (metadata, buffer) in received.items()}
    is_lazy = target._stack_state is not None and target._stack_state[0] == 0
    # `update` would cast and broadcast, so dtypes and shapes are compared first.
    peers = [(comm.name(rank), _C.Buckets(comm.op, row).manifest()) for rank, row in rows.items()]
    for at, peer in enumerate(peers):
        own = _C.Buckets(comm.op, target[at]).manifest()
        _C.check_agreement(comm.op, *peer, comm.name(comm.rank), own, same_keys=False)
        if not is_lazy:
            _C.check_agreement(comm.op, *peers[0], *peer)
    with torch.no_grad():
        type(td).update(td, (lazy_stack if is_lazy else stack)(list(rows.values())), inplace=True)


def _send_packed(comm: Communicator, packed: PackedTensorDict, peer: int) -> None:
    comm.write(packed.metadata, peer, COLLECTIVE_TAG)
    comm.send([packed.buffer], peer, COLLECTIVE_TAG)


def _receive_packed(comm: Communicator, peer: int) -> _Received:
    metadata = comm.read(peer, COLLECTIVE_TAG)
    buffer = comm.empty(metadata.size)
    comm.receive([buffer], peer, COLLECTIVE_TAG)
    return metadata, buffer


def _plain(td: Any) -> Any:
    """A tensorclass as a tensordict: tensordict's `all_gather` and `scatter` return those."""
    return td._linked_as(None) if _late.is_tensorclass(td) and td._payload is None else td


def reduce(
    td: Any, dst: int | None, op: Any, group: Any, bucket_bytes: int | None, *, early: bool
) -> list[_background.Transfer] | None:
    """Reduces to rank `dst`, or to all if it is None. `early` waits only for the handshake."""
    name = "all_reduce" if dst is None else "reduce"
    if is_outside(group):
        warnings.warn(f"{name} does nothing: this process is not in the group", stacklevel=2)
        return [] if early else None
    comm = Communicator(name, group, td)
    gets_result = dst is None or comm.group_rank_of(dst) == comm.rank
    op = dist.ReduceOp.SUM if op is None else op
    reduction = getattr(op, "op", op).name
    call = f"{name}({'' if dst is None else f'dst={dst}, '}op={reduction}, {bucket_bytes=})"

    def pack(target: Any) -> _Packed:
        buckets = _C.Buckets(name, target, is_reduction=True)
        return target, buckets, buckets.pack_for_reduction(reduction, bucket_bytes, gets_result)

    try:
        target, buckets, messages = _agreed(comm, call, lambda: pack(in_memory(td)))
    except _StructureError as first:
        try:  # one rank may hold as a lazy stack what is dense on another
            target, buckets, messages = _agreed(comm, call, lambda: pack(_stacked(td)))
        except _StructureError:
            raise RuntimeError(*first.args) from None

    def start(bucket: torch.Tensor) -> Any:
        if dst is None or bucket.is_sparse:  # gloo's `reduce` takes no sparse tensors
            return dist.all_reduce(bucket, op, comm.group, async_op=True)
        return dist.reduce(bucket, dst, op, comm.group, async_op=True)

    # These start in the caller's thread, since all ranks must start collectives in the same order.
    works = list(map(start, messages))

    def finish() -> None:
        comm.wait(works)
        if gets_result:
            buckets.unpack()
            write_back(td, target)

    if early:
        return _background.start(finish, queue=buckets)
    finish()
    return None


def _agreed(comm: Communicator, call: str, prepare: Callable[[], _Packed]) -> _Packed:
    """A handshake that raises `_StructureError` unless the manifests of all ranks agree."""
    prepared, digests = _handshake(
        comm, call, prepare, lambda own: hashlib.sha256(own[1].manifest().encode()).digest()
    )
    if len(set(digests)) > 1:
        first, *others = comm.share(prepared[1].manifest())
        try:
            for rank, other in enumerate(others, 1):
                _C.check_agreement(comm.op, comm.name(0), first, comm.name(rank), other)
        except RuntimeError as error:
            raise _StructureError(*error.args) from None
    return prepared


def _stacked(td: Any) -> Any:
    with contextlib.suppress(RuntimeError):
        return _C.without_lazy_stacks(in_memory(td))
    return in_memory(td)
