"""A function of tensors as a function of a tensordict."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorgrove import NestedKey, TensorDictBase, unravel_key_list


class TensorDictModuleBase(torch.nn.Module):
    """A module whose `forward` reads the `in_keys` of a tensordict and writes its `out_keys`."""

    __module__ = "tensorgrove.nn"

    in_keys: list[NestedKey]
    out_keys: list[NestedKey]


def _as_keys(name: str, keys: NestedKey | Sequence[NestedKey]) -> list[NestedKey]:
    if isinstance(keys, (str, tuple)):
        keys = [keys] if keys else []
    if not isinstance(keys, list):
        raise ValueError(f"{name} must be a key or a list of keys, got {type(keys).__name__}")
    return unravel_key_list(keys)


class TensorDictModule(TensorDictModuleBase):
    """Calls `module` on the entries at `in_keys`, and stores its results at `out_keys`.

    Args:
        module: any callable. It returns one value, a tuple, or a mapping with the `out_keys`.
        in_keys: a missing entry is passed as None, unless `strict` is set.
        out_keys: the key "_" discards its result.
        inplace: whether results go into the input, or into a new tensordict.
    """

    __module__ = "tensorgrove.nn"

    def __init__(
        self,
        module: Callable[..., Any],
        in_keys: NestedKey | Sequence[NestedKey],
        out_keys: NestedKey | Sequence[NestedKey],
        *,
        inplace: bool = True,
        strict: bool = False,
    ) -> None:
        super().__init__()
        if not callable(module):
            raise ValueError(f"the module must be callable, got {type(module).__name__}")
        self.module = module
        self.in_keys = _as_keys("in_keys", in_keys)
        self.out_keys = _as_keys("out_keys", out_keys)
        self.inplace = inplace
        self.strict = strict

    def forward(
        self, tensordict: TensorDictBase, tensordict_out: TensorDictBase | None = None
    ) -> TensorDictBase:
        if not isinstance(tensordict, TensorDictBase):
            raise TypeError(f"expected a tensordict, got {type(tensordict).__name__}")
        inputs = tensordict._read_inputs(self.in_keys)
        if self.strict:
            self._require_inputs(tensordict)
        try:
            result = self.module(*inputs)
        except (TypeError, AttributeError):
            # The likely cause is a None that stood in for a missing entry.
            self._require_inputs(tensordict)
            raise
        if tensordict_out is None:
            tensordict_out = tensordict if self.inplace is True else tensordict.empty()
        tensordict_out._write_outputs(self.out_keys, result)
        return tensordict_out

    def _require_inputs(self, tensordict: TensorDictBase) -> None:
        for key in self.in_keys:
            tensordict[key]

    def extra_repr(self) -> str:
        return f"in_keys={self.in_keys}, out_keys={self.out_keys}"
