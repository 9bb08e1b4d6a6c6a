"""Seeded containers for ranks to send, and checks of what arrives."""

import torch

from tensorgrove import NonTensorStack, TensorDict

LARGE = 40_000  # so many floats go in a message of their own


def noise(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact."""
    return torch.randint(9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def sample(seed):
    entries = {
        "id": noise(seed, 2, 3, 2, dtype=torch.int64),
        "x": noise(seed, 2, 3, 2, LARGE // 8),
        "n": {"y": noise(seed, 2, 3, 2, 4, dtype=torch.float64)},
    }
    return TensorDict(entries, [2, 3, 2])


def jagged(seed, lengths, layout=torch.jagged):
    rows = [noise(seed + at, length, 2) for at, length in enumerate(lengths)]
    return torch.nested.nested_tensor(rows, layout=layout)


def texts(seed):
    rows = NonTensorStack(*(f"row {at} of {seed}" for at in range(2)))
    return TensorDict(x=noise(seed, 2), rows=rows, n={"one": f"all of {seed}"}, batch_size=[2])


def flat(tensor):
    return torch.cat(tensor.unbind()) if tensor.is_nested else tensor


def assert_same(td, expected):
    assert td.batch_size == expected.batch_size
    ours, theirs = (dict(each.items(True, True)) for each in (td, expected))
    assert ours.keys() == theirs.keys()
    for key, tensor in ours.items():
        assert tensor.dtype == theirs[key].dtype, key
        assert torch.equal(flat(tensor), flat(theirs[key])), key


def assert_texts(td, seed):
    assert_same(td, texts(seed))
    assert list(td["rows"]) == [f"row 0 of {seed}", f"row 1 of {seed}"]
    assert td["n", "one"] == f"all of {seed}"


def pass_on(rank, td, **options):
    return td.recv(0, **options) if rank else td.send(1, **options)


def wait(works):
    assert works
    for work in works:
        assert work.wait()
        assert work.is_completed()
        assert work.is_success()
