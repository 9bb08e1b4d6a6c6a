"""Blocks in which a policy and an environment can run without changing a training run's state."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey
from tensorgrove.envs import EnvBase
from tensorgrove.envs.batched_envs import BatchedEnvBase
from tensorgrove.envs.transforms import Transform
from tensorgrove.envs.transforms._vec_norm import RunningNorm

# The blocks that are open for members of batches in this process, by the member's id.
_member_blocks: dict[int, contextlib.ExitStack] = {}


@contextlib.contextmanager
def _preserved_generators() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


def seed_generators(seed: int) -> None:
    """Seeds only the global generators that `preserved_env` restores."""
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _assign(stack: contextlib.ExitStack, target: object, **values: Any) -> None:
    for name, value in values.items():
        stack.callback(setattr, target, name, getattr(target, name))
        setattr(target, name, value)


def _freeze(stack: contextlib.ExitStack, norm: RunningNorm, reward_keys: list[NestedKey]) -> None:
    """Also leaves rewards unnormalised, so that returns do not depend on the statistics."""
    pairs = enumerate(zip(norm.in_keys, norm.out_keys, strict=True))
    kept = [at for at, (source, target) in pairs if source != target or target not in reward_keys]
    if len(kept) < len(norm.in_keys):
        lists = {name: getattr(norm, name) for name in ("in_keys", "out_keys", "shapes")}
        _assign(stack, norm, **{name: [it[at] for at in kept] for name, it in lists.items() if it})
    if not getattr(norm, "stateful", True):
        # Its statistics are in the data, and start anew with each episode.
        return
    _assign(stack, norm, frozen=True)
    try:
        norm._moments()
    except RuntimeError as error:
        raise RuntimeError(f"evaluate: {error}") from None


def _preserve_modules(
    stack: contextlib.ExitStack, modules: Iterable[torch.nn.Module], reward_keys: list[NestedKey]
) -> None:
    # The modules get copies, since other threads or processes may be using the buffers.
    copies: dict[int, torch.Tensor] = {}
    for module in modules:
        if isinstance(module, RunningNorm):
            _freeze(stack, module, reward_keys)
        for name, buffer in list(module._buffers.items()):
            if buffer is not None and not torch.nn.parameter.is_lazy(buffer):
                if id(buffer) not in copies:
                    copies[id(buffer)] = buffer.detach().clone()
                stack.callback(module._buffers.__setitem__, name, buffer)
                module._buffers[name] = copies[id(buffer)]


def _enter_member(env: EnvBase) -> None:
    _member_blocks.setdefault(id(env), contextlib.ExitStack()).enter_context(preserved_env(env))


def _leave_member(env: EnvBase) -> None:
    _member_blocks.pop(id(env), contextlib.ExitStack()).close()


def _leave_members(batch: BatchedEnvBase) -> None:
    # A batch that has lost a worker is closed, and has nothing left to restore.
    if not batch.is_closed:
        batch._map_members(_leave_member)


@contextlib.contextmanager
def preserved_env(env: EnvBase) -> Iterator[None]:
    """Keeps the global generators, and the statistics and buffers of transforms, in workers too."""
    with _preserved_generators(), contextlib.ExitStack() as stack:
        transforms = [module for module in env.modules() if isinstance(module, Transform)]
        parts = dict.fromkeys(part for transform in transforms for part in transform.modules())
        _preserve_modules(stack, parts, env.reward_keys)
        for module in env.modules():
            if isinstance(module, BatchedEnvBase):
                module._reopen()
                stack.callback(_leave_members, module)
                module._map_members(_enter_member)
        yield


def _modules_of(policy: Any) -> list[torch.nn.Module]:
    """A module itself, or those that a function, a method or another callable refers to."""
    found: list[Any]
    if isinstance(policy, torch.nn.Module):
        found = [policy]
    elif isinstance(policy, functools.partial):
        found = [*_modules_of(policy.func), *policy.args, *policy.keywords.values()]
    elif inspect.ismethod(policy):
        found = _modules_of(policy.__self__)
    elif inspect.isfunction(policy):
        variables = inspect.getclosurevars(policy)
        found = [*variables.nonlocals.values(), *variables.globals.values()]
        found += policy.__defaults__ or ()
    else:
        found = list(getattr(policy, "__dict__", {}).values())
    return [it for it in found if isinstance(it, torch.nn.Module) and not isinstance(it, EnvBase)]


@contextlib.contextmanager
def preserved_policy(policy: object) -> Iterator[None]:
    """Puts the policy's modules in evaluation mode, and keeps their statistics and buffers."""
    with contextlib.ExitStack() as stack:
        for root in _modules_of(policy):
            for module in root.modules():
                stack.callback(setattr, module, "training", module.training)
            # An override of `train` may do more than set the flags.
            stack.callback(root.train, root.training)
            root.eval()
            _preserve_modules(stack, root.modules(), [])
        yield
