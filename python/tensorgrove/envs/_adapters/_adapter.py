"""The base of the adapters of simulators.

An adapter sets its specs, says with `_connect` where each entry lies in what the simulator returns,
and supplies `_restart` and `_simulate`. Checking actions, converting values, stacking agents,
skipping frames and applying masks are compiled.
"""

from __future__ import annotations

import abc
import contextlib
import difflib
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensorgrove import _C, NestedKey, TensorDictBase
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs.common import EnvBase
from tensorgrove.specs import Categorical, Composite

Route = tuple[Any, ...]
"""The way to a value. Each item is called on the value so far if it can be, and else indexes it."""


@dataclass(frozen=True)
class Output:
    """Where an observation, a reward or a flag comes from.

    A value may be a number, a list, a NumPy or JAX array, or a tensor, which keeps its gradient.
    It must have its spec's shape, but may lack a last size of one, and a list may be flat.
    It is cast to the spec's dtype, and must fit if that holds integers.

    Args:
        route: for the whole entry.
        agents: or one for each agent. They are stacked after the batch dimensions, lazily if
            their specs differ in shape. None stands for an agent that has no such entry.
        optional: a value that is None, or whose key is missing, is zero.
        summed: add it up over skipped frames, as rewards are.
    """

    route: Route = ()
    agents: Sequence[Route | None] | None = None
    optional: bool = False
    summed: bool = False


@dataclass(frozen=True)
class Input:
    """How an action or a state goes to `_simulate`: by default as a new NumPy array.

    Choices become positions, and a single one an int. One that is out of range or that the spec's
    mask forbids is an error, as is any wrong shape.

    Args:
        per_agent: as a list, split after the batch dimensions.
        as_tensor: as a new tensor, which keeps its gradient.
        bounded: a number outside the spec's bounds is an error too.
        finite: and so are NaN and infinity.
    """

    per_agent: bool = False
    as_tensor: bool = False
    bounded: bool = False
    finite: bool = False


class Adapter(_C.AdapterBase, EnvBase):
    """A simulator, held as `_env`, behind the EnvBase interface. Unknown attributes are its own."""

    _env: Any
    _translates_values = True
    # Whether a rollout of a batch, given neither break flag, resets what is done and goes on.
    _batches_play_on = False

    def __init__(
        self,
        *,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        allow_done_after_reset: bool = False,
        spec_locked: bool = True,
    ) -> None:
        super().__init__(
            device=usable_device(device),
            batch_size=batch_size,
            allow_done_after_reset=allow_done_after_reset,
            spec_locked=spec_locked,
        )

    def _connect(
        self,
        outputs: Mapping[NestedKey, Output | Route],
        inputs: Mapping[NestedKey, Input],
        *,
        masks: Mapping[NestedKey, NestedKey] | None = None,
        frame_skip: int = 1,
        copies: bool = True,
    ) -> None:
        """Call it once the specs are set, and again if they change.

        Args:
            outputs: rewards and flags are not read after a reset, unless `allow_done_after_reset`
                asks for the flags. A flag that is left out is derived from the others.
            inputs: the arguments of `_simulate`, in order.
            masks: for an action, the observation that says which of its options are allowed.
            frame_skip: call `_simulate` this often, or until a row is done.
            copies: false if the simulator never touches an array again that it has returned.
        """
        sources = {
            key: way if isinstance(way, Output) else Output(way) for key, way in outputs.items()
        }
        self._wiring = (
            sources,
            dict(inputs),
            dict(masks or {}),
            operator.index(frame_skip),
            copies,
        )
        self._wire(*self._wiring)

    @abc.abstractmethod
    def _restart(
        self, rows: torch.Tensor | None, tensordict: TensorDictBase | None, /, **kwargs: Any
    ) -> Any:
        """Resets the rows that a boolean mask picks, or all. The others' values are not used.

        It gets the input and the keywords of `reset`, and runs before a step that would come first.
        """

    @abc.abstractmethod
    def _simulate(self, *inputs: Any) -> Any:
        """Takes a step, and returns what the outputs' routes start from."""

    @property
    def _plays_on(self) -> bool:
        return self._batches_play_on and self.batch_size.numel() > 1

    def _release(self) -> None:
        """Closes the simulator."""
        if callable(close := getattr(self._env, "close", None)):
            close()

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            super().close()
            self._release()

    def __getattr__(self, name: str) -> Any:
        with contextlib.suppress(AttributeError):
            return super().__getattr__(name)
        if not name.startswith("_") and "_env" in vars(self):
            with contextlib.suppress(AttributeError):
                return getattr(self._env, name)
        raise AttributeError(f"{type(self).__name__} and its simulator have no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_was_reset": self._has_been_reset}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._wire(*self._wiring)
        self._has_been_reset = vars(self).pop("_was_reset")


def flag_specs(shape: Sequence[int], *names: str, batch_size: Sequence[int] = ()) -> Composite:
    """A done spec with those flags, by default all three."""
    flags = names or ("done", "terminated", "truncated")
    return Composite(
        {name: Categorical(2, shape, dtype=torch.bool) for name in flags}, shape=batch_size
    )


def usable_device(device: DeviceLike | None) -> DeviceLike | None:
    if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f'the device {device} needs a GPU that torch can use, and there is none. Try "cpu".'
        )
    return device


def unknown_task(library: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`."""
    names = sorted(known)
    near = difflib.get_close_matches(str(name), names)
    if near:
        return f"{library} has no {name!r}. Did you mean {' or '.join(map(repr, near))}?"
    more = " and more" if len(names) > 20 else ""
    return f"{library} has no {name!r}. It has {', '.join(names[:20])}{more}."
