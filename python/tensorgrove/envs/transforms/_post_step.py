"""Runs the `_post_step_mdp_hooks` of transforms, which change a transition and the next input."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tensorgrove import TensorDictBase


class _Step:
    """Replaces `step` and `step_mdp`, since a hook needs the results of both."""

    def __init__(self, env: Any, transforms: list[Any]) -> None:
        self._step, self._step_mdp, self._transforms = env.step, env.step_mdp, transforms
        self._following: TensorDictBase | None = None

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        transition: TensorDictBase = self._step(tensordict)
        following = self._step_mdp(transition)
        for transform in self._transforms:
            transition, following = transform._post_step_mdp_hooks(transition, following)
        self._following = following
        return transition

    def step_mdp(self, transition: TensorDictBase) -> Any:
        following, self._following = self._following, None
        return self._step_mdp(transition) if following is None else following


@contextlib.contextmanager
def running_hooks(env: Any) -> Iterator[None]:
    """Within it, the loop of `env` runs those hooks."""
    own = vars(env)
    if isinstance(own.get("step"), _Step) or not (transforms := env._with_post_step_hooks()):
        yield
        return
    before = {name: own[name] for name in ("step", "step_mdp") if name in own}
    step = _Step(env, transforms)
    own.update(step=step, step_mdp=step.step_mdp)
    try:
        yield
    finally:
        del own["step"], own["step_mdp"]
        own.update(before)


class StepAndMaybeReset:
    """That method with the hooks. Only an environment that needs it has one, as it is slower."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __call__(self, tensordict: TensorDictBase) -> Any:
        with running_hooks(self._env):
            return type(self._env).step_and_maybe_reset(self._env, tensordict)
