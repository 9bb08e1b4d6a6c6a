"""Keeps a SyncVectorEnv or an AsyncVectorEnv from garbling what its members return."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy

from tensorgrove.envs.libs._gym_backend import CopyEnding, skip_broken_checker


def is_kind(env: Any, *names: str) -> bool:
    """Whether `env` derives from a class with one of those names, in either backend."""
    return any(cls.__name__ in names for cls in type(env).__mro__)


def fits_row(column: Any, value: Any) -> bool:
    """Whether `column` is an array with rows of just the dtype and the shape of `value`."""
    numbers = (int, float, numpy.generic, numpy.ndarray)
    if not isinstance(column, numpy.ndarray) or not isinstance(value, numbers):
        return False
    array = numpy.asarray(value)
    return (array.dtype, array.shape) == (column.dtype, column.shape[1:])


def _add_info(add: Callable[..., Any], infos: dict[str, Any], info: Any, row: int) -> Any:
    """Has a column hold objects before `add` would cast a value to the first row's dtype."""
    for key, value in info.items():
        column = infos.get(key)
        if (
            isinstance(column, numpy.ndarray)
            and column.dtype != object
            and not fits_row(column, value)
        ):
            infos[key] = numpy.fromiter(column, object, len(column))
    return add(infos, info, row)


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


def exact_infos(vector: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, each row of a batched info has the value that its member gave."""
    if not is_kind(vector, "SyncVectorEnv", "AsyncVectorEnv"):
        return contextlib.nullcontext()
    return _replaced(vector, "_add_info", functools.partial(_add_info, vector._add_info))


def copied_endings(vector: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, the same-step resets of a SyncVectorEnv leave the last step's values alone."""
    if not is_kind(vector, "SyncVectorEnv"):
        return contextlib.nullcontext()
    return _replaced(vector, "envs", list(map(CopyEnding, vector.envs)))


def _pairs(one: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """The parts that two observations or infos have at the same place, including the wholes."""
    yield one, other
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        for key in one.keys() & other.keys():
            yield from _pairs(one[key], other[key])
    elif isinstance(one, tuple) and isinstance(other, tuple):
        for items in zip(one, other, strict=False):
            yield from _pairs(*items)


def _is_reused(one: Any, other: Any) -> bool:
    if isinstance(one, numpy.ndarray) and isinstance(other, numpy.ndarray):
        return numpy.shares_memory(one, other)
    return isinstance(one, (dict, list)) and bool(one) and one is other


def _is_repeated(one: Any, other: Any) -> bool:
    return not isinstance(one, (Mapping, tuple)) and numpy.array_equal(one, other)


class EndingCheck:
    """Refuses what an AsyncVectorEnv sends of a last step, if the reset has overwritten it.

    Then some part of it equals that of the reset. So may a true one, and only another member,
    made in this process, can show which it is.
    """

    def __init__(self, vector: Any) -> None:
        self._makers = vector.env_fns
        self._reused: dict[int, set[str]] = {}

    def __call__(self, row: int, what: str, last: Any, first: Any) -> None:
        """`what` is "observation" or "info"."""
        if row not in self._reused:
            if not any(_is_repeated(*pair) for pair in _pairs(last, first)):
                return
            self._reused[row] = self._try_member(row)
        if what in self._reused[row]:
            raise RuntimeError(
                f"step: the member {row} reuses the memory of its {what}, so its reset can "
                'overwrite the last one. Return copies, or use autoreset_mode="Disabled".'
            )

    def _try_member(self, row: int) -> set[str]:
        """Which of its results a step and the next reset have in the same memory."""
        with contextlib.closing(self._makers[row]()) as member:
            if isinstance(member, CopyEnding):
                return set()
            skip_broken_checker(member)
            member.reset()
            observation, *_, info = member.step(member.action_space.sample())
            results = zip(("observation", "info"), (observation, info), member.reset(), strict=True)
            return {
                what
                for what, last, first in results
                if any(_is_reused(*pair) for pair in _pairs(last, first))
            }
