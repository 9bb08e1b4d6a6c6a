"""The container classes. Their methods are compiled; here is what only Python can do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorgrove import _C, _two_faced
from tensorgrove._keys_view import KeysView
from tensorgrove._torch_functions import TORCH_FUNCTIONS
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike

if TYPE_CHECKING:
    import pandas

_two_faced.install()

_PICKLE_VERSION = 1
# In the order in which they are restored: a payload needs its batch size.
_PICKLED = ("entries", "batch", "names", "device", "payload", "locked")

LeafTest = Callable[[type], bool]


class TensorCollection(_C.Container):
    """The abstract base class of everything that has a batch size and can be nested."""

    __slots__ = ()

    # Makes NumPy leave `array == td` to us, and not iterate over the batch.
    __array_ufunc__ = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if type(self) in (TensorCollection, TensorDictBase):
            raise TypeError(f"{type(self).__name__} is abstract; use TensorDict")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _two_faced.restore_slots(cls)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func not in TORCH_FUNCTIONS:
            return NotImplemented
        return TORCH_FUNCTIONS[func](*args, **(kwargs or {}))

    def __bool__(self) -> bool:
        raise RuntimeError("a tensordict has no truth value: use all(), any(), len() or is_empty()")

    def __iter__(self) -> Iterator[Any]:
        """The rows along the first batch dimension."""
        if self.ndim == 0:
            raise TypeError(
                "a tensordict with no batch dimensions has no rows; use keys() or items()"
            )
        return (self[row] for row in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, f"_{name}") for name in _PICKLED}
        return {"version": _PICKLE_VERSION, **state, "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {state.get('version')}, but "
                f"this release of tensorgrove reads format {_PICKLE_VERSION}"
            )
        for name in _PICKLED:
            setattr(self, f"_{name}", state[name])
        vars(self).update(state["attributes"])

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Protocols 0 and 1 would try to pickle the compiled base class on its own.
        return super().__reduce_ex__(max(protocol, 2))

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

    def to_pandas(self, *, separator: str | None = None, expand: bool = False) -> pandas.DataFrame:
        """A DataFrame with a copy of each leaf as a column.

        Args:
            separator: joins nested keys into column names. Nested tensordicts need one.
            expand: accept any shape. Batch dimensions become the index, a trailing dimension of
                size one is dropped, a vector `x` becomes `x[0]`, `x[1]` and so on, and the
                separator defaults to ".".

        Raises:
            ValueError: without `expand`, if a leaf does not hold one value for each row, or if
                there is a nested tensordict and no separator.
        """
        from tensorgrove.io.pandas import to_frame

        return to_frame(self, separator=separator, expand=expand)


class TensorDictBase(TensorCollection):
    """The abstract base class of the collections that are indexed by key."""

    __slots__ = ()


class TensorDict(TensorDictBase):
    """Named tensors, nested at will, that share their leading dimensions.

    Args:
        source: a mapping or a tensordict. Entries can be given as keywords instead.
        batch_size: the shape that all entries start with. By default it is empty.
        device: where entries are moved as they come in. By default they stay where they are.
        names: a name, or None, for each batch dimension.
        non_blocking: accepted for compatibility. Entries are always moved before this returns.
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
                raise ValueError("TensorDict takes a source or keyword entries, not both")
            source = entries
        self._initialise(source, batch_size, device, names)
        if lock:
            self.lock_()

    @classmethod
    def from_dict(
        cls,
        input_dict: Mapping[Any, Any],
        *,
        auto_batch_size: bool | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        batch_dims: int | None = None,
        names: Sequence[str | None] | None = None,
    ) -> TensorDict:
        """Like the constructor, but can find a batch size of at most `batch_dims` dimensions."""
        if batch_size is not None and batch_dims is not None:
            raise ValueError("from_dict takes batch_size or batch_dims, not both")
        td = cls(input_dict, batch_size, device)
        if batch_size is None and (auto_batch_size or batch_dims is not None):
            td.auto_batch_size_(batch_dims)
        if names is not None:
            td.names = names
        return td


for _cls in (TensorCollection, TensorDictBase, TensorDict):
    # Pickles name a class by its module, which must not depend on how we split files.
    _cls.__module__ = "tensorgrove"
MutableMapping.register(TensorDictBase)
_C.register_class("TensorDict", TensorDict)
