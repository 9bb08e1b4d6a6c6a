"""Melting Pot's substrates: grid worlds of social dilemmas, seen as pixels."""

from __future__ import annotations

import random
import warnings
from typing import Any

import torch

from tensorgrove import NestedKey
from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import Adapter, TaskNames, flag_specs, unknown_task
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import Path, dtype_of
from tensorgrove.envs._marl import MarlGroupMapType
from tensorgrove.envs.libs._groups import GroupMap, Groups
from tensorgrove.specs import Bounded, Categorical, Composite, OneHot, TensorSpec, Unbounded

__all__ = ["MeltingpotEnv", "MeltingpotWrapper"]

# Starts the names of the observations that all players share.
_WORLD = "WORLD."
# The items of an outcome.
_OBSERVED, _REWARDS, _IS_OVER = range(3)


def _library() -> Any:
    return require("meltingpot", feature="MeltingpotEnv", package='"tensorgrove[meltingpot]"')


def _spec_of(array: Any) -> TensorSpec:
    shape, dtype = array.shape or (1,), dtype_of(array)
    if hasattr(array, "minimum"):
        return Bounded(array.minimum.copy(), array.maximum.copy(), shape, dtype=dtype)
    return Unbounded(shape, dtype=dtype)


class MeltingpotWrapper(Adapter):
    """A substrate that is already built, and so cannot be seeded.

    Each group of players has "observation", "action" and "reward". What all players see, such as
    "WORLD.RGB", is at the root without its prefix.

    Args:
        categorical_actions: actions are positions, not one-hot vectors.
        group_map: of the players "player_0", "player_1" and so on.
        max_steps: terminate an episode after this many.
    """

    libname = "meltingpot"
    git_url = "https://github.com/google-deepmind/meltingpot"
    available_envs = TaskNames(lambda: sorted(_library().substrate.SUBSTRATES))

    def __init__(
        self,
        env: Any = None,
        categorical_actions: bool = True,
        group_map: GroupMap = MarlGroupMapType.ALL_IN_ONE_GROUP,
        max_steps: int | None = None,
        *,
        frame_skip: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(env, _library().utils.substrates.substrate.Substrate):
            raise TypeError(f"env must be a Substrate of Melting Pot, got {env!r}")
        self._take_batch_size(())
        self._env = env
        self.categorical_actions = categorical_actions
        self.max_steps, self.num_cycles = max_steps, 0
        self.agent_names = [f"player_{at}" for at in range(len(env.action_spec()))]
        self._groups = Groups(group_map, self.agent_names)
        self.group_map, self.agent_names_to_indices_map = self._groups.map, self._groups.positions
        self._declare(frame_skip)

    def _declare(self, frame_skip: int) -> None:
        env, groups = self._env, self._groups
        seen, world = [], Composite()
        routes: list[dict[Path, Route]] = []
        outputs: dict[NestedKey, Output | Route] = {"terminated": (_IS_OVER,)}
        for at, arrays in enumerate(env.observation_spec()):
            seen.append(Composite())
            routes.append({("reward",): (_REWARDS, at)})
            # Melting Pot takes the names from a set, whose order differs between processes.
            for name, array in sorted(arrays.items()):
                if not name.startswith(_WORLD):
                    seen[at]["observation", name] = _spec_of(array)
                    routes[at]["observation", name] = (_OBSERVED, at, name)
                elif at == 0:
                    world[name.removeprefix(_WORLD)] = _spec_of(array)
                    outputs[name.removeprefix(_WORLD)] = (_OBSERVED, at, name)
        world.update(groups.stack(seen))
        choice = Categorical if self.categorical_actions else OneHot
        self.observation_spec = world
        self.action_spec = groups.stack(
            [
                Composite(action=choice(own.num_values, dtype=torch.int64))
                for own in env.action_spec()
            ]
        )
        self.reward_spec = groups.stack(
            [Composite(reward=_spec_of(own)) for own in env.reward_spec()]
        )
        self.done_spec = flag_specs((1,), "done", "terminated")
        outputs.update(groups.outputs(routes))
        inputs = dict.fromkeys(groups.keys("action"), Input(per_agent=True))
        self._connect(outputs, inputs, frame_skip=frame_skip)

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        self.num_cycles = 0
        return self._env.reset().observation, None, False

    def _simulate(self, *inputs: Any) -> Any:
        step = self._env.step(self._groups.by_agent(inputs))
        self.num_cycles += 1
        is_late = self.max_steps is not None and self.num_cycles >= self.max_steps
        return step.observation, step.reward, step.last() or is_late

    def _set_seed(self, seed: int | None) -> None:
        raise NotImplementedError(
            "a substrate takes its seed when it is built. Use MeltingpotEnv, which builds it again."
        )

    def get_rgb_image(self) -> torch.Tensor:
        """A picture of the whole world as it is now, of shape `[height, width, 3]`."""
        return torch.tensor(self._env.observation()[0][f"{_WORLD}RGB"])


class MeltingpotEnv(MeltingpotWrapper):
    """A substrate with its default roles. See MeltingpotWrapper for the options.

    Args:
        substrate: one of `available_envs`, or a config from `meltingpot.substrate.get_config`.
    """

    def __init__(self, substrate: Any, **kwargs: Any) -> None:
        substrates = _library().substrate
        if isinstance(substrate, str):
            if substrate not in substrates.SUBSTRATES:
                raise ValueError(unknown_task("Melting Pot", substrate, substrates.SUBSTRATES))
            substrate = substrates.get_config(substrate)
        super().__init__(_build(substrate), **kwargs)
        self._config = substrate

    def _set_seed(self, seed: int | None) -> None:
        warnings.warn(
            "Melting Pot's episodes may still differ under one seed, since its Lua code visits "
            "objects in no fixed order.",
            stacklevel=2,
        )
        # The builder draws its seed from Python's global generator.
        saved = random.getstate()
        try:
            random.seed(seed)
            fresh = _build(self._config)
        finally:
            random.setstate(saved)
        self._env.close()
        self._env, self._has_been_reset = fresh, False


def _build(config: Any) -> Any:
    return _library().substrate.build_from_config(config, roles=config.default_player_roles)
