"""Actions that are given under an agent's own name, and belong in its group."""

from __future__ import annotations

from types import MethodType
from typing import Any

from tensorgrove import LazyStackedTensorDict, TensorDict, TensorDictBase


def gather_actions(env: Any, tensordict: TensorDictBase) -> None:
    """Moves them to their groups. `step_mdp` would keep one left behind, for every later step."""
    for group, agents in env._agent_views.items():
        given = [(agent, "action") for agent in agents if (agent, "action") in tensordict]
        if not given:
            continue
        spec = env.full_action_spec
        # A transform may have given the actions other keys, which its inverse needs.
        if group not in spec or "action" not in spec[group] or any(key in spec for key in given):
            continue
        rows = []
        for at, agent in enumerate(agents):
            is_shared = (agent, "action") not in given and (group, "action") in tensordict
            action = (
                tensordict[group][..., at]["action"] if is_shared else tensordict[agent, "action"]
            )
            rows.append(TensorDict(action=action, batch_size=tensordict.batch_size))
        shapes = [list(row["action"].shape) for row in rows]
        are_alike = len({own["action"].shape for own in spec[group].unbind(-1)}) == 1
        if are_alike and shapes.count(shapes[0]) < len(shapes):
            raise RuntimeError(f"step: the actions of {agents} have the shapes {shapes}")
        tensordict.update({group: LazyStackedTensorDict.maybe_dense_stack(rows, tensordict.ndim)})
        for key in given:
            del tensordict[key]


def _step(env: Any, tensordict: TensorDictBase) -> Any:
    if isinstance(tensordict, TensorDictBase):
        gather_actions(env, tensordict)
    return type(env).step(env, tensordict)


def install_gathering_step(env: Any) -> None:
    """Has `step` gather first, in a TransformedEnv or a batch: they hand on a copy of the input.

    Environments whose agents have no entries of their own keep the faster compiled method.
    """
    if env._agent_views:
        vars(env).setdefault("step", MethodType(_step, env))


def own_attributes(env: Any) -> dict[str, Any]:
    """Those of `env` without that `step`, for a copy."""
    own = vars(env).items()
    return {name: it for name, it in own if not (type(it) is MethodType and it.__func__ is _step)}
