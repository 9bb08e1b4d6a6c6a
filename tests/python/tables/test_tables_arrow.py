import datetime
import decimal
import gc
import sys
import weakref

import numpy as np
import pyarrow as pa
import pytest
import torch

from support.tables import assert_same, episode, values
from tensorgrove import NonTensorStack, TensorDict, from_arrow, to_arrow


def jagged(rows):
    return torch.nested.nested_tensor(
        [torch.as_tensor(row).long() for row in rows], layout=torch.jagged
    )


def rows_of(entry):
    is_jagged = getattr(entry, "is_nested", False) is True
    return [row.tolist() for row in entry.unbind()] if is_jagged else entry.tolist()


def sample():
    return TensorDict(
        x=torch.arange(3.0),
        image=torch.arange(24, dtype=torch.uint8).view(3, 2, 4),
        done=torch.tensor([[True], [False], [True]]),
        text=["a", None, "é"],
        inner={"y": torch.arange(3), "empty": {}},
        batch_size=[3],
    )


def test_the_types_of_columns():
    td = sample().set("ids", jagged([[1], [], [2, 3]]))
    table = to_arrow(td)
    table.validate(full=True)
    assert table.schema.types == [
        pa.float32(),
        pa.fixed_shape_tensor(pa.uint8(), [2, 4]),
        pa.fixed_shape_tensor(pa.bool_(), [1]),
        pa.string(),
        pa.struct({"y": pa.int64(), "empty": pa.struct([])}),
        pa.large_list(pa.int64()),
    ]
    assert table["image"].chunk(0).to_numpy_ndarray().tolist() == td["image"].tolist()
    assert table["ids"].to_pylist() == [[1], [], [2, 3]]


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(None, None, 2), slice(0)])
def test_round_trip(rows):
    td = sample()[rows]
    assert_same(from_arrow(to_arrow(td), nulls="fill"), td)
    assert_same(from_arrow(to_arrow(sample())[rows], nulls="fill"), td)


def test_nothing_is_copied_either_way():
    td = sample().exclude("text").set("ids", jagged([[1], [2], [3, 4]]))
    table = td.to_arrow()
    assert table["x"].chunk(0).buffers()[1].address == td["x"].data_ptr()
    back = from_arrow(table)
    for key in ["x", "image", ("inner", "y")]:
        assert back[key].data_ptr() == td[key].data_ptr()
    assert back["ids"].values().data_ptr() == td["ids"].values().data_ptr()
    assert from_arrow(table, copy=True)["x"].data_ptr() != td["x"].data_ptr()


def test_read_only_memory_is_copied_unless_told_otherwise(tmp_path):
    table = pa.table({"x": [1, 2, 3]})
    assert from_arrow(table)["x"].data_ptr() == table["x"].chunk(0).buffers()[1].address
    with pa.ipc.new_file(path := str(tmp_path / "t.arrow"), table.schema) as writer:
        writer.write(table)
    mapped = pa.ipc.open_file(pa.memory_map(path)).read_all()
    address = mapped["x"].chunk(0).buffers()[1].address
    assert from_arrow(mapped, copy=False)["x"].data_ptr() == address
    assert from_arrow(mapped)["x"].add_(1).tolist() == [2, 3, 4]


def test_memory_lives_as_long_as_either_side_needs_it():
    array = np.arange(1000)
    alive = weakref.ref(array)
    td = TensorDict(x=array, batch_size=[1000])
    td.__arrow_c_stream__()
    leaf = from_arrow(td.to_arrow())["x"]
    del array, td
    gc.collect()
    assert (alive() is not None, leaf.sum().item()) == (True, 499_500)
    del leaf
    gc.collect()
    assert alive() is None


def test_polars_and_duckdb_read_a_tensordict(monkeypatch):
    import duckdb
    import polars as pl

    steps = episode()
    query = "select sum(observation[1]), count(*) filter (next.done[1]), min(task) from steps"
    assert duckdb.sql(query).fetchall() == [(pytest.approx(3.0), 1, "walk")]
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    frame = pl.from_dataframe(steps.select("id", "note"))
    assert frame.to_dict(as_series=False) == values(steps.select("id", "note").reshape(-1))
    assert values(from_arrow(frame)) == frame.to_dict(as_series=False)


