"""PettingZoo's multi-agent environments, parallel or turn by turn (AEC)."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from tensorgrove import NestedKey
from tensorgrove.envs._adapters._adapter import Adapter, TaskNames, flag_specs, take_options
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import Layout, Path, kind_of
from tensorgrove.envs._marl import MarlGroupMapType
from tensorgrove.envs.libs import _pettingzoo_spaces as spaces
from tensorgrove.envs.libs import _pettingzoo_tasks as tasks
from tensorgrove.envs.libs._groups import GroupMap, Groups, leaves, split_by_prefix
from tensorgrove.specs import Categorical, Composite, Unbounded

__all__ = ["PettingZooEnv", "PettingZooWrapper"]

# The items of an outcome. Those before _STATE are dicts by agent.
_OBSERVED, _INFO, _REWARD, _TERMINATED, _TRUNCATED, _ACTS, _ALLOWED, _STATE, _ENDS = range(9)
# PettingZoo's wrappers that only check calls, and pass every attribute on.
_CHECKERS = (
    *("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"),
    *("ClipOutOfBoundsWrapper", "TerminateIllegalWrapper"),
)


def _keeper_of(env: Any) -> Any:
    """An AEC game without the checking wrappers, through which its attributes are slow to read."""
    checkers = [getattr(tasks.library().utils.wrappers, name) for name in _CHECKERS]
    while type(env) in checkers:
        env = env.env
    return env


class PettingZooWrapper(Adapter):
    """A `pettingzoo.ParallelEnv` or `pettingzoo.AECEnv`.

    Each group of agents has "observation", "action", "reward" and three flags, and where the task
    has them "action_mask" and "info". An agent that has left has zeros, and keeps its last flags.

    Args:
        return_state: add the global "state".
        group_map: by default `<name>_<number>` is in the group `<name>`, but in an AEC environment
            each agent is a group.
        use_mask: add "mask" to each group, which says who acts next. It is needed for an AEC
            environment, and if agents leave.
        categorical_actions: choices are positions, not one-hot vectors.
        done_on_any: the episode ends with its first agent, not its last. By default, if parallel.
    """

    libname = "pettingzoo"
    git_url = "https://github.com/Farama-Foundation/PettingZoo"
    available_envs = TaskNames(tasks.tasks)

    def __init__(
        self,
        env: Any = None,
        return_state: bool = False,
        group_map: GroupMap | None = None,
        use_mask: bool = False,
        categorical_actions: bool = True,
        seed: int | None = None,
        done_on_any: bool | None = None,
        *,
        frame_skip: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        zoo = tasks.library()
        if not isinstance(env, zoo.ParallelEnv | zoo.AECEnv):
            raise TypeError(f"env must be a ParallelEnv or an AECEnv of PettingZoo, got {env!r}")
        self.parallel = isinstance(env, zoo.ParallelEnv)
        if not self.parallel and not use_mask:
            raise ValueError("the agents of an AEC environment take turns: pass use_mask=True")
        if not self.parallel and frame_skip != 1:
            raise ValueError("the agents of an AEC environment take turns: frame_skip must be 1")
        if self.batch_size:
            raise RuntimeError(f"PettingZoo cannot have the batch size {list(self.batch_size)}")
        self._env = env
        self.return_state, self.use_mask, self.seed = return_state, use_mask, seed
        self.categorical_actions = categorical_actions
        self.done_on_any = self.parallel if done_on_any is None else done_on_any
        self._agents = list(env.possible_agents)
        if group_map is None and self.parallel:
            group_map, _ = split_by_prefix(self._agents)
        elif group_map is None:
            group_map = MarlGroupMapType.ONE_GROUP_PER_AGENT
        self._groups = Groups(group_map, self._agents)
        self.group_map = self._groups.map
        # These are changed in place, since a module's attributes are slow to set.
        self._terminated: dict[str, bool] = {}
        self._truncated: dict[str, bool] = {}
        self._acting: list[str] = []
        # Only a reset shows what the infos hold.
        first = env.reset(seed=seed)
        self._keeper = _keeper_of(env)
        outputs = self._declare_observations(first[1] if self.parallel else env.infos)
        masked = [
            group
            for group, agents in self.group_map.items()
            if self.has_action_mask[group]
            and all(kind_of(env.action_space(agent)) == "Discrete" for agent in agents)
        ]
        self._connect(
            {**outputs, **self._declare_results()},
            self._declare_actions(),
            masks={(group, "action"): (group, "action_mask") for group in masked},
            frame_skip=frame_skip,
        )
        self.reset(seed=seed)

    def _declare_observations(self, infos: dict[str, Any]) -> dict[NestedKey, Output]:
        specs, routes, extras, masks = [], [], [], {}
        for agent in self._agents:
            space, info = self._env.observation_space(agent), infos.get(agent, {})
            layout = Layout(space, ("observation",), one_hot=True)
            spec = layout.spec
            if kind_of(space) == "Dict" and "action_mask" in space.spaces:
                del spec["observation", "action_mask"]
                masks[agent] = space["action_mask"].shape
            elif "action_mask" in info:
                masks[agent] = numpy.shape(info["action_mask"])
            routes.append({key: (_OBSERVED, agent, *layout.routes[key]) for key, _ in leaves(spec)})
            numbers = spaces.info_spec(info)
            extras.append({key: (_INFO, agent, *key[1:]) for key, _ in leaves(numbers)})
            spec.update(numbers)
            if self.use_mask:
                spec["mask"] = Categorical(2, (), dtype=torch.bool)
                extras[-1]["mask",] = (_ACTS, agent)
            specs.append(spec)

        # What an agent may do while it does not act.
        self._anything = {}
        self.has_action_mask = {}
        for group, agents in self.group_map.items():
            shapes = [masks[agent] for agent in agents if agent in masks]
            self.has_action_mask[group] = bool(shapes)
            for agent in agents if shapes else ():
                space, at = self._env.action_space(agent), self._groups.positions[agent]
                is_choice = kind_of(space) == "Discrete"
                shape = (int(space.n),) if is_choice else masks.get(agent, shapes[0])
                self._anything[agent] = numpy.ones(shape, bool)
                specs[at]["action_mask"] = Categorical(2, shape, dtype=torch.bool)
                routes[at]["action_mask",] = (_ALLOWED, agent)

        spec = self._groups.stack(specs)
        outputs = self._groups.outputs(routes, optional=self.use_mask)
        if self.return_state:
            outputs.update(self._declare_state(spec))
        self.observation_spec = spec
        return outputs | self._groups.outputs(extras, optional=True)

    def _declare_state(self, observed: Composite) -> dict[NestedKey, Output]:
        space = getattr(self._env, "state_space", None)
        if space is None:
            state = torch.as_tensor(numpy.array(self._env.state()))
            observed["state"] = Unbounded(state.shape, dtype=state.dtype)
            return {"state": Output((_STATE,))}
        layout = Layout(space, ("state",), one_hot=True)
        observed.update(layout.spec)
        return {key: Output((_STATE, *route)) for key, route in layout.routes.items()}

    def _declare_results(self) -> dict[NestedKey, Output]:
        count = len(self._agents)
        self.reward_spec = self._groups.stack([Composite(reward=Unbounded(1))] * count)
        flags = flag_specs((1,))
        flags.update(self._groups.stack([flag_specs((1,))] * count))
        self.done_spec = flags
        items = {"reward": _REWARD, "terminated": _TERMINATED, "truncated": _TRUNCATED}
        routes: list[dict[Path, Route]] = [
            {(name,): (item, agent) for name, item in items.items()} for agent in self._agents
        ]
        return {
            **self._groups.outputs(routes, optional=True),
            "terminated": Output((_ENDS, 0)),
            "truncated": Output((_ENDS, 1)),
        }

    def _declare_actions(self) -> dict[NestedKey, Input]:
        self._spaces = {agent: self._env.action_space(agent) for agent in self._agents}
        one_hot = not self.categorical_actions
        spec = self._groups.stack(
            [
                Layout(space, ("action",), one_hot=one_hot, is_sampled=True).spec
                for space in self._spaces.values()
            ]
        )
        self.action_spec = spec
        keys = [key for key, _ in leaves(spec)]
        # For each agent, the arguments of `_simulate` that hold its entries, and its place in them.
        self._places = {
            agent: ({key[1:]: row for row, key in enumerate(keys) if key[0] == group}, column)
            for group, agents in self.group_map.items()
            for column, agent in enumerate(agents)
        }
        self._plain_places = {
            agent: (rows["action",], column)
            for agent, (rows, column) in self._places.items()
            if spaces.is_plain(self._spaces[agent])
        }
        return dict.fromkeys(keys, Input(per_agent=True))

    def _action(self, agent: str, inputs: tuple[Any, ...]) -> Any:
        if place := self._plain_places.get(agent):
            return inputs[place[0]][place[1]]
        rows, column = self._places[agent]
        entries = {key: inputs[row][column] for key, row in rows.items()}
        return spaces.action_of(self._spaces[agent], entries)

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        env = self._env
        first = env.reset(**kwargs)
        agents = env.agents
        for flags in (self._terminated, self._truncated):
            flags.clear()
            flags.update(dict.fromkeys(agents, False))
        self._acting[:] = agents if self.parallel else [env.agent_selection]
        if not self.parallel:
            first = {agent: env.observe(agent) for agent in agents}, env.infos
        return self._outcome(first[0], first[1], {})

    def _simulate(self, *inputs: Any) -> Any:
        env, acting = self._env, self._acting
        if not acting:
            raise RuntimeError("step: all agents have left. Reset the environment.")
        if not self.parallel:
            return self._take_turn(self._action(acting[0], inputs))
        observed, rewards, terminated, truncated, infos = env.step(
            {agent: self._action(agent, inputs) for agent in acting}
        )
        self._terminated.update(terminated)
        self._truncated.update(truncated)
        acting[:] = env.agents
        return self._outcome(observed, infos, rewards)

    def _take_turn(self, action: Any) -> Any:
        env, keeper = self._env, self._keeper
        terminated, truncated = self._terminated, self._truncated
        env.step(action)
        terminated.update(keeper.terminations)
        truncated.update(keeper.truncations)
        rewards, infos, observed = dict(keeper.rewards), dict(keeper.infos), {}
        self._acting.clear()
        # A finished agent gets one more turn, in which it leaves. It is taken in this step.
        while agents := keeper.agents:
            agent = keeper.agent_selection
            if not (terminated.get(agent) or truncated.get(agent)):
                self._acting.append(agent)
                break
            observed[agent] = env.observe(agent)
            env.step(None)
            terminated.update(keeper.terminations)
            truncated.update(keeper.truncations)
            infos.update(keeper.infos)
        for agent in agents:
            observed[agent] = env.observe(agent)
        return self._outcome(observed, infos, rewards)

    def _outcome(
        self, observed: dict[str, Any], infos: dict[str, Any], rewards: dict[str, Any]
    ) -> tuple[Any, ...]:
        terminated, truncated = self._terminated, self._truncated
        acts = allowed = None
        if self.use_mask:
            acts = dict.fromkeys(self._acting, True)
        elif len(observed) < len(self._agents):
            absent = [agent for agent in self._agents if agent not in observed]
            raise ValueError(f"the agents {absent} are not in the game, which needs use_mask=True")
        if self._anything:
            allowed = dict(self._anything)
            for agent in self._acting:
                for source in (infos.get(agent), observed.get(agent)):
                    if isinstance(source, dict) and "action_mask" in source:
                        allowed[agent] = numpy.asarray(source["action_mask"], bool)
        ends = any(terminated.values()), any(truncated.values())
        if not self.done_on_any and True in ends:
            # Unless the task has ended for all, what stops the last agent is a truncation.
            is_over = all(flag or truncated[agent] for agent, flag in terminated.items())
            ends = all(terminated.values()), is_over and ends[1]
        state = self._env.state() if self.return_state else None
        return observed, infos, rewards, terminated, truncated, acts, allowed, state, ends

    def _set_seed(self, seed: int | None) -> None:
        self.seed = seed
        self.reset(seed=seed)


class PettingZooEnv(PettingZooWrapper):
    """A PettingZoo task made by name. See PettingZooWrapper for the options.

    Other keyword arguments go to the task.

    Args:
        task: one of `available_envs`, with or without its family, as in "classic/chess_v6".
        parallel: all agents act at once, not in turn.
    """

    def __init__(
        self,
        task: str,
        parallel: bool,
        return_state: bool = False,
        group_map: GroupMap | None = None,
        use_mask: bool = False,
        categorical_actions: bool = True,
        seed: int | None = None,
        done_on_any: bool | None = None,
        **kwargs: Any,
    ) -> None:
        options = take_options(kwargs)
        arguments = return_state, group_map, use_mask, categorical_actions, seed, done_on_any
        super().__init__(tasks.make(task, parallel, kwargs), *arguments, **options)
        self.task_name = task
