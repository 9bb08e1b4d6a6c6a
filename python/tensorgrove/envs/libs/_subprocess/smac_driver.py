"""SMACv2's driver."""

from __future__ import annotations

import contextlib
import importlib
import random
from collections.abc import Iterator
from typing import Any

import numpy

from .driver import Driver

_UNITS = (
    *("marine", "marauder", "medivac", "hydralisk", "zergling", "baneling"),
    *("stalker", "colossus", "zealot"),
)


def _seed_generators(distribution: Any, source: numpy.random.Generator) -> None:
    """Replaces the generators in a distribution of teams or positions, and in those it holds."""
    for name, member in sorted(vars(distribution).items()):
        if isinstance(member, numpy.random.Generator):
            setattr(distribution, name, numpy.random.default_rng(source.integers(2**63)))
        elif hasattr(member, "generate"):
            _seed_generators(member, source)


class SmacDriver(Driver):
    library = "SMACv2"
    modules = ("smacv2",)
    package = "git+https://github.com/oxwhirl/smacv2.git"
    variable = "TENSORGROVE_SMACV2_PYTHON"

    # Once seeded, its own states of Python's and NumPy's global generators, which it draws from.
    _states: tuple[Any, Any] | None = None

    @property
    def _game(self) -> Any:
        """The StarCraft2Env. The wrapper that draws teams passes on reads, but no writes."""
        return getattr(self.env, "env", self.env)

    def names(self) -> list[str]:
        maps = importlib.import_module("smacv2.env.starcraft2.maps.smac_maps")
        return list(maps.get_smac_map_registry())

    def make(self, name: str, options: dict[str, Any]) -> None:
        classes = importlib.import_module("smacv2.env")
        draws_teams = "capability_config" in options
        build = classes.StarCraftCapabilityEnvWrapper if draws_teams else classes.StarCraft2Env
        self.env = build(map_name=name, **options)

    def sizes(self) -> tuple[int, ...]:
        env = self.env
        return env.n_agents, env.n_enemies, env.n_actions, env.get_obs_size(), env.get_state_size()

    def seed(self, seed: int) -> None:
        """Ends the game, which takes a seed only at its launch. The next reset launches it."""
        game = self._game
        game.close()
        game._sc2_proc, game._seed, game._episode_count = None, seed % 2**32, 0
        # The first reset adds the enemies' health to this.
        game.max_reward = game.n_enemies * game.reward_death_value + game.reward_win
        source = numpy.random.default_rng(seed)
        for distribution in getattr(self.env, "env_key_to_distribution_map", {}).values():
            _seed_generators(distribution, source)
        legacy = numpy.random.RandomState(seed % 2**32)
        self._states = random.Random(seed).getstate(), legacy.get_state()

    def reset(self) -> dict[str, Any]:
        game = self._game
        # Until it has counted an episode, each reset would launch one more game and shrink rewards.
        if game._sc2_proc is not None:
            game._episode_count = max(game._episode_count, 1)
        with self._own_generators():
            # The wrapper returns None if it had to try twice.
            return self._view(*(self.env.reset() or (self.env.get_obs(), self.env.get_state())))

    def step(self, actions: list[int]) -> dict[str, Any]:
        with self._own_generators():
            reward, done, info = self.env.step(actions)
            view = self._view(self.env.get_obs(), self.env.get_state())
        truncated = bool(info.get("episode_limit"))
        flags = {"terminated": bool(done) and not truncated, "truncated": truncated}
        return {**view, **flags, "reward": float(reward), "info": info}

    def unit_name(self, agent: int) -> str:
        game = self._game
        kind = game.agents[agent].unit_type
        # On maps of marines alone, only the table of names has the right number.
        known = {getattr(game, f"{name}_id"): name for name in _UNITS}
        known.update(game.id_to_unit_name_map)
        if kind not in known:
            raise AssertionError(f"agent {agent} has the unit type {kind}, which has no name")
        return known[kind]

    def _view(self, observations: Any, state: Any) -> dict[str, Any]:
        return {
            "observation": numpy.array(observations, dtype="float32"),
            "action_mask": numpy.array(self.env.get_avail_actions(), dtype=bool),
            "state": state,
            "info": {},
            "terminated": False,
            "truncated": False,
        }

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        if self._states is None:
            yield
            return
        outer = self._swap(self._states)
        try:
            yield
        finally:
            self._states = self._swap(outer)

    @staticmethod
    def _swap(states: tuple[Any, Any]) -> tuple[Any, Any]:
        before = random.getstate(), numpy.random.get_state()
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        return before
