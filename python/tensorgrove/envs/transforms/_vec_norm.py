"""Normalising by running statistics."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDict, TensorDictBase, unravel_key_to_tuple
from tensorgrove._typing import ShapeLike
from tensorgrove.envs.transforms._base import Keys, Transform
from tensorgrove.envs.transforms._compiled import Stateful
from tensorgrove.envs.transforms._compose import Compose
from tensorgrove.envs.transforms._values import ObservationNorm


class RunningNorm(Stateful):
    """What VecNorm and VecNormV2 share."""

    SEP: ClassVar[str]
    """Joins the parts of a nested key in TorchRL's state dicts."""

    _MUTABLE = ("shapes",)
    _RESETS_BY_CALL = True
    standard_normal = True
    frozen = False
    shapes: Sequence[ShapeLike] | None = None
    eps: float
    lock: Any
    # With statistics in shared memory, the lock that processes hold for an update.
    _turn: torch.Tensor | None = None

    def _stages(self) -> list[_C.Stage | Transform]:
        return super()._stages() if self.lock is None else [self]

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        with self.lock or contextlib.nullcontext():
            return super()._step(tensordict, next_tensordict)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        with self.lock or contextlib.nullcontext():
            return super()._reset(tensordict, tensordict_reset)

    def freeze(self) -> Self:
        """Stops the statistics from changing."""
        self.frozen = True
        return self

    def unfreeze(self) -> Self:
        """Lets the statistics change again."""
        self.frozen = False
        return self

    def frozen_copy(self) -> Self:
        """A frozen clone with a copy of the present statistics."""
        self._moments()
        clone = self.clone()
        clone._state, clone._turn = self._stage.as_moments(self._state), None
        return clone.freeze()

    def _moments(self) -> list[tuple[torch.Tensor, torch.Tensor, int]]:
        """For each key, the mean, the deviation, and how many of their dimensions are rows."""
        return [self._stage.moments(key) for key in self.in_keys]

    def _moment(self, which: int) -> TensorDict:
        moments = self._moments()
        rows = next((loc.shape[:rank] for loc, _, rank in moments), ())
        pairs = zip(self.in_keys, moments, strict=True)
        return TensorDict({key: parts[which] for key, parts in pairs}, rows)

    @property
    def loc(self) -> TensorDict:
        """The mean of each entry."""
        return self._moment(0)

    @property
    def scale(self) -> TensorDict:
        """The standard deviation of each entry."""
        return self._moment(1)

    def to_observation_norm(self) -> Transform:
        """An ObservationNorm with the present statistics, or a Compose of one for each key."""
        norms = [
            ObservationNorm(loc, scale, [source], [target], standard_normal=True, eps=self.eps)
            for source, target, (loc, scale, _) in zip(
                self.in_keys, self.out_keys, self._moments(), strict=True
            )
        ]
        return norms[0] if len(norms) == 1 else Compose(*norms)

    def denorm(self, tensordict: TensorDictBase) -> TensorDictBase:
        """A shallow copy with the normalisation undone."""
        return self._stage.denormalise(tensordict.copy())

    def _converted(
        self, leaf: torch.Tensor, fn: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        # A narrower dtype would lose the statistics.
        converted = fn(leaf)
        return converted if converted.dtype == leaf.dtype else leaf.to(converted.device)

    def _share(self) -> tuple[TensorDict, torch.Tensor]:
        """The statistics in shared memory, and their lock, for `_join`."""
        for leaf in self._state.values(True, True):
            leaf.share_memory_()
        return self._state, torch.zeros((), dtype=torch.int32, device="cpu").share_memory_()

    def _join(self, state: TensorDict, turn: torch.Tensor) -> None:
        self._state, self._turn = state.copy(), turn

    def get_extra_state(self) -> Any:
        return self._state.to_dict()

    def _unflattened(self, state: Mapping[str, Any]) -> TensorDict:
        """TorchRL joins keys by `SEP` in its state dicts, and by dots when it sends weights."""
        dotted = {".".join(unravel_key_to_tuple(key)): key for key in self.in_keys}

        def path(name: str) -> Any:
            part, _, rest = name.partition(".")
            return (part, dotted[rest]) if rest in dotted else tuple(name.split(self.SEP))

        return TensorDict({path(name): value for name, value in state.items()})

    def set_extra_state(self, state: Mapping[str, Any] | None) -> None:
        given = self._unflattened(state or {})
        loaded = self._stage.as_moments(given)
        if loaded.is_empty() and not (given.is_empty() and self._state.is_empty()):
            raise KeyError(
                f"the state dict has no statistics of {self.in_keys} for this {type(self).__name__}"
            )
        if self._is_shared():
            self._stage.overwrite(given)
        else:
            self._state = loaded

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Sums and plain averages become moments, unless other processes add to them.
        if not (self._state.is_empty() or "like" in self._state or self._is_shared()):
            self._state = self._stage.as_moments(self._state)


class VecNorm(RunningNorm):
    """Normalises entries by a mean and a variance over all rows, which decay with each step.

    Workers made by one EnvCreator share the statistics.

    Args:
        in_keys: by default "observation" and "reward".
        shared_td: statistics to share, under each key followed by "_sum", "_ssq" and "_count".
            They keep their dtype, so make them float64.
        lock: held during each update.
        eps: the least variance.
        shapes: of each key's statistics. By default, what follows the batch size.
        new_api: make a VecNormV2 instead.
    """

    SEP = "-<.>-"

    def __new__(cls, *args: Any, new_api: bool | None = None, **kwargs: Any) -> Self:
        return VecNormV2(*args, **kwargs) if new_api else super().__new__(cls)  # type: ignore[return-value]

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        shared_td: TensorDictBase | None = None,
        lock: Any = None,
        decay: float = 0.9999,
        eps: float = 1e-4,
        shapes: Sequence[ShapeLike] | None = None,
        new_api: bool | None = None,
    ) -> None:
        state = TensorDict() if shared_td is None else shared_td
        keys = ["observation", "reward"] if in_keys is None else in_keys
        self._configure(
            keys, out_keys, lock=lock, decay=decay, eps=eps, shapes=shapes, _state=state
        )
        if shared_td is not None:
            if not self._is_shared():
                raise RuntimeError("VecNorm: shared_td must be in shared memory")
            try:
                self._moments()
            except RuntimeError as error:
                raise KeyError(f"shared_td is incomplete: {error}") from None


