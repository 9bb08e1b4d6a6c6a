"""The ways to draw rows from a replay buffer."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Literal

import torch

from tensorgrove import _C, NestedKey

_Span = bool | int | tuple[bool | int, bool | int]


class _Settings:
    """Keeps a sampler's arguments, from which a copy is made. Its state goes with its buffer's."""

    _arguments: dict[str, Any]
    _has_state = False

    def __init_subclass__(cls) -> None:
        if "sample" in vars(cls):
            raise TypeError(
                f"{cls.__name__}.sample would never run, since samplers are compiled. Index the "
                "buffer with the rows that you choose."
            )

    def _start(self) -> None:
        """Makes the compiled sampler from the arguments."""
        raise NotImplementedError

    def _restart(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._start()

    def _settings(self) -> tuple[Any, ...]:
        return ({**vars(self), "_arguments": dict(self._arguments), "_has_state": False},)

    def __getstate__(self) -> tuple[Any, ...]:
        if self._has_state:
            raise TypeError(f"a {type(self).__name__} in use is pickled only with its buffer")
        return self._settings()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._restart(*state)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_arguments", ()):
            return self._arguments[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_arguments", ()) and name not in ("alpha", "beta"):
            raise AttributeError(f"a sampler's {name} is fixed. Make another sampler.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = (f"{name}={getattr(self, name)!r}" for name in self._arguments)
        return f"{type(self).__name__}({', '.join(given)})"


class _Prioritized(_Settings):
    _alpha: float
    _beta: float
    _default_priority: float

    def _priority_options(self) -> _C.PriorityOptions:
        names = ("alpha", "beta", "eps", "dtype", "reduction", "max_priority_within_buffer")
        return _C.PriorityOptions(*(self._arguments[name] for name in names))

    def _settings(self) -> tuple[Any, ...]:
        self._arguments.update(alpha=self.alpha, beta=self.beta)
        return super()._settings()

    @property
    def alpha(self) -> float:
        """The exponent of the priorities. Setting it takes a pass over all rows."""
        return self._alpha

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        self._alpha = float(alpha)

    @property
    def beta(self) -> float:
        """The exponent of the weights. It may be set at any time."""
        return self._beta

    @beta.setter
    def beta(self, beta: float) -> None:
        self._beta = float(beta)

    @property
    def default_priority(self) -> float:
        """The priority that a new row gets."""
        return self._default_priority


def _own_arguments(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name not in ("self", "__class__")}


class RandomSampler(_Settings, _C.RandomSampler):
    """Draws each row with the same probability, with replacement."""

    def __init__(self) -> None:
        self._restart({"_arguments": {}})

    def _start(self) -> None:
        _C.RandomSampler.__init__(self)


class SamplerWithoutReplacement(_Settings, _C.SamplerWithoutReplacement):
    """Draws each row once in a pass. Iteration over the buffer ends with the pass.

    Args:
        drop_last: whether to leave out the last rows of a pass if they are fewer than a batch.
        shuffle: whether the order is random, or that of the storage.
    """

    def __init__(self, drop_last: bool = False, shuffle: bool = True) -> None:
        self._restart({"_arguments": _own_arguments(locals())})

    def _start(self) -> None:
        _C.SamplerWithoutReplacement.__init__(self, bool(self.drop_last), bool(self.shuffle))


class PrioritizedSampler(_Prioritized, _C.PrioritizedSampler):
    """Draws rows in proportion to `(priority + eps) ** alpha`, each with a "priority_weight".

    Args:
        max_capacity: at least the storage's `max_size`.
        alpha: how much priorities count. With 0, sampling is uniform.
        beta: how much the weights correct for that. With 1, they do in full.
        eps: keeps rows of priority zero in the draw.
        dtype: of the weights. Priorities and their sums are float64.
        reduction: how several numbers for a row become one: "max", "min", "mean", "median", "sum".
        max_priority_within_buffer: whether new rows get the greatest priority among the stored
            rows, and not the greatest that was ever given.
    """

    def __init__(
        self,
        max_capacity: int,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float,
        reduction: str = "max",
        max_priority_within_buffer: bool = False,
    ) -> None:
        self._restart({"_arguments": _own_arguments(locals())})

    def _start(self) -> None:
        _C.PrioritizedSampler.__init__(self, self._priority_options())


class SliceSampler(_Settings, _C.SliceSampler):
    """Draws runs of consecutive steps, each within one episode: first an episode, then a start.

    Args:
        num_slices: the slices in a batch. Give this or `slice_len`.
        slice_len: the steps in a slice.
        end_key: the flag of an episode's last step. By default ("next", "done").
        end_keys: several such flags, any of which ends an episode.
        traj_key: the entry that differs between episodes. By default ("collector", "traj_ids") or
            "episode", if the rows have one.
        fragmented: whether an episode goes on in later rows with its id although others lie
            between, as when batches of several environments are flattened.
        cache_values: has no effect, since the list of episodes is always kept up to date.
        truncated_key: in a flat batch, this flag and the "done" beside it are set at the end of
            each slice. None leaves them as they are stored.
        init_key: if the rows have this flag, it is set at the start of each slice.
        strict_length: whether episodes shorter than a slice are left out, or are drawn whole.
        pad_output: whether a short slice repeats its last row, with ("collector", "mask") false.
        output_layout: "flat" for the slices end to end, or "batch_time" for a padded batch of size
            [slices, time].
        slice_end_key: for "batch_time", the flag of each slice's last step.
        time_dim_name: for "batch_time", the name of the second dimension.
        span: how many steps of a slice may lie outside its episode, and be cut off. True is all
            but one. A pair gives that for the episode's start and for its end.
        counts_slices: whether the batch size counts slices of `slice_len`, and not rows.
    """

    def __init__(
        self,
        *,
        num_slices: int | None = None,
        slice_len: int | None = None,
        end_key: NestedKey | None = None,
        end_keys: Sequence[NestedKey] | None = None,
        traj_key: NestedKey | None = None,
        fragmented: bool = False,
        cache_values: bool = False,
        truncated_key: NestedKey | None = ("next", "truncated"),
        init_key: NestedKey | None = "is_init",
        strict_length: bool = True,
        pad_output: bool = False,
        output_layout: Literal["flat", "batch_time"] = "flat",
        slice_end_key: NestedKey = ("collector", "slice_end"),
        time_dim_name: str | None = "time",
        span: _Span = False,
        counts_slices: bool = False,
    ) -> None:
        self._restart({"_arguments": _own_arguments(locals())})

    def _start(self) -> None:
        _C.SliceSampler.__init__(self, self._slice_options())

    def _slice_options(self) -> _C.SliceOptions:
        if self.end_key is not None and self.end_keys is not None:
            raise TypeError("give end_key or end_keys, but not both")
        if self.output_layout not in ("flat", "batch_time"):
            raise ValueError(f'output_layout is "flat" or "batch_time", not {self.output_layout!r}')
        spans = self.span if isinstance(self.span, Sequence) else (self.span, self.span)
        left, right = (sys.maxsize if each is True else int(each) for each in spans)
        return _C.SliceOptions(
            num_slices=self.num_slices,
            slice_len=self.slice_len,
            counts_slices=self.counts_slices,
            traj_key=self.traj_key,
            end_keys=(self.end_keys or []) if self.end_key is None else [self.end_key],
            fragmented=self.fragmented,
            strict_length=self.strict_length,
            span_left=left,
            span_right=right,
            pads=self.pad_output,
            by_time=self.output_layout == "batch_time",
            truncated_key=self.truncated_key,
            init_key=self.init_key,
            slice_end_key=self.slice_end_key,
            time_dim_name=self.time_dim_name,
        )


class PrioritizedSliceSampler(_Prioritized, SliceSampler):
    """Draws slices in proportion to the priorities of their first rows, whose weights they get.

    It takes the arguments of `PrioritizedSampler`, and as `slicing` those of `SliceSampler`. A
    `span` may only be for an episode's end.
    """

    def __init__(
        self,
        max_capacity: int,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float,
        reduction: str = "max",
        *,
        max_priority_within_buffer: bool = False,
        **slicing: Any,
    ) -> None:
        arguments = _own_arguments(locals())
        if not isinstance(slicing.get("span", ()), Sequence):
            slicing["span"] = (False, slicing["span"])
        arguments |= SliceSampler(**arguments.pop("slicing"))._arguments
        self._restart({"_arguments": arguments})

    def _start(self) -> None:
        _C.SliceSampler.__init__(self, self._slice_options(), self._priority_options())


Sampler = RandomSampler | SamplerWithoutReplacement | PrioritizedSampler | SliceSampler
