"""Stores with a group for each of very many episodes, and HDF5's types."""

import pickle

import h5py
import numpy as np
import pytest
import torch

from support.stores import BACKENDS, Place, plain
from tensorgrove import TensorDict
from tensorgrove._stores import _hierarchy

pytestmark = pytest.mark.one_route


def test_an_h5_file_of_100_000_episodes_opens_and_reads_one(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["data/demo_0/rewards"], file["data/demo_0/obs/x"] = np.ones(3), np.ones((3, 2))
        links = (data := file["data"]).id.links
        for number in range(1, 100_000):
            links.create_hard(b"demo_%d" % number, data.id, b"demo_0")
    looked_at, adopt = [], _hierarchy.Hierarchy._adopt
    monkeypatch.setattr(
        _hierarchy.Hierarchy,
        "_adopt",
        lambda it, at, array: looked_at.append(at) or adopt(it, at, array),
    )
    td = TensorDict.from_h5(tmp_path / "a.h5")
    assert (len(td["data"].keys()), looked_at) == (100_000, [])
    assert td["data", "demo_99999"].shape == (3,)
    assert td["data"]["demo_99999"][1:]["rewards"].tolist() == [1, 1]
    assert ("data", "demo_7", "obs") in td
    assert "demo_100000" not in td["data"]
    assert "99,998 more" in repr(td)
    assert len(looked_at) == 8


def episodes():
    demos = {
        f"demo_{n}": {"x": torch.arange(n + 1), "obs": {"y": torch.ones(n + 1, 2)}}
        for n in range(5)
    }
    return TensorDict(data=demos, total=15)


USES = {
    "all": lambda td: plain(td.to_tensordict()),
    "nested keys": lambda td: list(td.keys(True, True)),
    "leaves": lambda td: list(td["data"].keys(leaves_only=True)),
    "items": lambda td: [(key, entry.shape) for key, entry in td["data"].items()],
    "rows": lambda td: td.get_at(("data", "demo_3", "x"), slice(1, 3)).tolist(),
    "select": lambda td: plain(td.select(("data", "demo_1"))),
    "pickle": lambda td: plain(pickle.loads(pickle.dumps(td)).to_tensordict()),
    "lock": lambda td: td.lock_()["data", "demo_2"].is_locked,
    "write": lambda td: plain(td.set(("data", "demo_0", "z"), torch.ones(1)).to_tensordict()),
    "remove": lambda td: plain(td.del_(("data", "demo_4")).to_tensordict()),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("backend", "is_ours"), [("h5", True), *((it, False) for it in BACKENDS)])
def test_unread_groups_act_as_read_ones(tmp_path, monkeypatch, backend, is_ours, use):
    results = []
    for limit in (1000, 2):
        monkeypatch.setattr(_hierarchy, "_MANY_MEMBERS", limit)
        (folder := tmp_path / str(limit)).mkdir()
        place = Place(backend, folder)
        if is_ours:
            place.save(episodes()).close()
        else:
            root = place.raw("w")
            create = root.create_dataset if backend == "h5" else root.create_array
            for key, leaf in episodes().flatten_keys("/").items():
                create(key, data=leaf.numpy())
            del root, create
        td = place.open(mode="r+")
        assert td._catalog.unread_count == (5 if limit == 2 else 0)
        results.append(USES[use](td))
        td.close()
    assert results[0] == results[1]


def test_h5_links_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_hierarchy, "_MANY_ENTRIES", 3000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file
        for _ in range(60):
            group["b"] = child = group.create_group("a")
            group = child
    with pytest.raises(OSError, match="links repeat"):
        TensorDict.from_h5(tmp_path / "a.h5")


def test_h5_elements_that_are_arrays(tmp_path):
    values = np.arange(24, dtype="f4").reshape(4, 2, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4,), np.dtype("(2,3)>f4"))[...] = values
    td = TensorDict.from_h5(tmp_path / "a.h5", mode="r+")
    assert td["x"].tolist() == values.tolist()
    for index in (1, [3, 0], (slice(None), 1), (2, 0, [0, 2]), slice(0)):
        assert td[index]["x"].tolist() == values[index].tolist()
        td[index] = -1 - td[index].to_tensordict()
        values[index] = -1 - values[index]
        assert td["x"].tolist() == values.tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1, -2], ">i2"), [1, -2]),
        (np.array([0.5, 2], "f2"), [0.5, 2]),
        (np.array([0.5, 2], np.longdouble), [0.5, 2]),
        (np.array([1j, 2], "c8"), [1j, 2]),
        (np.array([0, 7], h5py.enum_dtype({"off": 0, "on": 7}, "u1")), [0, 7]),
        (np.array([b"ab", b"c"]), ["ab", "c"]),
        (np.array([(1, 0.5), (2, 1)], "i4,f8"), [(1, 0.5), (2, 1)]),
        (np.array([b"\0a", b"bc"], "V2"), [b"\0a", b"bc"]),
        (np.array([np.ones(1), np.ones(2)], h5py.vlen_dtype("f8")), [[1], [1, 1]]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_each_class_of_h5_type_reads(tmp_path, values, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = values
    found = TensorDict.from_h5(tmp_path / "a.h5", batch_size=[2])["x"]
    assert [getattr(item, "tolist", lambda item=item: item)() for item in found] == expected
