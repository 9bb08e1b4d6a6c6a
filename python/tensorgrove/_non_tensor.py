"""Leaves that hold Python objects."""

from collections.abc import Sequence
from typing import Any

from tensorgrove import _C
from tensorgrove._collection import TensorCollection, TensorDictBase
from tensorgrove._typing import DeviceLike, ShapeLike


class _NonTensorMethods:
    __slots__ = ()

    @property
    def data(self: Any) -> Any:
        """The one value, or nested lists with a value for each element."""
        return self._unwrapped()

    def tolist(self: Any) -> Any:
        """Nested lists in the shape of the batch."""
        return self._object_lists()


class NonTensorData(_NonTensorMethods, TensorCollection):
    """One Python object that stands for every element of a batch."""

    __slots__ = ()
    __module__ = "tensorgrove"

    def __init__(
        self,
        data: Any,
        *,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
    ) -> None:
        self._initialise_non_tensor(data, batch_size, device, names)


class NonTensorStack(_NonTensorMethods, TensorDictBase):
    """A Python object for each element of a batch. Items are objects or non-tensor leaves."""

    __slots__ = ()
    __module__ = "tensorgrove"

    def __init__(self, *items: Any, stack_dim: int = 0) -> None:
        parts = [
            item if isinstance(item, _NonTensorMethods) else NonTensorData(item) for item in items
        ]
        stacked: Any = self._stack(parts, stack_dim, None) if parts else None  # type: ignore[arg-type]
        self._batch = stacked._batch if parts else (0,)
        self._payload = stacked._payload if parts else []


_C.register_class("NonTensorData", NonTensorData)
_C.register_class("NonTensorStack", NonTensorStack)
