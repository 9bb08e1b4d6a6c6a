"""Containers for tables, and a strict comparison."""

import torch

from tensorgrove import TensorDict


def episode():
    """What the table files in tests/formats/v1 hold, and so never to be changed."""
    return TensorDict(
        {
            "observation": torch.arange(12).view(2, 3, 2) / 10,
            "id": 2**53 + torch.arange(6).view(2, 3),
            "note": [["=1+1", "b,c", 'd"e'], ["007", "é\n", "'-"]],
            "task": "walk",
            "next": {
                "reward": torch.tensor(
                    [0.1, 1e-7, 1e300, -0.0, float("inf"), float("nan")], dtype=torch.float64
                ).view(2, 3, 1),
                "done": torch.arange(6).view(2, 3, 1) == 5,
            },
        },
        [2, 3],
        names=[None, "time"],
    )


def assert_same(actual, expected):
    """The same classes, batches, keys in order, dtypes and values."""
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert str(actual.tolist()) == str(expected.tolist())
        return
    assert (type(actual), actual.batch_size) == (type(expected), expected.batch_size)
    assert (actual.names, actual.device) == (expected.names, expected.device)
    if type(expected).__name__.startswith("NonTensor"):
        assert repr(actual.tolist()) == repr(expected.tolist())
        return
    assert list(actual.keys()) == list(expected.keys())
    for (_, ours), (_, theirs) in zip(actual.items(), expected.items(), strict=True):
        assert_same(ours, theirs)


def values(td):
    """Each leaf as lists, with None for NaN."""

    def plain(value):
        if isinstance(value, (dict, list)):
            is_dict = isinstance(value, dict)
            return {k: plain(v) for k, v in value.items()} if is_dict else list(map(plain, value))
        return None if value != value else value

    return plain(td.to_dict(convert_tensors=True))
