"""VMAS: batches of differentiable multi-agent scenarios, simulated in torch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from tensorgrove import NestedKey, TensorDict
from tensorgrove._base._optional import require
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs._adapters._adapter import (
    Adapter,
    TaskNames,
    flag_specs,
    take_options,
    unknown_task,
    usable_device,
)
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import Layout, Path, kind_of
from tensorgrove.envs._agent_actions import gather_actions
from tensorgrove.envs._agent_views import AgentViews, add_views
from tensorgrove.envs.libs._groups import GroupMap, Groups, leaves, split_by_prefix
from tensorgrove.specs import Composite, MultiCategorical, MultiOneHot, Unbounded

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["VmasEnv", "VmasWrapper"]

# The items of what VMAS's step returns.
_OBSERVED, _REWARDS, _TERMINATED, _TRUNCATED, _INFOS = 0, 1, 2, 3, -1


def _library() -> Any:
    return require("vmas", feature="VmasEnv", package='"tensorgrove[vmas]"')


def _scenarios() -> list[str]:
    vmas = _library()
    return [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]


@contextlib.contextmanager
def _drawing_from(own: list[Any] | None) -> Iterator[None]:
    """All of VMAS's environments share one random state. This puts `own` in its place."""
    if own is None:
        yield
        return
    shared = _library().simulator.environment.Environment.vmas_random_state
    saved = shared[:]
    shared[:] = own or saved
    try:
        yield
    finally:
        own[:], shared[:] = shared[:], saved


def _default_groups(names: list[str]) -> dict[str, list[str]]:
    groups, others = split_by_prefix(names)
    return {"agents": names} if others or list(groups) == ["agent"] else groups


