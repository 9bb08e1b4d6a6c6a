"""HDF5 files and zarr stores, in both directions between tensordict 0.16 and tensorgrove."""

import inspect

import pytest
import tensordict
import torch

import tensorgrove
from support.stores import BACKENDS, plain, sample

pytestmark = [
    pytest.mark.parametrize("backend", BACKENDS),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Consolidated metadata"),
]


def save(td, backend, path, **options):
    getattr(td, f"to_{backend}")(path, **options).close()


def load(library, backend, path, **options):
    return getattr(library, f"from_{backend}")(path, **options)


def test_we_read_what_it_writes(backend, tmp_path):
    options = {"chunks": (3,)} if backend == "zarr" else {}
    save(sample(tensordict), backend, tmp_path / "data", **options)
    assert plain(load(tensorgrove, backend, tmp_path / "data")) == plain(sample())


def test_it_reads_what_we_write(backend, tmp_path):
    save(sample(), backend, tmp_path / "ours", chunks=3)
    save(sample(tensordict), backend, tmp_path / "theirs")
    ours, theirs = (load(tensordict, backend, tmp_path / name) for name in ("ours", "theirs"))
    assert plain(ours) == plain(theirs)
    assert plain(ours[[3, 1]].to_tensordict()) == plain(theirs[[3, 1]].to_tensordict())
    assert ours["obs"].equal(sample()["obs"])


@pytest.mark.parametrize("maker", [tensordict, tensorgrove])
def test_each_changes_the_store_of_either(backend, maker, tmp_path):
    path, expected = tmp_path / "data", sample().exclude("note", "each", "count")
    save(maker.TensorDict(expected.to_dict(), [4]), backend, path)
    for library in (tensordict, tensorgrove, tensordict):
        stored = load(library, backend, path, mode="r+")
        for td in (stored, expected):
            td.zero_()
            td.set_at_("obs", torch.ones(3), 2)
            td[library.__name__] = torch.arange(4)
            td.rename_key_("obs", "seen").rename_key_("seen", "obs")
        stored.close()
        for reader in (tensordict, tensorgrove):
            opened = load(reader, backend, path)
            assert {key: plain(leaf) for key, leaf in opened.items(True, True)} == {
                key: plain(leaf) for key, leaf in expected.items(True, True)
            }
            opened.close()


def test_other_objects(backend, tmp_path):
    values = [3, 0.5, True] + ([None, {"k": [1]}, (1, 2)] if backend == "zarr" else [b"raw"])
    trust = {"allow_pickle": True} if backend == "zarr" else {}
    for writer, reader in ((tensordict, tensorgrove), (tensorgrove, tensordict)):
        entries = {str(at): writer.NonTensorData(value) for at, value in enumerate(values)}
        save(writer.TensorDict(entries), backend, tmp_path / writer.__name__)
        opened = load(reader, backend, tmp_path / writer.__name__, **trust)
        assert [opened[key] for key in entries] == values


def test_signatures(backend):
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind != p.VAR_KEYWORD}.items()

    for find in (
        lambda library: getattr(library.TensorDict, f"from_{backend}"),
        lambda library: getattr(library.TensorDict, f"to_{backend}"),
        lambda library: getattr(library, f"from_{backend}"),
        lambda library: library.TensorDict.from_schema,
        lambda library: library.PersistentTensorDict.__init__,
        lambda library: library.PersistentTensorDict.from_dict,
    ):
        assert defaults(find(tensordict)) <= defaults(find(tensorgrove))
