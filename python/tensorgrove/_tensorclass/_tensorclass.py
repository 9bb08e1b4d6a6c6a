"""The two ways to declare a tensorclass: a base class and a decorator."""

import types
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

import torch
from typing_extensions import Self, dataclass_transform

from tensorgrove import _C
from tensorgrove._containers._collection import TensorCollection
from tensorgrove._containers._non_tensor import MetaData, NonTensorData
from tensorgrove._tensorclass._base import TensorClassBase
from tensorgrove._tensorclass._body import own_annotations, own_init
from tensorgrove._tensorclass._building import FLAGS, declare
from tensorgrove._tensorclass._static import HasFields

if TYPE_CHECKING:
    from tensorgrove._tensorclass._static import ABSENT, BatchSize, Device, Names

T = TypeVar("T")
CastFilter = Callable[[tuple[str, ...], torch.Tensor], bool]

_INHERITED: Any = object()


class TensorClass(TensorClassBase, TensorCollection, metaclass=HasFields):
    """The base of dataclasses that have a batch size and every method of a tensordict.

    The constructor takes the fields, and the keywords `batch_size`, `device`, `names` and `lock`.
    The options of `tensorclass` are class keywords here, or flags in brackets, and are inherited:
    `class Pose(TensorClass, frozen=True)` or `class Pose(TensorClass["frozen"])`.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        _cast_filter: ClassVar[Any]
        batch_size: BatchSize = field(default=ABSENT, kw_only=True)  # type: ignore[override]
        device: Device = field(default=ABSENT, kw_only=True)  # type: ignore[override]
        names: Names = field(default=ABSENT, kw_only=True)  # type: ignore[override]
        lock: bool = field(default=False, kw_only=True)

    def __init_subclass__(
        cls, *, kw_only: bool = False, cast_filter: CastFilter | None = _INHERITED, **kwargs: Any
    ) -> None:
        given = {flag: kwargs.pop(flag, None) for flag in FLAGS}
        super().__init_subclass__(**kwargs)
        if cast_filter is not _INHERITED:
            cls._cast_filter = cast_filter and staticmethod(cast_filter)
        flags = {f: bool(getattr(cls, f"_{f}") if on is None else on) for f, on in given.items()}
        declare(cls, cls, TensorClassBase, kw_only=kw_only, **flags)

    def __class_getitem__(cls, item: Any) -> Any:
        flags = item if isinstance(item, tuple) else (item,)
        if all(isinstance(flag, str) and flag in FLAGS for flag in flags):
            return with_flags(cls, flags)
        if issubclass(cls, Generic):
            return vars(Generic)["__class_getitem__"].__get__(None, cls)(item)
        raise TypeError(f"{cls.__name__}[...] takes flags among {FLAGS}, not {item!r}")


def with_flags(cls: type, flags: Sequence[str]) -> type:
    """A subclass that only turns `flags` on."""
    name = "_".join([cls.__name__, *flags])
    return type(cls)(name, (cls,), {"__module__": cls.__module__}, **dict.fromkeys(flags, True))


@overload
def tensorclass(cls: type[T], /) -> type[T]: ...


@overload
def tensorclass(
    cls: None = None,
    /,
    *,
    autocast: bool = False,
    frozen: bool = False,
    nocast: bool = False,
    shadow: bool = False,
    tensor_only: bool = False,
    skip_post_init_on_rebuild: bool = False,
    cast_filter: CastFilter | None = None,
    kw_only: bool = False,
) -> Callable[[type[T]], type[T]]: ...


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def tensorclass(
    cls: type[T] | None = None,
    /,
    *,
    autocast: bool = False,
    frozen: bool = False,
    nocast: bool = False,
    shadow: bool = False,
    tensor_only: bool = False,
    skip_post_init_on_rebuild: bool = False,
    cast_filter: CastFilter | None = None,
    kw_only: bool = False,
) -> type[T] | Callable[[type[T]], type[T]]:
    """Makes a tensorclass of a class with annotated fields, as `dataclass` makes a dataclass.

    Args:
        autocast: convert each value to the class that its field is annotated with.
        frozen: refuse to assign fields. Instances are made locked, and can be hashed.
        nocast: keep numbers and arrays as they are, rather than make tensors of them.
        shadow: let fields have the names of members, such as `device`, and hide them.
        tensor_only: allow only annotations of tensors and tensor collections.
        skip_post_init_on_rebuild: do not run `__post_init__` on the results of operations.
        cast_filter: the default `cast_filter` of `to`, `float` and the like.
        kw_only: take the fields of this class by keyword only.
    """

    def decorate(source: type[T]) -> type[T]:
        if not isinstance(source, type):
            raise TypeError(f"tensorclass decorates a class, not a {type(source).__name__}")
        made: Any = source if issubclass(source, TensorClassBase) else _as_container(source)
        if cast_filter is not None:
            made._cast_filter = staticmethod(cast_filter)
        declare(
            made,
            source,
            TensorClassBase,
            kw_only=kw_only,
            autocast=autocast,
            frozen=frozen,
            nocast=nocast,
            shadow=shadow,
            tensor_only=tensor_only,
            skip_post_init_on_rebuild=skip_post_init_on_rebuild,
        )
        return made  # type: ignore[no-any-return]

    return decorate if cls is None else decorate(cls)


def _as_container(source: type) -> type:
    """A subclass with the name of `source`, which cannot itself be given a compiled base."""
    if any(isinstance(member, types.MemberDescriptorType) for member in vars(source).values()):
        raise TypeError(f"{source.__name__} has __slots__, which a tensorclass cannot have")
    kept = ("__module__", "__doc__", "__orig_bases__", "__type_params__")
    namespace = {name: vars(source)[name] for name in kept if name in vars(source)}
    namespace.update(__qualname__=source.__qualname__, __annotations__=own_annotations(source))
    if init := own_init(source):
        namespace["__init__"] = init
    made = type(source)(source.__name__, (source, TensorClassBase), namespace)
    if "_class_body" not in vars(made):
        # An `__init_subclass__` of the user's did not call ours.
        vars(TensorClassBase)["__init_subclass__"].__func__(made)
    return made


def is_tensorclass(obj: Any) -> bool:
    """Whether `obj` is a tensorclass or an instance of one. `NonTensorData` counts as one."""
    cls = obj if isinstance(obj, type) else type(obj)
    return issubclass(cls, (TensorClassBase, NonTensorData, MetaData))


class TensorAttrs(TensorClass):
    """The device, dtype and shape of a tensor: a leaf of what `attrs` gives and `to` takes."""

    tgt_device: Any = None
    tgt_dtype: Any = None
    tgt_shape: Any = None

    @classmethod
    def from_tensor(
        cls, tensor: torch.Tensor, *, fields: Sequence[str] = ("device", "dtype", "shape")
    ) -> Self:
        """The attributes of `tensor` that are named in `fields`. The others are None."""
        return cls(**{f"tgt_{name}": getattr(tensor, name) for name in fields})


_C.register_class("TensorAttrs", TensorAttrs)
torch.serialization.add_safe_globals([TensorAttrs])
