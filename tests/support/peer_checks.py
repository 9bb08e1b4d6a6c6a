"""Comparing our classes and containers with TorchRL's."""

import torch


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def assert_same(ours, theirs):
    for attribute in ("batch_size", "names", "device"):
        assert getattr(ours, attribute) == getattr(theirs, attribute), attribute
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict(), rtol=1e-6, atol=0)