def test_polars_takes_features_and_gives_them_back():
    import polars as pl

    back = from_arrow(pl.from_dataframe(sample().exclude("inner")), nulls="fill")
    assert values(back)["done"] == values(sample())["done"]
    assert back["image"].flatten().equal(sample()["image"].flatten())


DAY = 86_400 * 10**9
COLUMNS = {
    "uint32": (pa.array([1, None, 3], pa.uint32()), [1, 0, 3]),
    "bool": (pa.array([True, None, False]), [True, False, False]),
    "text": (pa.array(["a", None, "b"], pa.large_string()), ["a", None, "b"]),
    "view": (pa.array(["a" * 13, None, "b" * 12], pa.string_view()), ["a" * 13, None, "b" * 12]),
    "text category": (pa.array(["a", None, "b"]).dictionary_encode(), ["a", None, "b"]),
    "number category": (pa.array([30, None, 10], pa.uint64()).dictionary_encode(), [30, 0, 10]),
    "null in a dictionary": (pa.array([30, None, 10]).dictionary_encode("encode"), [30, 0, 10]),
    "date": (pa.array([1, None, -1], pa.date32()), [DAY, 0, -DAY]),
    "timestamp": (pa.array([1, None, 2], pa.timestamp("ms", "UTC")), [10**6, 0, 2 * 10**6]),
    "duration": (pa.array([1, None, 2], pa.duration("s")), [10**9, 0, 2 * 10**9]),
    "fixed list": (
        pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)),
        [[1, 2], [0, 0], [3, 4]],
    ),
    "list": (pa.array([[1], None, [2, 3]]), [[1], [], [2, 3]]),
    "list with hidden values": (
        pa.ListArray.from_arrays([0, 1, 3, 4], [1, 8, 9, 2], mask=pa.array([False, True, False])),
        [[1], [], [2]],
    ),
    "texts": (pa.array([["a"], None, []]), [["a"], None, []]),
    "bytes": (pa.array([b"a", None, b"b"]), [b"a", None, b"b"]),
    "decimal": (pa.array([decimal.Decimal(1), None, 2]), [1, None, 2]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_with_a_null_in_slices_and_chunks(name):
    array, filled = COLUMNS[name]
    column = pa.chunked_array([array[2:], array[:0], array, array[1:]])
    table = pa.table({"x": column})
    with pytest.raises(ValueError, match=r"""column ["']x["'] has.*nulls="fill\""""):
        from_arrow(table)
    td = from_arrow(table, nulls="mask")
    assert rows_of(td.get("x")) == filled[2:] + filled + filled[1:]
    assert td["_mask", "x"].tolist() == [True, True, False, True, False, True]
    assert rows_of(from_arrow(pa.table({"x": array[2:]})).get("x")) == filled[2:]
    assert from_arrow(table[:0]).batch_size == (0,)


def test_a_null_struct_makes_its_fields_null():
    fields = [pa.array([1.0, 2.0]), pa.array(["a", "b"])]
    struct = pa.StructArray.from_arrays(fields, ["n", "t"], mask=pa.array([False, True]))
    assert values(from_arrow(pa.table({"s": struct}), nulls="mask")) == {
        "s": {"n": [1.0, None], "t": ["a", None]},
        "_mask": {"s": {"n": [True, False], "t": [True, False]}},
    }


@pytest.mark.parametrize(
    ("column", "filled"), [([[1, None]], [[1, 0]]), ([["a", None]], [["a", None]])]
)
def test_nulls_inside_rows(column, filled):
    with pytest.raises(ValueError, match="null value"):
        from_arrow(pa.table({"x": column}))
    read = from_arrow(pa.table({"x": column}), nulls="fill").get("x")
    assert rows_of(read) == filled


def test_a_permuted_tensor():
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3], ["shape", "b"], [1, 0])
    array = pa.ExtensionArray.from_storage(kind, pa.array([range(6)], kind.storage_type))
    assert from_arrow(pa.table({"x": array}))["x"].tolist() == [[[0, 3], [1, 4], [2, 5]]]


