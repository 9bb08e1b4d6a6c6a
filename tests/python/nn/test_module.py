import pytest
import torch

from tensorgrove import TensorDict
from tensorgrove.nn import TensorDictModule


def test_reads_and_writes_nested_keys():
    module = TensorDictModule(torch.add, ["a", ("n", "b")], [("out", "sum")])
    td, elsewhere = TensorDict({"a": 1, "n": {"b": 2}}), TensorDict()
    assert module(td, tensordict_out=elsewhere) is elsewhere
    assert "out" not in td
    assert module(td) is td
    assert td["out", "sum"] == elsewhere["out", "sum"] == 3


def test_a_missing_input_is_none_unless_strict():
    def has_none(x):
        return x is None

    assert TensorDictModule(has_none, ["x"], ["y"])(TensorDict())["y"]
    with pytest.raises(KeyError, match='"x" not found'):
        TensorDictModule(has_none, ["x"], ["y"], strict=True)(TensorDict())


def test_results_are_stored_whole_or_not_at_all():
    td = TensorDict(x=[1, 2], batch_size=[2])
    with pytest.raises(RuntimeError, match=r'"bad" has shape \[\]'):
        TensorDictModule(lambda x: (x, x.sum()), ["x"], ["good", "bad"])(td)
    with pytest.raises(RuntimeError, match=r'returned 1 values for the out_keys \["a", "b"\]'):
        TensorDictModule(torch.neg, ["x"], ["a", "b"])(td)
    assert list(td.keys()) == ["x"]
