"""What holds for every table format."""

import io
import json
import resource
import signal
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import tensorgrove
from support.containers import numbered
from support.kinds import KINDS
from support.tables import assert_same, episode, values
from tensorgrove import NonTensorStack, TensorClass, TensorDict
from tensorgrove.envs import GymEnv

FILES = ["csv", "json", "parquet"]
FORMATS = [*FILES, "fastparquet", "pandas", "arrow"]
KEPT = Path(__file__).parents[2] / "formats" / "v1"


@pytest.fixture
def without_pyarrow(monkeypatch):
    def hide():
        # pandas goes on keeping text in pyarrow, which imports a part of itself at its first cast.
        pa.array([1]).cast(pa.int8())
        monkeypatch.setitem(sys.modules, "pyarrow", None)

    return hide


@pytest.fixture
def round_trip(form, tmp_path, without_pyarrow):
    if form == "fastparquet":
        without_pyarrow()
        form = "parquet"

    def go(td, cls=TensorDict, **options):
        path = [tmp_path / f"table.{form}"] * (form in FILES)
        table = getattr(td, f"to_{form}")(*path, expand=True)
        return getattr(cls, f"from_{form}")(*path or [table], expand=True, **options)

    return go


def odd_leaves():
    td = TensorDict(
        {
            str(dtype): torch.tensor([[0, 1], [1, 1]]).to(dtype)
            for dtype in (torch.bool, torch.int8, torch.uint16, torch.uint64, torch.float16)
        },
        [2],
    )
    td["brain"] = torch.tensor([0.1, 3e38], dtype=torch.bfloat16)
    td["complex"] = torch.tensor([[1 + 2j, 0.1j], [3, -1j]])
    td["hollow"] = torch.zeros(2, 0, 3)
    td["units"] = torch.ones(2, 1, 1)
    td["x[3]"] = torch.tensor([2**64 - 1, 0], dtype=torch.uint64)
    td["empty"] = TensorDict({}, [2])
    td["agents"] = TensorDict(
        v=torch.rand(2, 3), says=[list("abc"), list("123")], batch_size=[2, 3]
    )
    td["only", "text"] = ["p", "q"]
    td["counts"] = NonTensorStack(-1, 2)
    td["digits"] = ["1", "2"]
    return td.to("cpu")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "make", [episode, odd_leaves, lambda: episode()[0, 0], lambda: odd_leaves()[:0]]
)
def test_a_template_gives_it_back_exactly(round_trip, make):
    td = make()
    assert_same(round_trip(td, like=td), td)


@pytest.mark.parametrize("form", ["parquet", "fastparquet", "arrow"])
@pytest.mark.parametrize(
    "make", [episode, odd_leaves, lambda: episode()[0, 0], lambda: episode()[:0]]
)
def test_metadata_gives_it_back_exactly(round_trip, make):
    td = make()
    assert_same(round_trip(td), td)


@pytest.mark.parametrize("form", FORMATS)
def test_a_rollout_returns_with_equal_values(round_trip):
    env = GymEnv("Pendulum-v1")
    td = torch.stack([env.rollout(4), env.rollout(4)])
    back = round_trip(td)
    assert (back.batch_size, back.names) == (td.batch_size, [None, "time"])
    assert set(back.keys(True, True)) == set(td.keys(True, True))
    for key, leaf in td.items(True, True):
        assert (back[key].reshape(leaf.shape) == leaf).all()


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_container(round_trip, kind):
    ids = numbered([2, 3, 2])
    entries = {"id": ids, "x": ids / 4, ("n", "y"): numbered([2, 3, 2, 1, 3])}
    td = KINDS[kind](TensorDict(entries, ids.shape))
    assert values(round_trip(td, like=td)) == values(td)
    assert values(round_trip(td))["id"] == td.get("id").tolist()


class Position(TensorClass):
    xy: torch.Tensor


class Player(TensorClass):
    at: Position
    name: str


@pytest.mark.parametrize("form", FORMATS)
def test_a_tensorclass_reads_as_itself(round_trip):
    player = Player(Position(torch.ones(2, 2), batch_size=[2]), ["a", "b"], batch_size=[2])
    for back in (round_trip(player, Player), round_trip(player, like=player)):
        assert (type(back), type(back.at), back[1].name) == (Player, Position, "b")


@pytest.mark.parametrize("form", FORMATS)
def test_a_template_may_have_another_length(round_trip):
    td = episode()[0]
    assert_same(round_trip(td, like=td[:2]), td)
    assert round_trip(td, like=td[0].exclude("id")).batch_size == (3,)


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("column", "like", "words"),
    [
        ([300], torch.zeros(1, dtype=torch.uint8), "uint8 cannot hold"),
        ([-1], torch.zeros(1, dtype=torch.uint64), "uint64 cannot hold"),
        ([0.5], torch.zeros(1, dtype=torch.int64), "int64 cannot hold"),
        ([2], torch.zeros(1, dtype=torch.bool), "bool cannot hold"),
        ([float("nan")], torch.zeros(1, dtype=torch.int64), "null value"),
        (["a"], torch.zeros(1), "no number"),
        ([1], torch.zeros(1, 2), r'no column "x\[0\]"'),
    ],
)
def test_what_does_not_fit_the_template_is_named(round_trip, column, like, words):
    with pytest.raises(ValueError, match=rf"table\.\w+: .*{words}"):
        round_trip(TensorDict(x=column, batch_size=[1]), like=TensorDict(x=like, batch_size=[1]))