def test_objects_take_the_type_that_pyarrow_infers():
    td = TensorDict(d=NonTensorStack({"k": 1}), t=NonTensorStack(datetime.time(1)), batch_size=[1])
    assert td.to_arrow().to_pylist() == [{"d": {"k": 1}, "t": datetime.time(1)}]


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (torch.ones(2, dtype=torch.complex64), "complex"),
        (jagged([torch.ones(1, 2), torch.ones(3, 2)]).transpose(1, 2), "dimension 1"),
        (NonTensorStack(1, "a"), "no Arrow type"),
    ],
)
def test_what_arrow_cannot_hold_is_named(leaf, words):
    with pytest.raises(ValueError, match=f"""["']x["'].*{words}"""):
        TensorDict(x=leaf, batch_size=[2]).to_arrow()


def test_bad_tables():
    with pytest.raises(ValueError, match="one batch dimension"):
        episode().to_arrow()
    with pytest.raises(ValueError, match='two columns are named "a"'):
        from_arrow(pa.table([[1], [2]], ["a", "a"]))
    with pytest.raises(ValueError, match='"t".*2262'):
        from_arrow(pa.table({"t": [datetime.date(3000, 1, 1)]}))
    with pytest.raises(TypeError, match="not a table"):
        from_arrow(pa.chunked_array([[1]]))

    def batches():
        yield pa.record_batch({"a": [1]})
        raise OSError("the source broke")

    with pytest.raises(RuntimeError, match="the source broke"):
        from_arrow(pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches()))


def from_numpy(leaf, folder):
    return torch.from_numpy(leaf.numpy().copy())


def privately_mapped(leaf, folder):
    TensorDict(x=leaf).save(folder)
    return TensorDict.load(folder, mode="r")["x"]


def from_arrow_table(leaf, folder):
    return from_arrow(TensorDict(x=leaf, batch_size=len(leaf)).to_arrow())["x"]


@pytest.mark.parametrize(
    ("make", "move"),
    [
        (lambda leaf, _: leaf, lambda leaf: leaf.resize_(2 * len(leaf))),
        (lambda leaf, _: leaf, lambda leaf: leaf.untyped_storage().resize_(0)),
        *(
            (make, torch.Tensor.share_memory_)
            for make in (lambda leaf, _: leaf, from_numpy, privately_mapped, from_arrow_table)
        ),
    ],
)
def test_a_table_outlives_a_move_of_its_tensor(make, move, tmp_path):
    size = 9_000_000  # so large that freeing it unmaps it
    td = TensorDict(x=make(torch.ones(size), tmp_path), batch_size=[size])
    table = td.to_arrow()
    assert table["x"].chunk(0).buffers()[1].address == td["x"].data_ptr()
    move(td["x"])
    del td
    assert table["x"].to_numpy().sum(dtype=float) == size


def test_frames_and_records_hold_copies():
    td = TensorDict(x=torch.ones(3), batch_size=[3])
    for exported in (td.to_pandas(), td.to_struct_array()):
        assert not np.shares_memory(np.asarray(exported["x"]), td["x"].numpy())


def test_a_tensor_stays_shared_or_mapped_when_it_is_exported(tmp_path):
    td = TensorDict(x=torch.ones(3), batch_size=[3])
    mapped, shared = td.memmap(tmp_path), td.clone().share_memory_()
    tables = [mapped.to_arrow(), shared.to_arrow()]
    assert shared["x"].is_shared()
    assert mapped["x"].filename.startswith(str(tmp_path))
    mapped["x"][0] = shared["x"][0] = 5
    assert [table["x"][0].as_py() for table in tables] == [5, 5]
