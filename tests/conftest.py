import os
import random

import numpy
import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Rendering must not need a display.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    torch.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    # Simulators that were given no seed draw theirs from here.
    monkeypatch.setattr(numpy.random.bit_generator, "randbits", random.Random(0).getrandbits)
