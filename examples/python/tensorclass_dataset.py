"""A tensorclass as a dataset: typed fields, methods of its own, and rows that are appended."""

import tempfile

import torch

import tensorgrove
from tensorgrove import TensorClass


class Calls(TensorClass):
    sound: torch.Tensor
    pitch: torch.Tensor
    bird: str

    @classmethod
    def record(cls, bird: str, pitch: int, count: int) -> "Calls":
        wave = torch.sin(2 * torch.pi * pitch * torch.arange(128) / 128)
        sound = wave + torch.randn(count, 128) / 4
        return cls(sound, torch.full((count,), pitch), bird, batch_size=[count])

    def strongest_pitch(self) -> torch.Tensor:
        return torch.fft.rfft(self.sound).abs().argmax(-1)


with tempfile.TemporaryDirectory() as folder:
    Calls.record("owl", pitch=5, count=100).save(folder)
    tensorgrove.append_memmap(folder, Calls.record("wren", pitch=40, count=50))

    # It comes back as its class, and each row has kept its text.
    calls = Calls.load(folder)
    batch = calls[[0, 120, 99]]
    print("stored:", type(calls).__name__, len(calls))
    print("heard:", list(batch.bird), batch.strongest_pitch().tolist())
