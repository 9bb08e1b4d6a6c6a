"""SMACv2: battles in StarCraft II, with an agent for each allied unit."""

from __future__ import annotations

import copy
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey
from tensorgrove.envs._adapters._adapter import flag_specs, take_options
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs.libs._subprocess.smac_driver import SmacDriver
from tensorgrove.envs.libs._subprocess_adapter import (
    DriverAdapter,
    Interpreter,
    driver_of,
    launched,
    task_names,
)
from tensorgrove.specs import Bounded, Categorical, Composite, OneHot, Unbounded

__all__ = ["SMACv2Env", "SMACv2Wrapper"]

# The benchmark's shares of each race's units, and the units that cannot make up a team alone.
_TEAMS = {
    "10gen_terran": ({"marine": 0.45, "marauder": 0.45, "medivac": 0.1}, ["medivac"]),
    "10gen_zerg": ({"zergling": 0.45, "baneling": 0.1, "hydralisk": 0.45}, ["baneling"]),
    "10gen_protoss": ({"stalker": 0.45, "zealot": 0.45, "colossus": 0.1}, []),
}


def _five_against_five(map_name: str) -> dict[str, Any]:
    shares, never_alone = _TEAMS[map_name]
    teams = {
        "dist_type": "weighted_teams",
        "unit_types": list(shares),
        "weights": list(shares.values()),
        "exception_unit_types": never_alone,
        "observe": True,
    }
    positions = {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32}
    return {"n_units": 5, "n_enemies": 5, "team_gen": teams, "start_positions": positions}


class SMACv2Wrapper(DriverAdapter):
    """An environment of SMACv2. The agents share one reward. Making it launches the game.

    Args:
        env: a `StarCraft2Env` or a `StarCraftCapabilityEnvWrapper`.
        categorical_actions: actions as positions. If false, they are one-hot.
    """

    libname = "smacv2"
    git_url = "https://github.com/oxwhirl/smacv2"
    available_envs = task_names(SmacDriver)

    def __init__(
        self, env: Any, categorical_actions: bool = True, *, frame_skip: int = 1, **options: Any
    ) -> None:
        super().__init__(**options)
        if frame_skip != 1:
            raise ValueError("a repeated action may have become illegal: use SMACv2's step_mul")
        self._attach(driver_of(SmacDriver, env, "get_avail_actions", "n_enemies"))
        self.categorical_actions = categorical_actions
        agents, enemies, choices, observed, state = self._driver.sizes()
        self.group_map = {"agents": [str(agent) for agent in range(agents)]}
        info = Composite(
            battle_won=Categorical(2, (), dtype=torch.bool),
            episode_limit=Categorical(2, (), dtype=torch.bool),
            dead_allies=Bounded(0, agents, (), dtype=torch.int64),
            dead_enemies=Bounded(0, enemies, (), dtype=torch.int64),
        )
        group = Composite(
            observation=Bounded(-1, 1, (agents, observed), dtype=torch.float32),
            action_mask=Categorical(2, (agents, choices), dtype=torch.bool),
            shape=(agents,),
        )
        self.observation_spec = Composite(
            agents=group, state=Bounded(-1, 1, (state,), dtype=torch.float32), info=info
        )
        action = (
            Categorical(choices, (agents,))
            if categorical_actions
            else OneHot(choices, (agents, choices), dtype=torch.int64)
        )
        self.full_action_spec = Composite(agents=Composite(action=action, shape=(agents,)))
        self.reward_spec = Unbounded((1,), dtype=torch.float32)
        # Otherwise SMACv2 counts running out of time as the end of the task.
        flags = ("terminated", "truncated") if self._env.continuing_episode else ("terminated",)
        self.full_done_spec = flag_specs((1,), "done", *flags)

        outputs: dict[NestedKey, Output | Route] = {}
        outputs |= {name: (name,) for name in ("state", "reward", *flags)}
        outputs |= {("agents", name): (name,) for name in ("observation", "action_mask")}
        outputs |= {("info", str(name)): Output(("info", name), optional=True) for name in info}
        self._connect(
            outputs,
            {("agents", "action"): Input(per_agent=True)},
            masks={("agents", "action"): ("agents", "action_mask")},
        )
        # Random actions need a mask.
        self.reset()

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        return self._driver.reset(**kwargs)

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._driver.seed(seed)
            self.reset()

    def get_obs(self) -> torch.Tensor:
        """What each agent sees now."""
        return self._as_tensor(self._env.get_obs())

    def get_state(self) -> torch.Tensor:
        """The state of the battle now."""
        return self._as_tensor(self._env.get_state())

    def get_agent_type(self, agent_index: int) -> str:
        """The name of an agent's unit in this episode, such as "marine"."""
        if not 0 <= agent_index < (count := len(self.group_map["agents"])):
            raise ValueError(f"there is no agent {agent_index}: there are {count}")
        return str(self._driver.unit_name(agent_index))

    def _as_tensor(self, value: Any) -> torch.Tensor:
        return torch.as_tensor(numpy.array(value), dtype=torch.float32, device=self.device)


class SMACv2Env(SMACv2Wrapper):
    """A map of SMACv2 made by name. Other keyword arguments go to `StarCraft2Env`.

    Args:
        capability_config: how teams and positions are drawn. For the "10gen" maps the default is
            the benchmark's five against five.
        seed: for the game, the teams and the positions.
        categorical_actions: actions as positions. If false, they are one-hot.
        python: the interpreter to run the simulator in, which needs only SMACv2. The default is
            `TENSORGROVE_SMACV2_PYTHON`, and without that this process.
    """

    def __init__(
        self,
        map_name: str,
        capability_config: dict[str, Any] | None = None,
        seed: int | None = None,
        categorical_actions: bool = True,
        *,
        python: Interpreter = None,
        **kwargs: Any,
    ) -> None:
        own = take_options(kwargs)
        if capability_config is None and map_name in _TEAMS:
            capability_config = _five_against_five(map_name)
        if capability_config is not None:
            kwargs["capability_config"] = copy.deepcopy(capability_config)
        # SMACv2 writes into its configuration.
        options = copy.deepcopy(kwargs)
        with launched(SmacDriver, python, map_name, options) as driver:
            if seed is not None:
                driver.seed(seed)
            super().__init__(driver, categorical_actions, **own)
        self._launch = (SmacDriver, python, map_name, kwargs), {}
