import datetime
import sys

import numpy as np
import pandas as pd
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
    with pytest.raises(ImportError, match=r"pip install tensorgrove\[pandas\]"):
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


def test_reading_copies_numbers_and_gives_each_row_its_text():
    frame = pd.DataFrame({"n": np.arange(3, dtype=np.int8), "t": ["a", None, "c"], 7: [True] * 3})
    td = TensorDict.from_pandas(frame)
    td["n"].add_(1)
    assert frame["n"].tolist() == [0, 1, 2]
    assert (td["n"].dtype, td["7"].dtype) == (torch.int8, torch.bool)
    assert [row["t"] for row in td] == ["a", None, "c"]
    assert TensorDict.from_any(frame)["n"].tolist() == [0, 1, 2]


def test_categories_are_their_values():
    frame = pd.DataFrame({"t": ["b", None, "a"], "n": [30, 10, 30]}, dtype="category")
    td = TensorDict.from_pandas(frame)
    assert (td["t"], td["n"].tolist()) == (["b", None, "a"], [30, 10, 30])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["1970-01-02"], dtype="datetime64[s]"),
        pd.Series([pd.Timestamp("1970-01-02 01:00", tz="Europe/Paris")]),
        pd.Series([datetime.date(1970, 1, 2)]),
        pd.Series([datetime.date(1970, 1, 2)], dtype="date32[pyarrow]"),
        pd.Series(["1970-01-02"], dtype="datetime64[s]").astype("category"),
        pd.Series([datetime.timedelta(days=1)]),
    ],
)
def test_times_are_nanoseconds(column):
    read = TensorDict.from_pandas(column.to_frame("t"))["t"]
    assert (read.dtype, read.tolist()) == (torch.int64, [86_400 * 10**9])


def test_a_time_past_nanoseconds_is_named():
    frame = pd.DataFrame({"t": np.array(["3000-01-01"], dtype="datetime64[s]")})
    with pytest.raises(ValueError, match='column "t"'):
        TensorDict.from_pandas(frame)


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]"])
def test_nullable_integers_are_never_rounded(dtype):
    frame = pd.DataFrame({"id": pd.array([2**53 + 1, None], dtype=dtype)})
    with pytest.raises(ValueError, match=r'"id".*would round.*nulls='):
        TensorDict.from_pandas(frame)
    assert TensorDict.from_pandas(frame, nulls="fill")["id"].tolist() == [2**53 + 1, 0]


def test_rows_that_no_longer_fill_the_batch_keep_their_positions():
    td = TensorDict(x=torch.arange(12).view(2, 3, 2), batch_size=[2, 3], names=[None, "time"])
    frame = td.to_pandas(expand=True)
    whole = TensorDict.from_pandas(frame, expand=True)
    assert (whole.names, whole["x"].tolist()) == (td.names, td["x"].tolist())
    some = TensorDict.from_pandas(frame.iloc[[1, 5]], expand=True)
    assert some.to_dict(convert_tensors=True) == {
        "[0]": [0, 1],
        "[time]": [1, 2],
        "x": [[2, 3], [10, 11]],
    }


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"x[1]": [1], "x[0]": [0]}, {"x": [[0, 1]]}),
        ({"x[0]": [1], "x[1]": [0.5]}, {"x": [[1.0, 0.5]]}),
        ({"x[0]": [1], "x[2]": [2]}, None),
        ({"x[0]": [1], "x[01]": [2]}, None),
        ({"x[0]": [1], "x[0,1]": [2]}, None),
        ({"x": [1], "x[0]": [2]}, None),
        ({"x[0]": [1], "x[1]": ["a"]}, None),
        ({"x[0]": [2**53 + 1], "x[1]": [0.5]}, None),
        ({"x[2000000000,2000000000,2000000000]": [1], "mass[kg]": [2], "[0]": [3]}, None),
    ],
)
def test_only_whole_arrays_of_one_kind_are_rebuilt(columns, keys):
    td = TensorDict.from_pandas(pd.DataFrame(columns), expand=True)
    assert td.to_dict(convert_tensors=True) == (keys or columns)


@pytest.mark.parametrize("names", [["a", "a"], ["a", "a.b"], ["a.b", "a"], [1, "1"]])
def test_columns_that_share_a_key_are_refused(names):
    with pytest.raises(ValueError, match=r'"(a|1)"'):
        TensorDict.from_pandas(pd.DataFrame([[1, 2]], columns=names), separator=".")
