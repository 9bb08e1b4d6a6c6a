"""Policies over action values: the greedy choice, and epsilon-greedy exploration."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensorgrove import NestedKey, TensorDictBase, specs
from tensorgrove._typing import DeviceLike
from tensorgrove.nn._base import TensorDictModuleBase
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._interaction import InteractionType, interaction_type
from tensorgrove.nn._keys import as_keys, plain_key
from tensorgrove.nn._skipping import can_skip, skip_existing


def _action_spec(
    owner: str, spec: Any, key: NestedKey, mask_key: NestedKey | None
) -> specs.OneHot | specs.Categorical:
    """`spec`, or its entry at `key`, which must describe choices among `n` options."""
    if isinstance(spec, specs.Composite):
        spec = spec[key]
    is_multi = isinstance(spec, (specs.MultiOneHot, specs.MultiCategorical))
    if is_multi or not isinstance(spec, (specs.OneHot, specs.Categorical)):
        raise TypeError(
            f"{owner}: the spec of {key!r} must be a OneHot or a Categorical, "
            f"got {type(spec).__name__}"
        )
    if mask_key is None and spec.mask is not None:
        raise ValueError(f"{owner}: the spec of {key!r} has a mask, so give an action_mask_key")
    return spec


def _read(module: Any, td: TensorDictBase) -> list[Tensor]:
    """The tensors at the module's in_keys."""
    inputs: list[Any] = td._read_inputs(module._in_keys)
    for key, value in zip(module._in_keys, inputs, strict=True):
        if value is None:
            raise KeyError(f"{type(module).__name__} lacks the input {key!r}")
        if not isinstance(value, Tensor):
            raise TypeError(
                f"{type(module).__name__}: entry {key!r} must be a tensor, "
                f"got {type(value).__name__}"
            )
    return inputs


def _checked_mask(module: Any, mask: Tensor, shape: Sequence[int]) -> Tensor:
    """`mask`, if it has a flag for each option and broadcasts to `shape`."""
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    fits = 0 < mask.ndim <= len(shape) and all(own in (1, size) for own, size in pairs)
    if mask.dtype != torch.bool or not fits or mask.shape[-1] != shape[-1]:
        raise ValueError(
            f"{type(module).__name__}: the mask {module.in_keys[1]!r} must be boolean and have the "
            f"shape {list(shape)}, got {mask.dtype} and {list(mask.shape)}"
        )
    return mask


