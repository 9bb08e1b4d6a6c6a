"""Lets a function of a tensordict be called with the tensors instead."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorgrove import NestedKey, TensorDict, make_tensordict, unravel_key_to_tuple
from tensorgrove._base._settings import environment_flag
from tensorgrove._C import Container
from tensorgrove.nn._scopes import Setting

Keys = str | Sequence[NestedKey]

dispatching = Setting(environment_flag("DISPATCH_TDNN_MODULES") is not False)
"""While it is off, a decorated function gets its arguments as they were given."""


def require_tensordict_first(decorator: str, names: Sequence[str]) -> None:
    if names and names[0] != "tensordict":
        raise RuntimeError(
            f"{decorator}: the function's first argument must be named 'tensordict', "
            f"not {names[0]!r}"
        )


def _with_entries(signature: inspect.Signature) -> inspect.Signature:
    """The signature that callers see, which exporters bind their arguments to."""
    parameters = [
        each.replace(default=None)
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        else each
        for each in signature.parameters.values()
    ]
    if not parameters or parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
        parameters.append(inspect.Parameter("entries", inspect.Parameter.VAR_KEYWORD))
    return signature.replace(parameters=parameters)


class dispatch:
    """Decorates a function of `tensordict`, so that it also takes the entries, and returns entries.

    They are given in the order of their keys, or by keyword. One result is returned as it is, and
    several as a tuple. It is used with or without arguments. The environment variable
    `DISPATCH_TDNN_MODULES=0` turns it off.

    Args:
        separator: joins the parts of a nested key into a keyword.
        source, dest: the keys that are read and returned, or the attributes that list them.
        auto_batch_size: whether the tensordict gets the batch size that its entries share.
    """

    DEFAULT_SEPARATOR = "_"
    DEFAULT_SOURCE = "in_keys"
    DEFAULT_DEST = "out_keys"

    def __new__(cls, separator: Any = DEFAULT_SEPARATOR, *args: Any, **kwargs: Any) -> Any:
        if callable(separator):
            return cls(cls.DEFAULT_SEPARATOR, *args, **kwargs)(separator)
        return super().__new__(cls)

    def __init__(
        self,
        separator: str | Callable[..., Any] = DEFAULT_SEPARATOR,
        source: Keys = DEFAULT_SOURCE,
        dest: Keys = DEFAULT_DEST,
        auto_batch_size: bool = True,
    ) -> None:
        self.separator = str(separator)
        self.source = source
        self.dest = dest
        self.auto_batch_size = auto_batch_size

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(func)
        names = list(signature.parameters)
        is_method = names[:1] == ["self"]
        require_tensordict_first("dispatch", names[is_method:])
        owner = getattr(func, "__self__", None)

        def method(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], Container):
                return func(module, *args, **kwargs)
            return self._call(functools.partial(func, module), module, args, kwargs)

        def function(*args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], Container):
                return func(*args, **kwargs)
            return self._call(func, owner, args, kwargs)

        wrapper: Any = functools.wraps(func)(method if is_method else function)
        wrapper.__signature__ = _with_entries(signature)
        return wrapper  # type: ignore[no-any-return]

    def _call(
        self, func: Callable[..., Any], owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not dispatching.get():
            return func(*args, **kwargs)
        keys = _keys_of(owner, self.source)
        keywords = [self.separator.join(unravel_key_to_tuple(key)) for key in keys]
        if isinstance(kwargs.get("tensordict"), Container) and "tensordict" not in keywords:
            return func(*args, **kwargs)
        entries = {}
        for position, (key, keyword) in enumerate(zip(keys, keywords, strict=True)):
            if position < len(args):
                if keyword in kwargs:
                    raise RuntimeError(f"the entry {key!r} was given by position and by keyword")
                entries[key] = args[position]
            elif keyword in kwargs:
                entries[key] = kwargs.pop(keyword)
        if self.auto_batch_size:
            given = make_tensordict(entries, auto_batch_size=True)
        else:
            given = TensorDict(entries)
        result = func(given, *args[len(keys) :], **kwargs)
        return unpacked([result[key] for key in _keys_of(owner, self.dest) if key != "_"])


def unpacked(values: Sequence[Any]) -> Any:
    """What a call with tensors returns."""
    return values[0] if len(values) == 1 else tuple(values)


def _keys_of(owner: Any, keys: Keys) -> Sequence[NestedKey]:
    if not isinstance(keys, str):
        return keys
    if owner is None:
        raise RuntimeError("dispatch: a function that is no method needs lists as source and dest")
    return getattr(owner, keys)  # type: ignore[no-any-return]
