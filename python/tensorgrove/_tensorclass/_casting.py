"""What `autocast` and `tensor_only` make of the value of a field."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tensorgrove._containers._collection import Collection, TensorDict, TensorDictBase
from tensorgrove._containers._non_tensor import NonTensorData, NonTensorStack
from tensorgrove._tensorclass._hints import Hint


def is_tensorclass_with_fields(cls: type) -> bool:
    return hasattr(cls, "_own_fields")


def annotated_tensorclass(hint: Hint) -> Any:
    """The tensorclass that `hint` names, perhaps as optional, or else None."""
    choices = hint.choices
    return choices[0] if len(choices) == 1 and is_tensorclass_with_fields(choices[0]) else None


def fits(value: Any, cls: Any) -> bool:
    """Whether `value` is a tensordict all of whose keys are fields of the tensorclass `cls`."""
    return (
        isinstance(value, TensorDictBase)
        and not isinstance(value, NonTensorStack)
        and cls.__expected_keys__.issuperset(value.keys())
    )


def _cast(value: Any, target: Any) -> Any:
    if issubclass(target, torch.Tensor):
        tensor = torch.as_tensor(value)
        return tensor if target is torch.Tensor else target(tensor)
    if not issubclass(target, Collection):
        # A bool passes for an int, but is converted to one.
        if not isinstance(value, target) or target is int:
            value = np.asarray(value) if target is np.ndarray else target(value)
        return NonTensorData(value)
    if not isinstance(value, Mapping):
        return target(value)
    if target is TensorDictBase:
        return TensorDict(value)
    if not isinstance(value, TensorDictBase):
        return target.from_dict(value)
    if is_tensorclass_with_fields(target):
        return target.from_tensordict(value) if fits(value, target) else value
    return target(value)


def autocast(cls: Any, name: str, value: Any) -> Any:
    """Converts `value` to the annotated class."""
    target = cls._field_hints[name].exact
    if target is None:
        # A container such as `list[str]` is one value, and not a value for each row.
        return NonTensorData(value) if isinstance(value, list) else value
    if isinstance(value, (NonTensorData, NonTensorStack)) or (
        isinstance(value, target) and isinstance(value, (torch.Tensor, Collection))
    ):
        return value
    if isinstance(value, dict) and not issubclass(target, Collection):
        return value
    try:
        return _cast(value, target)
    except (TypeError, ValueError, RuntimeError) as error:
        # torch has errors of all three kinds for what is no tensor.
        to_tensor = issubclass(target, torch.Tensor)
        kind = ValueError if isinstance(error, ValueError) and not to_tensor else TypeError
        raise kind(
            f"{cls.__name__}: cannot convert a {type(value).__name__} to the {target.__name__} "
            f'that the field "{name}" holds: {error}'
        ) from error


def tensor_only(cls: Any, name: str, value: Any) -> Any:
    """Converts `value` as a tensordict would, unless the field is meant for non-tensor data."""
    if isinstance(value, (torch.Tensor, Collection)):
        return value
    if cls._field_hints[name].allows_only(NonTensorData):
        return NonTensorData(value)
    return TensorDict({name: value}).get(name)
