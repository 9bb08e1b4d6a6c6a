"""Calls that every rank of a group makes. Each begins with a roll call."""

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
from tensorgrove._distributed._contents import Label, Parcel, in_memory, write_back
from tensorgrove._distributed._link import COLLECTIVE_TAG, Link, is_outside
from tensorgrove._typing import DeviceLike
from tensorgrove._values._joining import lazy_stack, stack

T = TypeVar("T")
_Loaded = tuple[Any, _C.Cargo, list[torch.Tensor]]
"""A container in memory, its cargo, and the buckets to reduce."""


class _StructureError(Exception):
    """Raised on all ranks at once, so that they can try again together."""


def _roll_call(
    link: Link, call: str, prepare: Callable[[], T], note: Callable[[T], object] = lambda _: None
) -> tuple[T, list[Any]]:
    """What `prepare` returns here, and the `note` of it from each rank.

    Raises on all ranks if it fails on one, or if they are not in the same `call`.
    """
    try:
        prepared = prepare()
        own = note(prepared)
    except Exception as error:
        link.share((call, str(error), None))
        raise
    answers = link.share((call, None, own))
    for rank, (other, failure, _) in enumerate(answers):
        if other != call:
            raise RuntimeError(f"{call} was called here, but {other} on {link.name(rank)}")
        if failure is not None:
            raise RuntimeError(f"{link.op}: failed on {link.name(rank)}. {failure}")
    return prepared, [answer[2] for answer in answers]


def broadcast(td: Any, src: int, group: Any, device: DeviceLike | None) -> Any:
    link = Link("broadcast", group)
    root = link.within(src)
    parcel, labels = _roll_call(
        link,
        f"broadcast(src={src})",
        lambda: Parcel(link, td, device) if link.rank == root else None,
        lambda parcel: parcel and parcel.label,
    )
    buffer = parcel.buffer if parcel else link.empty(labels[root].size)
    link.broadcast({root: buffer})
    return parcel.td if parcel else labels[root].unpack(buffer, device)


def all_gather(td: Any, group: Any) -> list[Any]:
    link = Link("all_gather", group)
    own, labels = _roll_call(
        link, "all_gather()", lambda: Parcel(link, _plain(td), copy=True), lambda own: own.label
    )
    buffers = {rank: link.empty(labels[rank].size) for rank in link.others()}
    link.broadcast({rank: buffers.get(rank, own.buffer) for rank in range(link.size)})
    return [
        label.unpack(buffers[rank], own.label.device) if rank in buffers else own.td
        for rank, label in enumerate(labels)
    ]


def scatter(tds: Sequence[Any] | None, src: int, group: Any, device: DeviceLike | None) -> Any:
    link = Link("scatter", group)
    root = link.within(src)

    def prepare() -> list[Parcel]:
        if link.rank != root:
            return []
        if tds is None or len(tds) != link.size:
            raise ValueError(
                f"scatter: the source needs {link.size} tensordicts, one for each rank"
            )
        return [Parcel(link, _plain(td), copy=rank == root) for rank, td in enumerate(tds)]

    parcels, _ = _roll_call(link, f"scatter(src={src})", prepare)
    if link.rank != root:
        label, buffer = _collect(link, root)
        return label.unpack(buffer, device)
    for rank in link.others():
        _hand_over(link, parcels[rank], rank)
    return parcels[root].td


def gather_and_stack(td: Any, dst: int, group: Any) -> bool:
    """Returns whether this is rank `dst`."""
    link = Link("gather_and_stack", group)
    root, call = link.within(dst), f"gather_and_stack(dst={dst})"

    def prepare() -> Parcel | None:
        if link.rank != root:
            return Parcel(link, td)
        if td._batch[:1] != (link.size - 1,):
            raise RuntimeError(
                f"gather_and_stack: the destination needs a row for each of the {link.size - 1} "
                f"other ranks, but its batch size is {list(td._batch)}"
            )
        return None

    parcel, _ = _roll_call(link, call, prepare)
    if parcel:
        _hand_over(link, parcel, root)
    arrived = {} if parcel else {rank: _collect(link, rank) for rank in link.others()}
    _roll_call(link, call, lambda: _fill_rows(link, td, arrived) if arrived else None)
    return parcel is None


