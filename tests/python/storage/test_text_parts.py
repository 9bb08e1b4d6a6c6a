"""A write or an append to large non-tensor data adds a part, and leaves the old values' file."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tensorgrove
from tensorgrove import NonTensorStack, TensorDict, append_memmap, load, load_memmap

pytestmark = pytest.mark.one_route

ROWS = 200


def rows_of(values):
    text = NonTensorStack(*values)
    return TensorDict(x=torch.zeros(len(values)), text=text, batch_size=[len(values)])


@pytest.fixture
def model():
    return [f"{n} {'long ' * 100}" for n in range(ROWS)]


@pytest.fixture
def path(tmp_path, model):
    rows_of(model).save(tmp_path / "data")
    return tmp_path / "data"


def meta_of(path):
    return json.loads((path / "text/meta.json").read_text())


def bytes_beside(path, inode):
    return sum(f.stat().st_size for f in (path / "text").iterdir() if f.stat().st_ino != inode)


@pytest.mark.parametrize("appends", [False, True])
def test_a_small_change_writes_little(path, appends):
    inode, mapped = (path / "text/meta.json").stat().st_ino, load_memmap(path)
    for n in range(20):
        append_memmap(path, rows_of(["new"])) if appends else mapped.set_at_("text", "new", n)
    assert bytes_beside(path, inode) < 1500
    assert load(path)["text"].count("new") == 20
    assert meta_of(path)["_format_version"] == 2


def test_writers_and_readers_agree_with_a_list(path, model):
    draw = random.Random(0)
    mappings, versions = [load_memmap(path), load_memmap(path), load(path)], set()
    for step in range(120):
        values = [
            draw.choice([f"s{step}", (step, n), None, {"n": [n]}]) for n in range(step % 7 + 1)
        ]
        if step % 3 == 0:
            append_memmap(path, rows_of(values))
            model += values
        else:
            rows = draw.sample(range(ROWS), len(values))
            draw.choice(mappings[:2])[torch.tensor(rows)] = rows_of(values)
            for row, value in zip(rows, values, strict=True):
                model[row] = value
        assert draw.choice(mappings)["text"] == model[:ROWS]
        assert load(path)["text"] == model
        versions.add(meta_of(path)["_format_version"])
        assert len(list((path / "text").iterdir())) < 10
    assert versions == {1, 2}


def test_rows_with_several_values(tmp_path, model):
    td = rows_of(model).reshape(-1, 2)
    td.save(tmp_path)
    append_memmap(tmp_path, td[:3])
    load_memmap(tmp_path)[101, 1] = td[9, 0]
    expected = torch.cat([td, td[:3]])
    expected[101, 1] = td[9, 0]
    assert load(tmp_path)["text"] == expected["text"]
    with pytest.raises(ValueError, match="cannot follow"):
        append_memmap(tmp_path, td[:, :1])


def test_a_pickled_part_needs_permission(path):
    mapped = load_memmap(path)
    mapped[1] = rows_of([{1, 2}])[0]
    mapped[2] = rows_of(["plain"])[0]
    with pytest.raises(ValueError, match="allow_pickle"):
        load(path)
    assert load(path, allow_pickle=True)["text"][1:3] == [{1, 2}, "plain"]


def test_a_save_gives_version_1_again_and_an_archive_takes_the_parts(path, model):
    mapped = load_memmap(path)
    mapped["text"][3] = model[3] = "new"
    tensorgrove.pack_memmap(path, path.with_suffix(".tdz"))
    assert load(path.with_suffix(".tdz"))["text"] == model
    mapped.save(path)
    assert (meta_of(path)["_format_version"], meta_of(path)["data"]) == (1, model)
    assert [file.name for file in (path / "text").iterdir()] == ["meta.json"]


def test_a_program_leaves_version_1_behind(path, model):
    program = "import sys, tensorgrove; tensorgrove.load_memmap(sys.argv[1])['text'][3] = 'new'"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    model[3] = "new"
    assert (meta_of(path)["_format_version"], meta_of(path)["data"]) == (1, model)


def test_a_kept_sample_of_version_2_loads():
    td = load(Path(__file__).parents[2] / "formats/v2/text-in-parts")
    assert td["text"] == ["a", ("new", 1), "c", "appended"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda meta, part: meta.update(shape=[ROWS + 1]),
        lambda meta, part: meta.update(shape=[2**40]),
        lambda meta, part: meta.update(shape=[ROWS, 1]),
        lambda meta, part: meta.update(_format_version=3),
        lambda meta, part: meta["_parts"].reverse(),
        lambda meta, part: meta["_parts"].clear(),
        lambda meta, part: meta["_parts"][1].update(number=2**55),
        lambda meta, part: part.update(_positions=[ROWS]),
        lambda meta, part: part.update(_positions=[]),
        lambda meta, part: part.update(data="missing.pkl"),
    ],
)
def test_damage_is_an_error_that_names_the_entry(path, damage):
    load_memmap(path)["text"][3] = "new"
    meta = meta_of(path)
    file = path / f"text/{meta['_parts'][1]['number']}.json"
    part = json.loads(file.read_text())
    damage(meta, part)
    file.write_text(json.dumps(part))
    (path / "text/meta.json").write_text(json.dumps(meta))
    with pytest.raises(ValueError, match="data/text"):
        load(path)
    rows_of(["saved again"]).save(path)
