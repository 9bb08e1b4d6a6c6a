"""Modules from one tensorclass to another."""

from __future__ import annotations

import abc
import typing
from typing import Any, Generic, TypeVar

import torch

from tensorgrove import NestedKey, TensorDictBase, is_tensorclass
from tensorgrove.nn._base import TensorDictModuleBase
from tensorgrove.nn._dispatch import dispatch

Input = TypeVar("Input")
Output = TypeVar("Output")


def _leaf_keys(cls: Any) -> list[tuple[str, ...]]:
    keys = []
    for name in cls._field_names:
        nested = cls._nested_class(name)
        keys += [(name, *rest) for rest in (_leaf_keys(nested) if nested else [()])]
    return keys


class TensorClassModuleBase(torch.nn.Module, Generic[Input, Output], abc.ABC):
    """A module whose types are declared: `class Net(TensorClassModuleBase[Input, Output])`."""

    input_type: type[Input]
    output_type: type[Output]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in vars(cls).get("__orig_bases__", ()):
            if typing.get_origin(base) is TensorClassModuleBase:
                cls.input_type, cls.output_type = typing.get_args(base)

    @abc.abstractmethod
    def forward(self, x: Input) -> Output:
        """The computation."""

    if typing.TYPE_CHECKING:

        def __call__(self, x: Input) -> Output: ...

    def as_td_module(self) -> TensorClassModuleWrapper:
        """This module as one of tensordicts, whose keys are the fields of its two tensorclasses."""
        return TensorClassModuleWrapper(self)


class TensorClassModuleWrapper(TensorDictModuleBase):
    """Runs a `TensorClassModuleBase` on a tensordict, and returns its result as a new one."""

    def __init__(self, module: TensorClassModuleBase[Any, Any]) -> None:
        super().__init__()
        types = [getattr(module, name, None) for name in ("input_type", "output_type")]
        if not all(is_tensorclass(each) for each in types):
            raise ValueError(
                f"{type(module).__name__} must derive from TensorClassModuleBase[Input, Output] "
                f"with two tensorclasses to take tensordicts, got {types}"
            )
        self.training = module.training
        self.tc_module = module
        self.in_keys, self.out_keys = map(_leaf_keys, types)
        self._fields: list[NestedKey] = list(module.input_type._field_names)

    @dispatch(auto_batch_size=False)
    def forward(
        self, tensordict: TensorDictBase, *, tensordict_out: TensorDictBase | None = None
    ) -> Any:
        fields = tensordict.select(*self._fields, strict=False)
        result = self.tc_module(self.tc_module.input_type.from_tensordict(fields)).to_tensordict()
        return result if tensordict_out is None else tensordict_out.update(result)
