"""What the instances of all tensorclasses can do, beside what every container can."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from typing_extensions import Self

from tensorgrove._compile.registry import defer_post_init
from tensorgrove._containers._collection import (
    Collection,
    TensorCollection,
    TensorDict,
    TensorDictBase,
)
from tensorgrove._containers._non_tensor import NonTensorData
from tensorgrove._tensorclass._body import remember_body
from tensorgrove._tensorclass._building import generate_members
from tensorgrove._tensorclass._casting import (
    annotated_tensorclass,
    fits,
    is_tensorclass_with_fields,
)
from tensorgrove._tensorclass._constructors import refuse_unknown, set_header
from tensorgrove._tensorclass._hints import Hint
from tensorgrove._typing import DeviceLike, ShapeLike


class TensorClassBase(Collection):
    """A container whose entries are the fields of its class. A field with no entry is None.

    A field may hide a public member, so the methods here call those through `Collection`.
    """

    __slots__ = ()

    _autocast = _nocast = _frozen = _tensor_only = _shadow = _skip_post_init_on_rebuild = False

    # Unannotated at run time, where `typing.get_type_hints` should find a class's fields alone.
    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
        __expected_keys__: ClassVar[frozenset[str]]
        _field_names: ClassVar[tuple[str, ...]]
        _nesting_fields: ClassVar[tuple[str, ...]]
        _field_hints: ClassVar[dict[str, Hint]]
        _set_directly: ClassVar[frozenset[str]]
        _rebuild_arguments: ClassVar[tuple[Any, ...] | None]
    else:
        __expected_keys__ = _set_directly = frozenset()
        _field_names = _nesting_fields = ()
        _rebuild_arguments = None
        # The keys that have been set, while a user's `__init__` runs.
        _set_in_init = None

    def __init__(
        self,
        *,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        names: Sequence[str | None] | None = None,
        lock: bool | None = None,
    ) -> None:
        # Only `super().__init__` in a user's own constructor should come here.
        if not is_tensorclass_with_fields(type(self)):
            raise NotImplementedError(f"{type(self).__name__} is abstract; subclass it")
        set_header(self, batch_size, device, names)
        if lock:
            Collection.lock_(self)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        remember_body(cls)
        # An undecorated subclass of a decorated class adds no fields, but may add methods.
        if is_tensorclass_with_fields(cls) and not issubclass(cls, TensorCollection):
            generate_members(cls, tuple(name for name in cls._field_names if name not in vars(cls)))
        super().__init_subclass__(**kwargs)

    def _set_attribute(self, name: str, value: Any) -> None:
        if name in self._set_directly:
            self._set_field(name, value)
            return
        cls = type(self)
        is_field = name in cls.__expected_keys__
        if is_field or not name.startswith("_"):
            self._refuse_if_frozen("assign to", name)
            # A value put over a method would look like a field, and be lost by every operation.
            is_method = callable(getattr(TensorClassBase, name, None))
            if not is_field and (is_method or not hasattr(cls, name)):
                refuse_unknown(cls, name)
        object.__setattr__(self, name, value)

    # A type checker that saw this would let any attribute be assigned.
    if not TYPE_CHECKING:
        __setattr__ = _set_attribute

    def __delattr__(self, name: str) -> None:
        if name in self.__expected_keys__:
            self._refuse_if_frozen("delete", name)
            self._set_field(name, None)
        else:
            object.__delattr__(self, name)

    def _refuse_if_frozen(self, action: str, name: str) -> None:
        if self._frozen:
            raise dataclasses.FrozenInstanceError(
                f'cannot {action} "{name}": {type(self).__name__} is frozen'
            )

    def __replace__(self, /, **changes: Any) -> Self:
        """`copy.replace`. Unlike `dataclasses.replace`, it keeps the batch size and device."""
        kept: dict[str, Any] = {"device": self._device}
        if "batch_size" not in changes:
            kept.update(batch_size=self._batch, names=self._names)
        header = {key: value for key, value in kept.items() if key not in self.__expected_keys__}
        return dataclasses.replace(self, **{**header, **changes})

    def _after_rebuild(self) -> None:
        """Runs `__post_init__` on an instance that `__init__` did not make."""
        if self._rebuild_arguments is None or defer_post_init(self):
            return
        if self._stack_state is None:
            self.__post_init__(*self._rebuild_arguments)  # type: ignore[attr-defined]
            return
        # The fields of a lazy stack may be ragged, but those of its members can be read.
        for member in self._stack_state[1]:
            member._linked_as(type(self))._after_rebuild()

    @classmethod
    def fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        """`dataclasses.fields` of the class."""
        return dataclasses.fields(cls)

    @classmethod
    def _linked_to(cls, tensordict: Any, extra: Mapping[str, Any] | None, safe: bool) -> Self:
        if not isinstance(tensordict, TensorDictBase if safe else Collection):
            raise RuntimeError(
                f"{cls.__name__}.from_tensordict takes a tensordict, "
                f"not a {type(tensordict).__name__}"
            )
        if extra:
            tensordict = _with_objects(cls, tensordict, extra)
        keys = tensordict._list_keys(False, False, None, False)
        if not cls.__expected_keys__.issuperset(keys):
            unknown = [key for key in keys if key not in cls.__expected_keys__]
            raise ValueError(
                f"{cls.__name__} has no field for the keys {unknown}; "
                f"its fields are {list(cls._field_names)}"
            )
        return tensordict._linked_as(cls)  # type: ignore[no-any-return]

    @classmethod
    def _from_tensordict(
        cls,
        tensordict: TensorDictBase,
        non_tensordict: Mapping[str, Any] | None = None,
        safe: bool = True,
    ) -> Self:
        """`from_tensordict` for data that an instance held: nested entries keep their class."""
        self = cls._linked_to(tensordict, non_tensordict, safe)
        if not cls._skip_post_init_on_rebuild:
            self._after_rebuild()
        return self

    @classmethod
    def from_tensordict(
        cls,
        tensordict: TensorDictBase,
        non_tensordict: Mapping[str, Any] | None = None,
        safe: bool | None = None,
    ) -> Self:
        """An instance that shares its entries with `tensordict`. Absent fields are None.

        `non_tensordict` gives objects for more fields. A nested tensordict whose field is annotated
        with a tensorclass becomes one. In those two cases only the leaves are shared.
        """
        if cls._nesting_fields and isinstance(tensordict, TensorDictBase):
            nested = {
                name: target.from_tensordict(entry)
                for name, entry in tensordict._entries.items()
                if (target := cls._nested_class(name)) and fits(entry, target)
            }
            if nested:
                tensordict = _copy_with(tensordict, nested)
        self = cls._linked_to(tensordict, non_tensordict, safe is not False)
        self._after_rebuild()
        return self

    @classmethod
    def _nested_class(cls, name: Any) -> Any:
        return name in cls._nesting_fields and annotated_tensorclass(cls._field_hints[name])

    @classmethod
    def _adopt(cls, td: Any) -> Self:
        if isinstance(td, cls):
            return td
        return cls.from_tensordict(td._linked_as(None) if isinstance(td, TensorClassBase) else td)

    @classmethod
    def from_dict(cls, input_dict: Any, **options: Any) -> Self:
        """`from_tensordict` of `TensorDict.from_dict`. Fields that are left out are None."""
        return cls._adopt(TensorDict.from_dict(cls._without_none(input_dict), **options))

    @classmethod
    def _without_none(cls, values: Any) -> Any:
        if isinstance(values, Collection) or not isinstance(values, Mapping):
            return values
        return {
            key: target._without_none(value) if (target := cls._nested_class(key)) else value
            for key, value in values.items()
            if value is not None or key not in cls.__expected_keys__
        }


def _with_objects(cls: type, tensordict: Any, objects: Mapping[str, Any]) -> Any:
    entries = {name: NonTensorData(value) for name, value in objects.items() if value is not None}
    if repeated := [name for name in entries if name in tensordict]:
        raise KeyError(f"{cls.__name__}: {repeated} are in tensordict and in non_tensordict")
    return _copy_with(tensordict, entries) if entries else tensordict


def _copy_with(tensordict: Any, entries: Mapping[str, Any]) -> Any:
    """A shallow copy with `entries` set, which is locked if `tensordict` is."""
    copy = tensordict._linked_as(None).copy()
    for name, entry in entries.items():
        copy.set(name, entry)
    return copy.lock_() if tensordict._locked else copy
