"""IsaacLab's batched environments: manager-based, direct and multi-agent."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tensorgrove import NestedKey, TensorDictBase
from tensorgrove._typing import DeviceLike
from tensorgrove.envs._adapters._adapter import Adapter, flag_specs
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import Path, kind_of, spec_of
from tensorgrove.envs.libs._isaac_lab_camera import Camera, add_tiled_camera_config
from tensorgrove.envs.libs._isaac_lab_rows import observing_before_resets, reset_rows, restore_rows
from tensorgrove.specs import Composite, TensorSpec, Unbounded

__all__ = ["IsaacLabWrapper"]

Values = dict[NestedKey, torch.Tensor]


def _members(space: Any) -> Iterator[tuple[Any, Any]]:
    return iter(space.spaces.items()) if kind_of(space) == "Dict" else enumerate(space.spaces)


def _leaves(space: Any, one_hot: bool) -> Iterator[tuple[Route, TensorSpec]]:
    """The way to each array in a value of `space`, with its spec for one row."""
    if kind_of(space) in ("Dict", "Tuple"):
        for name, member in _members(space):
            yield from (((name, *way), spec) for way, spec in _leaves(member, one_hot))
    else:
        yield (), spec_of(space, one_hot=one_hot)


def _assemble(space: Any, leaves: Iterator[Any]) -> Any:
    """A batch of values of `space`, from its arrays in the order of `_leaves`."""
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        members = {name: _assemble(member, leaves) for name, member in _members(space)}
        return members if kind == "Dict" else tuple(members.values())
    leaf = next(leaves)
    return leaf[:, None] + int(space.start) if kind == "Discrete" else leaf


def _key(*way: Any) -> Path:
    return tuple(map(str, way))


def _select(state: Any, ids: torch.Tensor) -> Any:
    """Some rows of a scene's state."""
    if isinstance(state, Mapping):
        return {name: _select(member, ids) for name, member in state.items()}
    return state[ids.to(state.device)]


def _merged(rows: torch.Tensor, chosen: Values, others: Values) -> Values:
    """`others`, but with those rows from `chosen`. What that lacks is NaN, or zero."""
    merged = {}
    for key, value in others.items():
        lost = math.nan if value.is_floating_point() else value.new_zeros(())
        mask = rows.to(value.device).view(-1, *(1,) * (value.ndim - 1))
        merged[key] = torch.where(mask, chosen.get(key, lost), value)
    return merged


def _copied(values: Values) -> Values:
    return {key: value.clone() for key, value in values.items()}


