"""In-place arithmetic changes each element once, however the leaves share memory."""

import numpy
import pytest
import torch

from tensorgrove import TensorDict

VIEWS = {
    "windows": lambda x: [x[:-1], x[1:]],
    "whole and part": lambda x: [x, x[3:5], x],
    "steps that meet": lambda x: [x[::2], x[::3]],
    "steps that do not": lambda x: [x[::2], x[1::2]],
    "row and column": lambda x: [x.view(3, 4)[1], x.view(3, 4)[:, 1]],
    "columns": lambda x: [x.view(3, 4)[:, 0], x.view(3, 4)[:, 1:3]],
    "transposed": lambda x: [x.view(3, 4), x.view(3, 4).T],
    "unfolded": lambda x: [x.unfold(0, 4, 1)],
    "two storages": lambda x: [torch.from_numpy(part) for part in (x.numpy()[2:], x.numpy()[:5])],
}


def holding(tensors):
    return TensorDict({str(at): tensor for at, tensor in enumerate(tensors)})


@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.parametrize(
    "operands", [("add", 1), ("mul", torch.tensor(3.0)), ("neg",), ("add", ...), ("lerp", ..., 2)]
)
def test_the_result_is_that_of_the_plain_form(views, operands):
    td = holding([*VIEWS[views](torch.arange(12.0)), torch.ones(2)])
    name, *operands = (td * 2 if each is ... else each for each in operands)
    expected = getattr(td, name)(*operands)
    getattr(td, f"{name}_")(*operands)
    assert (td == expected).all()


def test_windows_that_would_disagree_are_left_alone():
    frames = torch.zeros(4)
    td = TensorDict(apart=torch.zeros(3), now=frames[:-1], later=frames[1:], batch_size=[3])
    with pytest.raises(RuntimeError, match="share memory.*clone"):
        td += torch.tensor([1.0, 2.0, 3.0])
    assert not td.any()


def test_fields_of_a_structured_array_take_operands_of_their_own():
    array = numpy.zeros(3, dtype=[("a", "f4"), ("b", "i4")])
    TensorDict.from_struct_array(array).add_({"a": 0.5, "b": 2})
    assert array.tolist() == [(0.5, 2)] * 3


def test_gradients_pass_once():
    source = torch.ones(4, requires_grad=True)
    frames = source.clone()
    holding(VIEWS["windows"](frames)).mul_(3)
    frames.sum().backward()
    assert (frames.tolist(), source.grad.tolist()) == ([3] * 4, [3] * 4)


@pytest.mark.one_route
def test_compiled_code_does_the_same():
    def function(frames):
        frames = frames.clone()
        holding([frames[:-1], frames[1:]]).add_(1)
        return frames

    fast = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    assert fast(torch.zeros(4)).tolist() == [1] * 4
