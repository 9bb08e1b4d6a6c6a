"""Operations that move rows, and are spelt alike for a tensor and for a container.

Each takes Hypothesis's `draw` and a shape with at least one dimension and one element, and gives a
function that is valid for that shape.
"""

import torch
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.strategies import indices, shape_operations

MOVES = {}


def move(function):
    MOVES[function.__name__] = function
    return function


def calling(name, *arguments):
    """Dynamo cannot trace `operator.methodcaller`."""
    return lambda x: getattr(x, name)(*arguments)


def a_dim(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def an_index(draw, shape):
    index = draw(indices(shape))
    try:
        torch.empty(shape)[index]
    except IndexError:  # its tensors do not broadcast
        reject()
    return index


def a_mask(draw, shape):
    flags = arrays.arrays(bool, tuple(shape), fill=st.nothing())
    return torch.as_tensor(draw(flags))


def some_below(draw, limit, shape):
    numbers = arrays.arrays(int, tuple(shape), elements=st.integers(0, limit - 1))
    return torch.as_tensor(draw(numbers))


@move
def index(draw, shape):
    where = an_index(draw, shape)
    return lambda x: x[where]


@move
def assign(draw, shape):
    where, source = an_index(draw, shape), roll(draw, shape)

    def write(x):
        target = x.clone()
        target[where] = source(x)[where]
        return target

    return write


@move
def change_shape(draw, shape):
    name, arguments = draw(shape_operations(shape))
    return calling(name, *arguments)


@move
def view(draw, shape):
    return lambda x: x.contiguous().view(shape[::-1])


@move
def swap_dims(draw, shape):
    name = draw(st.sampled_from(["movedim", "moveaxis", "swapaxes", "swapdims"]))
    return calling(name, a_dim(draw, shape), a_dim(draw, shape))


@move
def add_dims(draw, shape):
    return draw(st.sampled_from([torch.atleast_2d, lambda x: x.broadcast_to((2, *shape))]))


@move
def flip(draw, shape):
    dims = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    functions = [lambda x: x.flip(dims), torch.flipud, torch.fliplr]
    return draw(st.sampled_from(functions[: len(shape) + 1]))


@move
def roll(draw, shape):
    dims = draw(st.sampled_from([(a_dim(draw, shape),), ()]))
    return calling("roll", draw(st.sampled_from([1, -1, 2, 5])), *dims)


@move
def rot90(draw, shape):
    turns, dims = draw(st.sampled_from([1, 2, 3, -1])), draw(st.permutations(range(len(shape) + 1)))
    return lambda x: x.unsqueeze(0).rot90(turns, tuple(dims[:2]))


@move
def narrow(draw, shape):
    dim = a_dim(draw, shape)
    start = draw(st.integers(0, shape[dim] - 1))
    return calling("narrow", dim, start, draw(st.integers(1, shape[dim] - start)))


@move
def repeat(draw, shape):
    times = tuple(draw(st.sampled_from([2, 1])) for _ in shape)
    return draw(st.sampled_from([lambda x: x.repeat(*times), lambda x: x.tile(times[-2:])]))


@move
def repeat_interleave(draw, shape):
    dim = a_dim(draw, shape)
    uneven = some_below(draw, 2, [shape[dim]]) + 1
    return calling("repeat_interleave", *draw(st.sampled_from([(uneven, dim), (2, dim), (2,)])))


@move
def gather(draw, shape):
    dim = a_dim(draw, shape)
    sizes = list(shape)
    sizes[dim] = draw(st.integers(1, 3))
    return calling("gather", dim, some_below(draw, shape[dim], sizes))


@move
def masked_select(draw, shape):
    return calling("masked_select", a_mask(draw, shape))


@move
def where(draw, shape):
    mask, other = a_mask(draw, shape), roll(draw, shape)
    return lambda x: torch.where(mask, x, other(x))


@move
def cut_and_cat(draw, shape):
    name = draw(st.sampled_from(["split", "chunk", "tensor_split"]))
    dim = a_dim(draw, shape)
    count = draw(st.integers(1, shape[dim]))
    return lambda x: torch.cat(getattr(x, name)(count, dim)[::-1], dim)


@move
def unbind_and_stack(draw, shape):
    source, target = a_dim(draw, shape), a_dim(draw, shape)
    return lambda x: torch.stack(x.unbind(source)[::-1], target)


@move
def iterate(draw, shape):
    return lambda x: torch.stack([*x, x[0]])
