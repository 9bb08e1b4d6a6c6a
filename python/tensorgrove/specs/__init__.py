"""Specs: what values an entry may take. `tensorgrove.envs` exports them too."""

from tensorgrove import _C
from tensorgrove._base._publish import publish_all
from tensorgrove._C import TensorSpec
from tensorgrove.specs._choice import Choice
from tensorgrove.specs._composite import Composite, Keys
from tensorgrove.specs._leaves import (
    Binary,
    Bounded,
    BoundedContinuous,
    BoundedDiscrete,
    Categorical,
    CategoricalBox,
    ContinuousBox,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    Unbounded,
    UnboundedContinuous,
    UnboundedDiscrete,
)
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
publish_all(__name__, CategoricalBox, ContinuousBox, Keys)

for _name in __all__:
    if _name != "TensorSpec" and isinstance(globals()[_name], type):
        # Tells them from subclasses, whose class passes on to the specs that are made from them.
        globals()[_name]._built_in_class = globals()[_name]
        _C.register_class(_name, globals()[_name])
