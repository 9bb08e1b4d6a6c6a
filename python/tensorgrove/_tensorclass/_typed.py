"""Tensordicts with declared keys."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._compile import traceable
from tensorgrove._containers._collection import Collection, TensorDict, TensorDictBase
from tensorgrove._tensorclass._body import body, check_field_names, own_annotations, remember_body
from tensorgrove._tensorclass._static import HasKeywordFields
from tensorgrove._tensorclass._tensorclass import with_flags
from tensorgrove._typing import DeviceLike, ShapeLike

if TYPE_CHECKING:
    from tensorgrove._tensorclass._static import ABSENT, BatchSize, Device, Names

# The last three are accepted, as in tensordict, and have no effect.
_FLAGS = ("shadow", "frozen", "autocast", "nocast", "tensor_only")


class TypedTensorDict(TensorDictBase, metaclass=HasKeywordFields):
    """The base of tensordicts whose annotated fields are also attributes.

    The constructor takes the fields by keyword. It needs all but those that are `NotRequired` or
    have a default, which is what such a field reads as while it has no entry.

    Class keywords, or flags in brackets: `frozen` makes instances locked, and `shadow` lets a field
    hide a member of the same name.
    """

    __slots__ = ()

    _shadow = _frozen = _autocast = _nocast = _tensor_only = False

    if TYPE_CHECKING:
        __expected_keys__: ClassVar[frozenset[str]]
        __required_keys__: ClassVar[frozenset[str]]
        __optional_keys__: ClassVar[frozenset[str]]
        batch_size: BatchSize = ABSENT  # type: ignore[override]
        device: Device = ABSENT  # type: ignore[override]
        names: Names = ABSENT  # type: ignore[override]
        lock: bool = False
    else:
        __expected_keys__ = __required_keys__ = __optional_keys__ = frozenset()

    def __init__(
        self,
        _source: Mapping[Any, Any] | None = None,
        *,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
        non_blocking: bool | None = None,
        lock: bool = False,
        **fields: Any,
    ) -> None:
        cls = type(self)
        if cls is TypedTensorDict:
            raise TypeError("TypedTensorDict is abstract; subclass it")
        if _source is None:
            cls._check_required(fields)
            if not cls.__expected_keys__.issuperset(fields):
                unknown = [name for name in fields if name not in cls.__expected_keys__]
                raise TypeError(f"{cls.__name__} has no field {_listed(unknown)}")
        elif fields:
            raise ValueError(f"{cls.__name__} takes a source or keyword fields, not both")
        source = fields if _source is None else _source
        if non_blocking and not torch.compiler.is_compiling():
            self._initialise(source, batch_size, device, names, True)
        else:
            self._initialise(source, batch_size, device, names)
        if lock or cls._frozen:
            Collection.lock_(self)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for flag in _FLAGS:
            if (value := kwargs.pop(flag, None)) is not None:
                setattr(cls, f"_{flag}", bool(value))
        super().__init_subclass__(**kwargs)
        remember_body(cls)
        annotations, defaults = _declared(cls)
        check_field_names(cls, annotations, TensorDictBase, shadow=cls._shadow)

        optional = (n for n, a in annotations.items() if n in defaults or _is("NotRequired", a))
        cls.__expected_keys__ = frozenset(annotations)
        cls.__optional_keys__ = frozenset(optional)
        cls.__required_keys__ = cls.__expected_keys__ - cls.__optional_keys__
        cls.__tensorgrove_schema__ = _C.Schema(list(annotations), closed=False)  # type: ignore[attr-defined]
        for name in annotations:
            setattr(cls, name, _property(name, defaults))

    def __class_getitem__(cls, item: Any) -> Any:
        flags = item if isinstance(item, tuple) else (item,)
        if not all(flag in _FLAGS for flag in flags):
            raise ValueError(f'{cls.__name__}[...] takes "shadow" and "frozen", not {item!r}')
        return with_flags(cls, flags)

    @classmethod
    def _check_required(cls, keys: Any) -> None:
        if missing := cls.__required_keys__.difference(keys):
            raise TypeError(f"{cls.__name__} lacks the required field {_listed(sorted(missing))}")

    @classmethod
    def from_tensordict(cls, td: TensorDictBase, *, check: bool = True) -> Self:
        """An instance that shares its entries with `td`, which may have more keys than fields.

        With `check`, it must have all the required fields.
        """
        if not isinstance(td, Collection):
            raise TypeError(
                f"{cls.__name__}.from_tensordict takes a tensordict, not a {type(td).__name__}"
            )
        if check:
            cls._check_required(td._list_keys(False, False, None, False))
        return cls._adopt(td)

    @classmethod
    def _adopt(cls, td: Any) -> Self:
        return td._linked_as(cls)  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, input_dict: Any, *, check: bool = True, **options: Any) -> Self:
        """As `TensorDict.from_dict`. Fields may be absent: `check` is for compatibility."""
        return cls._adopt(TensorDict.from_dict(input_dict, **options))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _is(qualifier: str, annotation: Any) -> bool:
    # By its text, since the annotation may be a string that names what is not defined yet.
    return re.match(rf"(\w+\.)*{qualifier}\b", str(annotation)) is not None


def _declared(cls: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The annotations and the defaults of the fields, with those that are inherited."""
    annotations, defaults = {}, {}
    for base in reversed(cls.__mro__):
        if not issubclass(base, TypedTensorDict):
            continue
        for name, annotation in own_annotations(base).items():
            if not name.startswith("_") and not _is("ClassVar", annotation):
                annotations[name] = annotation
                if name in body(base):
                    defaults[name] = body(base)[name]
    return annotations, defaults


def _property(name: str, defaults: Mapping[str, Any]) -> property:
    field = traceable.field(name, name not in defaults)
    default = defaults.get(name)
    if default is None:
        return field
    return field.getter(lambda self: field.__get__(self) if name in self else default)
