"""Vector environments, driven so that each row reads as a single environment would."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from tensorgrove.envs._adapters._spaces import kind_of
from tensorgrove.envs.libs._gym_backend import is_legacy
from tensorgrove.envs.libs._gym_members import (
    EndingCheck,
    copied_endings,
    exact_infos,
    fits_row,
    is_kind,
)

Rows = NDArray[numpy.bool_]

_FINAL_KEYS = ("final_obs", "final_observation", "final_info")


def _autoreset_mode(env: Any) -> str:
    """One of "NextStep", "SameStep" and "Disabled"."""
    # The attribute comes first, because some classes share one metadata dict among all instances.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        return "SameStep" if is_legacy(env) else "NextStep"
    return str(getattr(mode, "value", mode))


class _KeptOptions(dict[str, Any]):
    """Keeps the mask, which Gymnasium pops before its own wrappers have read it."""

    def pop(self, key: str, *default: Any) -> Any:
        return self[key] if key == "reset_mask" else super().pop(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _wrappers(env: Any) -> Iterator[Any]:
    while env is not env.unwrapped:
        yield env
        env = env.env


def _reset_by_mask(env: Any, rows: Rows, arguments: dict[str, Any]) -> Any:
    kind = dict if env is env.unwrapped else _KeptOptions
    options = kind(arguments.get("options", {}), reset_mask=rows.copy())
    # NormalizeReward ignores the mask, and would restart the returns of all rows.
    returns = [
        (wrapper, name, numpy.copy(old))
        for wrapper in _wrappers(env)
        if is_kind(wrapper, "NormalizeReward")
        for name, old in vars(wrapper).items()
        if name in ("accumulated_reward", "_prev_dones")
    ]
    result = env.reset(**{**arguments, "options": options})
    for wrapper, name, old in returns:
        getattr(wrapper, name)[~rows] = old[~rows]
    return result


def _reset_cartpoles(env: Any, rows: Rows, arguments: dict[str, Any]) -> Any:
    """Gymnasium's NumPy CartPole ignores the mask, so the other rows are put back afterwards."""
    before = {name: getattr(env.unwrapped, name) for name in ("state", "steps", "prev_done")}
    result = _reset_by_mask(env, rows, arguments)
    for name, old in before.items():
        setattr(env.unwrapped, name, numpy.where(rows, getattr(env.unwrapped, name), old))
    return result


def _reset_members(env: Any, rows: Rows) -> Any:
    """A fast path for the masked reset of a SyncVectorEnv, which batches all rows again."""
    positions, firsts = _positions(rows), []
    for row in positions:
        firsts.append(env.envs[row].reset()[0])
        env._env_obs[row], env._autoreset_envs[row] = firsts[-1], False
    return _with_rows(positions, env._observations, *firsts)


def _has_plain_members(env: Any) -> bool:
    """Whether `env` is Gymnasium's own SyncVectorEnv, with no wrapper, and observes one array."""
    own = vars(env)
    return (
        f"{type(env).__module__}.{type(env).__name__}".endswith("sync_vector_env.SyncVectorEnv")
        and {"_env_obs", "_autoreset_envs"} <= own.keys()
        and isinstance(own.get("_observations"), numpy.ndarray)
    )


def _partial_reset_of(env: Any, mode: str) -> Callable[[Any, Rows, dict[str, Any]], Any] | None:
    """How to reset some rows. One that does not know the mask would silently reset them all."""
    is_known = is_kind(env.unwrapped, "SyncVectorEnv", "AsyncVectorEnv", "AtariVectorEnv")
    if mode == "Disabled" or (is_known and hasattr(env.unwrapped, "autoreset_mode")):
        return _reset_by_mask
    return _reset_cartpoles if is_kind(env.unwrapped, "CartPoleVectorEnv") else None