def _fill_rows(link: Link, td: Any, arrived: dict[int, tuple[Label, torch.Tensor]]) -> None:
    target = in_memory(td)
    rows = {rank: label.unpack(buffer, "cpu") for rank, (label, buffer) in arrived.items()}
    is_lazy = target._stack_state is not None and target._stack_state[0] == 0
    # `update` would cast and broadcast, so dtypes and shapes are compared first.
    parties = [(link.name(rank), _C.Cargo(link.op, row).manifest()) for rank, row in rows.items()]
    for at, party in enumerate(parties):
        own = _C.Cargo(link.op, target[at]).manifest()
        _C.check_agreement(link.op, *party, link.name(link.rank), own, same_keys=False)
        if not is_lazy:
            _C.check_agreement(link.op, *parties[0], *party)
    with torch.no_grad():
        type(td).update(td, (lazy_stack if is_lazy else stack)(list(rows.values())), inplace=True)


def _hand_over(link: Link, parcel: Parcel, peer: int) -> None:
    link.write(parcel.label, peer, COLLECTIVE_TAG)
    link.send([parcel.buffer], peer, COLLECTIVE_TAG)


def _collect(link: Link, peer: int) -> tuple[Label, torch.Tensor]:
    label = link.read(peer, COLLECTIVE_TAG)
    buffer = link.empty(label.size)
    link.receive([buffer], peer, COLLECTIVE_TAG)
    return label, buffer


def _plain(td: Any) -> Any:
    """A tensorclass as a tensordict: tensordict's `all_gather` and `scatter` return those."""
    return td._linked_as(None) if _late.is_tensorclass(td) and td._payload is None else td


def reduce(
    td: Any, dst: int | None, op: Any, group: Any, bucket_bytes: int | None, *, early: bool
) -> list[_background.Transfer] | None:
    """To all ranks if `dst` is None. With `early`, only the roll call is waited for."""
    name = "all_reduce" if dst is None else "reduce"
    if is_outside(group):
        warnings.warn(f"{name} does nothing: this process is not in the group", stacklevel=2)
        return [] if early else None
    link = Link(name, group)
    gets_result = dst is None or link.within(dst) == link.rank
    op = dist.ReduceOp.SUM if op is None else op
    reduction = getattr(op, "op", op).name
    call = f"{name}({'' if dst is None else f'dst={dst}, '}op={reduction}, {bucket_bytes=})"

    def load(target: Any) -> _Loaded:
        cargo = _C.Cargo(name, target, is_reduction=True)
        return target, cargo, cargo.load_buckets(reduction, bucket_bytes, gets_result)

    try:
        target, cargo, buckets = _agreed(link, call, lambda: load(in_memory(td)))
    except _StructureError as first:
        try:  # one rank may hold as a lazy stack what is dense on another
            target, cargo, buckets = _agreed(link, call, lambda: load(_stacked(td)))
        except _StructureError:
            raise RuntimeError(*first.args) from None

    def start(bucket: torch.Tensor) -> Any:
        if dst is None or bucket.is_sparse:  # gloo's `reduce` takes no sparse tensors
            return dist.all_reduce(bucket, op, link.group, async_op=True)
        return dist.reduce(bucket, dst, op, link.group, async_op=True)

    # In this thread, since all ranks must start their collectives in one order.
    works = list(map(start, buckets))

    def finish() -> None:
        link.wait(works)
        if gets_result:
            cargo.unload()
            write_back(td, target)

    if early:
        return _background.start(finish, line=cargo)
    finish()
    return None


def _agreed(link: Link, call: str, prepare: Callable[[], _Loaded]) -> _Loaded:
    """A roll call that raises `_StructureError` unless the cargoes of all ranks agree."""
    prepared, digests = _roll_call(link, call, prepare, lambda own: _digest(own[1]))
    if len(set(digests)) > 1:
        _compare(link, prepared[1])
    return prepared


def _digest(cargo: _C.Cargo) -> bytes:
    return hashlib.sha256(cargo.manifest().encode()).digest()


def _compare(link: Link, cargo: _C.Cargo) -> None:
    manifests = link.share(cargo.manifest())
    try:
        for rank in range(1, link.size):
            _C.check_agreement(
                link.op, link.name(0), manifests[0], link.name(rank), manifests[rank]
            )
    except RuntimeError as error:
        raise _StructureError(*error.args) from None


def _stacked(td: Any) -> Any:
    with contextlib.suppress(RuntimeError):
        return _C.without_lazy_stacks(in_memory(td))
    return in_memory(td)
