"""Containers whose every element can be traced back to where it started."""

import io
import math

import numpy as np
import torch

from tensorgrove import TensorDict


def numbered(batch):
    return torch.arange(math.prod(batch)).view(batch)


def leaves_for(ids):
    """The entries that belong with the element numbers `ids`."""
    return {
        "id": ids.clone(),
        "n": {
            "pair": torch.stack([ids * 0.5, -ids * 1.0], -1),
            "odd": (ids % 2 == 1).unsqueeze(-1),
        },
    }


def texts_for(ids):
    return np.char.add("t", ids.cpu().numpy().astype(str)).tolist() if ids.numel() else ids.tolist()


def traceable(ids, *, text=True):
    td = TensorDict(leaves_for(ids), ids.shape)
    if text and ids.numel():
        td["text"] = texts_for(ids)
    return td


def assert_holds(td, ids):
    """Every leaf of `td` is arranged as `ids` is."""
    assert td.batch_size == ids.shape
    assert td["n"].batch_size == ids.shape
    torch.testing.assert_close(
        td.exclude("text").to_dict(), leaves_for(ids), rtol=0, atol=0, check_device=False
    )
    if "text" in td:
        assert td.get("text").tolist() == texts_for(ids)


def through_torch_save(value, *, weights_only=False, map_location=None):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, map_location=map_location, weights_only=weights_only)


def as_lists(td):
    return td.to_dict(convert_tensors=True)
