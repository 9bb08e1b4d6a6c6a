"""Specs are pickled and copied as the arguments of their constructor."""

from typing import Any, ClassVar

_VERSION = 1


class Picklable:
    """A subclass names its constructor's keywords, which are also its attributes."""

    _ARGUMENTS: ClassVar[tuple[str, ...]]

    def __getstate__(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in self._ARGUMENTS}
        return {"version": _VERSION, "arguments": arguments, "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {state.get('version')}, but "
                f"this release of tensorgrove reads format {_VERSION}"
            )
        # A user's subclass may have a constructor with other arguments.
        own: Any = next(cls for cls in type(self).__mro__ if "_ARGUMENTS" in vars(cls))
        own.__init__(self, **state["arguments"])
        vars(self).update(state["attributes"])