@pytest.fixture
def read_nulls(form, tmp_path):
    def read(column, **options):
        path = tmp_path / f"nulls.{form}"
        records = [{"row": row, "x": value} for row, value in enumerate(column)]
        if form == "csv":
            path.write_text("row,x\n" + "".join(f"{r['row']},{r['x']}\n" for r in records))
        elif form == "json":
            path.write_text(json.dumps(records))
        else:
            pq.write_table(pa.Table.from_pylist(records), path)
        return getattr(tensorgrove, f"from_{form}")(path, **options)

    return read


@pytest.mark.parametrize("form", FILES)
def test_nulls_follow_the_nulls_option(read_nulls):
    big = 2**53 + 1
    assert values(read_nulls([7, None]))["x"] == [7.0, None]
    assert read_nulls([True, None])["x"] == [True, None]
    assert read_nulls([big, None], nulls="fill")["x"].tolist() == [big, 0]
    masked = read_nulls([big, None], nulls="mask", mask_key=("has", "value"))
    assert values(masked) == {"row": [0, 1], "x": [big, 0], "has": {"value": {"x": [True, False]}}}
    assert read_nulls([7, None], dtype=torch.float32)["x"].isnan().tolist() == [False, True]
    for column, options in [
        ([big, None], {}),
        ([7, None], {"nulls": "raise"}),
        ([7, None], {"dtype": torch.int32}),
    ]:
        with pytest.raises(ValueError, match=r'nulls\.\w+: column "x" has 1 null.*position 1'):
            read_nulls(column, **options)
    for options in [{"nulls": "drop"}, {"mask_key": "m"}, {"nulls": "mask", "mask_key": "row"}]:
        with pytest.raises(ValueError, match="nulls|mask_key"):
            read_nulls([7, None], **options)


@pytest.mark.parametrize("form", FILES)
def test_a_full_disk_leaves_the_old_file(form, tmp_path):
    path = tmp_path / f"table.{form}"
    path.write_text("old")
    td = TensorDict(x=torch.rand(20_000), batch_size=[20_000])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            getattr(td, f"to_{form}")(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.json.xz", "t.json", "t.parquet"])
def test_compressed_and_truncated_files(name, tmp_path):
    form, path = name.split(".")[1], tmp_path / name
    read = getattr(TensorDict, f"from_{form}")
    with pytest.raises(FileNotFoundError, match=name):
        read(path)
    td = TensorDict(x=torch.arange(3), t=["=a", "b", "c"], batch_size=[3])
    getattr(td, f"to_{form}")(path)
    assert_same(read(path), td)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=name):
        read(path)


@pytest.mark.parametrize(
    ("form", "stream"), [("csv", io.StringIO), ("json", io.BytesIO), ("parquet", io.BytesIO)]
)
def test_streams(form, stream):
    getattr(episode(), f"to_{form}")(buffer := stream(), expand=True)
    buffer.seek(0)
    assert_same(getattr(TensorDict, f"from_{form}")(buffer, like=episode()), episode())


@pytest.mark.parametrize("form", FILES)
def test_files_of_the_first_release_open(form):
    read, path = getattr(TensorDict, f"from_{form}"), KEPT / f"episode.{form}"
    assert_same(read(path) if form == "parquet" else read(path, like=episode()), episode())
    assert values(read(path, expand=True))["observation"] == values(episode())["observation"]


def test_parquet_is_plain_columns_to_other_programs(tmp_path, without_pyarrow):
    episode().to_parquet(path := tmp_path / "t.parquet", expand=True)
    table = pq.read_table(path)
    assert table.column_names[:4] == ["[0]", "[time]", "observation[0]", "observation[1]"]
    assert json.loads(table.schema.metadata[b"tensorgrove"])["version"] == 1
    assert pd.read_parquet(path)["id"].tolist() == episode()["id"].flatten().tolist()
    assert list(TensorDict.from_parquet(path, expand=False).keys()) == table.column_names
    without_pyarrow()
    assert_same(TensorDict.from_parquet(path), episode())


def test_parquet_keeps_keys_that_hold_the_separator(tmp_path):
    td = TensorDict({"a/b": [[1, 2]], "c": {"d.e": [3]}}, [1])
    td.to_parquet(path := tmp_path / "t.parquet", expand=True, separator="/")
    assert_same(TensorDict.from_parquet(path), td)


