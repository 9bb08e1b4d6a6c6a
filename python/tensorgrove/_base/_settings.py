"""Settings for the whole process. Each setter is a context manager and a decorator, or `.set()`."""

import contextlib
import os
from typing import Any, ClassVar

from tensorgrove import _C


def environment_flag(variable: str) -> bool | None:
    """What an environment variable says, or None if it is not set."""
    text = os.environ.get(variable, "none").lower()
    return None if text == "none" else text in ("1", "true", "t", "yes", "y", "on")


class _Setting(contextlib.ContextDecorator):
    """A new value for a setting, which a subclass gets in `_read` and sets in `_write`."""

    def __init__(self, mode: Any) -> None:
        self.mode = mode
        self._outer: list[Any] = []

    def _read(self) -> Any:
        raise NotImplementedError

    def _write(self, value: Any) -> None:
        raise NotImplementedError

    def set(self) -> None:
        """Applies the change, outside of any `with` block."""
        self._outer.append(self._read())
        self._write(self.mode)

    def __enter__(self) -> None:
        self.set()

    def __exit__(self, *error: object) -> None:
        self._write(self._outer.pop())


# Not attributes of the classes, on which torch 2.11's Dynamo puts no guard.
_values: dict[str, bool | None] = {}


class _Flag(_Setting):
    """A flag of the core. An environment variable mirrors it, for child processes."""

    _name: ClassVar[str]
    _default: ClassVar[bool]
    _variable: ClassVar[str]

    def __init_subclass__(cls, *, name: str, default: bool, variable: str) -> None:
        cls._name, cls._default, cls._variable = name, default, variable
        _values[name] = None
        if (value := environment_flag(variable)) is not None:
            cls._write(value)

    @classmethod
    def _read(cls) -> bool | None:
        return _values[cls._name]

    @classmethod
    def _write(cls, value: bool | None) -> None:
        _values[cls._name] = None if value is None else bool(value)
        _C.set_switch(cls._name, bool(cls._current(allow_none=False)))
        if value is None:
            os.environ.pop(cls._variable, None)
        else:
            os.environ[cls._variable] = str(_values[cls._name])

    @classmethod
    def _current(cls, allow_none: bool) -> bool | None:
        value = cls._read()
        return cls._default if value is None and not allow_none else value


class set_list_to_stack(_Flag, name="list_to_stack", default=True, variable="LIST_TO_STACK"):
    """Whether a list of objects is a value for each row, and not one value."""


class set_lazy_legacy(_Flag, name="lazy_legacy", default=False, variable="LAZY_LEGACY_OP"):
    """Whether `torch.stack` gives a lazy stack."""


class set_capture_non_tensor_stack(
    _Flag, name="capture_non_tensor_stack", default=False, variable="CAPTURE_NONTENSOR_STACK"
):
    """Whether stacking equal non-tensor values gives one value, and not a list of them."""


class _GetDefaultsToNone(
    _Flag, name="get_defaults_to_none", default=True, variable="TD_GET_DEFAULTS_TO_NONE"
):
    pass


def current() -> list[bool]:
    """The value of each flag of the core."""
    flags = (set_list_to_stack, set_lazy_legacy, set_capture_non_tensor_stack, _GetDefaultsToNone)
    return [bool(flag._current(allow_none=False)) for flag in flags]


def list_to_stack(allow_none: bool = False) -> bool | None:
    """The setting of `set_list_to_stack`. With `allow_none`, None if it was never set."""
    return set_list_to_stack._current(allow_none)


def lazy_legacy(allow_none: bool = False) -> bool | None:
    """The setting of `set_lazy_legacy`."""
    return set_lazy_legacy._current(allow_none)


def capture_non_tensor_stack(allow_none: bool = False) -> bool | None:
    """The setting of `set_capture_non_tensor_stack`."""
    return set_capture_non_tensor_stack._current(allow_none)


def set_get_defaults_to_none(set_to_none: bool = True) -> None:
    """Whether `get` of a missing key with no default gives None, and not a KeyError."""
    _GetDefaultsToNone(set_to_none).set()


def get_defaults_to_none(set_to_none: bool = True) -> bool:
    """The setting of `set_get_defaults_to_none`. The argument is ignored."""
    return bool(_GetDefaultsToNone._current(allow_none=False))


_SHOWN_IN_DETAIL = {
    **dict.fromkeys(
        ["show_is_shared", "show_shape", "show_field_device", "show_field_is_shared"], True
    ),
    **dict.fromkeys(
        ["show_grad", "show_is_contiguous", "show_is_view", "show_storage_size", "plain"], False
    ),
}
_VERBOSE = (
    "show_device",
    "show_is_shared",
    "show_field_device",
    "show_dtype",
    "show_field_is_shared",
)
_print_options: dict[str, Any] = {
    **dict.fromkeys(["show_batch_size", "show_device", "show_dtype", "compact", "html"], True),
    **_SHOWN_IN_DETAIL,
    "sort_keys": "alphabetical",
}


class set_printoptions(_Setting):
    """What `repr` shows. `get_printoptions()` lists the options.

    `compact=False` gives each leaf a line of its own, and is implied by the options that only that
    form has. `verbose=False` hides devices, dtypes and sharing. `sort_keys` is "alphabetical" or
    "insertion". `html=False` turns off the view for notebooks.
    """

    def __init__(self, *, verbose: bool = True, **options: Any) -> None:
        if unknown := sorted(set(options) - set(_print_options)):
            raise TypeError(f"set_printoptions: there are no options {unknown}")
        if options.get("sort_keys", "insertion") not in ("alphabetical", "insertion"):
            raise ValueError('set_printoptions: sort_keys must be "alphabetical" or "insertion"')
        implied = {"compact": False} if set(options) & set(_SHOWN_IN_DETAIL) else {}
        super().__init__(
            {**implied, **dict.fromkeys(() if verbose else _VERBOSE, False), **options}
        )

    def _read(self) -> dict[str, Any]:
        return get_printoptions()

    def _write(self, value: dict[str, Any]) -> None:
        _print_options.update(value)
        _C.set_print_options(_print_options)


def get_printoptions() -> dict[str, Any]:
    """A copy of the options of `set_printoptions`."""
    return dict(_print_options)
