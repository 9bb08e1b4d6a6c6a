import pytest

from support.redis_server import running


@pytest.fixture(scope="module")
def module_server():
    with running() as server:
        yield server


@pytest.fixture
def server(module_server):
    """An empty Redis server."""
    module_server.raw.flushall()
    return module_server
