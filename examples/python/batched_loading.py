"""Slow preparation is done once, into files. Random crops are then made a batch at a time."""

import tempfile

import torch
from torch.utils.data import DataLoader

from tensorgrove import TensorClass

CROP = 24


class Photos(TensorClass):
    pixels: torch.Tensor
    number: torch.Tensor


def decode(number: int) -> Photos:
    """Stands for reading and resizing one file."""
    return Photos(torch.full((3, 32, 32), number, dtype=torch.uint8), torch.tensor(number))


def augment(batch: Photos) -> Photos:
    """Each photo gets its own crop, in one index. Bytes become floats last, to move less."""
    windows = batch.pixels.unfold(2, CROP, 1).unfold(3, CROP, 1)
    top, left = torch.randint(windows.shape[2], (2, len(batch)))
    return batch.replace(pixels=windows[torch.arange(len(batch)), :, top, left] / 255)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photos = decode(0).expand(200).memmap_like(folder)
        for number in range(len(photos)):
            photos[number] = decode(number)

        # A worker maps the same files, and so holds no copy of them.
        loader = DataLoader(photos, batch_size=50, shuffle=True, num_workers=1, collate_fn=augment)
        epoch = torch.cat(list(loader))
    print("epoch:", list(epoch.pixels.shape))
    print("in step:", torch.equal((epoch.pixels[:, 0, 0, 0] * 255).round().long(), epoch.number))
