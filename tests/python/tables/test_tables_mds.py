"""`to_mds`, against a stand-in for the writer, whose package pins an older NumPy than ours."""

import sys
import types
from pathlib import Path

import pytest
import torch

from tensorgrove import TensorDict, lazy_stack


class Writer:
    def __init__(self, **options):
        self.options, self.samples, self.is_finished = options, [], False
        Writer.latest = self

    def write(self, sample):
        self.samples.append(sample)

    def finish(self):
        self.is_finished = True
        if "out" in self.options:
            Path(self.options["out"], "index.json").write_text(str(len(self.samples)))


@pytest.fixture(autouse=True)
def streaming(monkeypatch):
    monkeypatch.setitem(sys.modules, "streaming", types.SimpleNamespace(MDSWriter=Writer))


def test_each_row_is_a_sample(tmp_path):
    rows = [TensorDict(n=n, f=0.5, v=torch.ones(n), t=f"t{n}") for n in (1, 2)]
    lazy_stack(rows).to_mds(out=tmp_path, compression="zstd")
    writer = Writer.latest
    assert writer.options["columns"] == {"n": "int", "f": "float32", "v": "ndarray", "t": "str"}
    assert (writer.options["compression"], writer.is_finished) == ("zstd", True)
    assert [(s["n"], s["v"].shape, s["t"]) for s in writer.samples] == [
        (1, (1,), "t1"),
        (2, (2,), "t2"),
    ]
    assert type(writer.samples[0]["n"]) is int


@pytest.mark.parametrize(
    ("batch", "finish", "is_finished"),
    [([], None, False), ([1], None, True), ([1], False, False), ([], True, True)],
)
def test_when_a_given_writer_is_finished(batch, finish, is_finished):
    td = TensorDict(x=[1], batch_size=batch)
    td.to_mds(out="", writer=(writer := Writer()), finish_writer=finish)
    assert (len(writer.samples), writer.is_finished) == (1, is_finished)


def test_what_has_no_samples_or_no_encoding():
    with pytest.raises(ValueError, match="no samples"):
        TensorDict({}, [0]).to_mds(out="")
    with pytest.raises(ValueError, match=r'"a".*flatten_keys'):
        TensorDict(a={"b": 1}).to_mds(out="")


def test_a_dataset_is_replaced_whole_or_not_at_all(tmp_path):
    for name in ("index.json", "shard.00007.mds", "notes.txt"):
        (tmp_path / name).write_text("old")
    td = TensorDict(x=[1, 2], batch_size=[2])
    with pytest.raises(FileExistsError, match="exist_ok"):
        td.to_mds(out=tmp_path)
    with pytest.raises(TypeError, match="BFloat16"):
        lazy_stack([td[0], td[1].bfloat16()]).to_mds(out=tmp_path, exist_ok=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3
    td.to_mds(out=tmp_path, exist_ok=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "index.json": "2",
        "notes.txt": "old",
    }
