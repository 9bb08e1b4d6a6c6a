"""Tables that one library writes, the other reads."""

import inspect

import pyarrow as pa
import pytest
import tensordict
import torch

import tensorgrove

LIBRARIES = (tensordict, tensorgrove)


def table(library):
    columns = {
        "id": 2**53 + torch.arange(3),
        "small": torch.arange(3, dtype=torch.int8),
        "flag": torch.tensor([True, False, True]),
        "pos": {"x": torch.tensor([0.125, 1e-7, float("nan")]), "y": torch.ones(3).double() / 4},
        "name": ["ann", "b,c", 'd"é'],
    }
    return library.TensorDict(columns, [3])


def contents(td):
    def plain(entry):
        if getattr(entry, "is_nested", False) is True:
            return [row.tolist() for row in entry.unbind()]
        return entry.dtype if isinstance(entry, torch.Tensor) else None, list(entry.tolist())

    keys = td.keys(True, True, is_leaf=lambda cls: not issubclass(cls, type(td)))
    return str({key: plain(td[key]) for key in sorted(keys, key=str)})


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("writer", LIBRARIES)
def test_both_read_a_file_alike(form, writer, tmp_path):
    getattr(table(writer), f"to_{form}")(path := tmp_path / f"t.{form}", separator=".")
    theirs, ours = (getattr(side, f"from_{form}")(path, separator=".") for side in LIBRARIES)
    assert contents(ours) == contents(theirs)
    assert ours["id"].equal(table(writer)["id"])


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("writer", LIBRARIES)
def test_both_read_json_alike(lines, writer, tmp_path):
    # The peer rounds small floats, and casts large integers through floats.
    td = table(writer).exclude("id", ("pos", "x"))
    td.to_json(path := tmp_path / "t.json", separator=".", lines=lines)
    theirs, ours = (side.from_json(path, separator=".", lines=lines) for side in LIBRARIES)
    assert contents(ours) == contents(theirs)


def test_csv_has_the_same_bytes(tmp_path):
    for side in LIBRARIES:
        table(side).to_csv(tmp_path / side.__name__, separator=".")
    assert (tmp_path / "tensorgrove").read_bytes() == (tmp_path / "tensordict").read_bytes()


def test_the_peer_reads_expanded_files_as_columns(tmp_path):
    td = tensorgrove.TensorDict(x=torch.arange(4).view(2, 2), batch_size=[2])
    td.to_parquet(path := tmp_path / "t.parquet", expand=True)
    assert tensordict.from_parquet(path)["x[1]"].tolist() == [1, 3]


@pytest.mark.parametrize("writer", LIBRARIES)
def test_both_read_arrow_alike(writer):
    td = table(writer).set("image", torch.arange(24).view(3, 2, 4))
    td["ids"] = torch.nested.nested_tensor([[1], [2, 3], [4]], layout=torch.jagged)
    theirs, ours = (side.from_arrow(writer.to_arrow(td)) for side in LIBRARIES)
    assert contents(ours) == contents(theirs) == contents(td)


@pytest.mark.parametrize("nulls", ["fill", "mask"])
def test_nulls(nulls):
    missing = pa.table({"i": [1, None], "f": [None, 0.5], "l": [[1, None], None], "t": ["a", None]})
    theirs, ours = (side.from_arrow(missing, nulls=nulls) for side in LIBRARIES)
    assert contents(ours) == contents(theirs)


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{way}_{form}"
            for way in ("from", "to")
            for form in ("pandas", "csv", "json", "parquet")
        ),
        *("from_arrow", "to_arrow", "to_mds"),
    ],
)
def test_we_take_the_same_arguments(name):
    theirs, ours = (
        inspect.signature(getattr(side, name, None) or getattr(side.TensorDict, name)).parameters
        for side in LIBRARIES
    )
    for parameter in theirs.values():
        own = ours[parameter.name]
        assert (own.kind, own.default) == (parameter.kind, parameter.default)
