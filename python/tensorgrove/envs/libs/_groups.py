"""The specs and routes of groups of agents, from those of each agent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tensorgrove import NestedKey
from tensorgrove.envs._adapters._ports import Output, Route
from tensorgrove.envs._adapters._spaces import Path
from tensorgrove.envs._marl import MarlGroupMapType, check_marl_grouping
from tensorgrove.specs import Composite

GroupMap = MarlGroupMapType | Mapping[str, Sequence[str]]


class Groups:
    """Agents in groups. Lists with an item for each agent are in the order of `names`."""

    def __init__(self, group_map: GroupMap, names: Sequence[str]) -> None:
        if isinstance(group_map, MarlGroupMapType):
            group_map = group_map.get_group_map(names)
        if not isinstance(group_map, Mapping):
            raise TypeError(f"group_map must be a MarlGroupMapType or a dict, got {group_map!r}")
        check_marl_grouping(group_map, names)
        self.map = {group: list(agents) for group, agents in group_map.items()}
        self.positions = {name: at for at, name in enumerate(names)}
        self.members = {
            group: [self.positions[name] for name in agents] for group, agents in self.map.items()
        }
        self._places = [
            next((row, own.index(at)) for row, own in enumerate(self.members.values()) if at in own)
            for at in range(len(names))
        ]

    def stack(self, specs: Sequence[Composite]) -> Composite:
        """The agents' specs, stacked under the names of their groups."""
        stack: Any = torch.stack
        return Composite(
            {group: stack([specs[at] for at in own]) for group, own in self.members.items()}
        )

    def outputs(
        self, routes: Sequence[Mapping[Path, Route]], *, optional: bool = False
    ) -> dict[NestedKey, Output]:
        """The outputs of the groups, from each agent's routes to its entries."""
        return {
            (group, *key): Output(agents=[routes[at].get(key) for at in own], optional=optional)
            for group, own in self.members.items()
            for key in dict.fromkeys(key for at in own for key in routes[at])
        }

    def keys(self, name: str) -> list[NestedKey]:
        """The key of that entry in each group."""
        return [(group, name) for group in self.map]

    def by_agent(self, values: Sequence[Sequence[Any]]) -> list[Any]:
        """A list for each group, as one list."""
        return [values[row][column] for row, column in self._places]


def split_by_prefix(names: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Puts each `<prefix>_<number>` in the group `<prefix>`, and any other name in its own.

    Also returns those other names.
    """
    groups: dict[str, list[str]] = {}
    others = []
    for name in names:
        prefix, _, number = name.rpartition("_")
        if not (prefix and number.isdigit()):
            prefix = name
            others.append(name)
        groups.setdefault(prefix, []).append(name)
    return groups, others


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The leaves of nested dicts, Dict spaces or Composites, each with its keys after `path`."""
    if not isinstance(tree, Mapping | Composite):
        yield path, tree
        return
    name: Any
    for name, value in tree.items():
        yield from leaves(value, (*path, name))
