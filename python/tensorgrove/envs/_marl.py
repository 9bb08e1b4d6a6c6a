"""How the agents of a multi-agent environment are grouped."""

import enum
from collections import Counter
from collections.abc import Mapping, Sequence


class MarlGroupMapType(enum.Enum):
    """The usual groupings. The entries of a group's agents are stacked under its name."""

    ALL_IN_ONE_GROUP = 1
    ONE_GROUP_PER_AGENT = 2

    def get_group_map(self, agent_names: Sequence[str]) -> dict[str, list[str]]:
        """The agents of each group."""
        if self is MarlGroupMapType.ALL_IN_ONE_GROUP:
            return {"agents": list(agent_names)}
        return {name: [name] for name in agent_names}


def check_marl_grouping(group_map: Mapping[str, Sequence[str]], agent_names: Sequence[str]) -> None:
    """Raises a ValueError unless each agent is in exactly one group, and no group is empty."""
    if not agent_names:
        raise ValueError("a grouping needs at least one agent")
    agents = Counter(agent_names)
    members = Counter(name for group in group_map.values() for name in group)
    faults = {
        "agents share a name": [name for name, count in agents.items() if count > 1],
        "groups are empty": [name for name, group in group_map.items() if not group],
        "members are not agents": [name for name in members if name not in agents],
        "agents are listed twice": [name for name, count in members.items() if count > 1],
        "agents are in no group": [name for name in agents if name not in members],
    }
    for fault, names in faults.items():
        if names:
            raise ValueError(f"these {fault}: {names}")
