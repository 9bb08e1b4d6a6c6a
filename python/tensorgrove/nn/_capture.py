"""Functions and modules whose ATen calls are recorded once, and then replayed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C


class Captured(torch.nn.Module):
    """What `capture` returns. It has the original as `module`, and shows its attributes."""

    def __init__(self, module: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(module, type) or not callable(module):
            raise TypeError(f"capture needs a module or a function, got {module!r}")
        self.module = module
        self._recordings = _C.Recordings()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Has the results of the original, and its effects on tensors and tensordicts."""
        # A child module's lookup through `__getattr__` would take as long as a small replay.
        module: Any = self._modules["module"] if self._modules else self.module
        if torch.compiler.is_dynamo_compiling():
            return module(*args, **kwargs)
        return self._recordings.call(module, args, kwargs)

    def why_not_captured(self) -> str | None:
        """Why the latest call ran the original. None if it was replayed, or on the way to that."""
        return self._recordings.refusal()

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
        return getattr(self.module, name)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_recordings": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_recordings": _C.Recordings()})


def capture(module_or_function: Callable[..., Any]) -> Captured:
    """Makes small CPU calls many times faster, with the same results to the bit.

    The ATen calls of one call are recorded, and later calls replay them with no Python. As for a
    CUDA graph, you vouch that the code has no Python side effects. It may read attributes and
    variables, and branch on tensors: it is recorded again when those, shapes or modes change.

    The code may be a whole update, with `backward` and an optimiser's step. Parameters, gradients
    and the optimiser's state then change as they would eagerly.

    The first replays are checked against the original, and raise if they differ. A call that
    cannot be replayed, say because it prints, runs the original; see `why_not_captured`.

    On CUDA, a call that needs no gradient and writes to nothing is replayed as a CUDA graph.
    """
    if isinstance(module_or_function, Captured):
        return module_or_function
    return Captured(module_or_function)
