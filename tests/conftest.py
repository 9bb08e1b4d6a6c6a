import gc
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
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Rendering must not need a display.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

# `torch.manual_seed` formats a traceback for each kind of device, and so outlasts most tests.
seed_torch = torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides what is imported from the cycle collector. Else each full pass takes half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    seed_torch(0)
    random.seed(0)
    numpy.random.seed(0)
    # Simulators that were given no seed draw theirs from here.
    monkeypatch.setattr(numpy.random.bit_generator, "randbits", random.Random(0).getrandbits)
