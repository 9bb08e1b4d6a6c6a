import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

from support.containers import as_lists
from tensorgrove import _C, TensorDict, _two_faced
from tensorgrove.nn import TensorDictModule

pytestmark = pytest.mark.one_route


class Note:
    pass


def sample(rows=4):
    leaves = {"a": torch.arange(rows * 3.0).view(rows, 3), "n": {"b": torch.ones(rows)}}
    return TensorDict({**leaves, "text": "kept"}, [rows], names=["row"])


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def summary(td):
    return as_lists(td), td.batch_size, td.names, td.device, td.is_locked, type(td)


def read_set_build_and_slice(td):
    td["c"] = td["a"] * td["n", "b"].unsqueeze(-1)
    td.set(("m", "d"), td.get("c") + td.batch_size[0])
    built = TensorDict({"x": td["c"], "inner": td["m"]}, td.batch_size, device="cpu")
    return built[1:3]


def rearrange(td):
    td.rename_key_("a", ("n", "a"))
    del td["n", "b"]
    td[0] = td[1]
    return torch.cat([td.clone(), torch.stack([*td.unbind(0)])]).reshape(2, -1).lock_()


def walk(td):
    total = sum(value.sum() for value in td.values(True, True))
    keys = [key for key in td.keys(True) if key in td]
    return td.apply(lambda x, y: x + y + total + len(keys) + len(td), td).select("a", "text")


def convert(td):
    note = Note()
    built = TensorDict({"array": np.ones((4, 2)), "numbers": [1, 2, 3, 4], "note": note}, [4])
    assert built["note"] is note
    return built.exclude("note").update(td)[np.array([3, 0])]


def recover(td):
    try:
        return td.select("absent")
    except KeyError:
        return td.exclude("a")


@pytest.mark.parametrize("function", [read_set_build_and_slice, rearrange, walk, convert, recover])
def test_one_graph_gives_the_eager_result_and_the_eager_changes(function):
    ours, eager = sample(), sample()
    child = ours["n"]
    assert summary(compiled(function)(ours)) == summary(function(eager))
    assert summary(ours) == summary(eager)
    assert ours["n"] is child


def test_the_batch_size_stays_symbolic():
    counter = CompileCounter()
    function = compiled(
        lambda td: td[1:].unsqueeze(0).clone()["a"] * len(td), backend=counter, dynamic=True
    )
    for rows in (4, 5, 9):
        assert function(sample(rows)).equal(sample(rows)["a"][None, 1:] * rows)
    assert counter.frame_count == 1


def test_gradients_flow_through_a_compiled_module():
    module = TensorDictModule(torch.nn.Linear(3, 1), ["a"], [("n", "y")])
    compiled(module)(sample())["n", "y"].sum().backward()
    assert module.module.weight.grad.tolist() == [[18, 22, 26]]


def test_what_needs_values_breaks_the_graph_and_stays_right():
    function = compiled(lambda td: td["a"] + 1 if td.any() else td["a"], fullgraph=False)
    assert function(sample()).equal(sample()["a"] + 1)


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
        *("_entries", "_stack_state", "_payload", "__dict__"),
        *("_batch", "_names", "_device", "_locked", "_shared"),
    }


def test_brackets_run_no_python_code(monkeypatch):
    class Subclass(TensorDict):
        pass

    containers = [TensorDict(a=1), Subclass(a=1)]
    # A slot that went through the class's dictionary would now call this.
    for name in ("__getitem__", "__setitem__", "__contains__", "__len__"):
        monkeypatch.setattr(getattr(TensorDict, name), "_compiled", None)
        monkeypatch.setitem(_two_faced.COMPILED, name, None)
    for td in containers:
        td["b"] = td["a"]
        assert ("b" in td, len(td)) == (True, 0)