class VmasWrapper(Adapter):
    """A `vmas.simulator.environment.Environment`, with the batch size `[num_envs]`.

    Each group of agents has "observation", "action" and "reward", and "info" if the scenario has
    any. A group of unequal agents is a lazy stack.

    Args:
        categorical_actions: choices are positions, not one-hot vectors.
        group_map: by default `<name>_<number>` is in the group `<name>`, and a lone group is
            "agents". Then each agent also has an entry under its own name, with views of its
            observation and info. A step moves an action that is given there to the group.
    """

    libname = "vmas"
    git_url = "https://github.com/proroklab/VectorizedMultiAgentSimulator"
    available_envs = TaskNames(_scenarios)

    def __init__(
        self,
        env: Any = None,
        categorical_actions: bool = True,
        group_map: GroupMap | None = None,
        *,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        frame_skip: int = 1,
        from_pixels: bool = False,
        pixels_only: bool = False,
        spec_locked: bool = True,
        allow_done_after_reset: bool = True,
        run_type_checks: bool = False,
    ) -> None:
        if not isinstance(env, _library().simulator.environment.Environment):
            raise TypeError(f"env must be an Environment of VMAS, with no wrapper, got {env!r}")
        if from_pixels:
            raise NotImplementedError("VMAS has no pixel observations. Its `render` draws a row.")
        if device is not None and torch.device(device) != env.device:
            raise TypeError(f"the device is {device}, but the simulator's is {env.device}")
        super().__init__(
            device=env.device,
            batch_size=batch_size or (env.num_envs,),
            allow_done_after_reset=allow_done_after_reset,
            run_type_checks=run_type_checks,
            spec_locked=spec_locked,
        )
        if self.batch_size != (env.num_envs,):
            raise TypeError(f"the batch size is {batch_size}, but num_envs is {env.num_envs}")
        self._env = env
        self._random: list[Any] | None = None
        self.categorical_actions = categorical_actions
        self.agent_names = names = [agent.name for agent in env.agents]
        self._groups = Groups(_default_groups(names) if group_map is None else group_map, names)
        self.group_map, self.agent_names_to_indices_map = self._groups.map, self._groups.positions
        # The groups whose agents have entries of their own too.
        is_free = set(names).isdisjoint(
            {*self.group_map, "done", "terminated", "truncated", "next"}
        )
        self._spread = self.group_map if group_map is None and is_free else {}
        self._declare(frame_skip)

    def _declare(self, frame_skip: int) -> None:
        env, groups = self._env, self._groups
        seen, actions = [], []
        routes: list[dict[Path, Route]] = []
        extras: list[dict[Path, Route]] = []
        for at, agent in enumerate(env.agents):
            item = agent.name if env.dict_spaces else at
            spec = Layout(env.observation_space[item], ("observation",), one_hot=False).spec
            routes.append({key: (_OBSERVED, item, *key[1:]) for key, _ in leaves(spec)})
            routes[at]["reward",] = (_REWARDS, item)
            extras.append({})
            for key, value in leaves(env.scenario.info(agent), ("info",)):
                spec[key] = Unbounded(value.shape[1:] or (1,))
                extras[at][key] = (_INFOS, item, *key[1:])
            seen.append(spec)
            actions.append(self._action_spec(env.action_space[item]))
        observed = groups.stack(seen)
        if self._spread:
            observed.update(dict(zip(self.agent_names, seen, strict=True)))
        flags: dict[NestedKey, Route] = {"terminated": (_TERMINATED,)}
        if env.terminated_truncated:
            flags["truncated"] = (_TRUNCATED,)
        self.full_observation_spec_unbatched = observed
        self.full_action_spec_unbatched = groups.stack(actions)
        self.full_reward_spec_unbatched = groups.stack([Composite(reward=Unbounded(1))] * len(seen))
        self.full_done_spec_unbatched = flag_specs((1,), "done", *map(str, flags))
        forms = [
            {key: leaf.shape for spec in pair for key, leaf in leaves(spec)}
            for pair in zip(seen, actions, strict=True)
        ]
        self.het_specs_map = {
            group: any(forms[at] != forms[own[0]] for at in own)
            for group, own in groups.members.items()
        }
        self.het_specs = any(self.het_specs_map.values())
        outputs: dict[NestedKey, Output | Route] = {
            **groups.outputs(routes),
            **groups.outputs(extras, optional=True),
            **flags,
        }
        action = Input(per_agent=True, as_tensor=True, bounded=not env.clamp_action)
        inputs = dict.fromkeys(groups.keys("action"), action)
        self._connect(outputs, inputs, frame_skip=frame_skip, copies=False)

    def _action_spec(self, space: Any) -> Composite:
        if kind_of(space) != "MultiDiscrete":
            return Layout(space, ("action",), one_hot=not self.categorical_actions).spec
        kind = MultiCategorical if self.categorical_actions else MultiOneHot
        return Composite(action=kind(space.nvec.tolist(), dtype=torch.int64))

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        with _drawing_from(self._random):
            if rows is None:
                self._env.reset(return_observations=False)
            else:
                for row in rows.nonzero().flatten().tolist():
                    self._env.reset_at(row, return_observations=False)
            observed, *rest = self._env.get_from_scenario(
                get_observations=True, get_rewards=False, get_infos=True, get_dones=True
            )
        return observed, None, *rest

    def _simulate(self, *inputs: Any) -> Any:
        with _drawing_from(self._random):
            return self._env.step(self._groups.by_agent(inputs))

    def _reset(self, tensordict: Any = None, **kwargs: Any) -> TensorDict:
        return add_views(super()._reset(tensordict, **kwargs), self._spread)

    def _step(self, tensordict: Any) -> TensorDict:
        gather_actions(self, tensordict)
        return add_views(super()._step(tensordict), self._spread)

    @property
    def _agent_views(self) -> AgentViews:
        return self._spread

    def _set_seed(self, seed: int | None) -> None:
        self._random = []
        with _drawing_from(self._random):
            self._env.seed(seed)

    def to(self, device: DeviceLike | None) -> Self:  # type: ignore[override]
        """Moves the simulator too."""
        if usable_device(device) is not None:
            self._env.to(device)
        return super().to(device)


class VmasEnv(VmasWrapper):
    """A VMAS scenario made by name or from a `BaseScenario`. See VmasWrapper for the options.

    Other keyword arguments go to `vmas.make_env`, and through it to the scenario.

    Args:
        max_steps: terminate an episode after this many, or with `terminated_truncated=True`
            truncate it.
        scenario_kwargs: more of those keyword arguments, which the others override.
    """

    def __init__(
        self,
        scenario: Any,
        *,
        num_envs: int,
        continuous_actions: bool = True,
        max_steps: int | None = None,
        categorical_actions: bool = True,
        seed: int | None = None,
        group_map: GroupMap | None = None,
        scenario_kwargs: Mapping[str, Any] | None = None,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> None:
        options = take_options(kwargs, "from_pixels", "pixels_only")
        random: list[Any] | None = None if seed is None else []
        try:
            with _drawing_from(random):
                env = _library().make_env(
                    scenario,
                    num_envs=num_envs,
                    device=torch.get_default_device() if device is None else usable_device(device),
                    continuous_actions=continuous_actions,
                    max_steps=max_steps,
                    seed=seed,
                    **{**(scenario_kwargs or {}), **kwargs},
                )
        except AssertionError as error:
            # VMAS also loads files that it does not list, so only it can tell what is unknown.
            if isinstance(scenario, str) and scenario not in _scenarios():
                raise AssertionError(unknown_task("VMAS", scenario, _scenarios())) from error
            raise
        super().__init__(env, categorical_actions, group_map, **options)
        self._random = random
        self.scenario_name = scenario
