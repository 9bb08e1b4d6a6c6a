"""The base of the adapters of simulators.

An adapter sets its specs, declares its ports with `_connect`, and supplies `_restart` and
`_simulate`. Compiled code checks actions, converts values, stacks agents, skips frames and applies
masks.
"""

from __future__ import annotations

import abc
import contextlib
import difflib
import functools
import importlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C, NestedKey, TensorDictBase
from tensorgrove._typing import DeviceLike
from tensorgrove._values._devices import or_default
from tensorgrove.envs._adapters._ports import Input, Output, Outputs, Ports
from tensorgrove.envs._batch._pools import check_counts
from tensorgrove.envs.batched_envs import ThreadedEnv
from tensorgrove.envs.common import EnvBase
from tensorgrove.specs import Categorical, Composite


class Adapter(_C.AdapterBase, EnvBase):
    """A simulator, held as `_env`, behind the EnvBase interface. Unknown attributes are its own."""

    libname = ""
    """The name of the simulator's package."""
    git_url = ""
    """Where the simulator's source is."""

    _env: Any
    _translates_values = True
    # Whether a rollout of a batch, given neither break flag, resets what is done and goes on.
    _batches_play_on = False

    def __init__(self, *, device: DeviceLike | None = None, **options: Any) -> None:
        super().__init__(device=usable_device(or_default(device)), **options)

    def _take_batch_size(self, shape: tuple[int, ...]) -> None:
        """Sets the simulator's batch size. Raises if the user asked for another."""
        if self.batch_size not in ((), shape):
            raise ValueError(
                f"the simulator has the batch size {list(shape)}, not {list(self.batch_size)}"
            )
        self.batch_size = shape

    def _connect(
        self, outputs: Outputs, inputs: Mapping[NestedKey, Input], frame_skip: int = 1, **more: Any
    ) -> None:
        """Takes the arguments of `Ports`. Call it after setting or changing the specs."""
        full = {
            key: way if isinstance(way, Output) else Output(way) for key, way in outputs.items()
        }
        self._ports = Ports(full, dict(inputs), frame_skip=operator.index(frame_skip), **more)
        self._compile_ports(self._ports)

    def _reconnect(self) -> None:
        """Connects a copy, or one that has been unpickled."""
        self._compile_ports(self._ports)

    @abc.abstractmethod
    def _restart(
        self, rows: torch.Tensor | None, tensordict: TensorDictBase | None, /, **kwargs: Any
    ) -> Any:
        """Resets the rows that a boolean mask picks, or all, and returns what routes start from.

        The other rows' values are not used. It gets the input and the keywords of `reset`, but no
        input for the automatic resets of a fast loop. It also runs before a first step.
        """

    def _plan_steps(self) -> object:
        """A `Plan` of `libs/_mujoco`, or None if the simulator's steps are never compiled."""
        return None

    @property
    def step_route(self) -> str:
        """Either "compiled", if C++ steps the task, or "python: " followed by the reason."""
        obstacle = self._step_obstacle()
        return f"python: {obstacle}" if obstacle else "compiled"

    @property
    def _plays_on(self) -> bool:
        return self._batches_play_on and self.batch_size.numel() > 1

    @property
    def lib(self) -> Any:
        """The simulator's package."""
        return importlib.import_module(self.libname.replace("-", "_"))

    def fast_encoding(self, mode: bool = True) -> Self:
        """Accepted for compatibility: values are converted by compiled code already."""
        return self

    def set_seed(self, seed: Any = None, static_seed: bool = False) -> Any:
        if self.is_closed:
            self._reopen()
        return super().set_seed(seed, static_seed)

    def _reopen(self) -> None:
        """Runs before a closed environment is reset or seeded."""
        if not self._acquire():
            raise RuntimeError(
                f"the environment is closed, and the simulator of {type(self).__name__} cannot be "
                "opened again. Make a new one."
            )
        self.is_closed = False

    def _acquire(self) -> bool:
        """Undoes `_release`, or returns false if that cannot be done."""
        return True

    def _release(self) -> None:
        """Closes the simulator."""
        if callable(close := getattr(self._env, "close", None)):
            close()

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            super().close()
            self._release()

    def __getattr__(self, name: str) -> Any:
        with contextlib.suppress(AttributeError):
            return super().__getattr__(name)
        if not name.startswith("_") and "_env" in vars(self):
            with contextlib.suppress(AttributeError):
                return getattr(self._env, name)
        raise AttributeError(f"{type(self).__name__} and its simulator have no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        progress = {"_was_reset": self._has_been_reset, "_was_finished": self._finished_rows}
        return {**super().__getstate__(), **progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        own = vars(self)
        if "_wiring" in own:  # from release 0.1.0
            self._ports = Ports(*own.pop("_wiring"))
        self._reconnect()
        self._has_been_reset = own.pop("_was_reset")
        self._finished_rows = own.pop("_was_finished", ())


class TaskNames:
    """`available_envs`: asks a simulator for its tasks. It has none if it is not installed."""

    def __init__(self, find: Callable[[], Iterable[Any]]) -> None:
        self._find = find

    def __get__(self, instance: object, owner: type) -> list[Any]:
        try:
            return list(self._find())
        except ImportError:
            return []


def take_options(kwargs: dict[str, Any], *names: str) -> dict[str, Any]:
    """Takes `names` and the options of all adapters out of `kwargs`, and leaves the simulator's.

    It raises for a missing GPU, so that no simulator is started in vain.
    """
    checks = ("allow_done_after_reset", "run_type_checks", "spec_locked")
    common = ("device", "batch_size", "frame_skip", *checks)
    usable_device(kwargs.get("device"))
    return {name: kwargs.pop(name) for name in (*common, *names) if name in kwargs}


def threaded_batch(
    cls: type, /, *args: Any, num_envs: int, num_threads: int = 1, **kwargs: Any
) -> ThreadedEnv:
    """A batch of `cls(*args, **kwargs)`."""
    check_counts(num_envs=num_envs)
    return ThreadedEnv(num_envs, functools.partial(cls, *args, **kwargs), num_threads=num_threads)


def flag_specs(shape: Sequence[int], *names: str, batch_size: Sequence[int] = ()) -> Composite:
    """A done spec with those flags, by default all three."""
    flags = names or ("done", "terminated", "truncated")
    return Composite(
        {name: Categorical(2, shape, dtype=torch.bool) for name in flags}, shape=batch_size
    )


def usable_device(device: DeviceLike | None) -> DeviceLike | None:
    if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f'the device {device} needs a GPU that torch can use, and there is none. Try "cpu".'
        )
    return device


def unknown_task(library: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`."""
    names = sorted(known)
    near = difflib.get_close_matches(str(name), names)
    if near:
        return f"{library} has no {name!r}. Did you mean {' or '.join(map(repr, near))}?"
    more = " and more" if len(names) > 20 else ""
    return f"{library} has no {name!r}. It has {', '.join(names[:20])}{more}."
