"""Tables and weights as other tools write them, and arrays in Parquet."""

import datetime
import decimal
import io
import json
import pickle
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import tensorgrove
from support.tables import assert_same, episode, values
from tensorgrove import TensorDict

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("error:from_")]


def csv(text, **options):
    return values(TensorDict.from_csv(io.StringIO(text), **options))


def stored(table):
    parquet.write_table(pa.table(table) if isinstance(table, dict) else table, file := io.BytesIO())
    return file


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "title",
    [
        '#{"t_start": 1.5, "env_id": "CartPole-v1"}',
        '#{"t_start": 1.5, "env_id": null, "seed": 3}',
        'Runs "a", "b" and "c"',
        '"Best" runs',
        '"An open quote',
        "# made by train.py\n# seed 3",
    ],
)
def test_a_title_may_have_quotes(title, delimiter):
    table = "r,l,t\r\n2.5,3,1\r\n4.5,5,2\r\n".replace(",", delimiter)
    assert csv(f"{title}\n{table}") == {"r": [2.5, 4.5], "l": [3, 5], "t": [1, 2]}


def test_a_log_with_no_episode_yet():
    assert csv('#{"t_start": 1.5, "env_id": null}\nr,l,t\r\n') == {"r": [], "l": [], "t": []}


@pytest.mark.parametrize(
    "options", [{"delimiter": ","}, {}, {"delimiter": "\t", "fmt": "%g"}, {"header": "seed=3"}]
)
def test_a_table_with_no_header_keeps_its_first_row(options):
    np.savetxt(file := io.StringIO(), [[0.5, 1], [2.5, 3]], **options)
    with pytest.warns(UserWarning, match="was read as a row.*header=0"):
        assert csv(file.getvalue()) == {"0": [0.5, 2.5], "1": [1, 3]}
    assert csv(file.getvalue(), header=None) == {"0": [0.5, 2.5], "1": [1, 3]}


def test_numbers_as_names():
    assert csv("town,2020,2021\nA,0.5,1.5\n") == {"town": ["A"], "2020": [0.5], "2021": [1.5]}
    with pytest.warns(UserWarning, match="was read as the header.*header=None"):
        assert csv("1,2\n3,4\n") == {"1": [3], "2": [4]}
    assert csv("0.9,0.5\n3,4\n", header=0) == {"0.9": [3], "0.5": [4]}
    TensorDict({"0.9": [3], "0.5": [4]}, [1]).to_csv(file := io.StringIO())
    assert csv(file.getvalue()) == {"0.9": [3], "0.5": [4]}


@pytest.mark.parametrize(
    "options",
    [
        {"orient": "records", "lines": True},
        {"orient": "split"},
        {"orient": "table", "index": False},
    ],
)
@pytest.mark.parametrize("rows", [1, 2])
def test_json_in_the_forms_of_pandas(options, rows):
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})[:rows]
    found = TensorDict.from_json(io.StringIO(frame.to_json(**options)))
    assert values(found) == frame.to_dict("list")


def rich():
    td = episode()
    td["image"] = torch.arange(72, dtype=torch.uint8).view(2, 3, 2, 2, 3)
    td["z"], td["half"] = torch.ones(2, 3, 2) * 1j, torch.ones(2, 3, 2).bfloat16()
    td["nothing"] = torch.ones(2, 3, 0)
    return td


@pytest.mark.parametrize("rows", [2, 0])
@pytest.mark.parametrize("arrays", ["list", "tensor"])
def test_arrays_stay_one_column_and_come_back_exactly(arrays, rows):
    td = rich()[:rows].exclude(*["note", "task"] * (rows == 0))
    td.to_parquet(file := io.BytesIO(), expand=True, arrays=arrays)
    kind = parquet.read_schema(file).field("image").type
    assert isinstance(kind, pa.FixedSizeListType if arrays == "list" else pa.FixedShapeTensorType)
    assert_same(TensorDict.from_parquet(file), td)


@pytest.mark.parametrize("separator", [None, "."])
def test_what_was_read_can_be_written_back(separator):
    columns = {
        "observation.image": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        "reward": [[0.5], [1.5]],
        "tokens": [[1], [2, 3]],
        **({} if separator else {"pose": [{"at": [1, 2], "name": "a"}] * 2}),
    }
    td = TensorDict.from_parquet(stored(columns), separator=separator)
    td.to_parquet(file := io.BytesIO(), separator=separator, arrays="list")
    assert parquet.read_table(file).to_pydict() == columns


@pytest.mark.parametrize("arrays", [None, "tensor"])
@pytest.mark.parametrize("keys", [["observation", "z"], ["next"], [("next", "done"), "id"]])
def test_columns_take_the_keys_of_entries(arrays, keys):
    td = rich().exclude("nothing")
    td.to_parquet(file := io.BytesIO(), expand=True, separator="/", arrays=arrays)
    expected = td.select(*keys)
    found = TensorDict.from_parquet(file, columns=keys)
    assert_same(found.select(*keys), expected)
    assert set(found.keys()) == set(expected.keys())


