"""The container classes. Their methods are compiled; here is what only Python can do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from types import GenericAlias
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._base import _calls, _settings
from tensorgrove._base._torch_private import DisableTorchFunctionSubclass, HigherOrderOperator
from tensorgrove._compile import traceable
from tensorgrove._distributed._methods import Distribution
from tensorgrove._methods import _map, _pytree
from tensorgrove._methods._conversions import Conversions, StackConversions
from tensorgrove._methods._files import Files
from tensorgrove._methods._parameters import Parameters
from tensorgrove._methods._stores import Stores
from tensorgrove._methods._torch_functions import TORCH_FUNCTIONS
from tensorgrove._tables._tables import Tables
from tensorgrove._typing import DeviceLike, FilePath, NestedKey, ShapeLike
from tensorgrove._values import _joining, _pickling, _row_list
from tensorgrove._values._describe import Description
from tensorgrove._values._future import TensorDictFuture
from tensorgrove._values._keys_view import KeysView
from tensorgrove._values._packing import PackLayout

traceable.install()

LeafTest = Callable[[type], bool]


class Collection(Conversions, Files, Stores, Tables, Parameters, Distribution):
    """The methods of every container that are written in Python."""

    __slots__ = ()

    # Makes NumPy leave `array == td` to us, and not iterate over the batch.
    __array_ufunc__ = None

    __reduce_ex__ = _pickling.reduce  # type: ignore[assignment]
    __getstate__ = _pickling.get_state
    __setstate__ = _pickling.set_state
    __copy__ = _pickling.shallow_copy
    __deepcopy__ = _pickling.deep_copy
    map = _map.map
    map_iter = _map.map_iter
    stack = staticmethod(_joining.stack)
    cat = staticmethod(_joining.cat)
    lazy_stack = staticmethod(_joining.lazy_stack)
    maybe_dense_stack = staticmethod(_joining.maybe_dense_stack)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        traceable.restore_slots(cls)
        _pytree.register(cls, TensorDict if hasattr(cls, "_snapshot") else None)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if isinstance(func, HigherOrderOperator):
            # These take containers apart as pytrees.
            with DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if func not in TORCH_FUNCTIONS:
            return NotImplemented
        return TORCH_FUNCTIONS[func](*args, **(kwargs or {}))

    def __bool__(self) -> bool:
        raise RuntimeError("a tensordict has no truth value: use all(), any(), len() or is_empty()")

    def __iter__(self) -> Iterator[Self]:
        """The rows along the first batch dimension."""
        if self.ndim == 0:
            raise TypeError(
                "a tensordict with no batch dimensions has no rows. Use keys() or items(), or "
                "pass batch_size=[N] when you make it."
            )
        return (self[row] for row in range(len(self)))

    def __getitems__(self, rows: Sequence[int]) -> Self:
        """A DataLoader's whole batch, in one index."""
        return self[rows]

    def keys(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: LeafTest | None = None,
        *,
        sort: bool = False,
    ) -> KeysView:
        """The keys. Leaves are tensors, or else the entries whose class passes `is_leaf`."""
        return KeysView(self, include_nested, leaves_only, is_leaf, sort)

    def values(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: LeafTest | None = None,
        *,
        sort: bool = False,
    ) -> Iterable[Any]:
        """A snapshot of the entries, chosen as in `keys`."""
        values: list[Any] = self._list_values(include_nested, leaves_only, is_leaf, sort)
        return iter(values) if include_nested or leaves_only else values

    def items(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: LeafTest | None = None,
        *,
        sort: bool = False,
    ) -> Iterable[tuple[NestedKey, Any]]:
        """A snapshot of the keys with their entries, chosen as in `keys`."""
        items: list[tuple[NestedKey, Any]] = self._list_items(
            include_nested, leaves_only, is_leaf, sort
        )
        return iter(items) if include_nested or leaves_only else items

    def consolidate(
        self,
        filename: FilePath | None = None,
        *,
        num_threads: int | None = 0,
        device: DeviceLike | None = None,
        non_blocking: bool = False,
        inplace: bool = False,
        return_early: bool = False,
        use_buffer: bool = False,
        share_memory: bool = False,
        pin_memory: bool = False,
        metadata: bool = False,
    ) -> Any:
        """A locked copy whose tensors are views of one buffer, which moves and pickles as a whole.

        With `filename` the buffer is that file, which `from_consolidated` reads. The copy is done
        when this returns. With `return_early` it comes wrapped as a future.
        """
        result = self._consolidate(
            filename, device, non_blocking, inplace, share_memory, pin_memory
        )
        return TensorDictFuture([], result) if return_early else result

    def as_tensor(self) -> Self:
        """The same leaves in new tensordicts."""
        return self.copy()

    def pack(
        self, dim: int = -1, *, layout: PackLayout | None = None
    ) -> tuple[torch.Tensor, PackLayout]:
        """All features side by side along `dim` of one tensor, and the layout that unpacks it.

        Leaves come in the order of their keys, or in that of `layout`.
        """
        own = PackLayout(*self._pack_layout(dim))
        if layout is not None and layout.dim != own.dim:
            raise ValueError(f"pack: the layout is for dimension {layout.dim}, not {own.dim}")
        return self._pack(layout or own), layout or own

    def describe(self) -> Description:
        """The shape, dtype, size, range, mean and NaN count of each leaf, as a table."""
        return Description(*self._summaries())

    def _repr_html_(self) -> str | None:
        return self._html() if _settings.get_printoptions()["html"] else None


