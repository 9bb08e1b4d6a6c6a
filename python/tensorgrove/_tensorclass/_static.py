"""What type checkers need to see fields. At run time there is no metaclass."""

from dataclasses import field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch
    from typing_extensions import dataclass_transform

    from tensorgrove._typing import DeviceLike, ShapeLike

    # The class that names such a metaclass is neither frozen nor unfrozen, so both may inherit.
    @dataclass_transform(eq_default=False, field_specifiers=(field,))
    class HasFields(type): ...

    @dataclass_transform(eq_default=False, kw_only_default=True)
    class HasKeywordFields(type): ...

    ABSENT: Any

    _Read = TypeVar("_Read")
    _Written = TypeVar("_Written")

    class Keyword(Generic[_Read, _Written]):
        """A constructor keyword that is also a property, and reads as another type."""

        def __get__(self, instance: Any, owner: Any) -> _Read: ...
        def __set__(self, instance: Any, value: _Written) -> None: ...

    BatchSize = Keyword[torch.Size, ShapeLike | None]
    Device = Keyword[torch.device | None, DeviceLike | None]
    Names = Keyword[list[Any], Sequence[str | None] | None]

else:
    HasFields = HasKeywordFields = type