def test_a_named_range_index_is_a_column():
    frame = pd.DataFrame({"r": [0.5, 1.5]}, pd.RangeIndex(10, 0, -5, name="step"))
    frame.to_parquet(file := io.BytesIO())
    assert values(TensorDict.from_parquet(file)) == {"r": [0.5, 1.5], "step": [10, 5]}
    assert values(TensorDict.from_parquet(file, columns=["step"])) == {"step": [10, 5]}
    assert values(TensorDict.from_parquet(file, columns=["r"])) == {"r": [0.5, 1.5]}
    with pytest.warns(UserWarning, match='index "step" was left out'):
        TensorDict.from_parquet(file, filters=[("r", ">", 1)])


def test_a_null_list_is_not_an_empty_one():
    file = stored({"x": [[1], [], None]})
    assert TensorDict.from_parquet(file)["x"] == [[1], [], None]
    assert TensorDict.from_parquet(file, nulls="mask")["_mask", "x"].tolist() == [1, 1, 0]


def test_the_name_of_a_struct_is_split_but_not_those_of_its_fields():
    td = TensorDict.from_parquet(stored({"a.b": [{"c.d": 1}], "a.e": [2]}), separator=".")
    assert values(td) == {"a": {"b": {"c.d": [1]}, "e": [2]}}


@pytest.mark.parametrize("dump", [json.dumps, pickle.dumps])
@pytest.mark.parametrize(("name", "kind"), [("", pa.list_), ("_v2", pa.large_list)])
def test_the_tensor_columns_of_ray_data(name, kind, dump):
    def read(rows, **options):
        marks = {"name": f"ray.data.arrow_tensor{name}", "metadata": dump((300, 2))}
        marks = {f"ARROW:extension:{key}": value for key, value in marks.items()}
        schema = pa.schema([pa.field("x", kind(pa.int32()), metadata=marks)])
        return TensorDict.from_arrow(pa.table({"x": rows}, schema), **options)["x"]

    expected = torch.arange(600).view(300, 2).tolist()
    assert read([range(600)] * 2).tolist() == [expected] * 2
    assert read([None, range(600)], nulls="fill").tolist() == [[[0, 0]] * 300, expected]
    with pytest.raises(ValueError, match=r"does not fit its shape \[300, 2\]"):
        read([range(599)])


@pytest.mark.parametrize(
    "array",
    [
        pa.nulls(2),
        pa.array([decimal.Decimal("1.10")]),
        pa.array([b"\0a"]),
        pa.array([b"ab"], pa.binary(2)),
        pa.array([b"a"], pa.binary_view()),
        pa.array(["a"], pa.string_view()),
        pa.array([datetime.time(1, 2)]),
        pa.array([pa.MonthDayNano([1, 2, 3])]),
        pa.array([[1, 2], [3]], pa.list_view(pa.int8())),
        pa.array([[[1], [2, 3]], [[4]]]),
        pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array("ab")]),
        pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8]),
        pa.array([0, 2], pa.int8()).view(pa.bool8()),
        pa.array([b"0123456789abcdef"], pa.uuid()),
    ],
    ids=lambda array: str(array.type)[:20],
)
def test_arrows_rarer_types_keep_their_values(array):
    found = TensorDict.from_arrow(pa.table({"x": array}), nulls="fill")["x"]
    found = found.tolist() if isinstance(found, torch.Tensor) else list(found)
    assert repr(found) == repr(array.to_pylist())


def test_safetensors_both_ways_with_four_bit_floats_and_names_that_start_others(tmp_path):
    from safetensors.torch import load_file, save_file

    packed = torch.arange(6, dtype=torch.uint8).view(2, 3)
    names = ["fc.weight", "fc.weight.absmax", "fc.weight.state.nf4", "fc.weight_scale.x"]
    save_file({name: packed.clone().view(torch.float4_e2m1fn_x2) for name in names}, tmp_path / "a")
    td = tensorgrove.from_safetensors(tmp_path / "a")
    assert list(td["fc"].keys()) == ["weight", "weight.absmax", "weight.state.nf4", "weight_scale"]
    tensorgrove.to_safetensors(td, tmp_path / "b")
    back = load_file(tmp_path / "b")
    assert [back[name].view(torch.uint8).tolist() for name in names] == [packed.tolist()] * 4


@pytest.mark.parametrize(
    ("dtype", "shape", "words"), [("F6_E2M3", [4], "no dtype for F6_E2M3"), ("F4", [2, 3], "pairs")]
)
def test_safetensors_that_torch_cannot_hold_are_named(tmp_path, dtype, shape, words):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, 3]}}).encode()
    (tmp_path / "a").write_bytes(struct.pack("<q", len(header)) + header + bytes(3))
    with pytest.raises(ValueError, match=words):
        tensorgrove.from_safetensors(tmp_path / "a")