class TensorCollection(Collection):
    """The abstract base class of tensordicts and of the subclasses of `TensorClass`."""

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if type(self) in (TensorCollection, TensorDictBase):
            raise TypeError(f"{type(self).__name__} is abstract; use TensorDict")


class TensorDictBase(TensorCollection):
    """The abstract base class of the collections that are indexed by key."""

    __slots__ = ()

    def __class_getitem__(cls, parameters: Any) -> Any:
        return GenericAlias(cls, parameters)


class TensorDict(TensorDictBase):
    """Named tensors, nested at will, that share their leading dimensions.

    Args:
        source: a mapping or a tensordict. Entries can be given as keywords instead.
        batch_size: the shape that all entries start with. By default it is empty.
        device: where entries are moved as they come in. By default they stay where they are.
        names: a name, or None, for each batch dimension.
        non_blocking: whether to return without waiting for entries to reach an accelerator.
        lock: whether to freeze the keys.
    """

    __slots__ = ()

    def __init__(
        self,
        source: Mapping[Any, Any] | TensorDictBase | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
        non_blocking: bool | None = None,
        lock: bool = False,
        **entries: Any,
    ) -> None:
        if entries:
            if source is not None:
                keyword = next(iter(entries))
                raise ValueError(
                    f'TensorDict takes a source or keyword entries, not both, but got "{keyword}".'
                    + _calls.guess(keyword, ("batch_size", "device", "names", "lock"))
                )
            source = entries
        if non_blocking and not torch.compiler.is_compiling():
            self._initialise(source, batch_size, device, names, True)
        else:
            self._initialise(source, batch_size, device, names)
        if lock:
            self.lock_()


class Stored(TensorDictBase):
    """The base of containers that have no node of their own: stores, and `TensorDictParams`.

    `_snapshot()` gives the contents in memory. Compiled code works on that, except for a store.
    """

    __slots__ = ()

    def _snapshot(self) -> TensorDict:
        raise NotImplementedError


class LazyStackedTensorDict(StackConversions, TensorDictBase):
    """Tensordicts lined up along a batch dimension without being copied.

    The members may differ in keys, shapes and batch sizes. Reading a key stacks a copy of their
    entries; setting one gives each member its part.

    Args:
        tensordicts: the members.
        stack_dim: where the new dimension stands.
        batch_size, device: those of the members to come, if there are none yet.
        names, stack_dim_name: for all dimensions, or for the new one.
        strict_shape: refuse members with different batch sizes, where the default shows -1.
    """

    __slots__ = ()

    def __init__(
        self,
        *tensordicts: Collection,
        stack_dim: int = 0,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
        stack_dim_name: str | None = None,
        strict_shape: bool = False,
    ) -> None:
        self._initialise_lazy(
            tensordicts, stack_dim, batch_size, device, stack_dim_name, strict_shape
        )
        if names is not None:
            self.names = list(names)

    @property
    def stack_dim(self) -> int:
        """The batch dimension that runs over the members."""
        return self._stack_dim()

    @property
    def tensordicts(self) -> list[Any]:
        """The members, in a new list."""
        if torch.compiler.is_dynamo_compiling():
            return list(self.unbind(self.stack_dim))
        return _row_list.members_of(self)

    def insert(self, index: int, tensordict: Collection) -> None:
        """Adds a member before position `index`."""
        self._insert(index, [tensordict])

    def append(self, tensordict: Collection) -> None:
        """Adds a member at the end."""
        self._insert(sys.maxsize, [tensordict])

    def extend(self, tensordict: Collection | Iterable[Collection]) -> None:
        """Appends each of several tensordicts, or the parts of one along the stack dimension."""
        is_batch = isinstance(tensordict, Collection)
        self._insert(sys.maxsize, tensordict.unbind(self.stack_dim) if is_batch else tensordict)  # type: ignore[union-attr]

    def get_nestedtensor(
        self, key: NestedKey, default: Any = ..., *, layout: torch.layout | None = None
    ) -> Any:
        """The members' tensors under `key`, as one nested tensor."""
        return self._get_nested(key, layout) if default is ... or key in self else default

    valid_keys = Collection.keys


MutableMapping.register(TensorDictBase)
_C.register_class("TensorDict", TensorDict)
_C.construct_directly(TensorDict)
_C.install_shortcuts(Collection, KeysView)
_C.register_class("Stored", Stored)
_C.register_class("LazyStackedTensorDict", LazyStackedTensorDict)
torch.serialization.add_safe_globals([TensorDict, LazyStackedTensorDict])
