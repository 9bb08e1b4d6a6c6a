"""These run in a process of their own, since torch cannot forget a device."""

import pytest

from support import pretend
from support.devices import NAME, accelerator


@pytest.fixture(scope="session", autouse=True)
def device():
    return accelerator()


@pytest.fixture
def counted():
    if NAME != "pretend":
        pytest.skip("only the pretend accelerator counts waits and launches")
    return pretend.counted
