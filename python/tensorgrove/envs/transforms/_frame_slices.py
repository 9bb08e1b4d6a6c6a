"""Stacks frames as they are sampled, so that a replay buffer stores each only once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensorgrove import NestedKey, TensorDictBase, data, unravel_key
from tensorgrove.envs.transforms._base import Transform
from tensorgrove.envs.transforms._compose import Compose


def _and_next(keys: Sequence[NestedKey]) -> list[NestedKey]:
    return [*keys, *(unravel_key(("next", key)) for key in keys)]


class _StackSlices(Transform):
    """Turns each slice of `count` steps into its last step, with the frames of all of them.

    Args:
        count, dim, in_keys, out_keys: as for CatFrames.
        gets_stacks: whether the data to store has passed through that CatFrames.
    """

    def __init__(
        self,
        count: int,
        dim: int,
        in_keys: Sequence[NestedKey],
        out_keys: Sequence[NestedKey],
        *,
        gets_stacks: bool,
    ) -> None:
        super().__init__(_and_next(in_keys), _and_next(out_keys))
        self.count, self.dim, self.gets_stacks = count, dim, gets_stacks
        # Whether a sample has a dimension for the slices, which tells it from other rows.
        self.gets_slices = False

    def _sampler(self, **options: Any) -> Any:
        return data.SliceSampler(counts_slices=True, **{"output_layout": "batch_time", **options})

    def make_sampler(self, **options: Any) -> Any:
        """A SliceSampler with those options, whose batch size counts slices."""
        if options.get("span") or not options.get("strict_length", True):
            raise ValueError("a stack needs a whole slice: do not set span or strict_length")
        # The flags of a sampled step must be those that were stored, not those of its slice.
        flags = {"truncated_key": None, "init_key": None}
        sampler = self._sampler(slice_len=self.count, **{**flags, **options})
        self.gets_slices = getattr(sampler, "output_layout", None) == "batch_time"
        return sampler

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.gets_slices and tensordict.shape[1:] != (self.count,):
            raise ValueError(
                f"stacks need slices of {self.count} steps, as from sample(), but got batch size "
                f"{list(tensordict.shape)}"
            )
        slices = tensordict.reshape(-1, self.count)
        last: TensorDictBase = slices[:, -1]
        for source, target in zip(self.in_keys, self.out_keys, strict=True):
            last.set(target, torch.cat(slices[source].unbind(1), self.dim))
        return last

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        holder = self._holder()
        earlier = (holder._before(self) or []) if isinstance(holder, Compose) else []
        remade = {key for each in earlier for key in each.out_keys if key not in each.in_keys}
        for source, target in zip(self.in_keys, self.out_keys, strict=True):
            if target != source or target in remade:
                tensordict.pop(target, None)
            elif self.gets_stacks:
                # The stack has replaced the frames, and is all there is to store.
                stack = tensordict[target]
                width, rest = divmod(stack.size(self.dim), self.count)
                if rest:
                    raise ValueError(
                        f"entry {target!r}, of shape {list(stack.shape)}, is no stack of "
                        f"{self.count} frames along dimension {self.dim}"
                    )
                tensordict.set(target, stack.narrow(self.dim, -width, width))
        return tensordict
