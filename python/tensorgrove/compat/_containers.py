"""The private names of tensordict's containers that real programs use, on top of our public API."""

import copy
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch

from tensorgrove import (
    _C,
    LazyStackedTensorDict,
    PersistentTensorDict,
    TensorClass,
    TensorDict,
    TensorDictBase,
    TensorDictStore,
    default_is_leaf,
    is_leaf_nontensor,
    is_tensor_collection,
    is_tensorclass,
    unravel_key_to_tuple,
)
from tensorgrove._base._torch_private import pytree
from tensorgrove._containers._collection import Collection
from tensorgrove._containers._non_tensor import NonTensorLeaf
from tensorgrove._tensorclass._base import TensorClassBase
from tensorgrove.compat._extending import extends

__all__ = [
    "NO_DEFAULT",
    "NUMPY_TO_TORCH_DTYPE_DICT",
    "PYTREE_REGISTERED_LAZY_TDS",
    "PYTREE_REGISTERED_TDS",
    "TORCH_TO_NUMPY_DTYPE_DICT",
    "_ACCEPTED_CLASSES",
    "_NESTED_TENSORS_AS_LISTS",
    "_default_is_leaf",
    "_exclude_td_from_pytree",
    "_getitem_batch_size",
    "_is_leaf_nontensor",
    "_is_non_tensor",
    "_is_tensor_collection",
    "_is_tensorclass",
    "_maybe_correct_neg_dim",
    "_shape",
    "_unravel_key_to_tuple",
    "_zip_strict",
    "unravel_key",
    "unravel_keys",
]


class _Absent(enum.Enum):
    NO_DEFAULT = enum.auto()

    def __bool__(self) -> bool:
        return False


NO_DEFAULT = _Absent.NO_DEFAULT

