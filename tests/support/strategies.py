"""Hypothesis strategies for shapes, indices and shape operations."""

import math

import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays


def batches(min_dims=0, min_side=0):
    return arrays.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=4)


def _slices():
    bound = st.none() | st.integers(-6, 6)
    return st.builds(slice, bound, bound, st.none() | st.integers(1, 3))


@st.composite
def _positions(draw, size):
    shape = draw(st.sampled_from([(), (1,), (2,), (2,), (3, 1), (1, 2)]))
    values = draw(arrays.arrays(np.int64, shape, elements=st.integers(-size, size - 1)))
    forms = [torch.as_tensor, lambda array: torch.as_tensor(array).int()]
    if values.ndim == 1:
        forms += [np.ndarray.tolist, np.array]
    return draw(st.sampled_from(forms))(values)


@st.composite
def indices(draw, batch):
    """An index that is valid for a tensor of shape `batch`."""
    items, dim, has_ellipsis = [], 0, False
    while dim < len(batch) or draw(st.integers(0, 9)) == 0:
        kinds = ["new"] if dim == len(batch) else ["new", "slice", "slice", "mask", "rest"]
        if dim < len(batch) and batch[dim] > 0:
            kinds += ["int", "int", "positions", "positions"]
        kind = draw(st.sampled_from(kinds))
        if kind == "new":
            items.append(draw(st.sampled_from([None, None, None, True])))
        elif kind == "rest":
            if not has_ellipsis:
                has_ellipsis = True
                items.append(...)
                dim += draw(st.integers(0, len(batch) - dim))
        elif kind == "mask":
            span = draw(st.integers(1, min(2, len(batch) - dim)))
            items.append(torch.from_numpy(draw(arrays.arrays(bool, batch[dim : dim + span]))))
            dim += span
        else:
            size = batch[dim]
            strategy = {"slice": _slices, "int": lambda n=size: st.integers(-n, n - 1)}.get(kind)
            items.append(draw(strategy() if strategy else _positions(size)))
            dim += 1
    if not has_ellipsis:
        items = items[: draw(st.integers(min(1, len(items)), len(items)))]
    return items[0] if len(items) == 1 and draw(st.booleans()) else tuple(items)


@st.composite
def _factorings(draw, count):
    sizes = []
    for _ in range(draw(st.integers(0, 2))):
        sizes.append(draw(st.sampled_from([n for n in range(1, count + 1) if count % n == 0])))
        count //= sizes[-1]
    return (*sizes, draw(st.sampled_from([count, -1])))


@st.composite
def shape_operations(draw, batch):
    """The name and arguments of a method that is valid for a non-empty tensor of shape `batch`."""
    rank = len(batch)
    dims = st.integers(-rank, rank - 1)
    names = ["reshape", "unsqueeze", "expand", "squeeze"]
    name = draw(
        st.sampled_from([*names, "flatten", "unflatten", "permute", "transpose"] if rank else names)
    )
    if name == "reshape":
        return name, (draw(_factorings(math.prod(batch))),)
    if name == "unsqueeze":
        return name, (draw(st.integers(-rank - 1, rank)),)
    if name == "expand":
        own = [draw(st.sampled_from([size, -1] if size > 1 else [1, 2])) for size in batch]
        return name, ((*draw(st.lists(st.integers(1, 2), min_size=not rank, max_size=1)), *own),)
    if name == "squeeze":
        return name, (draw(dims),) if rank and draw(st.booleans()) else ()
    if name == "flatten":
        return name, tuple(sorted((draw(dims) % rank, draw(dims) % rank)))
    if name == "unflatten":
        dim = draw(dims)
        return name, (dim, draw(_factorings(batch[dim])))
    if name == "permute":
        return name, (tuple(draw(st.permutations(range(rank)))),)
    return name, (draw(dims), draw(dims))
