"""Keeps a set of seismograms in zarr: whole, in chunks, compressed, zipped and row by row."""

import tempfile
from pathlib import Path

import torch
from zarr.codecs import ZstdCodec
from zarr.storage import ZipStore

from tensorgrove import TensorDict


def size_of(store: Path) -> int:
    return sum(file.stat().st_size for file in store.rglob("*") if file.is_file())


def main(folder: Path) -> None:
    # A trace is silent until its wave arrives.
    arrival = torch.arange(96) * 2 + 300
    time = torch.arange(512) - arrival[:, None]
    quakes = TensorDict(
        trace=(time > 0) * torch.sin(time / 4) * torch.exp(-time.abs() / 40),
        pick={"arrival": arrival, "station": [f"ST{row:02}" for row in range(96)]},
        unit="mm/s",
        batch_size=[96],
        names=["event"],
    )

    # The batch size, its names and the text all come back.
    quakes.to_zarr(folder / "plain.zarr")
    stored = TensorDict.from_zarr(folder / "plain.zarr")
    print("opened:", list(stored.batch_size), stored.names, stored["unit"])

    # Nothing is read before a leaf is asked for, and then only the chunks that hold its rows.
    chunked = quakes.to_zarr(folder / "chunked.zarr", chunks=16)
    print("chunks:", len(list((folder / "chunked.zarr/trace/c").iterdir())))
    print("stations:", list(chunked[[90, 2, 90]]["pick", "station"]))
    print("window:", list(chunked.get_at("trace", (5, slice(300, 340))).shape))

    # Each chunk is compressed by itself, so rows stay within reach.
    quakes.to_zarr(folder / "small.zarr", chunks=16, compressors=ZstdCodec())
    print("under half:", size_of(folder / "small.zarr") < size_of(folder / "plain.zarr") / 2)

    # Any zarr store can stand in for a path. A zip file is the easiest to hand over.
    quakes.to_zarr(ZipStore(folder / "quakes.zip", mode="w")).close()
    zipped = TensorDict.from_zarr(ZipStore(folder / "quakes.zip", mode="r"))
    print("zipped equal:", zipped["trace"].equal(quakes["trace"]))
    zipped.close()

    # A store can be laid out first and filled as results arrive.
    peaks = TensorDict.from_schema(
        {"height": ([], torch.float32), "time": ([], torch.int64)},
        batch_size=[96],
        storage="zarr",
        filename=folder / "peaks.zarr",
    )
    for start in range(0, 96, 16):
        height, at = chunked[start : start + 16]["trace"].max(dim=1)
        peaks[start : start + 16] = {"height": height, "time": at}
    print("delays:", (peaks["time"] - chunked["pick", "arrival"]).unique().tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
