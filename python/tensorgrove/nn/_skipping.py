"""Leaves out the modules whose results are there already."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorgrove import NestedKey, unravel_key_list
from tensorgrove.nn._dispatch import require_tensordict_first
from tensorgrove.nn._scopes import Scope, Setting

_skipping: Setting[bool | list[NestedKey]] = Setting(False)


def skip_existing() -> bool | list[NestedKey]:
    """The setting of `set_skip_existing`."""
    return _skipping.get()


def can_skip(td: Any, in_keys: Sequence[NestedKey], out_keys: Sequence[NestedKey]) -> bool:
    """Whether the setting allows it, and `td` has the results. None of them may be an input."""
    mode = skip_existing()
    allowed = out_keys if mode is True else mode or ()
    return bool(out_keys) and all(
        key in allowed and key in td and key not in in_keys for key in out_keys
    )


class set_skip_existing(Scope):
    """In this block, a module does not run if its input has all of its `out_keys`.

    As the decorator of a `forward`, it gives that method the same behaviour.

    Args:
        mode: a list limits it to modules that write only those keys. None, for a decorator, follows
            the surrounding setting.
        in_key_attr, out_key_attr: where a decorated method's module keeps its keys.
        thread_local: whether it concerns the calling thread only.
    """

    _setting = _skipping

    def __init__(
        self,
        mode: bool | list[NestedKey] | None = True,
        in_key_attr: str = "in_keys",
        out_key_attr: str = "out_keys",
        *,
        thread_local: bool = False,
    ) -> None:
        mode = unravel_key_list(mode) if isinstance(mode, list) else mode
        super().__init__(mode, thread_local=thread_local)
        self.in_key_attr = in_key_attr
        self.out_key_attr = out_key_attr

    def __enter__(self) -> None:
        if self.mode is None:
            raise RuntimeError("set_skip_existing(None) is a decorator. A block needs a mode.")
        super().__enter__()

    def __call__(self, func: Callable[..., Any]) -> Any:
        require_tensordict_first("set_skip_existing", list(inspect.signature(func).parameters)[1:])

        @functools.wraps(func)
        def forward(module: Any, /, tensordict: Any, *args: Any, **kwargs: Any) -> Any:
            if skip_existing() and can_skip(
                tensordict, getattr(module, self.in_key_attr), getattr(module, self.out_key_attr)
            ):
                return tensordict
            return func(module, tensordict, *args, **kwargs)

        return forward if self.mode is None else super().__call__(forward)
