"""The accelerator under test: that of TEST_DEVICE, such as "cuda", or else the pretend one."""

import functools
import os

import torch

from support import pretend

NAME = os.environ.get("TEST_DEVICE") or "pretend"


@functools.cache
def accelerator():
    """Its first device. Raises if there is none."""
    if NAME == "pretend":
        pretend.install()
    return torch.empty(0, device=NAME).device