class QValueModule(TensorDictModuleBase):
    """Chooses the action with the highest value, which is the first if several are equal.

    Args:
        action_space: "one_hot" or "categorical", for int64 actions. Or else give `spec`.
        action_value_key: the values, one for each option in the last dimension.
        action_mask_key: flags for the allowed options. The others get the dtype's lowest value.
        out_keys: for the action, the values after masking, and the chosen value. By default
            "action", `action_value_key` and "chosen_action_value".
        spec: a `OneHot` or `Categorical`, or a `Composite` with one. It gives the dtype too.
    """

    def __init__(
        self,
        action_space: str | None = None,
        action_value_key: NestedKey = "action_value",
        action_mask_key: NestedKey | None = None,
        out_keys: Sequence[NestedKey] | None = None,
        *,
        spec: specs.TensorSpec | None = None,
    ) -> None:
        super().__init__()
        masks = [] if action_mask_key is None else [action_mask_key]
        self.in_keys = as_keys("in_keys", [action_value_key, *masks])
        usual = ["action", action_value_key, "chosen_action_value"]
        self.out_keys = as_keys("out_keys", usual if out_keys is None else out_keys)
        if len(self.out_keys) != len(usual):
            raise ValueError(f"QValueModule: expected three out_keys like {usual}, got {out_keys}")
        self._n: int | None = None
        self._dtype = torch.int64
        space = action_space.replace("-", "_") if isinstance(action_space, str) else action_space
        if spec is not None:
            leaf = _action_spec("QValueModule", spec, self.out_keys[0], action_mask_key)
            self._n, self._dtype = leaf.n, leaf.dtype or torch.int64
            of_spec = "one_hot" if isinstance(leaf, specs.OneHot) else "categorical"
            if space not in (None, of_spec):
                raise ValueError(f"QValueModule: the spec is {of_spec}, and not {action_space!r}")
            space = of_spec
        if not isinstance(space, str) or space not in ("one_hot", "categorical"):
            raise ValueError(
                'QValueModule: give spec=, or the action_space "one_hot" or "categorical". '
                f"Got {action_space!r}"
            )
        self.action_space = space

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Returns `tensordict`, with the results."""
        if skip_existing() and can_skip(tensordict, self.in_keys, self.out_keys):
            return tensordict
        values, *masks = _read(self, tensordict)
        if not (values.is_floating_point() and values.ndim and self._n in (None, values.shape[-1])):
            raise ValueError(
                f"QValueModule: entry {self.in_keys[0]!r} must have a float for each of "
                f"{self._n or 'the'} options in its last dimension, got {values.dtype} and the "
                f"shape {list(values.shape)}"
            )
        if masks:
            # Not -inf, which a loss would turn into NaN by multiplying with zero.
            allowed = _checked_mask(self, masks[0], values.shape)
            values = values.where(allowed, torch.finfo(values.dtype).min)
        chosen, index = values.max(-1, keepdim=True)
        if self.action_space == "one_hot":
            action = torch.zeros_like(values, dtype=self._dtype).scatter(-1, index, 1)
        else:
            action = index.squeeze(-1).to(self._dtype)
        tensordict._write_outputs(self._out_keys, (action, values, chosen))
        return tensordict


class EGreedyModule(TensorDictModuleBase):
    """Replaces each action by a uniformly random one, with the probability `eps`.

    It does so only if the interaction type is "random" or not set. Call `step` to lower `eps`.

    Args:
        spec: a `OneHot` or `Categorical`, or a `Composite` with one. Any batch size will do.
        eps_init, eps_end, annealing_num_steps: `eps` falls linearly over that many steps.
        action_mask_key: flags for the options that may be drawn. If none may, the action stays.
        device: that of the buffers `eps` and `annealed_steps`.
    """

    eps: Tensor
    annealed_steps: Tensor

    def __init__(
        self,
        spec: specs.TensorSpec,
        eps_init: float = 1.0,
        eps_end: float = 0.1,
        annealing_num_steps: int = 1000,
        *,
        action_key: NestedKey = "action",
        action_mask_key: NestedKey | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__()
        if not 0 <= eps_end <= eps_init <= 1:
            raise RuntimeError(
                "EGreedyModule: expected 0 <= eps_end <= eps_init <= 1, "
                f"got eps_end={eps_end} and eps_init={eps_init}"
            )
        if not annealing_num_steps > 0:
            raise ValueError(
                f"EGreedyModule: annealing_num_steps must be positive, got {annealing_num_steps}"
            )
        self.out_keys = [plain_key(action_key)]
        masks = [] if action_mask_key is None else [plain_key(action_mask_key)]
        self.in_keys = [*self.out_keys, *masks]
        leaf = _action_spec("EGreedyModule", spec, self.out_keys[0], action_mask_key)
        self._n, self._is_one_hot = leaf.n, isinstance(leaf, specs.OneHot)
        self.eps_init, self.eps_end = float(eps_init), float(eps_end)
        self.annealing_num_steps = annealing_num_steps
        self.register_buffer("eps", torch.tensor(self.eps_init, device=device))
        # The steps are counted, since a small decrement of `eps` would be lost to rounding.
        self.register_buffer("annealed_steps", torch.tensor(0, device=device))

    def step(self, frames: int = 1) -> None:
        """Moves `eps` along its schedule by `frames` steps, in place."""
        if operator.index(frames) < 0:
            raise ValueError(f"EGreedyModule.step: frames cannot be negative, got {frames}")
        steps = int(self.annealed_steps.add_(operator.index(frames)))
        left = max(1 - steps / self.annealing_num_steps, 0)
        self.eps.fill_(self.eps_end + (self.eps_init - self.eps_end) * left)

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Returns `tensordict`, with a new tensor for the action if it explores."""
        if interaction_type() not in (None, InteractionType.RANDOM):
            return tensordict
        action, *masks = _read(self, tensordict)
        n, device = self._n, action.device
        if self._is_one_hot and action.shape[-1:] != (n,):
            raise ValueError(
                f"EGreedyModule: entry {self.in_keys[0]!r} must be one-hot over {n} options, "
                f"got the shape {list(action.shape)}"
            )
        rows = action.shape[:-1] if self._is_one_hot else action.shape
        mask = _checked_mask(self, masks[0], (*rows, n)) if masks else None
        explores = torch.rand(rows, dtype=torch.float32, device=device) < self.eps
        if mask is None:
            index = torch.randint(n, rows, device=device)
        else:
            # Only allowed options score 1 or more.
            index = (torch.rand((*rows, n), dtype=torch.float32, device=device) + mask).argmax(-1)
            explores = explores & mask.any(-1)
        if self._is_one_hot:
            random = torch.zeros_like(action).scatter(-1, index.unsqueeze(-1), 1)
            explores = explores.unsqueeze(-1)
        else:
            random = index.to(action.dtype)
        tensordict._write_outputs(self._out_keys, (random.where(explores, action),))
        return tensordict
