"""Specs: what values an entry may take. `tensorgrove.envs` exports them too."""

from tensorgrove import _C
from tensorgrove._C import TensorSpec
from tensorgrove.specs._choice import Choice
from tensorgrove.specs._composite import Composite
from tensorgrove.specs._composite import Keys as Keys
from tensorgrove.specs._leaves import (
    Binary,
    Bounded,
    BoundedContinuous,
    BoundedDiscrete,
    Categorical,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    Unbounded,
    UnboundedContinuous,
    UnboundedDiscrete,
)
from tensorgrove.specs._leaves import CategoricalBox as CategoricalBox
from tensorgrove.specs._leaves import ContinuousBox as ContinuousBox
from tensorgrove.specs._stacked import (
    Stacked,
    StackedComposite,
    check_no_exclusive_keys,
    consolidate_spec,
    contains_lazy_spec,
    torch_function,
)

__all__ = [
    "Binary",
    "Bounded",
    "BoundedContinuous",
    "BoundedDiscrete",
    "Categorical",
    "Choice",
    "Composite",
    "MultiCategorical",
    "MultiOneHot",
    "NonTensor",
    "OneHot",
    "Stacked",
    "StackedComposite",
    "TensorSpec",
    "Unbounded",
    "UnboundedContinuous",
    "UnboundedDiscrete",
    "check_no_exclusive_keys",
    "consolidate_spec",
    "contains_lazy_spec",
]

TensorSpec.__torch_function__ = classmethod(torch_function)  # type: ignore[attr-defined]

# Pickles name a class or function by its module, which must not depend on how we split files.
for _name in {*__all__, "CategoricalBox", "ContinuousBox", "Keys"} - {"TensorSpec"}:
    _value = globals()[_name]
    _value.__module__ = __name__
    if isinstance(_value, type) and issubclass(_value, TensorSpec):
        # Marks the built-in classes. Only a user's subclass is passed on to derived specs.
        _value._built_in_class = _value  # type: ignore[attr-defined]
        _C.register_class(_name, _value)
