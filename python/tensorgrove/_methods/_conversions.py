"""The methods that turn Python's structures into containers and back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._methods import _state_dict, _structured_arrays, _structures
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike
from tensorgrove._values import _joining, _raw

if TYPE_CHECKING:
    from numpy.typing import NDArray

Names = Sequence[str | None]


def _sized(td: Any, auto: bool, batch_size: ShapeLike | None, batch_dims: int | None) -> Any:
    if auto and batch_size is not None:
        raise TypeError("pass batch_size or auto_batch_size=True, not both")
    return td.auto_batch_size_(batch_dims) if auto else td


def _finished(
    td: Any,
    auto: bool | None,
    batch_size: ShapeLike | None,
    batch_dims: int | None,
    names: Names | None,
) -> Any:
    """`_sized` for dicts, where `batch_dims` implies `auto`, and `batch_size` overrules it."""
    if batch_size is not None and batch_dims is not None:
        raise ValueError("from_dict takes batch_size or batch_dims, not both")
    if batch_size is None and (batch_dims is not None if auto is None else auto):
        td.auto_batch_size_(batch_dims)
    if names is not None:
        td.names = names
    return td


class Conversions(_C.Container):
    """A part of every container class.

    The constructors share their options. The batch size is `batch_size`, by default empty. With
    `auto_batch_size` it is the longest shape that the entries start with, cut to `batch_dims`.
    """

    __slots__ = ()

    @classmethod
    def _adopt(cls, td: Any) -> Any:
        """The plain tensordict `td` as the result of one of this class's constructors."""
        is_subclass = cls is not _late.TensorDict and issubclass(cls, _late.TensorDict)
        return td._linked_as(cls) if is_subclass else td

    @classmethod
    def from_dict(
        cls,
        input_dict: Mapping[Any, Any] | _C.Container,
        *,
        auto_batch_size: bool | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        batch_dims: int | None = None,
        names: Names | None = None,
    ) -> Self:
        """The values of a mapping, each converted by `from_any`.

        Giving `batch_dims` turns `auto_batch_size` on. Beside a `batch_size`, a Python number is
        kept as non-tensor data. A container is already converted, and the options leave it alone.
        """
        td: Any = input_dict
        if not isinstance(input_dict, _C.Container):
            if not isinstance(input_dict, Mapping):
                raise TypeError(f"from_dict takes a mapping, not {type(input_dict).__name__}")
            td = _structures.from_items(input_dict, batch_size, device)
            td = _finished(td, auto_batch_size, batch_size, batch_dims, names)
        return cls._result(td)

    @classmethod
    def _result(cls, value: Any) -> Self:
        """`_adopt`, for a value that may be of this class already, or no tensordict at all."""
        is_foreign = _raw.is_nested(value) and not isinstance(value, cls)
        result: Self = cls._adopt(value) if is_foreign else value
        return result

    def from_dict_instance(
        self,
        input_dict: Mapping[Any, Any] | _C.Container,
        *,
        auto_batch_size: bool | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        batch_dims: int | None = None,
        names: Names | None = None,
    ) -> Self:
        """Like `from_dict`, but each entry takes the class that it has here: undoes `to_dict`."""
        td = _structures.modelled_on(self, input_dict, batch_size, device)
        return self._result(_finished(td, auto_batch_size, batch_size, batch_dims, names))

    @classmethod
    def from_any(
        cls,
        obj: Any,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
    ) -> Any:
        """A tensordict for a mapping, tuple, dataclass or structured array, at every level.

        A list of numbers becomes a tensor, and any other list a `NonTensorStack`. Other objects
        are returned as they are.
        """
        value = _structures.convert(obj, batch_size, device)
        if value is obj or not _raw.is_nested(value):
            return value
        auto = auto_batch_size and not (isinstance(obj, Mapping) and batch_size is not None)
        return cls._result(_sized(value, auto, batch_size, batch_dims))

    @classmethod
    def from_list(
        cls,
        input: Sequence[Any],
        *,
        auto_batch_size: bool | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        batch_dims: int | None = None,
        names: Names | None = None,
        lazy: bool | None = None,
    ) -> Self:
        """A stack of mappings or containers. By default it is lazy only if they differ."""
        batch = (batch_size,) if isinstance(batch_size, int) else batch_size
        if batch is not None and tuple(batch[:1]) != (len(input),):
            raise ValueError(f"from_list: {len(input)} items do not fill the batch {list(batch)}")
        rows = [
            _late.TensorDict.from_dict(
                item,
                auto_batch_size=auto_batch_size,
                batch_size=None if batch is None else batch[1:],
                batch_dims=None if batch_dims is None else batch_dims - 1,
                device=device,
            )
            for item in input
        ]
        if lazy is None:
            td: Any = _joining.maybe_dense_stack(rows)
        else:
            td = _joining.lazy_stack(rows) if lazy else _joining.stack(rows)
        if names is not None:
            td.names = names
        return cls._result(td)

    @classmethod
    def from_tuple(
        cls,
        obj: Iterable[Any],
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
    ) -> Self:
        """The items of a tuple, under the keys "0", "1" and so on."""
        td = _structures.from_items(_structures.tuple_items(obj), batch_size, device)
        return cls._result(_sized(td, auto_batch_size, batch_size, batch_dims))

    @classmethod
    def from_namedtuple(
        cls,
        named_tuple: tuple[Any, ...],
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
    ) -> Self:
        """The fields of a named tuple, or of a result such as that of `torch.max`."""
        td = _structures.from_items(_structures.tuple_fields(named_tuple), batch_size, device)
        return cls._result(_sized(td, auto_batch_size, batch_size, batch_dims))

    def to_namedtuple(self, dest_cls: type | None = None) -> Any:
        """Nested named tuples of the same leaves. `dest_cls` is used wherever its fields fit."""
        return _structures.to_namedtuple(self, dest_cls)

    @classmethod
    def from_dataclass(
        cls,
        dataclass: Any,
        *,
        dest_cls: type | None = None,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        as_tensorclass: bool = False,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
    ) -> Any:
        """The fields of a dataclass. With `as_tensorclass`, in a `dest_cls` or in a new class."""
        if as_tensorclass:
            return _late.from_dataclass(
                dataclass,
                dest_cls=dest_cls,
                auto_batch_size=auto_batch_size,
                batch_dims=batch_dims,
                batch_size=batch_size,
                device=device,
            )
        td = _structures.from_items(_structures.dataclass_fields(dataclass), batch_size, device)
        return cls._result(_sized(td, auto_batch_size, batch_size, batch_dims))

    @classmethod
    def from_pytree(
        cls,
        pytree: Any,
        *,
        batch_size: ShapeLike | None = None,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
    ) -> Any:
        """Nested lists, tuples and dicts with any keys, in a form that `to_pytree` can undo."""
        td = _structures.from_pytree(pytree)
        if td is pytree or not _raw.is_nested(td):
            return td
        if batch_size is not None:
            td.batch_size = batch_size
        return cls._result(_sized(td, auto_batch_size, None, batch_dims))

    def to_pytree(self) -> Any:
        """The structure that `from_pytree` was given. Any other container is returned as it is."""
        return _structures.to_pytree(self)

    @classmethod
    def from_struct_array(
        cls,
        struct_array: NDArray[Any],
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
    ) -> Self:
        """The fields of a structured array, by default with its shape as the batch size.

        Numbers share the array's memory if torch can address them. The rest is non-tensor data.
        """
        td = _structured_arrays.from_array(struct_array, batch_size, device)
        return cls._result(_sized(td, auto_batch_size, batch_size, batch_dims))

    def to_struct_array(self) -> NDArray[Any]:
        """A copy as a structured array in the shape of the batch."""
        return _structured_arrays.to_array(self)

    @classmethod
    def fromkeys(cls, keys: Iterable[NestedKey], value: Any = 0) -> Self:
        """`value` under each key, with an empty batch size."""
        return cls._result(_late.TensorDict(dict.fromkeys(keys, value)))

    state_dict = _state_dict.state_dict
    load_state_dict = _state_dict.load_state_dict


