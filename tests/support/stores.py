"""One way to speak to HDF5 files and zarr stores."""

import importlib
import sys
from pathlib import Path

import torch

import tensorgrove
from tensorgrove import TensorDict

# zarr 3 does not install on Python 3.10.
BACKENDS = ["h5", *(["zarr"] if sys.version_info >= (3, 11) else [])]


class Place:
    """A path with the format that it is in."""

    def __init__(self, backend, folder):
        self.backend, self.path = backend, Path(folder, f"data.{backend}")

    def save(self, td, **options):
        return getattr(td, f"to_{self.backend}")(self.path, **options)

    def open(self, **options):
        return getattr(TensorDict, f"from_{self.backend}")(self.path, **options)

    def raw(self, mode="r"):
        """The root group, as its own library opens it."""
        if self.backend == "h5":
            return importlib.import_module("h5py").File(self.path, mode)
        return importlib.import_module("zarr").open_group(self.path, mode=mode)

    def files(self):
        """The bytes and the time of every file beside and below the path."""
        found = (file for file in self.path.parent.rglob("*") if file.is_file())
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in found}


def sample(library=tensorgrove):
    """The contents of tests/formats/v1/sample.*"""
    td = library.TensorDict(
        {
            "obs": torch.arange(12.0).view(4, 3),
            "next": library.TensorDict(
                {"done": torch.arange(8).view(4, 2) % 3 == 0, "zero": torch.zeros(4, 2).short()},
                [4, 2],
            ),
            "note": "héllo",
            "each": library.NonTensorStack("a", "", "ccc", "日本"),
            "count": library.NonTensorStack(*map(library.NonTensorData, (1, 2, 3, 4))),
        },
        [4],
    )
    td.names = ["time"]
    return td


def plain(td):
    """All that a container holds, in a form that `==` compares."""
    if isinstance(td, torch.Tensor):
        return td.dtype, tuple(td.shape), repr(td.tolist())
    if not hasattr(td, "tolist") or type(td).__name__.startswith("NonTensor"):
        return tuple(td.batch_size), td.tolist()
    return tuple(td.batch_size), list(td.names), {key: plain(td.get(key)) for key in td.keys()}  # noqa: SIM118