def _check_vector(env: Any, mode: str, has_objects: bool, renders: bool) -> None:
    is_shared = getattr(env.unwrapped, "shared_memory", None)
    if is_shared and has_objects:
        raise ValueError(
            "an AsyncVectorEnv never updates the text and other objects that it reads from shared "
            'memory. Make it with shared_memory=False and autoreset_mode="Disabled".'
        )
    if mode == "NextStep" and is_shared is False:
        raise ValueError(
            "an AsyncVectorEnv with shared_memory=False restarts a finished row on its next step "
            'even if it has been reset since. Make it with autoreset_mode="Disabled".'
        )
    if mode == "SameStep" and renders:
        raise ValueError(
            "from_pixels cannot see the last frame of an episode in a vector environment that "
            "resets in the same step. Use another autoreset_mode, or a SerialEnv."
        )
    if getattr(env.unwrapped, "observation_mode", None) == "different":
        raise ValueError("one spec cannot describe members whose spaces differ. Use a SerialEnv.")


def _info_of(info: Any, row: int) -> Any:
    """One member's own info dict. In a batched one, "_key" marks the rows that have "key"."""
    if not isinstance(info, Mapping):
        is_column = isinstance(info, (list, tuple)) or numpy.ndim(info) > 0
        return info[row] if is_column else info
    masks = {f"_{key}" for key in info}
    return {
        key: _info_of(value, row)
        for key, value in info.items()
        if key not in masks and (f"_{key}" not in info or info[f"_{key}"][row])
    }


def _positions(rows: Rows) -> list[int]:
    positions: list[int] = rows.nonzero()[0].tolist()
    return positions


def _map_columns(function: Callable[..., Any], space: Any, *values: Any) -> Any:
    """Calls `function` on the parts that `values` have for each innermost space of `space`."""
    kind = kind_of(space)
    if kind == "Dict":
        return {
            name: _map_columns(function, part, *(value[name] for value in values))
            for name, part in space.spaces.items()
        }
    if kind == "Tuple":
        parts = zip(space.spaces, *values, strict=True)
        return tuple(_map_columns(function, *items) for items in parts)
    return function(*values)


def _with_rows(rows: Sequence[int], column: Any, *values: Any) -> Any:
    """A copy of `column` with `values` in those rows."""
    # An array would cast or broadcast a value that does not fit, which the ports must refuse.
    result = column.copy() if all(fits_row(column, value) for value in values) else list(column)
    for row, value in zip(rows, values, strict=True):
        result[row] = value
    return result


def _cast_like(column: Any, value: Any) -> Any:
    return numpy.asarray(value, column.dtype) if isinstance(column, numpy.ndarray) else value


def _first_info(info: Any, row: int) -> Any:
    return {key: value for key, value in _info_of(info, row).items() if key not in _FINAL_KEYS}