class IsaacLabWrapper(Adapter):
    """An environment of IsaacLab, with the batch size `[num_envs]`.

    IsaacLab resets a row in the step that ends its episode. That step's "next" has the observation
    from before the reset. The reset that follows hands out the new episode's first observation, and
    does not reset again.

    Args:
        env: a `ManagerBasedRLEnv`, a `DirectRLEnv` or a `DirectMARLEnv`, with wrappers or not.
        categorical_action_encoding: discrete actions as positions, where the default is one-hot.
        convert_actions_to_numpy: for a wrapper around the simulator that takes no tensors.
        device: where outputs are put. The default is the simulator's.
        native_autoreset: accepted for compatibility. No row is ever reset twice.
        from_tiled_camera: put the output `tiled_camera_data_type` of the sensor
            `tiled_camera_name` under `pixels_key`, with `pixels_dtype` and `pixels_channels`.
        frame_skip: repeat each action this often, or until a row is done, and sum the rewards.
    """

    libname = "isaaclab"
    git_url = "https://github.com/isaac-sim/IsaacLab"
    add_tiled_camera_config = staticmethod(add_tiled_camera_config)

    def __init__(
        self,
        env: Any,
        *,
        categorical_action_encoding: bool = False,
        allow_done_after_reset: bool = True,
        convert_actions_to_numpy: bool = False,
        device: DeviceLike | None = None,
        native_autoreset: bool = False,
        from_tiled_camera: bool = False,
        tiled_camera_name: str = "tiled_camera",
        tiled_camera_data_type: str = "rgb",
        pixels_key: NestedKey = "pixels",
        pixels_dtype: torch.dtype | None = torch.uint8,
        pixels_channels: int | None = 3,
        frame_skip: int = 1,
        **options: Any,
    ) -> None:
        core = getattr(env, "unwrapped", env)
        if not hasattr(core, "scene") or not hasattr(core, "action_space"):
            raise TypeError(
                "IsaacLabWrapper needs a ManagerBasedRLEnv, a DirectRLEnv or a DirectMARLEnv, "
                f"got a {type(core).__name__}"
            )
        device = core.device if device is None else device
        super().__init__(device=device, allow_done_after_reset=allow_done_after_reset, **options)
        count = core.num_envs
        self._take_batch_size((count,))
        self._env, self._core = env, core
        self._supports_set_state = hasattr(core, "reset_to")
        self._agents: list[str] = list(getattr(core, "possible_agents", ()))
        self._camera = None
        if from_tiled_camera:
            if tiled_camera_name not in (sensors := core.scene.sensors):
                raise KeyError(
                    f"the scene has no sensor {tiled_camera_name!r}, only {list(sensors)}. "
                    "IsaacLabWrapper.add_tiled_camera_config adds one to a configuration."
                )
            sensor = sensors[tiled_camera_name]
            self._camera = Camera(sensor, tiled_camera_data_type, pixels_dtype, pixels_channels)
        self.pixels_key, self.frame_skip = pixels_key, frame_skip
        # The rows that the simulator has reset by itself, and its latest observations.
        self._fresh = torch.zeros(count, dtype=torch.bool, device=core.device)
        self._latest: Values = {}

        outputs = self._declare_outputs()
        actions = self._declare_actions(not categorical_action_encoding)
        given = Input(per_agent=bool(self._agents), as_tensor=not convert_actions_to_numpy)
        self._connect(outputs, dict.fromkeys(actions, given), frame_skip=frame_skip)

    def _blank_spec(self) -> Composite:
        groups = {agent: Composite(shape=(*self.batch_size, 1)) for agent in self._agents}
        return Composite(groups, shape=self.batch_size)

    def _batched(self, spec: TensorSpec) -> TensorSpec:
        return spec.expand(*self.batch_size, *((1,) if self._agents else ()), *spec.shape)

    def _observation_spaces(self) -> Iterator[tuple[str, Path, Any]]:
        """The name, the key and the space of each of the simulator's groups."""
        for agent in self._agents:
            yield agent, (agent, "observation"), self._core.observation_spaces[agent]
        if not self._agents:
            is_direct = not hasattr(self._core, "observation_manager")
            for name, space in _members(self._core.single_observation_space):
                is_renamed = is_direct and name == "policy" and kind_of(space) != "Dict"
                yield name, ("observation" if is_renamed else name,), space

    def _declare_outputs(self) -> dict[NestedKey, Output | Route]:
        observations, rewards = self._blank_spec(), self._blank_spec()
        self._routes: dict[NestedKey, Route] = {}
        for name, key, space in self._observation_spaces():
            for way, spec in _leaves(space, one_hot=False):
                observations[_key(*key, *way)] = self._batched(spec)
                self._routes[_key(*key, *way)] = (name, *way)
        reward_keys: list[Path] = [(agent, "reward") for agent in self._agents] or [("reward",)]
        for key in reward_keys:
            rewards[key] = self._batched(Unbounded((1,), dtype=torch.float32))
        outputs: dict[NestedKey, Output | Route] = {
            key: Output(agents=[(key,)]) if self._agents else (key,)
            for key in (*self._routes, *reward_keys)
        }
        if self._camera is not None:
            observations[self.pixels_key] = self._camera.spec()
            outputs[self.pixels_key] = (self.pixels_key,)
        self.observation_spec, self.full_reward_spec = observations, rewards
        self.full_done_spec = flag_specs((*self.batch_size, 1), batch_size=self.batch_size)
        if self._agents:
            self.group_map = {agent: [agent] for agent in self._agents}
        return outputs | {"terminated": ("terminated",), "truncated": ("truncated",)}

    def _declare_actions(self, one_hot: bool) -> list[NestedKey]:
        spaces: dict[Path, Any] = {
            (agent, "action"): self._core.action_spaces[agent] for agent in self._agents
        } or {("action",): self._core.single_action_space}
        specs, keys = self._blank_spec(), list[NestedKey]()
        for key, space in spaces.items():
            for way, spec in _leaves(space, one_hot):
                keys.append(_key(*key, *way))
                specs[keys[-1]] = self._batched(spec)
        self.full_action_spec = specs
        return keys

    def _flatten(self, groups: Any) -> Values:
        routes = self._routes.items()
        return {key: functools.reduce(operator.getitem, way, groups) for key, way in routes}

    def _read(self, groups: Any) -> Values:
        values = self._flatten(groups)
        if self._camera is not None:
            values[self.pixels_key] = self._camera.read()
        return values

    def _simulate(self, *inputs: Any) -> Any:
        core, agents = self._core, self._agents
        if agents:
            leaves = (values[0] for values in inputs)
            action = {agent: _assemble(core.action_spaces[agent], leaves) for agent in agents}
        else:
            action = _assemble(core.single_action_space, iter(inputs))
        final: Values = {}
        with observing_before_resets(core, lambda seen: final.update(_copied(self._read(seen)))):
            groups, reward, terminated, truncated, extras = self._env.step(action)
        if agents:
            # It resets a row once all agents agree on the reason.
            terminated, truncated = (
                torch.stack(list(flags.values())).all(0) for flags in (terminated, truncated)
            )
        self._latest = self._read(groups)
        self._fresh = (terminated | truncated).bool()
        rewards: Values = {(agent, "reward"): reward[agent] for agent in agents}
        rewards = rewards or {("reward",): reward}
        last = self._latest
        if self._fresh.any():
            last = _merged(self._fresh, final or self._final_in(extras), last)
        return {**last, **rewards, "terminated": terminated, "truncated": truncated}

    def _final_in(self, extras: Any) -> Values:
        """What `cfg.compute_final_obs` gives, for a task that resets its rows unseen."""
        if not self._agents:
            return self._flatten(extras["final_obs"]) if "final_obs" in extras else {}
        if all("final_obs" in extras.get(agent, ()) for agent in self._agents):
            return self._flatten({agent: extras[agent]["final_obs"] for agent in self._agents})
        return {}

    def _acquire(self) -> bool:
        return False

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        state = kwargs.pop("scene_state", None)
        if bool(kwargs.pop("set_state", None)) != (state is not None):
            raise ValueError("set_state=True and scene_state=env.get_state() go together")
        fresh = self._fresh
        asked = torch.ones_like(fresh) if rows is None else rows.flatten().to(fresh.device)
        # A seed, options or a state would not reach a row that has reset itself.
        needed = asked if kwargs or state is not None else asked & ~fresh
        if needed.any():
            self._reset_rows(needed, state, kwargs)
        self._fresh = fresh & ~asked
        never = torch.zeros_like(fresh)
        return {**self._latest, "terminated": never, "truncated": never}

    def _reset_rows(self, rows: torch.Tensor, state: Any, options: dict[str, Any]) -> None:
        if state is None and rows.all():
            self._latest = self._read(self._env.reset(**options)[0])
            return
        # The simulator reuses its buffers, and a row that has reset itself may yet be asked for.
        before = _copied(self._latest)

        def take(groups: Any) -> None:
            values = self._read(groups)
            self._latest = _merged(rows, values, before or values)

        if state is None:
            reset_rows(self._core, rows, options.get("seed"), take)
        else:
            ids = rows.nonzero().flatten()
            restore_rows(self._core, _select(state, ids), ids, options, take)

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._core.seed(seed)
            self._fresh = torch.zeros_like(self._fresh)

    def seed(self, seed: int | None) -> None:
        """Seeds the simulator, which draws from the global generators."""
        self._set_seed(seed)

    def get_state(self) -> Any:
        """The state of the scene, as IsaacLab gives it."""
        return self._core.scene.get_state()

    def reset_to_state(
        self,
        state: Any,
        tensordict: TensorDictBase | None = None,
        *,
        is_relative: bool = False,
        seed: int | None = None,
    ) -> TensorDictBase:
        """Restores all rows, or those under "_reset", from `get_state`. Manager-based only."""
        options = {"scene_state": state, "is_relative": is_relative, "seed": seed}
        return self.reset(tensordict, set_state=True, **options)
