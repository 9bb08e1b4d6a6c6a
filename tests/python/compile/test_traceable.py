"""What the container type promises Dynamo, and what that costs eager code."""

import sys

import pytest

from support.processes import run_code
from tensorgrove import _C, NonTensorData, TensorDict
from tensorgrove._compile import registry, traceable

pytestmark = pytest.mark.one_route


def test_a_zero_filled_instance_is_an_empty_container():
    td = object.__new__(TensorDict)
    assert (td.batch_size, list(td.keys()), vars(td)) == ((), [], {})


def test_the_type_has_no_hook_or_getter_that_dynamo_would_misread():
    assert not {"__new__", "__getattribute__"} & set(vars(_C.Container))
    getters = {
        name
        for name, member in vars(_C.Container).items()
        if type(member).__name__ == "getset_descriptor"
    }
    assert getters == {
        *("_entries", "_stack_state", "_payload", "_alias_of", "__dict__"),
        *("_batch", "_names", "_device", "_locked", "_shared"),
        *("_listed", "_origin", "_held", "_pending", "_aliases", "_blocks"),
    }


def test_brackets_run_no_python_code(monkeypatch):
    class Subclass(TensorDict):
        pass

    containers = [TensorDict(a=1), Subclass(a=1)]
    # A slot that went through the class's dictionary would now call this.
    for name in ("__getitem__", "__setitem__", "__contains__", "__len__"):
        if traceable.STUBS_COST_NOTHING or "torch._dynamo" in sys.modules:
            monkeypatch.setattr(getattr(TensorDict, name), "_compiled", None)
        monkeypatch.setitem(registry.COMPILED, name, None)
    for td in containers:
        td["b"] = td["a"]
        assert ("b" in td, len(td)) == (True, 0)


def test_raw_state_refuses_what_would_corrupt_a_container():
    for td, owner in [
        (TensorDict(a=1), TensorDict()),
        (object.__new__(NonTensorData), TensorDict()),
        (object.__new__(TensorDict), NonTensorData("x")),
    ]:
        with pytest.raises(TypeError, match="alias"):
            td._alias_of = owner
    source, result = TensorDict(a=1), TensorDict(a=2)
    result._pending = (source, "clone", (), {})
    with pytest.raises(TypeError, match="no way back"), result:
        pass
    assert source["a"] == 1


LATE_STUBS = """
import sys, torch, tensorgrove
from tensorgrove.nn import TensorDictModule

class Pair(tensorgrove.TensorClass, frozen=True):
    a: torch.Tensor

def has_stubs():
    return type(vars(tensorgrove._C.Container)["get"]).__name__ == "function"

assert "torch._dynamo" not in sys.modules
assert has_stubs() == (sys.version_info >= (3, 12))
module = TensorDictModule(torch.neg, "a", "b")

@torch.compile(fullgraph=True, backend="eager")
def step(td):
    pair = Pair(module(td)["b"], batch_size=td.batch_size)
    return (pair == pair).a, pair[1].a

assert has_stubs()
same, last = step(tensorgrove.TensorDict(a=[1, 2], batch_size=2))
assert same.all() and last == -2
"""


def test_classes_made_before_dynamo_was_loaded_can_be_compiled():
    run_code(LATE_STUBS)
