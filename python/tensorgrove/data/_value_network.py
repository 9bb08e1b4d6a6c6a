"""Gets the values before and after each step from a network."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import torch
from torch import Tensor

from tensorgrove import NestedKey, TensorDict, TensorDictBase, is_leaf_nontensor
from tensorgrove.nn import skip_existing


def _spread(index: Tensor, like: Tensor) -> Tensor:
    """An index of the batch dimensions, for all that follows them in `like`."""
    features = like.shape[index.ndim :]
    return index.view(*index.shape, *[1] * len(features)).expand(*index.shape, *features)


def _breaks(before: TensorDictBase, after: TensorDictBase) -> Tensor:
    """The steps whose outcome is not the input of the next. Time is the last batch dimension."""
    found = torch.zeros(before.batch_size, dtype=torch.bool)
    found[..., -1] = True
    inputs, outcomes = before[..., 1:], after[..., :-1]
    for key, value in inputs.items(True, True, is_leaf=is_leaf_nontensor):
        if not isinstance(value, Tensor):
            return found.fill_(True)
        differs = (value != outcomes.get(key)).unsqueeze(-1).flatten(before.ndim).any(-1)
        found = found.to(differs.device)
        found[..., :-1] |= differs
    return found


@dataclasses.dataclass(frozen=True)
class ValueNetwork:
    """A module that writes `key`, and the settings of an estimator for calling it."""

    module: Any
    key: NestedKey
    chunk_size: int | None
    num_chunks: int | None
    chunk_dim: int

    def _inputs(self, data: TensorDictBase) -> TensorDictBase:
        known = [self.key] if skip_existing() else []
        inputs: TensorDictBase = data.select(*self.module.in_keys, *known, strict=False)
        return inputs

    def _call(self, inputs: TensorDictBase, params: TensorDictBase | None) -> Tensor:
        # A target must not train the network that it came from.
        if params is None and torch.is_grad_enabled() and isinstance(self.module, torch.nn.Module):
            params = TensorDict.from_module(self.module)
        chunks: Any = [inputs]
        if self.num_chunks is not None:
            count = max(1, min(self.num_chunks, inputs.size(self.chunk_dim)))
            chunks = inputs.tensor_split(count, self.chunk_dim)
        elif self.chunk_size is not None:
            chunks = inputs.split(self.chunk_size, self.chunk_dim)
        with (
            contextlib.nullcontext()
            if params is None
            else params.detach().to_module(self.module, preserve_module_state=False)
        ):
            values: list[Tensor] = [self.module(chunk)[self.key] for chunk in chunks]
        return values[0] if len(values) == 1 else torch.cat(values, self.chunk_dim % inputs.ndim)

    def before(self, data: TensorDictBase, params: TensorDictBase | None) -> Tensor:
        return self._call(self._inputs(data), params)

    def after(self, data: TensorDictBase, params: TensorDictBase | None) -> Tensor:
        inputs = self._inputs(data["next"])
        if "is_init" in inputs and "is_init" in data:
            # A recurrent network must not carry its state from one episode into the next.
            inputs["is_init"] = inputs["is_init"] | data["is_init"]
        return self._call(inputs, params)

    def both_in_one_call(
        self, data: TensorDictBase, params: TensorDictBase | None, dim: int, least_extra: int
    ) -> tuple[Tensor, Tensor]:
        """Runs on the steps' inputs in order, with each outcome that is none of them put in."""
        before = self._inputs(data)
        after = data["next"].select(*before.keys(True, True, is_leaf=is_leaf_nontensor))
        breaks = _breaks(before.transpose(dim, -1), after.transpose(dim, -1)).long()
        length = breaks.shape[-1]
        steps = torch.arange(length, device=breaks.device).expand_as(breaks)
        places = steps + breaks.cumsum(-1) - breaks
        extra = max(least_extra, int(breaks.sum(-1).max()))
        sources = breaks.new_zeros((*breaks.shape[:-1], length + extra))
        sources.scatter_(-1, places + 1, steps + length).scatter_(-1, places, steps)
        inputs = TensorDict.cat([before, after], dim).gather(dim, sources.transpose(dim, -1))
        values = self._call(inputs, params)
        index = _spread(places.transpose(dim, -1).to(values.device), values)
        return values.gather(dim, index), values.gather(dim, index + 1)
