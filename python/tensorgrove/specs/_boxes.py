"""What a spec's `space` gives: its bounds, or its numbers of options."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from tensorgrove._typing import DeviceLike


def _of_spec(name: str) -> Any:
    return property(
        lambda box: getattr(box._spec, name), lambda box, value: setattr(box._spec, name, value)
    )


class ContinuousBox:
    """The bounds `low` and `high`, moved to `device` if that is given.

    A spec's own write to the spec. They may be given a new shape, if the spec is then given it too.
    """

    def __init__(
        self, low: torch.Tensor, high: torch.Tensor, device: DeviceLike | None = None
    ) -> None:
        self._spec: Any = SimpleNamespace(_space_low=low.to(device), _space_high=high.to(device))

    @classmethod
    def _of(cls, spec: Any) -> ContinuousBox:
        box = object.__new__(cls)
        box._spec = spec
        return box

    low = _of_spec("_space_low")
    high = _of_spec("_space_high")

    @property
    def device(self) -> torch.device:
        """Where the bounds are."""
        return torch.device(self.low.device)

    def clone(self) -> ContinuousBox:
        """A copy that belongs to no spec."""
        return ContinuousBox(self.low.clone(), self.high.clone())

    def to(self, dest: DeviceLike | torch.dtype) -> ContinuousBox:
        """A copy on the device, or with the dtype, `dest`."""
        return ContinuousBox(self.low.to(dest), self.high.to(dest)).clone()

    def unbind(self, dim: int = 0) -> tuple[ContinuousBox, ...]:
        """A copy of the bounds at each position along `dim`."""
        return tuple(map(ContinuousBox, *(bound.unbind(dim) for bound in self.clone())))

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter((self.low, self.high))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ContinuousBox) and all(
            (a.dtype, a.device) == (b.dtype, b.device) and a.equal(b)
            for a, b in zip(self, other, strict=True)
        )

    def __repr__(self) -> str:
        return f"ContinuousBox(low={self.low}, high={self.high})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_spec" in state:
            self._spec = state["_spec"]
            return
        # TorchRL's pickles hold one row, if all are equal.
        rows = state.get("_batch_size") or ()
        low, high = (state[side].expand((*rows, *state[side].shape)) for side in ("_low", "_high"))
        ContinuousBox.__init__(self, low, high)


@dataclass(frozen=True)
class CategoricalBox:
    """The number of options of one choice."""

    n: int

    def clone(self) -> CategoricalBox:
        """An equal box."""
        return CategoricalBox(self.n)

    def to(self, dest: DeviceLike | torch.dtype) -> CategoricalBox:
        """An equal box: a number has no device or dtype for `dest` to change."""
        return self.clone()


class BoxList(list[Any]):
    """The box of each of several choices."""

    def __init__(self, boxes: Any = ()) -> None:
        super().__init__(boxes)

    @staticmethod
    def from_nvec(nvec: torch.Tensor) -> Any:
        """The boxes for the numbers of options in `nvec`, nested from its last dimension on."""
        if nvec.ndim == 0:
            return CategoricalBox(int(nvec))
        return BoxList(map(BoxList.from_nvec, nvec.unbind(-1)))

    @property
    def boxes(self) -> list[Any]:
        """The boxes, in a plain list."""
        return list(self)

    def clone(self) -> BoxList:
        """An equal list."""
        return BoxList(box.clone() for box in self)

    def to(self, dest: DeviceLike | torch.dtype) -> BoxList:
        """An equal list: numbers have no device or dtype for `dest` to change."""
        return self.clone()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only TorchRL's pickles have a state."""
        self[:] = state["boxes"]