class VectorSimulator:
    """Hides auto-resets: an episode ends on its last observation, and `reset` starts the next.

    Both methods return what Gymnasium's do, but that the last item has an info dict for each row
    that was asked for, and only with `reads_infos`. The other rows' values mean nothing.
    """

    def __init__(self, env: Any, *, has_objects: bool, renders: bool) -> None:
        self._env, self._mode = env, _autoreset_mode(env)
        _check_vector(env, self._mode, has_objects, renders)
        self._reset_some = _partial_reset_of(env, self._mode)
        self._resets_members = _has_plain_members(env)
        is_checked = self._mode == "SameStep" and is_kind(env.unwrapped, "AsyncVectorEnv")
        self._check_ending = EndingCheck(env.unwrapped) if is_checked else None
        self._all_rows: Rows = numpy.ones(env.num_envs, bool)
        # If false, `step` does no more than the simulator's own, unless it reads infos.
        self.tracks_endings = self._mode != "NextStep"
        # With that, the rows that the latest step ended and that wait for a reset.
        self.ended: Rows = ~self._all_rows
        # The observations and infos of the latest step, if it began episodes by same-step resets.
        self.beginnings: tuple[Any, Any] | None = None

    def reset(self, rows: Rows | None, arguments: dict[str, Any], reads_infos: bool) -> Any:
        """Begins an episode in `rows`, of which there is at least one, or else in all."""
        is_plain = self._resets_members and not (arguments or reads_infos or self.beginnings)
        if is_plain and rows is not None:
            self.ended[rows] = False
            return _reset_members(self._env, rows), {}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if "reset_mask" in arguments.get("options", ()):
            raise ValueError('to reset some rows, pass a tensordict with a "_reset" mask')
        fresh = asked = self._all_rows if rows is None else rows
        observation, begun_info = self.beginnings or (None, None)
        # The episodes that the simulator has begun serve, unless a seed or options ask for others.
        if self.beginnings is not None and not arguments:
            fresh = asked & ~self.ended
            if rows is None and self._reset_some is None and fresh.any():
                fresh = asked
        info = None
        if fresh is asked or fresh.any():
            with exact_infos(self._env.unwrapped) if reads_infos else contextlib.nullcontext():
                observation, info = self._restart(fresh, arguments)
        self.ended[asked] = False
        return observation, {
            row: _info_of(info, row) if fresh[row] else _first_info(begun_info, row)
            for row in (_positions(asked) if reads_infos else ())
        }

    def step(self, action: Any, left_out: Sequence[int], reads_infos: bool) -> Any:
        """Moves all rows. The results of those in `left_out` are not used."""
        env, mode = self._env, self._mode
        if left_out and mode == "Disabled" and self.ended.any():
            self._restart(self.ended, {})
        if reads_infos or mode == "SameStep":
            with contextlib.ExitStack() as patches:
                if reads_infos:
                    patches.enter_context(exact_infos(env.unwrapped))
                if mode == "SameStep":
                    patches.enter_context(copied_endings(env.unwrapped))
                observation, reward, terminated, truncated, info = env.step(action)
        else:
            observation, reward, terminated, truncated, info = env.step(action)
        infos = {}
        if reads_infos:
            infos = {row: _info_of(info, row) for row in range(env.num_envs) if row not in left_out}
        if self.tracks_endings:
            self.ended = numpy.logical_or(terminated, truncated).ravel()
        if mode == "SameStep":
            ended = _positions(self.ended)
            self.beginnings = (observation, info) if ended else None
            if rows := [row for row in ended if row not in left_out]:
                observation = self._with_endings(rows, observation, info, infos)
        return observation, reward, terminated, truncated, infos

    def _restart(self, rows: Rows, arguments: dict[str, Any]) -> Any:
        if numpy.count_nonzero(rows) == len(rows):
            return self._env.reset(**arguments)
        if self._reset_some is None:
            raise RuntimeError(
                f"reset: {type(self._env.unwrapped).__name__} cannot reset the rows "
                f"{_positions(rows)} and leave the others. Use a SerialEnv or a ParallelEnv, or a "
                'Gymnasium vector environment with autoreset_mode="Disabled".'
            )
        return self._reset_some(self._env, rows, arguments)

    def _with_endings(self, rows: list[int], first: Any, info: Any, infos: dict[int, Any]) -> Any:
        """The observations `first`, but with the last ones of the episodes that ended in `rows`.

        Those rows of `infos` get their last info dicts too.
        """
        space, lasts = self._env.single_observation_space, []
        for row in rows:
            own = _info_of(info, row)
            if (last := own.get("final_obs", own.get("final_observation"))) is None:
                raise RuntimeError(f'step: row {row} was reset, and its info has no "final_obs"')
            lasts.append(last)
            if infos:
                infos[row] = own.get("final_info", {})
            if self._check_ending is not None:
                begun = _map_columns(operator.itemgetter(row), space, first)
                last = _map_columns(_cast_like, space, first, last)
                self._check_ending(row, "observation", last, begun)
                if infos:
                    self._check_ending(row, "info", infos[row], _first_info(info, row))
        return _map_columns(functools.partial(_with_rows, rows), space, first, *lasts)
