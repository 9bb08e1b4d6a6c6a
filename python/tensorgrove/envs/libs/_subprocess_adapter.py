"""What the adapters share whose simulator may run in an interpreter of its own.

Such an adapter talks only to a driver from `_subprocess`, and does not care where that is.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import Adapter, TaskNames, unknown_task
from tensorgrove.envs.libs._child import Child, Remote
from tensorgrove.envs.libs._subprocess.driver import Driver

Interpreter = str | os.PathLike[str] | None


class RemoteDriver(Remote):
    """A driver in a new child."""

    def __init__(self, kind: type[Driver], child: Child, options: dict[str, Any]) -> None:
        super().__init__(child)
        child.ask("start", Path(inspect.getfile(kind.make)).stem, kind.__name__, options)
        # Looking a method up each time would double the cost of a step.
        for name in dir(kind):
            if not name.startswith("_") and name != "close" and callable(getattr(kind, name)):
                setattr(self, name, Remote(child, (name,)))

    def close(self) -> None:
        try:
            if self._child.is_idle:
                self._child.ask("call", ("close",), (), {})
        finally:
            self._child.close()


@contextlib.contextmanager
def _opened(kind: type[Driver], python: Interpreter, options: dict[str, Any]) -> Iterator[Any]:
    """A driver in the interpreter that `python` or its variable names, or else in this one."""
    python = python or os.environ.get(kind.variable)
    if python:
        child = Child(python)
        try:
            yield RemoteDriver(kind, child, options)
        except BaseException as error:
            child.close()
            if isinstance(error, ImportError):
                error.msg = f"{kind.library} cannot be imported in {child.python}: {error.msg}"
            raise
        return
    driver = kind(**options)
    try:
        for module in kind.modules:
            require(module, feature=kind.library, package=kind.package)
    except ImportError as error:
        raise ImportError(
            f"{error}\nTo run {kind.library} in an interpreter of its own, pass python=PATH or set "
            f"{kind.variable}.",
            name=error.name,
        ) from error.__cause__
    yield driver


@contextlib.contextmanager
def launched(
    kind: type[Driver], python: Interpreter, name: str, options: dict[str, Any], **settings: Any
) -> Iterator[Any]:
    """A driver with the task `name`. It is closed if the block fails, and else stays open."""
    if not isinstance(name, str):
        raise TypeError(f"{kind.library} needs the name of a task, got {type(name).__name__}")
    with _opened(kind, python, settings) as driver:
        if not driver.may_have(name):
            raise ValueError(unknown_task(kind.library, name, driver.names()))
        driver.make(name, options)
        try:
            yield driver
        except BaseException:
            driver.close()
            raise


def driver_of(kind: type[Driver], env: Any, *needs: str) -> Any:
    """A driver for a simulator that has the attributes `needs`, or `env` itself if it is one."""
    if isinstance(env, Driver | RemoteDriver):
        return env
    if missing := [name for name in needs if not hasattr(env, name)]:
        raise TypeError(
            f"expected an environment of {kind.library}, got a {type(env).__name__}, "
            f"which has no {missing[0]!r}"
        )
    driver = kind()
    driver.env = env
    return driver


def task_names(kind: type[Driver]) -> TaskNames:
    """`available_envs`, from the interpreter that the driver's variable names, or from this one."""

    def find() -> Any:
        with _opened(kind, None, {}) as driver, contextlib.closing(driver):
            return driver.names()

    return TaskNames(find)


class DriverAdapter(Adapter):
    """An adapter over a driver. `_env` is the simulator, or a Remote for it."""

    _driver: Any
    # The arguments of `launched`, if another simulator can be started with them.
    _launch: tuple[tuple[Any, ...], dict[str, Any]] | None = None

    def _attach(self, driver: Any, batch_size: tuple[int, ...] = ()) -> None:
        self._take_batch_size(batch_size)
        self._driver, self._env = driver, driver.env

    def _simulate(self, *inputs: Any) -> Any:
        return self._driver.step(*inputs)

    def _release(self) -> None:
        self._driver.close()

    def _acquire(self) -> bool:
        if self._launch is None:
            return False
        arguments, settings = copy.deepcopy(self._launch)
        with launched(*arguments, **settings) as driver:
            self._attach(driver, tuple(self.batch_size))
        self._has_been_reset = False
        return True
