"""Each call that changes a file fails, and then kills. The old or the new data stays whole."""

import os
from pathlib import Path

import pytest
import torch

import tensorgrove
from support import faults
from support.saved import FORMATS, files_in, outline
from tensorgrove import NonTensorStack, TensorDict, load_memmap

pytestmark = pytest.mark.one_route


def version(seed, count=3):
    generator = torch.Generator().manual_seed(seed)
    texts = [NonTensorStack(*(f"{kind}{seed}.{at}" for at in range(count))) for kind in "ab"]
    return TensorDict(
        x=torch.rand(count, 2, generator=generator),
        name=texts[0],
        next={"y": torch.rand(count, generator=generator), "name": texts[1]},
        batch_size=[count],
    )


def changed(change):
    td = version(1)
    change(td)
    return td


def write_row(td):
    td[1] = version(2)[0]


def write_one_text(td):
    td[1] = version(2)[0].select("x", "name")


def add_entry(path):
    TensorDict().memmap_().load_memmap_(path).make_memmap_from_tensor("z", torch.ones(3))


# Each has the call, and what it should leave.
FOLDER_CHANGES = {
    "save": (lambda path: version(2, 4).save(path), version(2, 4)),
    "own save": (
        lambda path: load_memmap(path).exclude("name").save(path),
        version(1).exclude("name"),
    ),
    "nested save": (
        lambda path: version(2)["next"].save(path / "next"),
        version(1).set("next", version(2)["next"]),
    ),
    "append": (
        lambda path: tensorgrove.append_memmap(path, version(2)),
        torch.cat([version(1), version(2)]),
    ),
    "row": (lambda path: write_row(load_memmap(path)), changed(write_row)),
    "row with one text": (lambda path: write_one_text(load_memmap(path)), changed(write_one_text)),
    "new entry": (add_entry, version(1).set("z", torch.ones(3))),
}


def sweep(scratch, kind, change, new, has_notes=False, old=None):
    old = version(1) if old is None else old
    save, read = FORMATS[kind]
    before = {}

    def prepare(folder):
        save(old, folder / "data")
        if has_notes:
            (folder / "data/notes").write_text("mine")
        before.update(files_in(folder / "data"))

    def check(folder, outcome):
        path = folder / "data"
        found = outline(read(path))
        if outcome.ending == "killed":
            assert found in (outline(old), outline(new))
        elif outcome.ending == "returned" or "is committed" in outcome.error:
            assert found == outline(new)
        else:
            assert outcome.error.startswith("OSError")
            assert files_in(path) == before
        # The next writer finds the same data, and clears up.
        if kind == "folder":
            tensorgrove.append_memmap(path, read(path)[:1].clone())
            assert outline(read(path)[:-1]) == found
            assert not has_notes or (path / "notes").read_text() == "mine"
        else:
            save(version(3), path)
        assert os.listdir(folder) == ["data"]
        assert not list(folder.rglob("*.tensorgrove-*"))

    faults.sweep(scratch, prepare, lambda folder: change(folder / "data"), check)


def sweep_folders(scratch, has_exchange):
    faults.allow_exchange(has_exchange == "True")
    for name, (change, new) in FOLDER_CHANGES.items():
        if has_exchange == "True" or name in ("append", "row with one text", "nested save"):
            sweep(scratch, "folder", change, new, has_notes=name == "row")


def sweep_text_parts(scratch, has_exchange):
    faults.allow_exchange(has_exchange == "True")
    old = version(1, 9)
    old["name"][8] = "large " * 12_000
    written = old.clone()
    write_one_text(written)
    sweep(scratch, "folder", FOLDER_CHANGES["row with one text"][0], written, old=old)
    sweep(scratch, "folder", FOLDER_CHANGES["append"][0], torch.cat([old, version(2)]), old=old)


def sweep_files(scratch):
    for has_exchange in (True, False):
        faults.allow_exchange(has_exchange)
        for kind in ("tdz", "consolidated", "safetensors"):
            sweep(
                scratch,
                kind,
                lambda path, kind=kind: FORMATS[kind][0](version(2), path),
                version(2),
            )


def sweep_first_save(scratch):
    def check(folder, outcome):
        path = Path(folder, "data")
        assert path.exists() == (outcome.ending == "returned") or outcome.ending == "killed"
        assert not path.exists() or outline(tensorgrove.load(path)) == outline(version(1))

    faults.sweep(scratch, lambda _: None, lambda folder: version(1).save(folder / "data"), check)


def sweep_others(scratch):
    sweep_files(scratch)
    sweep_first_save(scratch)


@pytest.mark.parametrize("has_exchange", [True, False])
def test_changes_of_a_folder(tmp_path, has_exchange):
    faults.preloaded(sweep_folders, tmp_path, has_exchange)


def test_single_files_and_a_first_save(tmp_path):
    faults.preloaded(sweep_others, tmp_path)


@pytest.mark.parametrize("has_exchange", [True, False])
def test_large_text(tmp_path, has_exchange):
    faults.preloaded(sweep_text_parts, tmp_path, has_exchange)
