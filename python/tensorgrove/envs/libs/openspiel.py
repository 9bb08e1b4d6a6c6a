"""OpenSpiel's games: turn-based, simultaneous and with chance."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey, TensorDictBase
from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import Adapter, TaskNames, flag_specs, unknown_task
from tensorgrove.envs._adapters._ports import Input, Output, Route
from tensorgrove.envs._adapters._spaces import Path
from tensorgrove.envs._marl import MarlGroupMapType
from tensorgrove.envs.libs._groups import GroupMap, Groups
from tensorgrove.specs import Categorical, Composite, NonTensor, OneHot, Unbounded

__all__ = ["OpenSpielEnv", "OpenSpielWrapper"]

# What `current_player` gives in place of a player.
_CHANCE, _EVERYONE, _NOBODY = -1, -2, -4
# The items of an outcome.
_STATE, _PLAYER, _IS_OVER, _ALLOWED, _REWARDS = range(5)


def _library(module: str = "pyspiel") -> Any:
    return require(module, feature="OpenSpielEnv", package='"tensorgrove[open-spiel]"')


class _View:
    """What a player sees of a state. An observer's buffer spares a list of Python's floats."""

    def __init__(self, game: Any, name: str, player: int) -> None:
        self._arguments, self._player = (game, name, player), player
        self._ask, self._fill = methodcaller(f"{name}_tensor", player), None
        if hasattr(game, "make_py_observer"):
            return
        module = _library("open_spiel.python.observation")
        kind = module.INFO_STATE_OBS_TYPE if name == "information_state" else None
        observer = module.make_observation(game, kind)
        shape = getattr(game, f"{name}_tensor_shape")()
        if numpy.shape(getattr(observer, "tensor", ())) == (math.prod(shape),):
            self._fill, self._buffer = observer.set_from, observer.tensor.reshape(shape)

    def __call__(self, state: Any) -> Any:
        if self._fill is None:
            return self._ask(state)
        self._fill(state, self._player)
        return self._buffer

    def __reduce__(self) -> tuple[Any, ...]:
        return _View, self._arguments


class OpenSpielWrapper(Adapter):
    """A `pyspiel.State`. Chance moves are made between steps, so players never see them.

    Each group of players has "action", "action_mask" and the "reward" of the last step, and
    whichever of "observation" and "information_state" the game provides. A player who waits may
    only choose action 0. The root has "current_player", as OpenSpiel numbers it.

    Args:
        group_map: of the players "player_0", "player_1" and so on. None gives each a group.
        categorical_actions: actions are positions, not one-hot vectors.
        return_state: add "state", a string from which `reset` resumes if its input has it.
        chance_sampler: picks one of a list of outcomes, given a list of their probabilities.
    """

    libname = "pyspiel"
    git_url = "https://github.com/google-deepmind/open_spiel"
    available_envs = TaskNames(lambda: _library().registered_names())
    _supports_set_state = True

    def __init__(
        self,
        env: Any = None,
        *,
        group_map: GroupMap | None = MarlGroupMapType.ALL_IN_ONE_GROUP,
        categorical_actions: bool = False,
        return_state: bool = False,
        chance_sampler: Callable[[list[int], list[float]], int] | None = None,
        frame_skip: int = 1,
        **kwargs: Any,
    ) -> None:
        # A state that is restored may be the last of its game.
        super().__init__(**{**kwargs, "allow_done_after_reset": True})
        spiel = _library()
        if not isinstance(env, spiel.State):
            raise TypeError(f"env must be a pyspiel.State, got {env!r}")
        self._take_batch_size(())
        if frame_skip != 1:
            raise ValueError("a move of a game cannot be repeated: frame_skip must be 1")
        self._env, self._game = env, env.get_game()
        kind = self._game.get_type()
        if kind.dynamics == spiel.GameType.Dynamics.MEAN_FIELD:
            raise RuntimeError(f"{kind.short_name!r} is a mean-field game, which is not supported")
        self.parallel = kind.dynamics == spiel.GameType.Dynamics.SIMULTANEOUS
        self.has_observation = kind.provides_observation_tensor
        self.has_information_state = kind.provides_information_state_tensor
        self.categorical_actions, self.return_state = categorical_actions, return_state
        self._chance_sampler = chance_sampler
        self._random = numpy.random.default_rng()
        self.agent_names = [f"player_{at}" for at in range(env.num_players())]
        self._groups = Groups(
            MarlGroupMapType.ONE_GROUP_PER_AGENT if group_map is None else group_map,
            self.agent_names,
        )
        self.group_map, self.agent_names_to_indices_map = self._groups.map, self._groups.positions
        self._waiting = bytearray(move == 0 for move in range(env.num_distinct_actions()))
        self._declare()
        # The given state can be stepped as it is.
        allowed = self._outcome(self._pass_chance(), None)[_ALLOWED]
        for group, players in self._groups.members.items():
            mask = torch.from_numpy(numpy.array([allowed[at] for at in players], bool))
            self.full_action_spec[group, "action"].update_mask(mask.to(self.device))
        self._has_been_reset = True

    def _declare(self) -> None:
        groups, count, options = self._groups, len(self.agent_names), len(self._waiting)
        provided = {
            "observation": self.has_observation,
            "information_state": self.has_information_state,
        }
        views = [name for name, is_provided in provided.items() if is_provided]
        seen = Composite(
            {name: Unbounded(getattr(self._game, f"{name}_tensor_shape")()) for name in views}
        )
        seen["action_mask"] = Categorical(2, (options,), dtype=torch.bool)
        observed = groups.stack([seen] * count)
        observed["current_player"] = Unbounded((), dtype=torch.int32)
        routes: list[dict[Path, Route]] = [
            {
                **{(name,): (_STATE, _View(self._game, name, at)) for name in views},
                ("action_mask",): (_ALLOWED, at),
                ("reward",): (_REWARDS, at),
            }
            for at in range(count)
        ]
        outputs: dict[NestedKey, Output | Route] = {
            **groups.outputs(routes),
            "current_player": (_PLAYER,),
            "done": (_IS_OVER,),
            "terminated": (_IS_OVER,),
        }
        if self.return_state:
            observed["state"] = NonTensor((), example_data="")
            outputs["state"] = (_STATE, methodcaller("serialize"))
        action = (Categorical if self.categorical_actions else OneHot)(options, dtype=torch.int64)
        self.observation_spec = observed
        self.action_spec = groups.stack([Composite(action=action)] * count)
        self.reward_spec = groups.stack([Composite(reward=Unbounded(1))] * count)
        self.done_spec = flag_specs((1,), "done", "terminated")
        self._connect(
            outputs,
            dict.fromkeys(groups.keys("action"), Input(per_agent=True)),
            masks=dict(zip(groups.keys("action"), groups.keys("action_mask"), strict=True)),
        )

    def _restart(
        self, rows: torch.Tensor | None, tensordict: TensorDictBase | None, /, **kwargs: Any
    ) -> Any:
        set_state = kwargs.get("set_state")
        if set_state is not False and tensordict is not None and "state" in tensordict:
            self._env = self._game.deserialize_state(tensordict["state"])
        elif set_state:
            raise KeyError('reset: set_state needs the entry "state"')
        else:
            self._env = self._game.new_initial_state()
        return self._outcome(self._pass_chance(), None)

    def _simulate(self, *inputs: Any) -> Any:
        state, actions = self._env, self._groups.by_agent(inputs)
        player = state.current_player()
        if player == _NOBODY:
            return self._outcome(player, [0.0] * len(actions))
        if player == _EVERYONE:
            state.apply_actions(actions)
        else:
            state.apply_action(actions[player])
        return self._outcome(self._pass_chance(), state.rewards())

    def _pass_chance(self) -> int:
        """Makes chance's moves, and returns whose turn it then is."""
        state = self._env
        while (player := state.current_player()) == _CHANCE:
            outcomes, odds = zip(*state.chance_outcomes(), strict=True)
            if self._chance_sampler is None:
                bounds = list(itertools.accumulate(odds))
                outcome = outcomes[bisect.bisect(bounds, self._random.random() * bounds[-1])]
            elif (outcome := self._chance_sampler(list(outcomes), list(odds))) not in outcomes:
                raise ValueError(f"chance_sampler gave {outcome!r}, which is not among {outcomes}")
            state.apply_action(outcome)
        return player  # type: ignore[no-any-return]

    def _outcome(self, player: int, rewards: list[float] | None) -> tuple[Any, ...]:
        state, waiting = self._env, self._waiting
        allowed = [waiting] * len(self.agent_names)
        for at in (player,) if player >= 0 else range(len(allowed) if player == _EVERYONE else 0):
            if moves := state.legal_actions(at):
                # Far quicker to make than an array.
                allowed[at] = mask = bytearray(len(waiting))
                for move in moves:
                    mask[move] = True
        return state, player, player == _NOBODY, allowed, rewards

    def _set_seed(self, seed: int | None) -> None:
        self._random = numpy.random.default_rng(seed)


class OpenSpielEnv(OpenSpielWrapper):
    """An OpenSpiel game made by name. See OpenSpielWrapper for the options.

    Args:
        game_string: one of `available_envs`. It may have parameters, as in "go(board_size=9)".
        parameters: or those as a dict.
    """

    def __init__(
        self, game_string: str, *, parameters: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        spiel = _library()
        if (name := game_string.partition("(")[0]) not in (known := spiel.registered_names()):
            raise spiel.SpielError(unknown_task("OpenSpiel", name, known))
        game = spiel.load_game(game_string, *([dict(parameters)] if parameters else []))
        super().__init__(game.new_initial_state(), **kwargs)
        self.game_string = game_string
