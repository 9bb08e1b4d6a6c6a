"""Keeps the agents' own entries equal to their groups' through an environment's transforms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorgrove import TensorDictBase
from tensorgrove.envs._agent_views import AgentViews, equals_row, group_rows
from tensorgrove.envs._hooks import is_ours
from tensorgrove.envs.transforms._base import KEY_LISTS, Transform
from tensorgrove.envs.transforms._compiled import Compiled
from tensorgrove.envs.transforms._compose import Compose


class _Stage(Transform):
    def _reset(self, tensordict: Any, tensordict_reset: TensorDictBase) -> TensorDictBase:
        return self._call(tensordict_reset)

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        return self._call(observation_spec)


class _Before(_Stage):
    """Notes the agents' leaves, or copies of their specs, that the base gives equal to their rows.

    The others were changed by the base's own transforms.
    """

    def __init__(self, views: AgentViews) -> None:
        super().__init__()
        self.views = views
        self.given: dict[tuple[str, ...], Any] = {}

    def _call(self, data: Any) -> Any:
        source = data if isinstance(data, TensorDictBase) else data.clone()
        self.given = {
            key: leaf
            for key, row in group_rows(source, self.views)
            if equals_row(leaf := source.get(key, None), row)
        }
        return data


class _After(_Stage):
    """Replaces each of those by its group's row, unless a transform has set it on purpose."""

    def __init__(self, before: _Before, named: set[Any] | None) -> None:
        super().__init__()
        self.before, self.named = before, named

    def _call(self, data: Any) -> Any:
        given, self.before.given = self.before.given, {}
        is_spec = not isinstance(data, TensorDictBase)
        for key, row in group_rows(data, self.before.views):
            if key not in given or (leaf := data.get(key, None)) is None:
                continue
            is_unchanged = leaf == given[key] if is_spec else leaf is given[key]
            if is_unchanged or (self.named is not None and key[0] not in self.named):
                data[key] = row.clone() if is_spec else row
        return data


def view_stages(transforms: Iterable[Any], views: AgentViews) -> tuple[Transform, Transform]:
    """The stages to run before and after `transforms`."""
    # A built-in transform that names no agent, such as a cast, treats all entries alike.
    members = [each for each in transforms if isinstance(each, Transform)]
    keys = [key for each in members for name in KEY_LISTS for key in vars(each).get(name) or ()]
    named = {key if isinstance(key, str) else key[0] for key in keys}
    is_known = all(isinstance(it, (Compiled, Compose)) and is_ours(type(it)) for it in members)
    before = _Before(views)
    return before, _After(before, named if is_known else None)
