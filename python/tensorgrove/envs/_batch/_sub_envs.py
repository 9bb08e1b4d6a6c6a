"""The calls that a batch makes on each member: its overridden methods, seeding and state."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any

import numpy
import torch

from tensorgrove import _C, TensorDictBase, maybe_dense_stack
from tensorgrove._base import _late
from tensorgrove.envs._hooks import is_overridden, must_be_called
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.env_creator import running_norms
from tensorgrove.envs.transforms import TransformedEnv
from tensorgrove.nn import set_interaction_type


def _layers(env: EnvBase) -> Iterator[Any]:
    """`env`, and each environment that it transforms."""
    yield env
    if isinstance(env, TransformedEnv):
        yield from _layers(env.base_env)


def overridden_methods(env: EnvBase) -> set[str]:
    """The methods that a batch must leave to this member. It calls `step` and `reset` anyway."""
    names = {
        name
        for name in ("maybe_reset", "step_and_maybe_reset", "step_mdp")
        if must_be_called(env, name)
    }
    if must_be_called(env, "any_done"):
        names.add("maybe_reset")
    # The batch would not see the masks that such a method gives to the member's action spec.
    _, _, maskings, _ = _C.describe_env(env)
    if (names and maskings) or any(is_overridden(layer, "rand_action") for layer in _layers(env)):
        names.add("rand_action")
    return names


def _call(name: str, row: TensorDictBase | None, env: EnvBase) -> Any:
    given = row if row is None or env.device is None else row.to(env.device)
    return env._call_isolated(functools.partial(getattr(env, name), given))


def _call_each(
    batch: _late.BatchedEnvBase, name: str, tensordict: TensorDictBase | None
) -> list[Any]:
    rows: Iterable[Any] = [None] * batch.num_workers
    if tensordict is not None:
        if tensordict.batch_size != batch.batch_size:
            raise RuntimeError(
                f"{name}: the tensordict has batch size {list(tensordict.batch_size)}, but the "
                f"environment's is {list(batch.batch_size)}"
            )
        given = tensordict if batch._is_local else tensordict.detach()
        rows = [row.copy() for row in given.unbind(0)]
    return batch._call_members(
        {member: functools.partial(_call, name, row) for member, row in enumerate(rows)}
    )


def join(batch: _late.BatchedEnvBase, rows: Iterable[Any]) -> TensorDictBase:
    """Stacks one result of each member, on the device of the batch."""
    data: TensorDictBase = maybe_dense_stack(list(rows))
    return data if batch.device is None else data.to(batch.device)


def maybe_reset(batch: _late.BatchedEnvBase, tensordict: TensorDictBase) -> TensorDictBase:
    return join(batch, _call_each(batch, "maybe_reset", tensordict))


def step_mdp(batch: _late.BatchedEnvBase, next_tensordict: TensorDictBase) -> TensorDictBase:
    return join(batch, _call_each(batch, "step_mdp", next_tensordict))


def step_and_maybe_reset(
    batch: _late.BatchedEnvBase, tensordict: TensorDictBase
) -> tuple[TensorDictBase, TensorDictBase]:
    transitions, inputs = zip(*_call_each(batch, "step_and_maybe_reset", tensordict), strict=True)
    return tensordict.set("next", join(batch, transitions).get("next")), join(batch, inputs)


def rand_action(
    batch: _late.BatchedEnvBase, tensordict: TensorDictBase | None = None
) -> TensorDictBase:
    chosen = join(batch, _call_each(batch, "rand_action", tensordict))
    return chosen if tensordict is None else tensordict.update(chosen)


DELEGATES: dict[str, Callable[..., Any]] = {
    method.__name__: method for method in (maybe_reset, rand_action, step_and_maybe_reset, step_mdp)
}
"""The methods of a batch that call those of each member on its row."""


def delegated_methods(batch: _late.BatchedEnvBase) -> list[str]:
    """The names of the DELEGATES that `batch` has."""
    own = vars(batch)
    return [
        name for name, it in DELEGATES.items() if getattr(own.get(name), "__func__", None) is it
    ]


def delegate(batch: _late.BatchedEnvBase, names: Iterable[str]) -> None:
    """Gives `batch` those DELEGATES alone. Other batches keep the faster compiled methods."""
    for name in delegated_methods(batch):
        del vars(batch)[name]
    for name in names:
        if is_overridden(batch, name):
            raise TypeError(f"{name} cannot be overridden in both a batch and its environments")
        vars(batch)[name] = MethodType(DELEGATES[name], batch)


def set_seed(seed: int | None, env: EnvBase, *, static_seed: bool, owns_process: bool) -> Any:
    """The first member in a worker seeds the global generators too."""
    following = env.set_seed(seed, static_seed=static_seed)
    if owns_process and seed is not None:
        torch.default_generator.manual_seed(seed)
        numpy.random.seed(int(seed) % 2**32)
        random.seed(int(seed))
    return following


def rollout(
    options: dict[str, Any], interaction: Any, batch: EnvBase, start: TensorDictBase | None
) -> TensorDictBase:
    with torch.no_grad(), set_interaction_type(interaction, thread_local=True):
        return batch.rollout(**options, tensordict=start, break_when_any_done=False)


def load_state(state: Any, options: dict[str, Any], env: EnvBase) -> None:
    env.load_state_dict(state, **options)


State = list[Any]
"""For each layer of a member: its state dict and which of its running statistics are frozen, or
for a batch the State of each of its own members."""


def state_of(env: EnvBase) -> State:
    return [
        layer._member_states()
        if hasattr(type(layer), "_member_states")
        else (layer.state_dict(), [norm.frozen for norm in running_norms(layer)])
        for layer in _layers(env)
    ]


def _is_shared(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_shared, value.values()))
    return isinstance(value, torch.Tensor) and value.is_cpu and value.is_shared()


def restore(state: State, env: EnvBase, *, keeps_shared: bool) -> None:
    """Loads `state`. With `keeps_shared`, tensors in shared memory keep their newer values."""
    for layer, part in zip(_layers(env), state, strict=True):
        if hasattr(type(layer), "_member_states"):
            layer._restore(part, keeps_shared=keeps_shared)
            continue
        saved, frozen = part
        own = layer.state_dict() if keeps_shared else {}
        if saved:
            layer.load_state_dict(saved | {key: it for key, it in own.items() if _is_shared(it)})
        for norm, is_frozen in zip(running_norms(layer), frozen, strict=True):
            norm.frozen = is_frozen
