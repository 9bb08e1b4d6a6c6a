"""Works out how a rollout should call the policy that it was given."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C, NestedKey, TensorDictBase, is_tensor_collection
from tensorgrove.nn import Captured, TensorDictModule
from tensorgrove.nn._module import may_run_compiled, plain_modules

Routing = tuple[Callable[..., Any], list[NestedKey], list[NestedKey]]
"""A function with its in_keys and out_keys, which the compiled loop can call by itself."""


def routing_of(policy: Any) -> Routing | None:
    """A TensorDictModule's function and keys, if skipping its `__call__` changes nothing."""
    return plain_modules.routing_of(policy) if policy is not None and may_run_compiled() else None


def _parameters(policy: Any) -> list[inspect.Parameter]:
    # torch.compile and capture wrap a module in another, whose signature says nothing.
    policy = getattr(policy, "_orig_mod", policy)
    policy = policy.module if isinstance(policy, Captured) else policy
    try:
        return list(inspect.signature(getattr(policy, "forward", policy)).parameters.values())
    except (TypeError, ValueError):  # compiled functions may have no signature
        return []


def _names_tensordict(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    by_type = (
        "TensorDict" in annotation
        if isinstance(annotation, str)
        else is_tensor_collection(annotation)
    )
    return by_type or parameter.name in ("td", "tensordict")


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


class _ObservationOrTensorDict:
    """A function of one argument whose name does not tell what it takes.

    TorchRL would pass the observation, so that is tried first. If the first call then fails as
    tensordict code does on a tensor, the function gets the tensordict from there on.
    """

    def __init__(self, function: Callable[..., Any], on_observations: TensorDictModule) -> None:
        self._candidates: list[Callable[..., Any]] = [on_observations, function]

    def __call__(self, td: TensorDictBase) -> Any:
        if len(self._candidates) == 1:
            return self._candidates[0](td)
        try:
            result = self._candidates[0](td)
        except (AttributeError, IndexError, TypeError):
            del self._candidates[0]
            return self._candidates[0](td)
        del self._candidates[1]
        return result


def adapt_policy(policy: Any, env: _C.Env) -> tuple[Callable[..., Any] | None, Routing | None]:
    """A function of a tensordict that does what `policy` means, and its routing if it has one."""
    if policy is None:
        return None, None
    if not callable(policy):
        raise TypeError(f"the policy must be callable, got {type(policy).__name__}")
    if hasattr(policy, "in_keys"):
        return policy, routing_of(policy)
    parameters = _parameters(policy)
    if parameters and _names_tensordict(parameters[0]):
        return policy, None
    wrapped = TensorDictModule(policy, list(env.full_observation_spec.keys()), env.action_keys)
    if sum(map(_is_required, parameters)) <= 1:
        return _ObservationOrTensorDict(policy, wrapped), None
    return wrapped, routing_of(wrapped)


def device_of(policy: Any) -> torch.device | None:
    """Where the policy's parameters are, if it has any."""
    parameters = policy.parameters() if isinstance(policy, torch.nn.Module) else ()
    return next((parameter.device for parameter in parameters), None)
