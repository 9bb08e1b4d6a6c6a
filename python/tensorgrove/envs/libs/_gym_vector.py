"""Vector environments, driven so that each row reads as a single environment would."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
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
    return str(getattr(mode, "value", mode) or ("SameStep" if is_legacy(env) else "NextStep"))


class _KeptOptions(dict[str, Any]):
    """Keeps the mask, which Gymnasium pops before its own wrappers have read it."""

    def pop(self, key: str, *default: Any) -> Any:
        return self[key] if key == "reset_mask" else super().pop(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _reset_by_mask(env: Any, rows: Rows, arguments: dict[str, Any]) -> Any:
    kind = dict if env is env.unwrapped else _KeptOptions
    options = kind(arguments.get("options", {}), reset_mask=rows.copy())
    # NormalizeReward ignores the mask, and would restart the returns of all rows.
    returns, wrapper = [], env
    while wrapper is not env.unwrapped:
        if is_kind(wrapper, "NormalizeReward"):
            names = vars(wrapper).keys() & {"accumulated_reward", "_prev_dones"}
            returns += [(wrapper, name, numpy.copy(getattr(wrapper, name))) for name in names]
        wrapper = wrapper.env
    result = env.reset(**{**arguments, "options": options})
    for wrapper, name, old in returns:
        getattr(wrapper, name)[~rows] = old[~rows]
    return result


def _reset_cartpoles(env: Any, rows: Rows, arguments: dict[str, Any]) -> Any:
    """Gymnasium's NumPy CartPole ignores the mask, so the other rows are put back afterwards."""
    before = {name: getattr(env.unwrapped, name) for name in ("state", "steps", "prev_done")}
    result = _reset_by_mask(env, rows, arguments)
    for name, values in before.items():
        numpy.copyto(values, getattr(env.unwrapped, name), where=rows)
        setattr(env.unwrapped, name, values)
    return result


def _has_plain_members(env: Any) -> bool:
    """Whether `env` is Gymnasium's own SyncVectorEnv, with no wrapper, and observes one array."""
    own = vars(env)
    return (
        f"{type(env).__module__}.{type(env).__name__}".endswith("sync_vector_env.SyncVectorEnv")
        and own.keys() & {"_env_obs", "_autoreset_envs", "step"} == {"_env_obs", "_autoreset_envs"}
        and isinstance(own.get("_observations"), numpy.ndarray)
    )


def _partial_reset_of(env: Any, mode: str) -> Callable[[Any, Rows, dict[str, Any]], Any] | None:
    """How to reset some rows. None if `env` may ignore the mask, and so reset them all."""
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
    return rows.nonzero()[0].tolist()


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
        self.resets_in_same_step = self._mode == "SameStep"
        self._reset_some = _partial_reset_of(env, self._mode)
        self._calls_members = _has_plain_members(env)
        is_checked = self._mode == "SameStep" and is_kind(env.unwrapped, "AsyncVectorEnv")
        self._check_ending = EndingCheck(env.unwrapped) if is_checked else None
        # If false, `step` does no more than the simulator's own, unless it reads infos.
        self.tracks_endings = self._mode != "NextStep" or self._calls_members
        # If it tracks endings, the rows that the latest step ended and that wait for a reset.
        self.ended: Rows = numpy.zeros(env.num_envs, bool)
        # The observations and infos of the latest step, if it began episodes by same-step resets.
        self.beginnings: tuple[Any, Any] | None = None

    def reset(self, rows: Rows | None, arguments: dict[str, Any], reads_infos: bool) -> Any:
        """Begins an episode in `rows`, of which there is at least one, or else in all."""
        env = self._env
        if rows is not None and not (arguments or reads_infos or self.beginnings):
            self.ended[rows] = False
            if not self._calls_members:
                return self._restart(rows, {})
            for row in _positions(rows):
                env._env_obs[row], env._autoreset_envs[row] = env.envs[row].reset()[0], False
            return numpy.array(env._env_obs), {}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if "reset_mask" in arguments.get("options", ()):
            raise ValueError('to reset some rows, pass a tensordict with a "_reset" mask')
        fresh = asked = numpy.ones(env.num_envs, bool) if rows is None else rows
        observation, begun_info = self.beginnings or (None, None)
        # The episodes that the simulator has begun serve, unless a seed or options ask for others.
        if self.beginnings is not None and not arguments:
            fresh = asked & ~self.ended
            if rows is None and self._reset_some is None and fresh.any():
                fresh = asked
        info = None
        if fresh is asked or fresh.any():
            with exact_infos(env.unwrapped) if reads_infos else contextlib.nullcontext():
                observation, info = self._restart(fresh, arguments)
        self.ended[asked] = False
        return observation, {
            row: _info_of(info, row) if fresh[row] else _first_info(begun_info, row)
            for row in (_positions(asked) if reads_infos else ())
        }

    def step(self, action: Any, left_out: Sequence[int], reads_infos: bool) -> Any:
        """Moves all rows. The results of those in `left_out` are not used."""
        env, mode = self._env, self._mode
        is_plain = isinstance(action, numpy.ndarray) and not (left_out or reads_infos)
        if is_plain and self._calls_members:
            return self._step_members(action)
        if left_out and mode == "Disabled" and self.ended.any():
            self._restart(self.ended, {})
        with (
            exact_infos(env.unwrapped) if reads_infos else contextlib.nullcontext(),
            copied_endings(env.unwrapped) if mode == "SameStep" else contextlib.nullcontext(),
        ):
            observation, reward, terminated, truncated, info = env.step(action)
        read = range(env.num_envs if reads_infos else 0)
        infos = {row: _info_of(info, row) for row in read if row not in left_out}
        if self.tracks_endings:
            self.ended = numpy.logical_or(terminated, truncated).ravel()
        if mode == "SameStep":
            ended = _positions(self.ended)
            self.beginnings = (observation, info) if ended else None
            if rows := [row for row in ended if row not in left_out]:
                observation = self._with_endings(rows, observation, info, infos)
        return observation, reward, terminated, truncated, infos

    def _step_members(self, actions: Any) -> Any:
        """A fast path for a SyncVectorEnv's `step`, whose batching costs as much as cheap steps."""
        env, resets = self._env, self._mode == "SameStep"
        rewards, terminated, truncated = env._rewards, env._terminations, env._truncations
        latest, lasts, infos = env._env_obs, env._env_obs.copy(), [None] * env.num_envs
        for row, member in enumerate(env.envs):
            last, rewards[row], terminated[row], truncated[row], _ = member.step(actions[row])
            latest[row] = lasts[row] = last
            if resets and (terminated[row] or truncated[row]):
                lasts[row] = numpy.array(last)  # The reset may overwrite it.
                latest[row], infos[row] = member.reset()
        self.ended = env._autoreset_envs = terminated | truncated
        self.beginnings = (numpy.array(latest), infos) if resets and self.ended.any() else None
        return numpy.array(lasts), rewards, terminated, truncated, {}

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