def test_parquet_rows_and_columns_can_be_picked(tmp_path):
    episode().to_parquet(path := tmp_path / "t.parquet", expand=True)
    some = TensorDict.from_parquet(path, columns=["next.done", "observation[1]"])
    assert some["next", "done"].shape == (2, 3, 1)
    assert some["observation[1]"].equal(episode()["observation"][..., 1])
    assert list(TensorDict.from_parquet(path, columns=["id"]).keys()) == ["id"]
    last = TensorDict.from_parquet(path, filters=[("[time]", "==", 2)])
    assert last["observation"].equal(episode()["observation"][:, 2])
    assert last["[0]"].tolist() == [0, 1]


def test_parquet_lists_are_dense_where_they_can_be(tmp_path):
    lists = {"even": [[[1], [2]], [[3], [4]]], "uneven": [[1], [2, 3]], "s": [{"a": 1}, {"a": 2}]}
    pq.write_table(pa.table(lists), path := tmp_path / "t.parquet", row_group_size=1)
    td = TensorDict.from_parquet(path)
    assert (td["even"].shape, td["s", "a"].tolist()) == ((2, 2, 1), [1, 2])
    assert [row.tolist() for row in td["uneven"].unbind()] == lists["uneven"]


def layout(**entry):
    return {
        "version": 1,
        "separator": ".",
        "shape": [1],
        "names": [None],
        "device": None,
        "entries": {"x": entry},
    }


@pytest.mark.parametrize(
    "metadata",
    [
        pytest.param("{", id="cut"),
        pytest.param("[" * 100_000, id="deep"),
        pytest.param(" " * (17 << 20), id="large"),
        json.dumps({**layout(dtype="int64", shape=[1]), "version": 2}),
        json.dumps(layout(dtype="load", shape=[1])),
        json.dumps(layout(dtype="int64", shape=[2])),
        json.dumps(layout(dtype="int64", shape=[1, -5])),
    ],
)
def test_bad_metadata_is_named_and_can_be_passed_over(metadata):
    table = pa.table({"x": [1]}, metadata={"tensorgrove": metadata})
    with pytest.raises(ValueError, match="metadata.*expand=False"):
        TensorDict.from_arrow(table)
    assert TensorDict.from_arrow(table, expand=False)["x"].tolist() == [1]


@pytest.mark.parametrize("kind", [{"dtype": "int64"}, {"objects": "each"}, {"objects": "one"}])
def test_metadata_cannot_ask_for_more_than_the_columns_hold(kind):
    metadata = json.dumps(layout(shape=[1, 2**20, 2**20], **kind))
    td = TensorDict.from_arrow(pa.table({"y": [1]}, metadata={"tensorgrove": metadata}))
    assert values(td) == {"y": [1]}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('[{"a": 1}, {"b": "x", "a": 9007199254740993}]', {}),
        ('\ufeff{"a": 1}\r\n\r\n{"b": "x", "a": 9007199254740993}', {"lines": True}),
        ('{"a": [1, 9007199254740993], "b": [null, "x"]}', {}),
        ('{"a": {"0": 1, "1": 9007199254740993}, "b": {"1": "x"}}', {}),
        ('[{"a": 1}, {"b": "x", "a": 9007199254740993}]', {"orient": "records"}),
    ],
)
def test_json_layouts(text, options):
    td = TensorDict.from_json(io.StringIO(text), **options)
    assert values(td) == {"a": [1, 2**53 + 1], "b": [None, "x"]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\n{"a": 2', "line 2"),
        ('{"name": "run", "rows": [{"a": 1}]}\n', "no array of records"),
        ('{"a": 1}', "no array of records"),
        ('[{"a": 1, "a": 2}]', '"a" twice'),
        ('{"a": [1], "b": [1, 2]}', '"b" does not have 1 rows'),
        ('[{"a": 0.5}, {"a": 9007199254740993}]', "would round"),
        pytest.param("[" * 100_000, "too deep", id="deep"),
    ],
)
def test_bad_json_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        TensorDict.from_json(io.StringIO(text))


def test_no_records_are_no_rows_whatever_the_template_has():
    assert_same(TensorDict.from_json(io.StringIO("[]"), like=odd_leaves()), odd_leaves()[:0])


def test_json_is_standard_and_keeps_objects():
    td = TensorDict(x=[float("inf"), float("nan")], t=['\0\\"é', None], batch_size=[2])
    td["o"] = NonTensorStack({"k": [1]}, 2**70)
    td.to_json(buffer := io.StringIO(), lines=True)
    records = [
        json.loads(line, parse_constant=pytest.fail) for line in buffer.getvalue().splitlines()
    ]
    assert records == [
        {"x": float("inf"), "t": '\0\\"é', "o": {"k": [1]}},
        {"x": None, "t": None, "o": 2**70},
    ]
    with pytest.raises(TypeError, match='column "o".*set'):
        TensorDict(o=NonTensorStack({1}), batch_size=[1]).to_json(io.StringIO())
