"""Specs are pickled and copied as the arguments of their constructor."""

from typing import Any, ClassVar

import torch

from tensorgrove._values import _devices
from tensorgrove.specs import _peer_state

_VERSION = 1

SIGNED_TWINS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
"""torch pickles tensors of these dtypes in a form that it cannot load, so they go as their bits."""

# TorchRL's public methods call these hooks and ours do not, so an override would be ignored.
_UNCALLED = {"_encode_eager", "_encode_memo", "_flatten", "_reshape", "_unflatten"}


def _where_loaded(state: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments, on the device that `torch.load`'s `map_location` chose."""
    arguments: dict[str, Any] = state["arguments"]
    if arguments.get("device") is not None:
        bounds = (arguments.get("low"), arguments.get("mask"))
        for tensor in (state.get("device_marker"), *bounds):
            if isinstance(tensor, torch.Tensor):
                return {**arguments, "device": tensor.device}
    return arguments


class Picklable:
    """Pickles a spec by `_ARGUMENTS`: keywords of its constructor that are also attributes."""

    _ARGUMENTS: ClassVar[tuple[str, ...]]

    # TorchRL's pickles look these up, for an attribute that we then drop.
    _encode_eager = _encode_memo = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name := next((name for name in sorted(_UNCALLED) if getattr(cls, name, None)), None):
            raise TypeError(
                f"{cls.__name__} overrides {name}, which tensorgrove's specs never call. "
                f"Override {name.split('_')[1]} instead."
            )

    def __getstate__(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in self._ARGUMENTS}
        return {"version": _VERSION, "arguments": arguments, "attributes": vars(self)}

    def __reduce_ex__(self, protocol: Any) -> Any:
        parts: Any = super().__reduce_ex__(protocol)
        state = parts[2] if protocol == _devices.SAVE_PROTOCOL and len(parts) > 2 else None
        if isinstance(state, dict) and "arguments" in state:
            state["device_marker"] = _devices.marker_for(state["arguments"].get("device"))
        return parts

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _peer_state.is_peer_state(state):
            state = {**_peer_state.converted(type(self), state), "version": _VERSION}
        if state.get("version") != _VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {state.get('version')}, but "
                f"this release of tensorgrove reads format {_VERSION}"
            )
        self._restore(state)

    def _restore(self, state: dict[str, Any]) -> None:
        self._construct(_where_loaded(state))
        vars(self).update(state["attributes"])

    def _construct(self, arguments: dict[str, Any]) -> None:
        # A user's subclass may have a constructor with other arguments.
        own: Any = next(cls for cls in type(self).__mro__ if "_ARGUMENTS" in vars(cls))
        own.__init__(self, **arguments)