class VecNormV2(RunningNorm):
    """Normalises entries by moving averages, which each row of a batch has for itself.

    Args:
        lock: held during each update.
        stateful: keep the statistics here. If not they travel in the data, episode by episode.
        eps: the least standard deviation.
        shared_data: statistics to share, under "loc", "var" and "count". They keep their dtype.
        reduce_batch_dims: pool the rows of a batch.
    """

    SEP = ".-|-."
    prefix = "_vecnorm"
    """Starts the keys of the statistics that travel in the data."""
    stateful: bool
    reduce_batch_dims: bool

    def __init__(
        self,
        in_keys: Keys,
        out_keys: Keys = None,
        *,
        lock: Any = None,
        stateful: bool = True,
        decay: float = 0.9999,
        eps: float = 1e-4,
        shared_data: TensorDictBase | None = None,
        reduce_batch_dims: bool = False,
    ) -> None:
        if not stateful and (reduce_batch_dims or shared_data is not None):
            raise RuntimeError("VecNormV2: reduce_batch_dims and shared_data need stateful=True")
        state = TensorDict() if shared_data is None else shared_data
        self._configure(
            in_keys,
            out_keys,
            lock=lock,
            stateful=stateful,
            decay=decay,
            eps=eps,
            reduce_batch_dims=reduce_batch_dims,
            _state=state,
        )

    @property
    def initialized(self) -> bool:
        """Whether it holds statistics."""
        return not self._state.is_empty()

    def denorm(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not self.stateful:
            raise NotImplementedError("VecNormV2: denorm needs stateful=True")
        return super().denorm(tensordict)

    def _unflattened(self, state: Mapping[str, Any]) -> TensorDict:
        given = super()._unflattened(state)
        # TorchRL has one count for all rows. Here its shape tells which dimensions are rows.
        if "count" in given and not self.reduce_batch_dims and self.parent is not None:
            rows = self.parent.batch_size
            for key, count in given["count"].items(True, True):
                if count.ndim == 0 and given["loc", key].shape[: len(rows)] == rows:
                    given["count", key] = count.expand(rows)
        return given

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # TorchRL saves this flag, which the statistics imply.
        state_dict.pop(f"{prefix}initialized", None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
