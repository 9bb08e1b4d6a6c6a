"""The two ways to copy an object with all that it holds."""

import copy
import pickle

import pytest


def pickled(value):
    return pickle.loads(pickle.dumps(value))


every_copy = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
