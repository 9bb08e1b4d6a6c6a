"""Modules around something that takes a tensordict already."""

from collections.abc import Callable, Iterable
from typing import Any

from tensorgrove import NestedKey, TensorDictBase
from tensorgrove.nn._base import TensorDictModuleBase


class TensorDictModuleWrapper(TensorDictModuleBase):
    """The base of modules that add behaviour to `td_module`, whose attributes they show."""

    def __init__(self, td_module: TensorDictModuleBase) -> None:
        super().__init__()
        self.td_module = td_module

    @property
    def out_keys(self) -> list[NestedKey]:
        """Those of `td_module`, or the ones of them that were selected here."""
        return self.td_module.out_keys if self._selected_keys is None else self._selected_keys

    @out_keys.setter
    def out_keys(self, keys: Iterable[NestedKey]) -> None:
        self.td_module.out_keys = keys
        self._selected_keys = None

    @property
    def out_keys_source(self) -> list[NestedKey]:
        """Those of `td_module`."""
        return self.td_module.out_keys_source

    def _returned_keys(self) -> list[NestedKey]:
        return self.td_module.out_keys

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.td_module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or name == "td_module":
                raise
        return getattr(self.td_module, name)


class WrapModule(TensorDictModuleBase):
    """A function of a tensordict as a module. With `inplace`, its result updates the input."""

    def __init__(
        self,
        func: Callable[[Any], Any],
        *,
        inplace: bool = False,
        in_keys: Iterable[NestedKey] | None = None,
        out_keys: Iterable[NestedKey] | None = None,
    ) -> None:
        super().__init__()
        if not callable(func):
            raise TypeError(f"expected a module or a function, got {type(func).__name__}")
        self.func = func
        self.inplace = inplace
        # A subclass may have given its keys as class attributes.
        self.in_keys = getattr(self, "_in_keys", []) if in_keys is None else in_keys
        self.out_keys = getattr(self, "_out_keys", []) if out_keys is None else out_keys

    def forward(self, data: TensorDictBase) -> Any:
        result = self.func(data)
        return data.update(result) if self.inplace and result is not data else result
