"""Entries under an agent's own name, which are views of its row in its group's entries.

Stacking steps or environments copies them like any other entry. A policy or a transform may also
have changed one on purpose, so a copy becomes a view again only if it still equals its row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from tensorgrove import LazyStackedTensorDict, TensorDict, TensorDictBase

AgentViews = Mapping[str, Sequence[str]]
"""For each group, its agents in order."""

Batch = TypeVar("Batch")

_SHARED = ("observation", "info")


def add_views(data: TensorDict, views: AgentViews) -> TensorDict:
    """Gives each agent its entries, in a new output of the simulator."""
    for group, agents in views.items():
        rows = data[group].select(*_SHARED, strict=False).unbind(-1)
        data.update(dict(zip(agents, rows, strict=True)))
    return data


def group_rows(data: Any, views: AgentViews) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each agent's keys of observations and infos, with its rows of those. It takes specs too."""
    for group, agents in views.items():
        whole = data.get(group, None)
        if whole is None or whole.shape != (*data.shape, len(agents)):
            continue
        for agent, rows in zip(agents, whole.unbind(-1), strict=True):
            for name, row in rows.items(True, True):
                key = (agent, name) if isinstance(name, str) else (agent, *name)
                if key[1] in _SHARED:
                    yield key, row


def equals_row(leaf: Any, row: Any) -> bool:
    """Whether `row` can take the place of `leaf`. It reads no values if they share memory."""
    if not (isinstance(leaf, torch.Tensor) and isinstance(row, torch.Tensor)):
        return type(leaf) is type(row) and bool(leaf == row)
    traits = ("shape", "dtype", "device", "requires_grad")
    return all(getattr(leaf, name) == getattr(row, name) for name in traits) and (
        leaf.is_set_to(row)
        or torch.equal(leaf, row)
        or torch.allclose(leaf, row, rtol=0, atol=0, equal_nan=True)
    )


def restore_views(batch: Batch, views: AgentViews) -> Batch:
    """Puts views in place of the equal copies in `batch`, if it is an unlocked tensordict."""
    if not views or not isinstance(batch, TensorDictBase) or batch.is_locked:
        return batch
    if isinstance(batch, LazyStackedTensorDict):
        for member in batch.tensordicts:
            restore_views(member, views)
        return batch
    for key, row in group_rows(batch, views):
        if equals_row(batch.get(key, None), row):
            batch.set(key, row)
    restore_views(batch.get("next", None), views)
    return batch
