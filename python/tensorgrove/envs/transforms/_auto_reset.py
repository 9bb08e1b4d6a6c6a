"""Environments that start the next episode within the step that ends one."""

from __future__ import annotations

from typing import Any

from typing_extensions import Self

from tensorgrove import TensorDict, TensorDictBase
from tensorgrove.envs.transforms._compiled import Stateful
from tensorgrove.envs.transforms._env import TransformedEnv


class AutoResetTransform(Stateful):
    """Moves the observations of a step that ends an episode to the reset that follows it.

    They are the first of the next episode, and the true last ones are lost. That reset does not
    reach the base, unless it asks for other rows too. This must be the first transform.

    Args:
        replace: if false, the step keeps the observations as well.
        fill_float, fill_int, fill_bool: what stands for them in the step, by dtype. Unsigned
            integers take `fill_bool`, and None keeps the observation.
    """

    def __init__(
        self,
        *,
        replace: bool | None = None,
        fill_float: float | str | None = "nan",
        fill_int: int | None = -1,
        fill_bool: bool | None = False,
    ) -> None:
        if replace is False:
            fill_float = fill_int = fill_bool = None
        self._configure(
            fill_float=None if fill_float is None else float(fill_float),
            fill_int=fill_int,
            fill_bool=fill_bool,
            _state=TensorDict(),
        )

    def _preempt_reset(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        return self._run("preempt_reset", tensordict)


class AutoResetEnv(TransformedEnv):
    """What `auto_reset=True` makes of an environment: it with an AutoResetTransform."""

    def insert_transform(self, index: int, transform: Any) -> Self:
        raise RuntimeError("the AutoResetTransform must stay first: use append_transform")
