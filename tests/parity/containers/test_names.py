"""Every public name of tensordict 0.16 is here, or is listed below as not here yet."""

import pytest
import tensordict
import tensordict.utils
from tensordict._torch_func import LAZY_TD_HANDLED_FUNCTIONS, TD_HANDLED_FUNCTIONS

import tensorgrove
import tensorgrove.utils
from support.peer_checks import public
from tensorgrove._methods._torch_functions import TORCH_FUNCTIONS

NOT_YET = {
    "vmap hooks of lazy stacks": "hook_in hook_out",
}
ABSENT = {name for names in NOT_YET.values() for name in names.split()}

# The peer's non-tensor leaves are tensorclasses and inherit these. Ours have no fields.
NOT_APPLICABLE = {
    leaf: {"extend", "fields", "from_tensordict"} for leaf in ("NonTensorData", "MetaData")
}

CLASSES = [
    *("TensorDict", "LazyStackedTensorDict", "TypedTensorDict", "TensorClass"),
    *("NonTensorData", "NonTensorStack", "MetaData"),
]


def operators(cls):
    """The special methods that the peer's own classes define."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("tensordict")]
    return {
        name
        for base in bases
        for name, member in vars(base).items()
        if name.startswith("__") and callable(member)
    }


NAMESPACES = {
    "tensordict": (set(tensordict.__all__), tensorgrove),
    "utils": (set(tensordict.utils.__all__), tensorgrove.utils),
    "operators": (operators(tensordict.TensorDict), tensorgrove.TensorDict),
    **{name: (public(getattr(tensordict, name)), getattr(tensorgrove, name)) for name in CLASSES},
}


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_what_is_missing_is_what_is_listed(namespace):
    names, ours = NAMESPACES[namespace]
    assert names
    missing = names - set(dir(ours))
    assert missing == names & ABSENT | NOT_APPLICABLE.get(namespace, set())


def test_the_list_holds_only_names_of_the_peer():
    assert not ABSENT.difference(*(names for names, _ in NAMESPACES.values()))


def test_torch_functions():
    handled = {*TD_HANDLED_FUNCTIONS, *LAZY_TD_HANDLED_FUNCTIONS}
    assert len(handled) > 100
    assert sorted(function.__name__ for function in handled - set(TORCH_FUNCTIONS)) == []
