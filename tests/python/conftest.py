import gc

import pytest
from torch import distributions

from support.batches import KINDS, closed_afterwards, forked
from tensorgrove import TensorClass, tensorclass

# "packed" moves the same tensors as "parallel", so one route is enough for it.
MARKS = {"packed": pytest.mark.one_route}


@pytest.fixture(params=[pytest.param(kind, marks=MARKS.get(kind, ())) for kind in KINDS])
def batch(request):
    yield from closed_afterwards(KINDS[request.param])


@pytest.fixture
def parallel():
    yield from closed_afterwards(forked)


@pytest.fixture(scope="module")
def module_server():
    from support.redis_server import running  # only some suites need the redis package

    with running() as server:
        yield server


@pytest.fixture
def server(module_server):
    """An empty Redis server."""
    module_server.raw.flushall()
    return module_server


@pytest.fixture
def no_collector():
    """Also keeps the finalizers of other tests' garbage out of what a test counts."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def validating(monkeypatch):
    """torch.compile, in another test, turns the default off."""
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)


@pytest.fixture(params=["decorator", "keywords", "brackets"])
def declare(request):
    """Makes a tensorclass from flags, annotations and members, in each of the three ways."""

    def make(*flags, members=(), **annotations):
        module = request.module.__name__
        body = {"__annotations__": annotations, "__module__": module, **dict(members)}
        options = dict.fromkeys(flags, True)
        if request.param == "decorator":
            return tensorclass(**options)(type("Made", (), body))
        if request.param == "keywords":
            return type(TensorClass)("Made", (TensorClass,), body, **options)
        return type(TensorClass)("Made", (TensorClass[flags],), body)

    return make
