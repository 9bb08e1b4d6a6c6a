"""Comparisons to the last bit, of results and of the random number generator."""

import torch

from tensorgrove import is_tensor_collection

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def assert_same_bits(actual, expected, name=()):
    """Compares structure, layouts and bits. All NaNs count as one value."""
    assert type(actual) is type(expected), name
    if is_tensor_collection(expected):
        assert (actual.batch_size, actual.names) == (expected.batch_size, expected.names), name
        actual, expected = dict(actual.items()), dict(expected.items())
    if isinstance(expected, (tuple, list)):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if isinstance(expected, dict):
        assert set(actual) == set(expected), name
        for key in expected:
            assert_same_bits(actual[key], expected[key], (*name, key))
    elif isinstance(expected, torch.Tensor):
        form = [(each.shape, each.stride(), each.dtype) for each in (actual, expected)]
        assert form[0] == form[1], name
        bits = [each.detach().view(INTEGERS[each.element_size()]) for each in (actual, expected)]
        assert ((bits[0] == bits[1]) | (actual.isnan() & expected.isnan())).all(), name
    else:
        assert actual == expected, name


def assert_same_call(actual, expected):
    """Calls two functions from one state of the generator, which must end the same too."""
    start = torch.get_rng_state()
    wanted = expected(), torch.get_rng_state()
    torch.set_rng_state(start)
    assert_same_bits((result := actual(), torch.get_rng_state()), wanted)
    return result
