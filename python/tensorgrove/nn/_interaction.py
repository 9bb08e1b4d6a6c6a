"""Whether policies sample their actions or take the likeliest, as a setting that they read."""

from __future__ import annotations

import enum

from tensorgrove.nn._scopes import Scope, Setting


class InteractionType(str, enum.Enum):
    """How a value is taken from a distribution. Built from its name, in any case."""

    MODE = "mode"
    MEDIAN = "median"
    MEAN = "mean"
    RANDOM = "random"
    DETERMINISTIC = "deterministic"

    @classmethod
    def from_str(cls, type_str: str) -> InteractionType:
        """The same as calling the class."""
        return cls(type_str)

    @classmethod
    def _missing_(cls, value: object) -> InteractionType | None:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None

    def __str__(self) -> str:
        return self.value


_interaction: Setting[InteractionType | None] = Setting(None)


def interaction_type() -> InteractionType | None:
    """The setting of `set_interaction_type`, or None outside of it."""
    return _interaction.get()


class set_interaction_type(Scope):
    """Sets `interaction_type()` for a block or a decorated function.

    It holds for the whole process. With `thread_local`, this block and those within it concern the
    calling thread only.
    """

    _setting = _interaction

    def __init__(
        self,
        type: InteractionType | str | None = InteractionType.DETERMINISTIC,
        *,
        thread_local: bool = False,
    ) -> None:
        if type is not None and not isinstance(type, InteractionType):
            type = InteractionType(type)
        super().__init__(type, thread_local=thread_local)
        self.type = type
