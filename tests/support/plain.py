"""Comparing containers with plain tensors, which are kept in a dict by their full keys."""

import torch


def leaves_of(td):
    return dict(td.items(True, True))


def mapped(function, *plains):
    return {key: function(*(plain[key] for plain in plains)) for key in plains[0]}


def aligned(tensor, leaf):
    """`tensor`, which has the shape of a batch, ready to be broadcast over a leaf's features."""
    return tensor.reshape(tensor.shape + (1,) * (leaf.ndim - tensor.ndim))


def assert_leaves(td, expected, batch=None, *, exact=True):
    """`td` has these tensors and no others, with the same dtypes."""
    if batch is not None:
        assert td.batch_size == tuple(batch)
    found = leaves_of(td)
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        if found[key].dtype != tensor.dtype or not torch.equal(found[key], tensor):
            tolerances = {"rtol": 0, "atol": 0} if exact else {}
            torch.testing.assert_close(
                {key: found[key]}, {key: tensor}, equal_nan=True, **tolerances
            )
