import gc
import os
import random

import numpy
import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules are imported by then. Its examples
# would change with the tests that ran before, and with each edit of the package.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", providers.Constants)

# An earlier test's garbage may own threads. A fork that collects it would hang or crash.
os.register_at_fork(after_in_child=gc.freeze)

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


def seed_all():
    seed_torch(0)
    random.seed(0)
    numpy.random.seed(0)


def pytest_collectstart():
    """For what a file draws while it is imported."""
    seed_all()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """For the fixtures of a module, which come before `_seeded`."""
    seed_all()


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    seed_all()
    # Simulators that were given no seed draw theirs from here.
    monkeypatch.setattr(numpy.random.bit_generator, "randbits", random.Random(0).getrandbits)
