"""Leaves that hold Python objects."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._containers._collection import Collection, LazyStackedTensorDict, TensorCollection
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove._values import _row_list


class NonTensorLeaf(TensorCollection):
    """A leaf with a Python object for each element of its batch."""

    __slots__ = ()

    def maybe_to_stack(self) -> Any:
        """The same values as a `NonTensorStack`, unless there are no batch dimensions."""
        if self.ndim == 0 or isinstance(self, NonTensorStack):
            return self
        return NonTensorStack.from_nontensordata(self)


class NonTensorDataBase(NonTensorLeaf):
    """One Python object that stands for every element of a batch."""

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        *,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
    ) -> None:
        self._initialise_non_tensor(data, batch_size, device, names)

    @property
    def data(self) -> Any:
        """The object."""
        return self._unwrapped()

    @data.setter
    def data(self, value: Any) -> None:
        self.update_(NonTensorData(value))

    def get(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        """The object, for the key "data". There are no other entries."""
        return self.data if key == "data" else super().get(key, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the object."""
        return self.data(*args, **kwargs)


class NonTensorData(NonTensorDataBase):
    """One Python object for a batch. Stacking, `unsqueeze` and `expand` list it for each row."""

    __slots__ = ()


class MetaData(NonTensorDataBase):
    """One Python object that describes a batch whole, and stays one however the batch grows.

    `MetaData[int]` is a subclass that checks the type of its object.
    """

    __slots__ = ()
    __tensorgrove_schema__ = _C.Schema([], closed=False, is_metadata=True)

    def __class_getitem__(cls, data_type: Any) -> type[MetaData]:
        return _typed_metadata(data_type)


@functools.cache
def _typed_metadata(data_type: Any) -> type[MetaData]:
    class Typed(MetaData):
        __slots__ = ()

        def __init__(self, data: Any, **options: Any) -> None:
            super().__init__(data, **options)
            expected = getattr(data_type, "__origin__", data_type)
            if (
                isinstance(expected, type)
                and expected is not Any
                and not isinstance(self.data, expected)
            ):
                raise TypeError(f"{Typed.__name__} cannot hold a {type(self.data).__name__}")

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _new_typed_metadata, (data_type,), self.__getstate__()

    Typed.__name__ = Typed.__qualname__ = f"MetaData[{getattr(data_type, '__name__', data_type)}]"
    return Typed


def _new_typed_metadata(data_type: Any) -> MetaData:
    return object.__new__(_typed_metadata(data_type))


class NonTensorStack(NonTensorLeaf, LazyStackedTensorDict):
    """A Python object for each element of a batch. Items are objects or non-tensor leaves."""

    __slots__ = ()

    def __init__(self, *items: Any, stack_dim: int = 0, **_: Any) -> None:
        leaves = [_as_leaf(item) for item in items]
        self._hold(self._dense_stack(leaves, stack_dim, None) if leaves else None)

    def _hold(self, leaf: Any) -> None:
        values = [] if leaf is None else leaf.reshape(-1).tolist()
        self._batch = (0,) if leaf is None else leaf._batch
        self._payload = values

    @classmethod
    def from_list(cls, input: Sequence[Any], **_: Any) -> Any:
        """A value for each item of nested lists. Lists of uneven lengths are values themselves."""
        return object.__new__(cls)._objects_of(list(input))

    @classmethod
    def from_nontensordata(cls, non_tensor: NonTensorLeaf) -> Any:
        """The one value of `non_tensor`, listed for each element of its batch."""
        stack = cls()
        stack._hold(non_tensor)
        return stack

    @property
    def data(self) -> Any:
        """The value that all elements have."""
        first, *rest = self.reshape(-1).unbind(0) or [NonTensorData(None)]
        if not all(bool(first == other) for other in rest):
            raise AttributeError("the values of this NonTensorStack differ; use tolist()")
        return first.data

    @data.setter
    def data(self, value: Any) -> None:
        self.update_(NonTensorData(value))

    @property
    def tensordicts(self) -> list[Any]:
        """The rows, in a new list."""
        return list(self.unbind(0))

    def _insert(self, position: int, members: Iterable[Any]) -> None:
        _C.Container._insert(self, position, [_as_leaf(member) for member in members])


def _as_leaf(item: Any) -> Collection:
    return item if isinstance(item, NonTensorLeaf) else NonTensorData(item)


class LinkedList(_row_list.RowList):
    """The values of a `NonTensorStack`, as `td[key]` gives them.

    Assigning to an item writes to the stack too. Any other change unlinks the list from it.
    """

    @classmethod
    def _of(cls, stack: Any) -> LinkedList:
        """For traced code. In eager code the extension makes the list."""
        is_flat = stack.ndim == 1
        linked = cls(stack.tolist() if is_flat else map(cls._of, stack.unbind(0)))
        linked._stack = stack
        return linked

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._stack is None:
            return super().__setitem__(index, value)
        is_one = self._stack.ndim == 1 and not isinstance(index, slice)
        self._stack[index] = _as_leaf(value) if is_one else value
        part = self._stack[index]
        written = part.data if is_one else self._of(part)
        return super(_row_list.RowList, self).__setitem__(index, written)  # which does not unlink

    def tolist(self) -> list[Any]:
        """The same values in plain lists."""
        return [item.tolist() if isinstance(item, LinkedList) else item for item in self]

    def __repr__(self) -> str:
        return f"LinkedList({super().__repr__()})"


for _cls in (NonTensorLeaf, NonTensorData, NonTensorStack, MetaData):
    _C.register_class(_cls.__name__, _cls)
_row_list.register(LinkedList)
torch.serialization.add_safe_globals([NonTensorData, NonTensorStack, MetaData])
