"""CudaGraphModule: on a GPU, on a stand-in for one, and with none."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorgrove import TensorDict
from tensorgrove.nn import CudaGraphModule, TensorDictModule, set_interaction_type

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Graph(TorchDispatchMode):
    """Replays the operators that it saw, on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args, kwargs or {}, func(*args, **(kwargs or {}))))
        return self.calls[-1][-1]

    def replay(self):
        for func, args, kwargs, result in self.calls:
            result.copy_(func(*args, **kwargs))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        for name, stand_in in {
            "is_available": lambda: True,
            "Stream": mock.Mock(),
            "current_stream": mock.Mock(),
            "stream": contextlib.nullcontext,
            "CUDAGraph": Graph,
            "graph": lambda graph, stream: graph,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
    return request.param


def test_a_function_is_replayed_and_its_results_are_copies(device):
    function = mock.Mock(side_effect=lambda x, td, scale: (x + td["y"]) * scale, spec=[])
    graphed = CudaGraphModule(function)
    inputs = [torch.full((2,), float(at), device=device) for at in range(5)]
    results = [graphed(x, TensorDict(y=x), scale=3) for x in inputs]
    assert [result[0].item() for result in results] == [0, 6, 12, 18, 24]
    assert function.call_count == 3
    x = inputs[0]
    with pytest.raises(ValueError, match="shape"):
        graphed(x[:1], TensorDict(y=x), scale=3)
    with pytest.raises(ValueError, match="scale"):
        graphed(x, TensorDict(y=x), scale=4)
    with pytest.raises(KeyError, match="'y'"):
        graphed(x, TensorDict(z=x), scale=3)


@pytest.mark.parametrize("has_target", [False, True])
def test_a_module_writes_its_keys(device, has_target):
    graphed = CudaGraphModule(TensorDictModule(lambda x: x * 2, ["x"], [("n", "y")]))
    for at in range(4):
        td = TensorDict(x=torch.full((2,), float(at), device=device))
        target = TensorDict() if has_target else None
        result = graphed(td, tensordict_out=target)
        assert result is (target if has_target else td)
        assert result["n", "y"].tolist() == [2 * at] * 2


def test_a_replay_refuses_what_it_would_ignore(device):
    def given(mode="a", note="first", dtype=torch.float32):
        return TensorDict(x=torch.ones(2, dtype=dtype, device=device), mode=mode, note=note)

    module = TensorDictModule(lambda x, mode: x * (2 if mode == "a" else 3), ["x", "mode"], ["y"])
    graphed = CudaGraphModule(module, warmup=1)
    graphed(given())
    assert graphed(given(note="not read"))["y"].tolist() == [2, 2]
    with pytest.raises(ValueError, match="mode"):
        graphed(given(mode="b"))
    with pytest.raises(ValueError, match="float32"):
        graphed(given(dtype=torch.float64))
    with set_interaction_type("random"), pytest.raises(RuntimeError, match="interaction type"):
        graphed(given())


def test_without_a_gpu_it_only_calls(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no CUDA device"):
        graphed = CudaGraphModule(TensorDictModule(torch.neg, ["x"], ["y"]))
    for size in range(1, 5):
        assert graphed(TensorDict(x=torch.ones(size)))["y"].tolist() == [-1] * size
    assert graphed(x=torch.ones(())) == -1
    with pytest.raises(RuntimeError, match="requires a gradient"):
        graphed(TensorDict(x=torch.ones(1, requires_grad=True)))
    with pytest.raises(ValueError, match="warmup"):
        CudaGraphModule(torch.neg, warmup=0)
