"""A pytest plugin that runs tests with the accelerator as torch's default device.

Their tensors, specs, modules and buffers are then made on it. `cpu_only.txt` has the exceptions.
"""

import re
from pathlib import Path

import torch

from support.devices import accelerator
from tensorgrove.data import LazyTensorStorage

LINES = Path(__file__).with_name("cpu_only.txt").read_text().splitlines()
PATTERNS = [re.escape(line).replace(r"\*", ".*") for line in LINES if line[:1] not in "#"]
LISTED = re.compile(rf"tests/python/({'|'.join(PATTERNS)})(\[.*)?$")


def pytest_configure():
    torch.set_default_device(accelerator())
    # Unlike all else, a storage is on the CPU by default.
    LazyTensorStorage.__init__.__kwdefaults__["device"] = accelerator()


def pytest_ignore_collect(collection_path):
    return True if LISTED.search(collection_path.as_posix()) else None


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if LISTED.search(item.nodeid)])
    items[:] = [item for item in items if not LISTED.search(item.nodeid)]
