"""Some members of a batch, as a batch of their own."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy
import torch

from tensorgrove import TensorDictBase
from tensorgrove.envs._agent_actions import install_gathering_step
from tensorgrove.envs._batch._sub_envs import delegate, delegated_methods
from tensorgrove.envs.batched_envs import BatchedEnvBase, Calls, ParallelEnv, SerialEnv
from tensorgrove.envs.common import EnvBase


def view_of(batch: BatchedEnvBase, index: Any) -> BatchedEnvBase:
    """`batch[index]`."""
    if isinstance(index, torch.Tensor):
        index = index.cpu().numpy()
    if not isinstance(index, slice):
        index = numpy.atleast_1d(index)
        if index.dtype == bool:
            raise NotImplementedError("a batch cannot be indexed by a mask: give the positions")
    members = numpy.arange(batch.num_workers)[index]
    if members.ndim != 1 or not 0 < len(members) == len(set(members)):
        raise IndexError(f"a batch needs distinct environments in one dimension, got {members}")
    return (_SerialView if batch._is_local else _ParallelView)(batch, members.tolist())


class _View(BatchedEnvBase):
    """It steps and resets the whole batch, under masks that pick its members."""

    def __init__(self, batch: BatchedEnvBase, members: list[int]) -> None:
        EnvBase.__init__(
            self, batch_size=(len(members), *batch.batch_size[1:]), device=batch.device
        )
        self.input_spec, self.output_spec = batch.input_spec[members], batch.output_spec[members]
        self._allow_done_after_reset = batch._allow_done_after_reset
        self.num_workers = len(members)
        self._members = members
        self._settings, self._member_views = batch._settings, batch._member_views
        # Not a submodule, since moving or closing the view must leave the batch alone.
        vars(self)["_batch"] = batch
        delegate(self, delegated_methods(batch))
        install_gathering_step(self)

    def _owner(self) -> BatchedEnvBase:
        batch: BatchedEnvBase = vars(self)["_batch"]
        if self.is_closed or batch.is_closed:
            raise RuntimeError("this view of a batch is closed, or the batch is")
        return batch

    def _scatter(self, tensordict: TensorDictBase, masks: dict[Any, Any]) -> TensorDictBase:
        """An input for the whole batch. `masks` has the default of each mask in `tensordict`."""
        count = self._owner().num_workers
        rows = [self._members.index(at) if at in self._members else 0 for at in range(count)]
        scattered: TensorDictBase = tensordict[rows].copy()
        for key, everything in masks.items():
            own = tensordict.get(key, everything)
            mask = own.new_zeros(count, *own.shape[1:])
            mask[self._members] = own
            scattered.set(key, mask)
        return scattered

    def _step(self, tensordict: Any) -> Any:
        everything = torch.ones(self.batch_size, dtype=torch.bool, device=self.device)
        return self._owner()._step(self._scatter(tensordict, {"_step": everything}))[self._members]

    def _reset(self, tensordict: Any = None, **kwargs: Any) -> Any:
        flags = self.full_done_spec.one()
        given = flags.empty() if tensordict is None else tensordict
        groups = zip(self.reset_keys, self.done_keys_groups, strict=True)
        masks = {key: flags[group[0]].bool() for key, group in groups}
        masks = {key: mask for key, mask in masks.items() if key in given} or masks
        if own := kwargs.get("list_of_kwargs"):
            by_member = dict(zip(self._members, own, strict=True))
            count = self._owner().num_workers
            kwargs["list_of_kwargs"] = [by_member.get(member, {}) for member in range(count)]
        return self._owner()._reset(self._scatter(given, masks), **kwargs)[self._members]

    def _call_members(self, calls: Calls) -> list[Any]:
        return self._owner()._call_members({self._members[at]: call for at, call in calls.items()})

    def _owns_process(self, member: int) -> bool:
        return self._owner()._owns_process(self._members[member])

    def _refuse_restart(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("a view of a batch cannot make environments: use the batch")

    update_kwargs = configure_parallel = _refuse_restart

    def start(self) -> None:
        self._owner()

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.is_closed = True

    def __getstate__(self) -> NoReturn:
        raise TypeError("a view of a batch cannot be pickled or copied: use the batch")


class _SerialView(_View, SerialEnv):
    pass


class _ParallelView(_View, ParallelEnv):
    pass
