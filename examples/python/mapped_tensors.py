"""Where a container's tensors live: on a device, or in files."""

import tempfile
from pathlib import Path

import torch

from tensorgrove import MemoryMappedTensor, TensorDict

device = "cuda" if torch.cuda.is_available() else "cpu"

# With a device, entries are moved as they come in. Without one they stay where they are.
weather = TensorDict(rain=torch.rand(365), batch_size=[365], device=device)
weather["wind"] = torch.rand(365, 2)
print("moved:", weather["wind"].device == weather.device)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name) / "weather"

    # One file for each tensor. The result is locked, since a new entry would have no file.
    mapped = weather.memmap(folder)
    print("files:", sorted(path.name for path in folder.iterdir()))
    print("mapped:", isinstance(mapped["rain"], MemoryMappedTensor), mapped.is_locked)

    # Writes reach the files, and every other mapping of them.
    mapped[0] = TensorDict(rain=42.0)
    print("seen:", TensorDict.load_memmap(folder)[0]["rain"].item())

    # An entry can still be added, with a file of its own.
    mapped.make_memmap("snow", (365,), dtype=torch.bool)[:31] = True
    print("days of snow:", TensorDict.load_memmap(folder)["snow"].sum().item())

    # One day, expanded, is the plan for a buffer that takes no room until it is written.
    centuries = weather[0].expand(1000, 365).memmap_like(Path(name) / "centuries")
    centuries[7] = weather
    print("years written:", centuries["rain"].any(1).nonzero().flatten().tolist())
