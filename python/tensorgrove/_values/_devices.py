"""torch's default device, and the device of a container or a spec that `torch.load` has mapped.

With a `map_location`, torch moves the storages that it loads, and nothing else.
"""

from __future__ import annotations

from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import DeviceContext
from tensorgrove._typing import DeviceLike
from tensorgrove._values import _raw

if DeviceContext is not None:
    _C.set_device_mode_class(DeviceContext)

SAVE_PROTOCOL = 2
"""The pickle protocol of `torch.save`."""


def or_default(device: DeviceLike | None) -> DeviceLike | None:
    """`device`, or else torch's default device if that is not the CPU."""
    if device is not None:
        return device
    default = torch.get_default_device()
    return None if default.type == "cpu" else default


def marker_for(device: torch.device | None) -> torch.Tensor | None:
    """An empty tensor on `device`. Once loaded, it shows where `map_location` sent that."""
    is_present = device is not None and (device.type != "cuda" or torch.cuda.is_available())
    return torch.empty(0, device=device) if is_present else None


def _devices_in(td: Any) -> set[torch.device]:
    found: set[torch.device] = set()
    for part in _raw.children(td):
        found |= _devices_in(part) if isinstance(part, _C.Container) else {part.device}
    return found


def needs_marker(td: Any) -> bool:
    """Whether `td` has a device, and no tensor to tell where that is mapped to."""
    return td._device is not None and not _devices_in(td)


def _assign(td: Any, old: torch.device, new: torch.device | None) -> None:
    if td._device == old:
        object.__setattr__(td, "_device", new)
        for part in _raw.children(td):
            if isinstance(part, _C.Container):
                _assign(part, old, new)


def follow_leaves(td: Any, marker: torch.Tensor | None) -> None:
    """Gives `td`, which has just been loaded, the device of its tensors; None if they differ."""
    saved = td._device
    found = _devices_in(td) or {saved if marker is None else marker.device}
    # A container may say "cpu:1", but a tensor never does.
    if found not in ({saved}, {torch.device("cpu")} if saved.type == "cpu" else None):
        _assign(td, saved, found.pop() if len(found) == 1 else None)
