"""Transforms of shapes and images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensorgrove.envs.transforms._base import Keys, ObservationTransform
from tensorgrove.envs.transforms._compiled import Mapped

_ADVICE = (
    "to suit any batch size. With allow_positive_dim=True it counts from the end of the batch."
)


def pixels_or(keys: Keys) -> Keys:
    return ["pixels"] if keys is None else keys


class FlattenObservation(Mapped, ObservationTransform):
    """Joins the dimensions from `first_dim` to `last_dim` into one."""

    def __init__(
        self,
        first_dim: int,
        last_dim: int,
        in_keys: Keys = None,
        out_keys: Keys = None,
        allow_positive_dim: bool = False,
    ) -> None:
        if max(first_dim, last_dim) >= 0 and not allow_positive_dim:
            raise ValueError(f"FlattenObservation: each dimension must be negative, {_ADVICE}")
        self._configure(pixels_or(in_keys), out_keys, first_dim=first_dim, last_dim=last_dim)


class UnsqueezeTransform(Mapped):
    """Adds a dimension of size one to outputs, and takes it off inputs."""

    invertible = True
    unsqueeze_dim = property(lambda self: self.dim, doc="Another name for `dim`.")

    def __init__(
        self,
        dim: int | None = None,
        *,
        allow_positive_dim: bool = False,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        if dim is None:
            raise TypeError(f"{type(self).__name__} needs a dim")
        if dim >= 0 and not allow_positive_dim:
            raise RuntimeError(f"{type(self).__name__}: dim must be negative, {_ADVICE}")
        keys = in_keys, out_keys, in_keys_inv, out_keys_inv
        self._configure(*keys, dim=dim, allow_positive_dim=allow_positive_dim)


class SqueezeTransform(UnsqueezeTransform):
    """Takes a dimension of size one off outputs, and adds it to inputs."""

    squeeze_dim = UnsqueezeTransform.unsqueeze_dim


class PermuteTransform(Mapped):
    """Reorders the last dimensions. `dims` counts from the end."""

    _MUTABLE = ("dims",)

    def __init__(
        self,
        dims: Sequence[int],
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        self._configure(in_keys, out_keys, in_keys_inv, out_keys_inv, dims=dims)


class ToTensorImage(Mapped, ObservationTransform):
    """Puts an image's channels first, and its values between 0 and 1.

    Args:
        from_int: divide by 255. By default, if the image holds integers.
        unsqueeze: give a single image a leading dimension.
        shape_tolerant: move the channels only if the last dimension has size 3.
    """

    def __init__(
        self,
        from_int: bool | None = None,
        unsqueeze: bool = False,
        dtype: torch.dtype | None = None,
        *,
        in_keys: Keys = None,
        out_keys: Keys = None,
        shape_tolerant: bool = False,
    ) -> None:
        self._configure(
            pixels_or(in_keys),
            out_keys,
            from_int=from_int,
            unsqueeze=unsqueeze,
            dtype=dtype or torch.get_default_dtype(),
            shape_tolerant=shape_tolerant,
        )


class GrayScale(Mapped, ObservationTransform):
    """Turns three colour channels, which come first, into one."""

    def __init__(self, in_keys: Keys = None, out_keys: Keys = None) -> None:
        self._configure(pixels_or(in_keys), out_keys)


class Resize(Mapped, ObservationTransform):
    """Scales the last two dimensions to `w` and `h`, in that order.

    `interpolation` is "bilinear" or "bicubic", which are antialiased, "nearest" or "nearest-exact".
    """

    def __init__(
        self,
        w: int | Sequence[int],
        h: int | None = None,
        interpolation: Any = "bilinear",
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        w, h = w if isinstance(w, Sequence) else (w, w if h is None else h)
        mode = getattr(interpolation, "value", interpolation)
        self._configure(pixels_or(in_keys), out_keys, w=w, h=h, interpolation=mode)


class CenterCrop(Mapped, ObservationTransform):
    """Cuts the last two dimensions to `w` and `h` around their middle, or pads them with zeros."""

    def __init__(
        self, w: int, h: int | None = None, in_keys: Keys = None, out_keys: Keys = None
    ) -> None:
        self._configure(pixels_or(in_keys), out_keys, w=w, h=h or w)
