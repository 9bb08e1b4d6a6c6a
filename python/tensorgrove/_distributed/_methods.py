"""The methods of a container that talk to other processes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove import _C
from tensorgrove._base._after_import import after_import
from tensorgrove._distributed import _collectives
from tensorgrove._distributed._background import Transfer
from tensorgrove._distributed._point_to_point import Channel
from tensorgrove._typing import DeviceLike

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from typing_extensions import Self


class Distribution(_C.Container):
    """Transfers and collectives of torch.distributed.

    `src` and `dst` are global ranks, and `group_src` and `group_dst` count within `group`. Ranks
    whose structures must agree, and do not, all get a RuntimeError, and nothing is written.
    Ranks unpickle what the others send, so they must trust each other.
    """

    __slots__ = ()

    def send(
        self,
        dst: int | None = None,
        *,
        group: ProcessGroup | None = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> None:
        """Sends the leaves to a rank that calls `recv` or `irecv` with the same `init_tag`.

        A transfer needs only that tag, so `pseudo_rand` has no effect. `consolidated` makes it 0.
        """
        Channel("send", self, group, dst, group_dst, 0 if consolidated else init_tag).send(self)

    def recv(
        self,
        src: int | None = None,
        *,
        group: ProcessGroup | None = None,
        group_src: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> int | None:
        """Receives what `send` or `isend` sends, in place.

        As in tensordict, it returns `init_tag` plus the number of tensors, less one. With
        `consolidated` it returns None.
        """
        Channel("recv", self, group, src, group_src, 0 if consolidated else init_tag).receive(self)
        return None if consolidated else init_tag + _C.count_tensors(self) - 1

    def isend(
        self,
        dst: int | None = None,
        *,
        group: ProcessGroup | None = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        return_early: bool = False,
        consolidated: bool = False,
    ) -> int | list[Transfer] | None:
        """Like `send`, but returns what `recv` does.

        With `return_early` it returns a list at once. Wait for each item before changing a leaf.
        """
        channel = Channel("isend", self, group, dst, group_dst, 0 if consolidated else init_tag)
        transfers = channel.send(self, early=return_early)
        if return_early or consolidated:
            return transfers
        return init_tag + _C.count_tensors(self) - 1

    def irecv(
        self,
        src: int | None = None,
        *,
        group: ProcessGroup | None = None,
        group_src: int | None = None,
        return_premature: bool = False,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> list[Transfer] | None:
        """Like `recv`, but returns None.

        With `return_premature` it returns a list at once. Wait for each item before reading a leaf.
        """
        channel = Channel("irecv", self, group, src, group_src, 0 if consolidated else init_tag)
        return channel.receive(self, early=return_premature)

    async def asend(self, dst: Any) -> None:
        """Sends this through a pipe: any object with the coroutine `asend(tensordict)`."""
        await dst.asend(self)

    async def arecv(self, src: Any, *, device: DeviceLike | None = None) -> Any:
        """What the coroutine `arecv(tensordict, device=device)` of the pipe `src` returns."""
        return await src.arecv(self, device=device)

    def init_remote(
        self,
        dst: int | None = None,
        group: ProcessGroup | None = None,
        device: DeviceLike | None = None,
        use_broadcast: bool = False,
    ) -> None:
        """Sends structure and contents to a rank that calls `from_remote_init`, or to all."""
        if use_broadcast:
            _collectives.broadcast(self, torch.distributed.get_rank(), group, device)
        else:
            Channel("init_remote", self, group, dst).send_whole(self)

    @classmethod
    def from_remote_init(
        cls,
        src: int,
        group: ProcessGroup | None = None,
        device: DeviceLike | None = None,
        use_broadcast: bool = False,
    ) -> Any:
        """What `init_remote` sends: a consolidated container of the sender's class."""
        if use_broadcast:
            return _collectives.broadcast(None, src, group, device)
        return Channel("from_remote_init", device, group, src).receive_whole(
            "cpu" if device is None else device
        )

    def broadcast(
        self, src: int, *, group: ProcessGroup | None = None, device: DeviceLike | None = None
    ) -> Any:
        """The container of rank `src`, consolidated, on every rank. The others' are ignored."""
        return _collectives.broadcast(self, src, group, device)

    def scatter(
        self,
        src: int,
        tensordicts: Sequence[Any] | None = None,
        *,
        group: ProcessGroup | None = None,
        device: DeviceLike | None = None,
    ) -> Any:
        """A consolidated copy of this rank's item in the `tensordicts` of rank `src`."""
        return _collectives.scatter(self, tensordicts, src, group, device)

    def all_gather(self, *, group: ProcessGroup | None = None) -> list[Any]:
        """A consolidated copy of each rank's container. Their structures may differ."""
        return _collectives.all_gather(self, group)

    def gather_and_stack(self, dst: int, group: ProcessGroup | None = None) -> Self | None:
        """Writes the container of each other rank into a row of that of `dst`, which returns it."""
        return self if _collectives.gather_and_stack(self, dst, group) else None

    def reduce(
        self,
        dst: int,
        op: Any = None,
        async_op: bool = False,
        return_premature: bool = False,
        group: ProcessGroup | None = None,
        *,
        bucket_bytes: int | None = None,
    ) -> list[Transfer] | None:
        """Like `all_reduce`, but only rank `dst` changes.

        It returns a list to wait for if both `async_op` and `return_premature` are set.
        """
        early = async_op and return_premature
        return _collectives.reduce(self, int(dst), op, group, bucket_bytes, early=early)

    def all_reduce(
        self,
        op: Any = None,
        *,
        group: ProcessGroup | None = None,
        async_op: bool = False,
        bucket_bytes: int | None = None,
    ) -> list[Transfer] | None:
        """Combines each tensor over all ranks by `op`, a sum by default, in place.

        Small tensors go together, in buckets of at most `bucket_bytes` if that is given. With
        `async_op` it returns a list to wait for, as soon as all ranks have made the call.
        """
        return _collectives.reduce(self, None, op, group, bucket_bytes, early=async_op)


def _break_graphs() -> None:
    """Makes each method a graph break, since a compiled graph would not repeat the call."""
    reason = "it talks to other processes"
    for name, member in list(vars(Distribution).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, classmethod):
            disabled = torch.compiler.disable(member.__func__, reason=reason)
            setattr(Distribution, name, classmethod(disabled))
        elif inspect.isfunction(member) and not inspect.iscoroutinefunction(member):
            setattr(Distribution, name, torch.compiler.disable(member, reason=reason))


# As a decorator, `disable` would import Dynamo into every program.
after_import("torch._dynamo", _break_graphs)
