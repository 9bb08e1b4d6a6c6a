"""Times each way to save and open a model's weights."""

import tempfile
import time
from pathlib import Path

import torch

import tensorgrove
from tensorgrove import TensorDict

model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(20)))
weights = TensorDict(model.state_dict()).unflatten_keys(".")

WAYS = {
    "torch.save": (torch.save, torch.load),
    "folder": (TensorDict.save, tensorgrove.load),
    "archive.tdz": (TensorDict.save, tensorgrove.load),
    "consolidated": (TensorDict.consolidate, tensorgrove.from_consolidated),
    "safetensors": (tensorgrove.to_safetensors, tensorgrove.from_safetensors),
}

# torch.save alone does not wait for the disk. The others read a tensor only once it is used.
with tempfile.TemporaryDirectory() as folder:
    for name, (save, load) in WAYS.items():
        started = time.perf_counter()
        save(weights, Path(folder, name))
        saved = time.perf_counter()
        loaded = load(Path(folder, name))
        opened = time.perf_counter()
        times = f"save {(saved - started) * 1e3:.1f} ms, open {(opened - saved) * 1e3:.1f} ms"
        print(f"{name}: equal {(loaded == weights).all()}, {times}")
