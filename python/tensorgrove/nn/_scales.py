"""From a network's raw outputs to the location and positive scale of a distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Mapping = Callable[[Tensor], Tensor]


def inv_softplus(bias: float | Tensor) -> Any:
    """The inverse of softplus, of a number or a tensor."""
    if not isinstance(bias, Tensor):
        return inv_softplus(torch.tensor(bias)).item()
    # Unlike log(expm1(x)), this does not overflow.
    positive = bias.clamp_min(1e-6)
    return positive + (-(-positive).expm1()).log()


class biased_softplus(torch.nn.Module):
    """A softplus that is moved to give `bias` at zero, and never less than `min_val`."""

    def __init__(self, bias: float, min_val: float = 0.01) -> None:
        super().__init__()
        self.bias = inv_softplus(bias - min_val)
        self.min_val = min_val

    def forward(self, x: Tensor) -> Tensor:
        return torch.nn.functional.softplus(x + self.bias) + self.min_val


def expln(x: Tensor) -> Tensor:
    """`exp(x)` up to zero, and `1 + log(1 + x)` above."""
    # Each side gets only its own inputs, so that the other's cannot spoil the gradient.
    is_low = x <= 0
    return x.where(is_low, 0).exp() + x.where(~is_low, 0).log1p()


def _unchanged(x: Tensor) -> Tensor:
    return x


_MAPPINGS: dict[str, Mapping] = {
    "biased_softplus": biased_softplus(1.0),
    "exp": torch.exp,
    "expln": expln,
    "none": _unchanged,
    "relu": torch.relu,
    "softplus": torch.nn.functional.softplus,
}


def mappings(key: str) -> Mapping:
    """A function that makes scales positive, by name.

    The names are "softplus", "exp", "expln", "relu", "none", those of `add_custom_mapping`, and
    "biased_softplus", which may be followed by `_{bias}` or `_{bias}_{min_val}`.
    """
    if key in _MAPPINGS:
        return _MAPPINGS[key]
    if not key.startswith("biased_softplus_"):
        raise NotImplementedError(f"there is no mapping {key!r}, only {sorted(_MAPPINGS)}")
    numbers = [float(text) for text in key.split("_")[2:]]
    if len(numbers) > 2:
        raise ValueError(f"biased_softplus takes a bias and a least value, got {key!r}")
    return biased_softplus(*numbers)


def add_custom_mapping(name: str, mapping: Mapping) -> None:
    """Makes `mappings(name)` give `mapping`."""
    _MAPPINGS[name] = mapping


class NormalParamExtractor(torch.nn.Module):
    """Splits the last dimension into a location and a scale. Further inputs are passed on.

    The scale goes through `mappings(scale_mapping)`, and is at least `scale_lb`.
    """

    def __init__(self, scale_mapping: str = "biased_softplus_1.0", scale_lb: float = 1e-4) -> None:
        super().__init__()
        self.scale_mapping = mappings(scale_mapping)
        self.scale_lb = scale_lb

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if tensors[0].shape[-1] % 2:
            raise ValueError(
                "NormalParamExtractor: the last dimension must have an even size, "
                f"got the shape {list(tensors[0].shape)}"
            )
        loc, raw = tensors[0].chunk(2, -1)
        return loc, self.scale_mapping(raw).clamp_min(self.scale_lb), *tensors[1:]


class AddStateIndependentNormalScale(torch.nn.Module):
    """Returns a location with a scale that does not depend on it. Further inputs are passed on.

    Args:
        scale_shape: the last dimensions of the location, over which the scale differs.
        scale_mapping, scale_lb: as for `NormalParamExtractor`.
        make_param: whether the scale is a parameter, and not a buffer.
        init_value: its first value, before the mapping.
    """

    def __init__(
        self,
        scale_shape: int | Sequence[int] | None = None,
        *,
        scale_mapping: str = "exp",
        scale_lb: float = 1e-4,
        device: torch.device | None = None,
        make_param: bool = True,
        init_value: float = 0.0,
    ) -> None:
        super().__init__()
        sizes = [scale_shape] if isinstance(scale_shape, int) else scale_shape or ()
        self.scale_shape = torch.Size(sizes)
        self.scale_mapping = scale_mapping
        self.scale_lb = scale_lb
        raw = torch.full(self.scale_shape, float(init_value), device=device)
        kind: Any = torch.nn.Parameter if make_param else torch.nn.Buffer
        self.state_independent_scale = kind(raw)

    def forward(self, loc: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        if self.scale_shape and loc.shape[-len(self.scale_shape) :] != self.scale_shape:
            raise RuntimeError(
                f"the location has shape {list(loc.shape)}, which does not end with the "
                f"scale_shape {list(self.scale_shape)}"
            )
        scale = mappings(self.scale_mapping)(self.state_independent_scale.expand_as(loc))
        return loc, scale.clamp_min(self.scale_lb), *others
