"""Vector environments, driven so that each row reads as a single environment would."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch
from numpy.typing import NDArray

from tensorgrove import TensorDict, TensorDictBase
from tensorgrove.envs._adapters._batch_codec import BatchCodec
from tensorgrove.envs._adapters._spaces import Layout
from tensorgrove.envs.libs._gym_backend import is_legacy
from tensorgrove.envs.libs._gym_members import EndingCheck, copied_endings, exact_infos, is_kind

InfoReader = Callable[[Any, Any], Any]
Rows = NDArray[numpy.bool_]

_FINAL_KEYS = ("final_obs", "final_observation", "final_info")
_AS_IS = contextlib.nullcontext()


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


def _partial_reset_of(env: Any, mode: str) -> Callable[[Any, Rows, dict[str, Any]], Any] | None:
    """How to reset some rows. One that does not know the mask would silently reset them all."""
    is_known = is_kind(env.unwrapped, "SyncVectorEnv", "AsyncVectorEnv", "AtariVectorEnv")
    if mode == "Disabled" or (is_known and hasattr(env.unwrapped, "autoreset_mode")):
        return _reset_by_mask
    return _reset_cartpoles if is_kind(env.unwrapped, "CartPoleVectorEnv") else None


def _check_vector(env: Any, mode: str, observation: Layout | None, pixels: Layout | None) -> None:
    is_shared = getattr(env.unwrapped, "shared_memory", None)
    if is_shared and observation and any(dtype is None for _, _, dtype in observation.leaves):
        raise ValueError(
            "an AsyncVectorEnv never updates the text and other objects that it reads from shared "
            'memory. Make it with shared_memory=False and autoreset_mode="Disabled".'
        )
    if mode == "NextStep" and is_shared is False:
        raise ValueError(
            "an AsyncVectorEnv with shared_memory=False restarts a finished row on its next step "
            'even if it has been reset since. Make it with autoreset_mode="Disabled".'
        )
    if mode == "SameStep" and pixels is not None:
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
    positions: list[int] = numpy.flatnonzero(rows).tolist()
    return positions


def _arrays(observation: TensorDictBase) -> Any:
    return observation.to_dict(convert_tensors="numpy")


def _read_infos(
    output: TensorDictBase, infos: Mapping[int, Any], readers: Sequence[InfoReader]
) -> TensorDictBase:
    for row, info in infos.items():
        own = output[row]
        for reader in readers:
            result = reader(info, own)
            own = own if result is None else result
        output[row] = own
    return output


class VectorSimulator:
    """Hides auto-resets: an episode ends on its last observation, and `reset` starts the next.

    Outputs hold nothing of meaning in the rows that were not asked for.
    """

    _check_ending: EndingCheck | None = None

    def __init__(
        self, env: Any, action: Layout, observation: Layout | None, pixels: Layout | None
    ) -> None:
        self._env, self._size = env, env.num_envs
        self._mode = _autoreset_mode(env)
        _check_vector(env, self._mode, observation, pixels)
        self._reset_some = _partial_reset_of(env, self._mode)
        if self._mode == "SameStep" and is_kind(env.unwrapped, "AsyncVectorEnv"):
            self._check_ending = EndingCheck(env.unwrapped)
        self._action = BatchCodec("action", action, self._size)
        self._observation, self._pixels = (
            None if layout is None else BatchCodec(f"simulator's {what}", layout, self._size)
            for what, layout in (("observation", observation), ("image", pixels))
        )
        self.all_rows: Rows = numpy.ones(self._size, bool)
        self.has_started = False
        # Rows that must be reset before they are stepped.
        self.spent: Rows = ~self.all_rows
        # Those of them whose episode the latest step ended.
        self._ended: Rows = ~self.all_rows
        # The latest observations and infos with which same-step auto-reset began an episode.
        self._beginnings: tuple[TensorDictBase, Any] | None = None

    def reset(
        self, rows: Rows, arguments: dict[str, Any], readers: Sequence[InfoReader] = ()
    ) -> TensorDictBase:
        """First observations for `rows`, of which there is at least one."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if "reset_mask" in arguments.get("options", ()):
            raise ValueError('to reset some rows, pass a tensordict with a "_reset" mask')
        rows = rows if self.has_started else self.all_rows
        # The simulator has begun some episodes by itself. They serve, unless a seed or options ask
        # for others.
        has_begun = self.has_started and self._beginnings is not None and not arguments
        fresh = rows & ~self._ended if has_begun else rows
        if fresh.any() and rows.all() and self._reset_some is None:
            fresh = rows
        begun, begun_info = self._beginnings or (None, None)
        if begun is None or fresh.any():
            with self._reading(readers):
                observation, info = self._restart(fresh, arguments)
            output = self._observe(observation)
        else:
            output, info = begun.clone(), None
        self.spent, self._ended = self.spent & ~rows, self._ended & ~rows
        infos = {
            row: _info_of(info, row) if fresh[row] else self._first_info(begun_info, row)
            for row in (_positions(rows) if readers else ())
        }
        return _read_infos(output, infos, readers)

    def step(
        self, tensordict: TensorDictBase, rows: Rows, readers: Sequence[InfoReader] = ()
    ) -> TensorDictBase:
        """The outcome for `rows`. The others move too, and so are spent."""
        if not self.has_started:
            self.reset(self.all_rows, {})
        if (refused := rows & self.spent).any():
            raise RuntimeError(
                f"step: the rows {_positions(refused)} have finished. Reset them, as "
                'step_and_maybe_reset does, or leave them out with a "_step" mask.'
            )
        action = self._action.write(tensordict)
        if self._mode == "Disabled" and self._ended.any():
            self._restart(self._ended, {})
        is_same_step = self._mode == "SameStep"
        with (
            self._reading(readers),
            copied_endings(self._env.unwrapped) if is_same_step else _AS_IS,
        ):
            observation, reward, terminated, truncated, info = self._env.step(action)
        terminated = self._column("terminated", terminated, numpy.bool_)
        truncated = self._column("truncated", truncated, numpy.bool_)
        done = terminated | truncated
        self._ended = done[:, 0].copy()
        self.spent = self._ended | ~rows
        self._beginnings = None

        output = self._observe(observation)
        infos = {row: _info_of(info, row) for row in (_positions(rows) if readers else ())}
        if is_same_step and self._ended.any():
            self._beginnings = output.clone(), info
            for row in _positions(self._ended & rows):
                last, final_info = self._ending(info, row)
                if self._check_ending is not None:
                    self._check_ending(row, "observation", _arrays(last), _arrays(output[row]))
                    if readers:
                        self._check_ending(row, "info", final_info, self._first_info(info, row))
                output[row] = last
                if readers:
                    infos[row] = final_info
        output["reward"] = torch.from_numpy(self._column("reward", reward, numpy.float32))
        output["done"] = torch.from_numpy(done)
        output["terminated"] = torch.from_numpy(terminated)
        output["truncated"] = torch.from_numpy(truncated)
        return _read_infos(output, infos, readers)

    def _reading(self, readers: Sequence[InfoReader]) -> contextlib.AbstractContextManager[None]:
        return exact_infos(self._env.unwrapped) if readers else _AS_IS

    def _restart(self, rows: Rows, arguments: dict[str, Any]) -> Any:
        if rows.all():
            result = self._env.reset(**arguments)
        elif self._reset_some is not None:
            result = self._reset_some(self._env, rows, arguments)
        else:
            raise RuntimeError(
                f"reset: {type(self._env.unwrapped).__name__} cannot reset the rows "
                f"{_positions(rows)} and leave the others. Use a SerialEnv or a ParallelEnv, or a "
                'Gymnasium vector environment with autoreset_mode="Disabled".'
            )
        self.has_started = True
        return result

    def _observe(self, observation: Any) -> TensorDictBase:
        if self._observation is None:
            output: TensorDictBase = TensorDict(batch_size=[self._size])
        else:
            output = self._observation.read(observation)
        if self._pixels is not None:
            output.update(self._pixels.read(self._env.render()))
        return output

    def _column(self, name: str, values: Any, dtype: type[numpy.generic]) -> NDArray[Any]:
        column = numpy.array(values, dtype)
        if column.shape not in ((self._size,), (self._size, 1)):
            raise RuntimeError(
                f"the simulator's {name} has shape {list(column.shape)}, not [{self._size}]"
            )
        return column.reshape(-1, 1)

    def _ending(self, info: Any, row: int) -> tuple[TensorDictBase, Any]:
        """The last observation and info of a row that has been reset in the same step."""
        own = _info_of(info, row)
        observation = own.get("final_obs", own.get("final_observation"))
        if observation is None or self._observation is None:
            raise RuntimeError(f'step: row {row} was reset, and its info has no "final_obs"')
        return self._observation.row.read(observation), own.get("final_info", {})

    @staticmethod
    def _first_info(info: Any, row: int) -> Any:
        return {key: value for key, value in _info_of(info, row).items() if key not in _FINAL_KEYS}
