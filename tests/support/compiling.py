"""Comparing compiled code with eager code."""

import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tensorgrove import LazyStackedTensorDict, is_non_tensor, is_tensor_collection


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def counted(function, **options):
    """The compiled function, and what counts its graphs."""
    counter = CompileCounterWithBackend("aot_eager")
    return compiled(function, backend=counter, **options), counter


def summary(value):
    """All that can be seen of a value, in a form that `==` compares."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, (list, tuple)):
        return [summary(item) for item in value]
    if isinstance(value, dict):
        return [(key, summary(item)) for key, item in value.items()]
    if isinstance(value, type) or not is_tensor_collection(value):
        return value
    header = (type(value), value.batch_size, value.names, value.device, value.is_locked)
    if is_non_tensor(value):
        return header, summary(value.tolist())
    if isinstance(value, LazyStackedTensorDict):
        return header, value.stack_dim, summary(value.tensordicts)
    return header, summary(dict(value.items()))


def assert_same_as_eager(function, make, **options):
    """The result and the changes to the arguments, which `make` gives, are those of eager code."""
    ours, eager = make(), make()
    ours, eager = (given if isinstance(given, tuple) else (given,) for given in (ours, eager))
    assert summary(compiled(function, **options)(*ours)) == summary(function(*eager))
    assert summary(ours) == summary(eager)
