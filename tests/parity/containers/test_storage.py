"""Each library reads the other's files."""

import pytest
import tensordict
import torch

import tensorgrove

pytestmark = pytest.mark.filterwarnings("ignore")

SITE = {}
for _library in (tensordict, tensorgrove):

    @_library.tensorclass
    class Site:
        level: torch.Tensor
        name: str

    SITE[_library] = Site


def basic(lib):
    entries = {
        "obs": torch.arange(6.0).view(3, 2),
        "a b/c": torch.arange(3).to(torch.bfloat16),
        "none": torch.zeros(3, 0),
        "next": {"done": torch.tensor([True, False, True]), "note": "héllo"},
    }
    return lib.TensorDict(entries, [3], names=["time"])


def rows(lib, layout):
    parts = [torch.ones(2, 3), torch.zeros(1, 3)]
    return lib.TensorDict(rows=torch.nested.as_nested_tensor(parts, layout=layout), batch_size=[2])


def site(lib):
    return SITE[lib](torch.arange(2), "north", batch_size=[2])


CASES = {
    "basic": basic,
    "values": lambda lib: lib.TensorDict(c=lib.NonTensorData({"a": [1, None, float("inf")]})),
    "tensorclass": site,
    "nested tensorclass": lambda lib: lib.TensorDict(site=site(lib), batch_size=[2]),
    "lazy": lambda lib: lib.lazy_stack([basic(lib), basic(lib)], 1),
    "unequal": lambda lib: lib.lazy_stack([lib.TensorDict(x=torch.ones(n)) for n in (1, 2)]),
    "text": lambda lib: lib.TensorDict(t=lib.NonTensorStack("a", "b"), batch_size=[2]),
    "strided rows": lambda lib: rows(lib, torch.strided),
    "jagged rows": lambda lib: rows(lib, torch.jagged),
    "pickled": lambda lib: lib.TensorDict(
        one=lib.NonTensorData(slice(1)), each=lib.NonTensorStack(b"a", 1j), batch_size=[2]
    ),
}
FORMATS = {
    "folder": (
        lambda lib, td, path: td.save(path),
        lambda lib, path: lib.load_memmap(path, allow_pickle=True),
    ),
    "archive": (
        lambda lib, td, path: td.save(path, archive=True, compression="deflate"),
        lambda lib, path: lib.load_memmap(path, allow_pickle=True),
    ),
    "consolidated": (
        lambda lib, td, path: td.consolidate(path),
        lambda lib, path: lib.from_consolidated(path),
    ),
    "safetensors": (
        lambda lib, td, path: lib.to_safetensors(td, path),
        lambda lib, path: lib.from_safetensors(path),
    ),
}
# What tensordict cannot write in a format.
BEYOND = {
    "folder": {"jagged rows"},
    "archive": {"jagged rows"},
    "consolidated": {"strided rows", "pickled", "tensorclass"},
    "safetensors": {"unequal", "text", "strided rows", "jagged rows", "pickled"},
}


def plain(lib, value):
    if isinstance(value, torch.Tensor):
        return value.dtype, [row.tolist() for row in value.unbind(0)]
    if lib.is_non_tensor(value):
        return value.tolist()
    if isinstance(value, lib.LazyStackedTensorDict):
        return value.stack_dim, [plain(lib, member) for member in value.tensordicts]
    entries = {key: plain(lib, entry) for key, entry in value.items()}
    return type(value).__name__, value.batch_size, value.names, entries


@pytest.mark.parametrize(
    ("writer", "reader"), [(tensordict, tensorgrove), (tensorgrove, tensordict)]
)
@pytest.mark.parametrize(
    ("kind", "case"),
    [(kind, case) for kind in FORMATS for case in CASES if case not in BEYOND[kind]],
)
def test_files_cross(tmp_path, kind, case, writer, reader):
    save, load = FORMATS[kind]
    if (kind, case) == ("safetensors", "lazy"):
        writer = tensorgrove  # tensordict cannot write the members' text, but can read it
    save(writer, CASES[case](writer), tmp_path / "data")
    assert plain(reader, load(reader, tmp_path / "data")) == plain(reader, CASES[case](reader))


def test_our_jagged_rows_are_its_strided_ones(tmp_path):
    rows(tensorgrove, torch.jagged).save(tmp_path)
    expected = plain(tensordict, rows(tensordict, torch.strided))
    assert plain(tensordict, tensordict.load_memmap(tmp_path)) == expected


def test_its_saved_view_of_rows(tmp_path):
    basic(tensordict)._get_sub_tensordict(slice(1, None)).memmap(tmp_path)
    assert plain(tensorgrove, tensorgrove.load(tmp_path)) == plain(
        tensorgrove, basic(tensorgrove)[1:]
    )


def test_we_replace_its_save_and_it_appends_to_ours(tmp_path):
    tensordict.lazy_stack([basic(tensordict)] * 2).save(tmp_path)
    basic(tensorgrove).save(tmp_path)
    assert not (tmp_path / "0").exists()
    tensordict.append_memmap(tmp_path, basic(tensordict))
    assert tensorgrove.load(tmp_path)["next", "done"].tolist() == [True, False, True] * 2


def test_members_that_its_longer_save_left_behind_do_not_load(tmp_path):
    for count in (3, 2):
        tensordict.lazy_stack([basic(tensordict)] * count).save(tmp_path)
    assert (tmp_path / "2").exists()
    assert tensorgrove.load(tmp_path).batch_size == (2, 3)


def test_its_consolidated_file_with_wide_elements_and_a_child_named_size(tmp_path):
    def make(lib):
        wide = torch.ones(2, dtype=torch.complex128)
        return lib.TensorDict(x=torch.ones(1), wide=wide, size={"y": torch.ones(1)})

    for writer, reader in ((tensordict, tensorgrove), (tensorgrove, tensordict)):
        make(writer).consolidate(tmp_path / writer.__name__)
        loaded = reader.from_consolidated(tmp_path / writer.__name__)
        assert plain(reader, loaded) == plain(reader, make(reader))
