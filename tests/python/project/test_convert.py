"""`inspect` and `convert` on other tools' files, and on files that are read in parts."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import feather, parquet

import tensorgrove
from support.datasets import d4rl, lerobot, robomimic
from support.stores import BACKENDS, Place
from support.tables import episode, values
from support.terminal import Terminal
from tensorgrove import TensorDict
from tensorgrove._cli import _reading, main
from tensorgrove.datasets import _spool

pytestmark = pytest.mark.one_route

TABLE = {"reward": [0.5, 1.5], "seed": [0, 1]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its status, and gives its messages."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        found, messages = main(command.split()), capsys.readouterr().err
        assert found == status, messages
        assert not list(tmp_path.glob(".tensorgrove*"))
        return messages

    return run


def converted(run, arguments):
    assert run(f"convert {arguments.partition(' ')[0]} out.tdz {arguments.partition(' ')[2]}") == ""
    return values(tensorgrove.load("out.tdz"))


def write_zarr(name):
    import zarr

    group = zarr.open_group("store", mode="w", zarr_format=2)
    for key, column in TABLE.items():
        group[key] = np.array(column)
    if name != "store":
        shutil.make_archive(name[:-4], "zip", *([".", "store"] if "outer" in name else ["store"]))


WRITERS = {
    "a.csv.gz": lambda frame, name: frame.to_csv(name, index=False),
    "a.csv.zip": lambda frame, name: frame.to_csv(name, index=False),
    "a.TSV": lambda frame, name: frame.to_csv(name, index=False, sep="\t"),
    "a.json": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "a.jsonl.xz": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "parts": lambda frame, name: frame.to_parquet(name, partition_cols=["seed"]),
    "a.feather": lambda frame, name: feather.write_feather(frame, name),
    "a.npz": lambda frame, name: np.savez_compressed(name, **frame),
    **dict.fromkeys(("store", "a.zarr.zip", "outer_zarr.zip"), lambda _, name: write_zarr(name)),
}


@pytest.mark.parametrize("name", WRITERS, ids=lambda name: name.replace("store", "zarr"))
def test_it_reads_what_the_library_reads(run, name):
    WRITERS[name](pd.DataFrame(TABLE), name)
    assert run(f"inspect {name} --stats") == ""
    assert converted(run, name) == TABLE


@pytest.mark.parametrize(
    ("text", "words", "options", "first"),
    [
        ("a\tb\n1,234\t1\n", "--decimal , and --thousands .", "--thousands ,", [1234]),
        ("Title\na,b\nx,y\n", "--skiprows for", "--skiprows 1", ["x"]),
        ("a\n0,5\n1,25\n", "--sep if", "--sep ;", [0.5, 1.25]),
        ("a\n0.5\n9007199254740993\n", "--dtype", "--dtype float64", [0.5, 2**53]),
        ("a,b\n9007199254740993,1\n,1\n", "--nulls fill", "--nulls fill", [2**53 + 1, 0]),
    ],
)
def test_an_error_names_the_option_that_mends_it(run, text, words, options, first):
    Path("a.csv").write_text(text)
    assert words in run("inspect a.csv", 2)
    assert converted(run, f"a.csv {options}")["a"] == first


@pytest.mark.parametrize("part_bytes", [64, _spool.PART_BYTES])
@pytest.mark.parametrize(
    ("above", "named"),
    [
        ("Run 7,\n\n", "'Run 7'"),
        ('#{"t_start": 1}\n', "t_start"),
        ("sep=,\n# a\n# b\n", "'# a', '# b'"),
    ],
)
def test_lines_above_a_csv_table_are_not_dropped_unasked(
    run, monkeypatch, part_bytes, above, named
):
    monkeypatch.setattr(_spool, "PART_BYTES", part_bytes * 8)
    Path("a.csv").write_text(above + "a,b\n" + "1,2\n" * 200, "utf-8-sig")
    assert named in run("convert a.csv out.tdz", 2)
    assert not Path("out.tdz").exists()
    assert named in run("convert a.csv out.tdz --lossy")
    expected = {"a": [1] * 200, "b": [2] * 200}
    assert values(tensorgrove.load("out.tdz")) == expected
    assert converted(run, f"a.csv --skiprows {len(above.splitlines())}") == expected


@pytest.mark.parametrize("above", ["sep=;\n", "\n;\n"])
def test_lines_that_say_nothing_are_no_loss(run, above):
    Path("a.csv").write_text(above + "a;b\n1;2\n")
    assert converted(run, "a.csv") == {"a": [1], "b": [2]}


def test_a_warning_names_its_option_too(run):
    Path("a.csv").write_text("0.5,1\n2.5,3\n")
    (line,) = run("inspect a.csv").splitlines()
    assert line.startswith("tensorgrove: warning:")
    assert "--no-header" in line
    assert converted(run, "a.csv --no-header") == {"0": [0.5, 2.5], "1": [1, 3]}
    assert "--split is for --transitions" in run("inspect a.csv --split train", 2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_dotted_names_nest_only_when_asked(run, suffix):
    getattr(pd.DataFrame({"train.loss": [1]}), f"to_{suffix}")(f"a.{suffix}", index=False)
    assert converted(run, f"a.{suffix}") == {"train.loss": [1]}
    for option in ("--expand", "--separator ."):
        assert converted(run, f"a.{suffix} {option}") == {"train": {"loss": [1]}}


def ragged_h5(path):
    with h5py.File(path, "w") as file:
        file["jpeg"] = np.array([np.ones(2, "u1"), np.ones(3, "u1")], h5py.vlen_dtype("u1"))
        file["reward"] = [0.5, 1.5]


def h5_of(**arrays):
    def write(path):
        with h5py.File(path, "w") as file:
            file.update(arrays)

    return write


def nested_json(path):
    Path(path).write_text('{"reward": 1, "config": {"lr": 0.5}}\n' * 2)


def noted_parquet(path):
    parquet.write_table(pa.table(TABLE, metadata={"robot": "arm"}), path)


@pytest.mark.parametrize(
    ("write", "source", "target", "words"),
    [
        (robomimic, "a.h5", "b.tdz", "attributes: env_args of data, num_samples of data/demo_0"),
        (lambda path: d4rl(path, iteration=600), "a.h5", "b.parquet", "others: iteration"),
        (ragged_h5, "a.h5", "b.csv", "ragged arrays: jpeg"),
        (ragged_h5, "a.h5", "b.safetensors", "ragged arrays: jpeg"),
        (h5_of(x=np.ones(2), names=["a", "b", "c"]), "a.h5", "b.json", "not columns: names"),
        (h5_of(x=np.ones(2, "i4,f4")), "a.h5", "b.json", "fields of x"),
        (nested_json, "a.json", "b.csv", "cannot hold: config"),
        (noted_parquet, "a.parquet", "b.csv", "metadata: robot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loss_is_refused_or_named(run, write, source, target, words):
    write(source)
    Path(target).write_text("old")
    assert words in run(f"convert {source} {target}", 2)
    assert Path(target).read_text() == "old"
    assert words in run(f"convert {source} {target} --lossy")
    assert run(f"inspect {target}") == ""


def test_h5_rows_beside_metadata_become_rows(run):
    d4rl("a.h5")
    assert "no entry metdata" in run("convert a.h5 b.csv --exclude metdata", 2)
    assert run("convert a.h5 b.csv --exclude metadata") == ""
    assert pd.read_csv("b.csv")["observations[1]"].tolist() == list(range(1, 14, 2))
    h5_of(x=np.ones((5, 3)))("a.h5")
    run("convert a.h5 b.csv")
    assert pd.read_csv("b.csv").shape == (5, 3)


@pytest.mark.parametrize("target", ["b.tdz", "b.parquet"])
def test_h5_ragged_arrays_go_where_they_fit(run, target):
    ragged_h5("a.h5")
    assert run(f"convert a.h5 {target}") == ""
    load = tensorgrove.load if target == "b.tdz" else TensorDict.from_parquet
    assert [row.tolist() for row in load(target)["jpeg"].unbind()] == [[1, 1], [1, 1, 1]]


@pytest.mark.parametrize("options", ["", "--exclude data/demo_2"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_h5_attributes_and_names_go_to_another_store_and_back(run, tmp_path, backend, options):
    robomimic("a.h5")
    assert run(f"convert a.h5 data.{backend} {options}") == ""
    assert Place(backend, tmp_path).raw()["data/demo_0"].attrs["num_samples"] == 3
    assert run(f"convert data.{backend} back.h5") == ""
    with h5py.File("back.h5") as file:
        assert json.loads(file["data"].attrs["env_args"]) == {"env_name": "Lift"}
        assert file["mask/train"].asstr()[()].tolist() == ["demo_10", "demo_0"]
        assert file["data/demo_10/actions"][()].tolist() == [[100], [101]]
        assert ("demo_2" in file["data"]) == (not options)


def test_parquet_keeps_its_types_and_images_take_one_column(run):
    table = pa.table({"at": pa.array([1, None], pa.timestamp("s", "UTC")), "n": [1, None]})
    parquet.write_table(table.replace_schema_metadata({"robot": "arm"}), "a.parquet")
    assert run("convert a.parquet b.parquet") == ""
    assert parquet.read_table("b.parquet").equals(parquet.read_table("a.parquet"), True)
    TensorDict(pixels=torch.ones(2, 40, 40, 3), batch_size=[2]).save("c.tdz")
    run("convert c.tdz b.parquet")
    assert parquet.read_schema("b.parquet").names == ["pixels"]


def test_datasets_become_transitions_in_h5_or_a_table(run):
    robomimic("a.h5")
    assert converted(run, "a.h5 --transitions --split train")["episode"] == [0, 0, 0, 10, 10]
    lerobot(Path("arm"), "v3.0", has_video=True)
    assert "video files are not read" in run("inspect arm")
    assert "videos: observation.images.wrist" in run("convert arm b.parquet", 2)
    run("convert arm b.parquet --exclude observation.images next.observation.images")
    assert TensorDict.from_parquet("b.parquet")["next", "observation", "state"].shape == (7, 2)


@pytest.fixture
def small_parts(monkeypatch):
    """No table may be read whole."""
    opening = _reading.Source.open

    def open_unless_table(source):
        assert source.format not in ("csv", "json", "parquet")
        return opening(source)

    monkeypatch.setattr(_spool, "PART_BYTES", 64)
    monkeypatch.setattr(_reading.Source, "open", open_unless_table)
    return lambda: monkeypatch.setattr(_reading.Source, "open", opening)


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet", "h5"])
@pytest.mark.parametrize("is_flat", [False, True])
def test_parts_give_what_the_whole_gives(run, small_parts, suffix, is_flat):
    td = episode().exclude("note").set("text", [["a\nb", 'c"', "d,"], ["é", "=1", "f"]])
    td = td.reshape(-1) if is_flat else td
    td.save("a.tdz")
    assert run(f"convert a.tdz b.{suffix}") == ""
    found = converted(run, f"b.{suffix}")
    small_parts()
    whole = _reading.Source(
        tensorgrove._cli._parser().parse_args(["inspect", f"b.{suffix}"])
    ).open()
    assert found == values(whole.to_tensordict())
    for key in ("observation", "id", "text"):
        assert found[key] == values(td)[key]


def test_a_json_array_is_written_in_parts(run, small_parts):
    TensorDict(x=torch.arange(9), batch_size=[9]).save("a.tdz")
    run("convert a.tdz b.json")
    assert json.loads(Path("b.json").read_text()) == [{"x": at} for at in range(9)]


def test_a_field_that_only_late_rows_have_reaches_parquet(run, small_parts):
    records = [{"x": at, "info": {"a": 1, **({"b": 2} if at == 9 else {})}} for at in range(10)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert run("convert a.jsonl b.parquet") == ""
    assert parquet.read_table("b.parquet")["info"][9].as_py() == {"a": 1, "b": 2}


def test_a_column_may_change_its_type_in_a_later_part(run, small_parts):
    rows = "".join(f"{at},{at}\n" for at in range(30))
    Path("a.csv.gz").write_bytes(gzip.compress(f"Run 7\na,b\n{rows}0.5,\n".encode()))
    assert "'Run 7'" in run("convert a.csv.gz b.tdz --lossy")
    assert values(tensorgrove.load("b.tdz")) == {"a": [*range(30), 0.5], "b": [*range(30), None]}
    small_parts()
    Path("a.csv").write_text(f"a,b\n{rows}" + "1,x\n" * 400)
    assert "read whole, since entry 'b'" in run("convert a.csv b.tdz")
    assert tensorgrove.load("b.tdz")["b"][29:31] == ["29", "x"]
    Path("a.csv").write_text(f"a,b\n{rows}1,2,3\n")
    assert "line 32 has 3 cells" in run("convert a.csv b.tdz", 2)


def test_a_terminal_sees_the_progress_of_an_h5_file(run, monkeypatch):
    h5_of(x=np.ones(3))("a.h5")
    monkeypatch.setattr(sys, "stderr", Terminal())
    run("convert a.h5 b.tdz")
    assert "reading" in sys.stderr.getvalue()
    assert "writing" in sys.stderr.getvalue()