class StackConversions(Conversions):
    """The constructors of lazy stacks, which take an item for each member."""

    __slots__ = ()

    @classmethod
    def from_dict(
        cls,
        input_dict: Any,
        *,
        auto_batch_size: bool | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        batch_dims: int | None = None,
        names: Names | None = None,
        stack_dim_name: str | None = None,
        stack_dim: int = 0,
    ) -> Self:
        """A stack of the mappings in a list, or under the keys "0", "1" and so on.

        `names` are those of the stack. The other options are for each member.
        """
        if names is not None and stack_dim_name is not None:
            raise ValueError("from_dict takes names or stack_dim_name, not both")
        if isinstance(input_dict, Mapping):
            input_dict = [input_dict[str(position)] for position in range(len(input_dict))]
        members = [
            _late.TensorDict.from_dict(
                item,
                auto_batch_size=auto_batch_size,
                batch_size=batch_size,
                device=device,
                batch_dims=batch_dims,
            )
            for item in input_dict
        ]
        stack: Any = _late.LazyStackedTensorDict(
            *members, stack_dim=stack_dim, names=names, stack_dim_name=stack_dim_name
        )
        result: Self = stack if isinstance(stack, cls) else stack._linked_as(cls)
        return result

    @classmethod
    def from_list(cls, input: Sequence[Any], *, lazy: bool | None = None, **options: Any) -> Self:
        """The same as `from_dict`. The result is lazy whatever `lazy` says."""
        return cls.from_dict(input, **options)
