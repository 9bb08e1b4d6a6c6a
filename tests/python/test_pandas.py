import sys

import numpy as np
import pytest
import torch

from support.envs import Clocks
from tensorgrove import TensorDict, tensorclass


def test_one_column_for_each_leaf():
    td = TensorDict({"a": torch.arange(3), "b": torch.zeros(3)}, [3])
    assert str(td.to_pandas()) == "   a    b\n0  0  0.0\n1  1  0.0\n2  2  0.0"
    assert list(td.to_pandas().dtypes) == [np.int64, np.float32]


def test_nested_keys_need_a_separator():
    td = TensorDict({"obs": {"x": [1, 2]}}, [2])
    assert td.to_pandas(separator="/").to_dict("list") == {"obs/x": [1, 2]}
    with pytest.raises(ValueError, match='"obs" is a nested tensordict'):
        td.to_pandas()


def test_non_tensor_data_becomes_python_values():
    td = TensorDict(each=["=1+1", "b"], shared="x", pairs=[("a", 1), ("b", 2)], batch_size=[2])
    td.set_non_tensor("whole", [1, 2])
    assert td.to_pandas().to_dict("list") == {
        "each": ["=1+1", "b"],
        "shared": ["x", "x"],
        "pairs": [("a", 1), ("b", 2)],
        "whole": [[1, 2], [1, 2]],
    }


def test_values_are_exact_copies():
    td = TensorDict(
        big=[2**62 + 1],
        brain=torch.tensor([1.5], dtype=torch.bfloat16),
        graded=torch.ones(1, requires_grad=True),
        batch_size=[1],
    )
    frame = td.to_pandas()
    td["big"].zero_()
    assert frame.to_dict("list") == {"big": [2**62 + 1], "brain": [1.5], "graded": [1]}


def test_shapes_at_the_edges():
    assert TensorDict(x=torch.zeros(0), batch_size=[0]).to_pandas().shape == (0, 1)
    assert TensorDict({}, [3]).to_pandas().shape == (3, 0)
    assert TensorDict(x=[1, 2], y=5).to_pandas().to_dict("list") == {"x": [1, 2], "y": [5, 5]}
    assert TensorDict(x=[1, 2]).to_pandas(expand=True).to_dict("list") == {"x[0]": [1], "x[1]": [2]}


@pytest.mark.parametrize(
    ("td", "options", "words"),
    [
        (
            TensorDict(x=torch.ones(2, 1), batch_size=[2]),
            {},
            r'"x" has shape \[2, 1\].*expand=True',
        ),
        (TensorDict(x=[1, 2], y=[1, 2, 3]), {}, '"y" has 3 rows'),
        (
            TensorDict({"a.b": [1], "a": {"b": [2]}}, [1]),
            {"separator": "."},
            'both become the column "a.b"',
        ),
        (TensorDict({"x": [[1, 2]], "x[0]": [3]}, [1]), {"expand": True}, "both become"),
    ],
)
def test_what_fits_no_table_is_named(td, options, words):
    with pytest.raises(ValueError, match=words):
        td.to_pandas(**options)


def test_expand_gives_a_column_for_each_element():
    td = TensorDict(
        unit=torch.ones(2, 1),
        grid=torch.arange(8).view(2, 2, 2),
        text=[["a", "b"], ["c", "d"]],
        batch_size=[2],
    )
    frame = td.to_pandas(expand=True)
    assert list(frame.columns) == [
        "unit",
        "grid[0,0]",
        "grid[0,1]",
        "grid[1,0]",
        "grid[1,1]",
        "text[0]",
        "text[1]",
    ]
    assert frame.loc[1].tolist() == [1, 4, 5, 6, 7, "c", "d"]


def test_batch_dimensions_become_the_index():
    frame = Clocks([2, 3]).rollout(3, break_when_any_done=False).to_pandas(expand=True)
    assert frame.index.names == [None, "time"]
    assert frame.loc[0, "next.time"].tolist() == [1, 2, 1]
    assert frame.loc[(1, 2), "next.done"]
    assert Clocks(2).rollout(2).to_pandas(expand=True).index.name == "time"


def test_without_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        TensorDict().to_pandas()


@tensorclass
class Point:
    x: torch.Tensor | None = None
    y: torch.Tensor | None = None


def test_a_nested_tensorclass_is_one_column_without_a_separator():
    td = TensorDict(p=Point(torch.zeros(3), torch.arange(3), batch_size=[3]), batch_size=[3])
    column = td.to_pandas()["p"]
    assert (column.dtype, type(column[2]), column[2].y) == (object, Point, 2)
    assert list(td.to_pandas(separator=".").columns) == ["p.x", "p.y"]
    assert list(td["p"].to_pandas().columns) == ["x", "y"]


@pytest.mark.parametrize("fields", [{}, {"x": torch.zeros(3, 2), "y": torch.zeros(3)}])
def test_a_tensorclass_that_fits_no_columns_stays_whole(fields):
    frame = TensorDict(p=Point(**fields, batch_size=[3]), batch_size=[3]).to_pandas(separator=".")
    assert list(frame.columns) == ["p"]
    assert [type(value) for value in frame["p"]] == [Point] * 3