NUMPY_TO_TORCH_DTYPE_DICT = {
    numpy.dtype(name): getattr(torch, name)
    for name in (
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
TORCH_TO_NUMPY_DTYPE_DICT = {ours: theirs for theirs, ours in NUMPY_TO_TORCH_DTYPE_DICT.items()}

PYTREE_REGISTERED_TDS = (TensorDict, PersistentTensorDict)
PYTREE_REGISTERED_LAZY_TDS = (LazyStackedTensorDict,)

_ACCEPTED_CLASSES = (torch.Tensor, TensorDictBase, Collection)
_default_is_leaf = default_is_leaf
_is_leaf_nontensor = is_leaf_nontensor
_is_tensor_collection = is_tensor_collection
_is_tensorclass = is_tensorclass
_unravel_key_to_tuple = unravel_key_to_tuple
_zip_strict = functools.partial(zip, strict=True)


def _NESTED_TENSORS_AS_LISTS(cls: type) -> bool:
    """The default `is_leaf`, which TorchRL also passes to the methods of a Composite."""
    if issubclass(cls, _C.TensorSpec | None):
        return not issubclass(cls, _C.CompositeBase)
    return default_is_leaf(cls)


def unravel_key(key: Any) -> Any:
    """A key in its plain form. TorchRL passes a tuple index too, and expects `()` for that."""
    try:
        return _C.unravel_key(key)
    except KeyError:
        if not isinstance(key, tuple):
            raise
    return ()


def unravel_keys(*keys: Any) -> Any:
    return unravel_key(keys[0]) if len(keys) == 1 else tuple(map(unravel_key, keys))


def _is_non_tensor(cls: type) -> bool:
    return issubclass(cls, NonTensorLeaf)


def _getitem_batch_size(batch_size: Sequence[int], index: Any) -> torch.Size:
    size: torch.Size = TensorDict(batch_size=batch_size)[index].batch_size
    return size


def _maybe_correct_neg_dim(dim: int, shape: Sequence[int] | None, ndim: int | None = None) -> int:
    count = len(shape or ()) if ndim is None else ndim
    if not -count <= dim < count:
        raise IndexError(f"the dimension {dim} is out of range for {count} batch dimensions")
    return dim % count


def _shape(value: Any) -> torch.Size:
    """The shape, with -1 where the rows of a nested tensor differ."""
    if not (isinstance(value, torch.Tensor) and value.is_nested):
        return torch.Size(value.shape)
    sizes = zip(*(row.shape for row in value.unbind()), strict=True)
    return torch.Size([value.size(0), *(each[0] if len(set(each)) == 1 else -1 for each in sizes)])


class _exclude_td_from_pytree:
    """Makes containers leaves for `torch.utils._pytree`, in all threads."""

    def set(self) -> None:
        nodes = pytree.SUPPORTED_NODES
        self._hidden = {cls: nodes.pop(cls) for cls in list(nodes) if is_tensor_collection(cls)}

    def unset(self, *_: Any) -> None:
        pytree.SUPPORTED_NODES.update(self._hidden)

    __enter__ = set
    __exit__ = unset


@extends(Collection)
class _AnyContainer:
    """The peer's forms of these skip validation. Ours is cheap, so it stays."""

    def _get_str(self: Any, key: Any, default: Any = NO_DEFAULT, **options: Any) -> Any:
        value = Collection.get(self, key, default, **options)
        if value is NO_DEFAULT:
            raise KeyError(f"there is no entry {key!r} among {list(Collection.keys(self))}")
        return value

    def _set_str(self: Any, key: Any, value: Any, *, inplace: bool = False, **_: Any) -> Any:
        return self.set(key, value, inplace=bool(inplace))

    _get_tuple = _get_str
    _set_tuple = _set_str

    def _has_names(self: Any) -> bool:
        return any(self._names or ())

    def _fast_apply(self: Any, fn: Callable[..., Any], *others: Any, **options: Any) -> Any:
        for hint in ("checked", "num_threads"):
            options.pop(hint, None)
        options = {name: value for name, value in options.items() if value is not NO_DEFAULT}
        if -1 in (sizes := list(options.get("batch_size") or ())):
            # For nested tensors. Only a lazy stack has a batch size that differs from row to row.
            options["batch_size"] = sizes[: sizes.index(-1)]
        return self.apply(fn, *others, **{"filter_empty": False, **options})

    _apply_nest = _fast_apply

    def _stack_onto_(self: Any, items: Sequence[Any], dim: int) -> Any:
        return self.update_(torch.stack(list(items), dim))


@extends(TensorDict)
class _Dense:
    @classmethod
    def _new_unsafe(
        cls: Any, source: Mapping[Any, Any] | None = None, *args: Any, **options: Any
    ) -> Any:
        options.pop("nested", None)
        return cls(source, *args, **options)

    def _get_sub_tensordict(self: Any, index: Any) -> Any:
        """Rows to fill, for TorchRL's checkpoints of buffers. `self` does not see the writes."""
        if not self.is_empty():
            raise NotImplementedError("there are no sub-tensordicts: assign to td[index] instead")
        return self[index]


@extends(LazyStackedTensorDict)
class _Lazy:
    @property
    def _has_exclusive_keys(self: Any) -> bool:
        return len({frozenset(member.keys(True, True)) for member in self.tensordicts}) > 1


class _PlainAlias:
    """Keeps an instance's `_tensordict` alive, since TorchRL's trees hold that weakly."""

    def __init__(self, instance: Any) -> None:
        self.owner = id(instance)
        self.tensordict = instance._linked_as(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


@extends(TensorClassBase)
class _TensorClass:
    @property
    def _tensordict(self: Any) -> Any:
        alias = vars(self).get("_plain_alias")
        if not alias or alias.owner != id(self):
            alias = vars(self)["_plain_alias"] = _PlainAlias(self)
        return alias.tensordict


@extends(TensorDictStore)
class _Store:
    @property
    def _tensordict(self: Any) -> Any:
        """How tensordict's users reach `clear_redis` and `close` of a tensorclass's store."""
        plain = copy.copy(self)
        vars(plain).update(_class=None, _is_part=self._is_part)
        return plain


@extends(TensorClass)
class _Subclassed:
    def __getattr__(self, name: str) -> Any:
        """TorchRL chains a fallback of its own to this. It only repeats the lookup's error."""
        return object.__getattribute__(self, name)
