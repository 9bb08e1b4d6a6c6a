"""Entries under an agent's own name, which are views of its row in its group's entries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tensorgrove import LazyStackedTensorDict

AgentViews = Mapping[str, Sequence[str]]
"""For each group, its agents in order."""


def with_group_rows(data: Any, views: AgentViews) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """The key and the leaf of each agent's entry, and its group's row. It takes specs too."""
    for group, agents in views.items():
        whole = data.get(group, None)
        if whole is None or whole.shape != (*data.shape, len(agents)):
            continue
        for agent, row in zip(agents, whole.unbind(-1), strict=True):
            own = data.get(agent, None)
            for key, leaf in () if own is None else list(own.items(True, True)):
                if (shared := row.get(key, None)) is not None:
                    yield (agent, key) if isinstance(key, str) else (agent, *key), leaf, shared


def restore_views(batch: Any, views: AgentViews) -> None:
    """Each entry of a batch was recorded on its own. Views replace the copies that are equal."""
    if not views:
        return
    for steps in batch.tensordicts if isinstance(batch, LazyStackedTensorDict) else [batch]:
        for part in (steps, steps["next"]) if "next" in steps else (steps,):
            for key, leaf, shared in with_group_rows(part, views):
                if leaf.dtype == shared.dtype and torch.equal(leaf, shared):
                    part.set(key, shared)
