"""Specs: what values an entry may take. `tensorgrove.envs` exports them too."""

from tensorgrove import _C
from tensorgrove._base._publish import publish_all
from tensorgrove._C import TensorSpec as TensorSpec
from tensorgrove.specs import _exporting
from tensorgrove.specs._boxes import BoxList, CategoricalBox, ContinuousBox
from tensorgrove.specs._choice import Choice as Choice
from tensorgrove.specs._composite import Composite as Composite
from tensorgrove.specs._composite import Keys
from tensorgrove.specs._leaves import Binary as Binary
from tensorgrove.specs._leaves import Bounded as Bounded
from tensorgrove.specs._leaves import BoundedContinuous as BoundedContinuous
from tensorgrove.specs._leaves import BoundedDiscrete as BoundedDiscrete
from tensorgrove.specs._leaves import Categorical as Categorical
from tensorgrove.specs._leaves import MultiCategorical as MultiCategorical
from tensorgrove.specs._leaves import MultiOneHot as MultiOneHot
from tensorgrove.specs._leaves import NonTensor as NonTensor
from tensorgrove.specs._leaves import OneHot as OneHot
from tensorgrove.specs._leaves import Unbounded as Unbounded
from tensorgrove.specs._leaves import UnboundedContinuous as UnboundedContinuous
from tensorgrove.specs._leaves import UnboundedDiscrete as UnboundedDiscrete
from tensorgrove.specs._leaves import VariableCategorical
from tensorgrove.specs._stacked import Stacked as Stacked
from tensorgrove.specs._stacked import StackedComposite as StackedComposite
from tensorgrove.specs._stacked import check_no_exclusive_keys as check_no_exclusive_keys
from tensorgrove.specs._stacked import consolidate_spec as consolidate_spec
from tensorgrove.specs._stacked import contains_lazy_spec as contains_lazy_spec

publish_all(__name__, BoxList, CategoricalBox, ContinuousBox, Keys, VariableCategorical)
_exporting.install()

for _class in [value for value in globals().values() if hasattr(value, "_ARGUMENTS")]:
    if _class is VariableCategorical:
        continue
    # Tells them from subclasses, whose class passes on to the specs that are made from them.
    _class._built_in_class = _class
    _C.register_class(_class.__name__, _class)
