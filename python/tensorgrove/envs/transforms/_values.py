"""Transforms of the values of entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensorgrove import _C, NestedKey, TensorDictBase
from tensorgrove._typing import DeviceLike
from tensorgrove.envs.transforms._base import (
    Keys,
    ObservationTransform,
    Transform,
    as_keys,
    inferred,
    taking_tensors,
)
from tensorgrove.envs.transforms._compiled import Compiled, Mapped, as_constant
from tensorgrove.envs.transforms._hooks import overrides
from tensorgrove.specs import Composite

Number = float | torch.Tensor


_AFFINE = ("loc", "scale", "standard_normal")


def _divisor(scale: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.where(scale == 0, eps, scale)


def _or(keys: Keys, default: str) -> Keys:
    return [default] if keys is None else keys


class ObservationNorm(Mapped, ObservationTransform):
    """`x * scale + loc`, or with `standard_normal`, `(x - loc) / scale`.

    Without `loc` and `scale`, call `init_stats` or load a state dict before the first reset.
    `eps` is the least deviation that `init_stats` takes, and stands for a divisor of zero.
    """

    _MUTABLE = _AFFINE
    loc: torch.Tensor
    scale: torch.Tensor
    eps: float

    def __init__(
        self,
        loc: Number | None = None,
        scale: Number | None = None,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
        standard_normal: bool = False,
        eps: float | None = None,
    ) -> None:
        if in_keys is None:
            raise RuntimeError("ObservationNorm needs in_keys")
        if (loc is None) != (scale is None):
            raise ValueError("ObservationNorm needs both loc and scale, or neither")
        if eps is None:
            is_real = isinstance(scale, torch.Tensor) and scale.is_floating_point()
            eps = torch.finfo(as_constant(scale).dtype).eps if is_real else 1e-6
        if (standard_normal or in_keys_inv) and not isinstance(scale, (torch.Tensor, type(None))):
            scale = _divisor(as_constant(scale), eps)
        buffers = {
            "standard_normal": torch.as_tensor(standard_normal),
            "loc": as_constant(loc),
            "scale": as_constant(scale),
        }
        self._configure(in_keys, out_keys, in_keys_inv, out_keys_inv, buffers=buffers, eps=eps)

    @property
    def initialized(self) -> bool:
        """Whether `loc` and `scale` have been given or measured."""
        return self.loc is not None

    def init_stats(
        self,
        num_iter: int,
        reduce_dim: int | Sequence[int] = 0,
        cat_dim: int | None = None,
        key: NestedKey | None = None,
        keep_dims: Sequence[int] | None = None,
    ) -> None:
        """Sets `loc` and `scale` so that `num_iter` random steps have mean 0 and deviation 1.

        Args:
            reduce_dim: the dimensions of a rollout's entry to take the statistics over.
            cat_dim: the one of them along which rollouts are joined.
            key: the entry to look at, if there are several `in_keys`.
            keep_dims: the reduced dimensions that stay, with size one.
        """
        dims = [reduce_dim] if isinstance(reduce_dim, int) else list(reduce_dim)
        along = reduce_dim if cat_dim is None else cat_dim
        misfit = f"init_stats: cat_dim must be one of the reduced dimensions, {dims}"
        # Only the data can tell whether dimensions that count from either end are the same.
        if not isinstance(along, int) or all(d != along and (d < 0) == (along < 0) for d in dims):
            raise ValueError(misfit)
        if self.initialized:
            raise RuntimeError("init_stats: loc and scale are already set")
        if key is None and len(self.in_keys) != 1:
            raise RuntimeError(f"init_stats: say which key to look at, of {self.in_keys}")
        if (parent := self.parent) is None:
            raise RuntimeError("init_stats: the transform belongs to no environment")
        if any(isinstance(it, ObservationNorm) and not it.initialized for it in parent.modules()):
            raise RuntimeError("init_stats: an earlier ObservationNorm has no statistics yet")
        key = key or self.in_keys[0]
        rollouts = [parent.rollout(num_iter)]
        positions = range(rollouts[0][key].ndim)
        reduced, kept = ({positions[dim] for dim in given} for given in (dims, keep_dims or ()))
        if positions[along] not in reduced:
            raise ValueError(misfit)
        if not kept <= reduced:
            raise ValueError(f"init_stats: keep_dims must be among the reduced dimensions, {dims}")
        while sum(rollout.numel() for rollout in rollouts) < num_iter:
            rollouts.append(parent.rollout(num_iter))
        data = torch.cat([rollout[key] for rollout in rollouts], along)
        moments = torch.std_mean(data.detach().double(), dims, keepdim=True)
        scale, loc = (moment.squeeze(sorted(reduced - kept)) for moment in moments)
        scale = scale.clamp_min(self.eps)
        if not self.standard_normal:
            scale = 1 / scale
            loc = -loc * scale
        dtype = data.dtype if data.is_floating_point() else torch.get_default_dtype()
        # Buffers outlive any inference mode that they are made in.
        with torch.inference_mode(False):
            loc, scale = loc.to(dtype, copy=True), scale.to(dtype, copy=True)
        if not (loc.isfinite().all() and scale.isfinite().all()):
            raise RuntimeError(f"init_stats: the statistics are not finite in {dtype}")
        self.loc, self.scale = loc, scale
        self._changed()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name in ("loc", "scale"):
            if getattr(self, name) is None and prefix + name in state_dict:
                with torch.inference_mode(False):
                    self._buffers[name] = state_dict[prefix + name].detach().clone()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class RewardScaling(Mapped):
    """`reward * scale + loc`, or with `standard_normal`, `(reward - loc) / scale`."""

    _MUTABLE = _AFFINE

    def __init__(
        self,
        loc: Number,
        scale: Number,
        in_keys: Keys = None,
        out_keys: Keys = None,
        standard_normal: bool = False,
    ) -> None:
        buffers = {
            "standard_normal": torch.as_tensor(standard_normal),
            "loc": as_constant(loc),
            "scale": _divisor(as_constant(scale), 1e-6) if standard_normal else as_constant(scale),
        }
        self._configure(_or(in_keys, "reward"), out_keys, buffers=buffers)


class RewardClipping(Mapped):
    """Keeps rewards between two bounds, of which one may be None."""

    _MUTABLE = ("clamp_min", "clamp_max")

    def __init__(
        self,
        clamp_min: Number | None = None,
        clamp_max: Number | None = None,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        buffers = {"clamp_min": as_constant(clamp_min), "clamp_max": as_constant(clamp_max)}
        self._configure(_or(in_keys, "reward"), out_keys, buffers=buffers)


class ClipTransform(Mapped):
    """Keeps outputs or inputs between two numbers, of which one may be None."""

    _MUTABLE = ("low", "high")

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
        *,
        low: Number | None = None,
        high: Number | None = None,
    ) -> None:
        bounds = {"low": as_constant(low), "high": as_constant(high)}
        for name, bound in bounds.items():
            if bound is not None and bound.numel() != 1:
                raise TypeError(
                    f"ClipTransform: {name} must be one number, got shape {list(bound.shape)}"
                )
        if low is not None and high is not None and not low < high:
            raise ValueError(f"ClipTransform: low must be below high, got {low} and {high}")
        self._configure(in_keys, out_keys, in_keys_inv, out_keys_inv, buffers=bounds)


class SignTransform(Mapped):
    """Replaces values by -1, 0 or 1."""

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        self._configure(in_keys, out_keys, in_keys_inv, out_keys_inv)


class LineariseRewards(Mapped):
    """Turns a vector of rewards into their sum, weighted if `weights` are given."""

    _MUTABLE = ("weights",)

    def __init__(
        self,
        in_keys: Keys,
        out_keys: Keys = None,
        *,
        weights: Sequence[float] | torch.Tensor | None = None,
    ) -> None:
        if weights is not None and not isinstance(weights, torch.Tensor):
            weights = torch.as_tensor(weights, dtype=torch.float64)
        self._configure(in_keys, out_keys, buffers={"weights": weights})


def _found_keys(name: str, side: int) -> Any:
    def get(self: DTypeCastTransform) -> list[NestedKey] | None:
        if not self._finds_keys:
            return getattr(Transform, name).__get__(self)  # type: ignore[no-any-return]
        return None if self.parent is None else _C.keys_of_dtype(self.parent, self.dtype_in)[side]

    def set(self: DTypeCastTransform, keys: Keys) -> None:
        vars(self).update({"_finds_keys": False, f"_{name}": as_keys(keys)})

    return property(get, set)


class DTypeCastTransform(Mapped):
    """Casts outputs from `dtype_in` to `dtype_out`, and inputs back. By default, all of them."""

    invertible = True
    dtype_in: torch.dtype
    dtype_out: torch.dtype
    _finds_keys: bool

    in_keys, out_keys = _found_keys("in_keys", 0), _found_keys("out_keys", 0)
    in_keys_inv, out_keys_inv = _found_keys("in_keys_inv", 1), _found_keys("out_keys_inv", 1)

    def __init__(
        self,
        dtype_in: torch.dtype,
        dtype_out: torch.dtype,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        finds_keys = in_keys is None and in_keys_inv is None
        if finds_keys and (out_keys or out_keys_inv):
            raise ValueError(f"{type(self).__name__}: out keys need in keys")
        keys = in_keys, out_keys, in_keys_inv, out_keys_inv
        self._configure(*keys, dtype_in=dtype_in, dtype_out=dtype_out, _finds_keys=finds_keys)

    def _cast_found(self, data: TensorDictBase, hook: str, dtype: torch.dtype) -> TensorDictBase:
        """Passes all entries of that dtype through an overridden hook."""
        items = data.items(True, True)
        keys = [key for key, value in items if getattr(value, "dtype", None) == dtype]
        return self._map(data, getattr(self, hook), keys, keys)

    @taking_tensors()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not self._finds_keys:
            return super().forward(tensordict)
        if overrides(self, "_apply_transform"):
            return self._cast_found(tensordict, "_apply_transform", self.dtype_in)
        return Compiled.forward(self, tensordict)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        if self.in_keys is None:
            return DTypeCastTransform.forward(self, next_tensordict)
        return super()._call(next_tensordict)

    def _apply_transform(self, obs: torch.Tensor) -> torch.Tensor:
        return _C.checked_cast(type(self).__name__, obs, self.dtype_out)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.in_keys is not None:
            return super()._inv_call(tensordict)
        if overrides(self, "_inv_apply_transform"):
            return self._cast_found(tensordict, "_inv_apply_transform", self.dtype_out)
        return Compiled._inv_call(self, tensordict)

    def _inv_apply_transform(self, state: torch.Tensor) -> torch.Tensor:
        return _C.checked_cast(type(self).__name__, state, self.dtype_in)


class DoubleToFloat(DTypeCastTransform):
    """Casts float64 outputs to float32, and inputs back."""

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        super().__init__(torch.float64, torch.float32, in_keys, out_keys, in_keys_inv, out_keys_inv)


class DeviceCastTransform(Compiled):
    """Moves outputs to `device`, and inputs back. With no keys, it moves the whole environment."""

    invertible = True
    device: torch.device

    def __init__(
        self,
        device: DeviceLike,
        orig_device: DeviceLike | None = None,
        *,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        origin = None if orig_device is None else torch.device(orig_device)
        keys = in_keys, out_keys, in_keys_inv, out_keys_inv
        self._configure(*keys, device=torch.device(device), orig_device=origin)

    @inferred
    def orig_device(self) -> torch.device | None:
        """Where inputs are moved to: by default, the device of its parent."""
        return None if self.parent is None else self.parent.device

    def transform_env_device(self, device: torch.device | None) -> torch.device | None:
        return None if self.in_keys or self.in_keys_inv else self.device

    def _transform_roles(self, specs: Composite, *roles: str) -> Composite:
        return super()._transform_roles(
            Composite(specs, shape=specs.shape, device=self.transform_env_device(None)), *roles
        )
