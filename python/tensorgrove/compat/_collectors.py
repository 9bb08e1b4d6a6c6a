"""Runs TorchRL's Collector on our loop, where that supports all that it was asked for.

Its object stays TorchRL's and keeps all the state, so either loop can take the next batch.
"""

import contextlib
import functools
import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorgrove import _C, TensorDictBase
from tensorgrove._base._torch_private import private
from tensorgrove.compat._extending import around
from tensorgrove.envs._agent_views import restore_views
from tensorgrove.envs._policies import routing_of
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.transforms._vec_norm import RunningNorm
from tensorgrove.nn import set_interaction_type

_single = importlib.import_module("torchrl.collectors._single")
_is_profiling = private("torch.autograd:_profiler_enabled", "TorchRL's collector")
_HOOKS = ("_update_traj_ids", "_should_use_random_frames", "_wrapped_policy")
_ORIGINALS = {name: getattr(_single.Collector, name) for name in _HOOKS}


class _Policy:
    """Calls a policy as TorchRL's collector would: on its device, and for its output keys."""

    def __init__(self, collector: Any) -> None:
        self.policy, self.keys = collector._wrapped_policy, list(collector._policy_output_keys)
        self.device = collector.policy_device

    def __call__(self, data: TensorDictBase) -> TensorDictBase:
        if data.device == self.device:
            result = self.policy(data)
        elif self.device is not None:
            result = self.policy(data.to(self.device))
        else:
            result = self.policy(data.clear_device_())
            data.auto_device_()
        return data if result is data else data.update(result, keys_to_update=self.keys)


class _Loop:
    """Our collector for one of TorchRL's. It is not kept in a pickle or a copy of that."""

    def __init__(self, collector: Any) -> None:
        self.parts = env, _, pool = _parts(collector)
        self.core = _C.Collector(
            env,
            _Policy(collector),
            frames_per_batch=1,
            track_traj_ids=collector.track_traj_ids,
            take_ids=lambda count: int(pool.get_traj_and_increment(count)[0]),
        )
        # Whether a batch was interrupted, so that the environment is ahead of the next input.
        self.is_behind = False

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


def _parts(collector: Any) -> tuple[Any, ...]:
    return collector.env, collector._wrapped_policy, collector._traj_pool


def _has_inner_flags(env: Any) -> bool:
    """TorchRL starts a trajectory when any flag is set, also one that ends no episode."""
    groups = [() if isinstance(key, str) else key[:-1] for key in env.reset_keys]
    return any(one != other and one[: len(other)] == other for one in groups for other in groups)


def _is_supported(collector: Any) -> bool:
    cls, env = type(collector), collector.env
    devices = (collector.policy_device, collector.env_device, collector.storing_device, env.device)
    adds_each_step = (
        collector.replay_buffer is not None
        and not collector._ignore_rb
        and not collector.extend_buffer
    )
    return (
        isinstance(env, _C.Env)
        and collector.interruptor is None
        and not (adds_each_step or collector._compact_next_keys)
        and not (collector.compiled_policy or collector.cudagraphed_policy)
        and all(device is None or device.type == "cpu" for device in devices)
        and all(getattr(cls, name) is hook for name, hook in _ORIGINALS.items())
        and vars(collector).keys().isdisjoint(_HOOKS)
        and collector._carrier.batch_size == env.batch_size
        and not getattr(collector, "_final_rollout_needs_init", False)
        # A profile shows a range for each call of the policy.
        and not _is_profiling()
    )


def _loop_of(collector: Any) -> _Loop | None:
    loop = vars(collector).get("_tensorgrove_loop")
    if loop and all(map(operator.is_, loop.parts, _parts(collector))):
        return loop  # type: ignore[no-any-return]
    if _has_inner_flags(collector.env) or collector.env._has_dynamic_specs:
        return None
    loop = collector._tensorgrove_loop = _Loop(collector)
    return loop


def _start_batch(collector: Any, loop: _Loop) -> None:
    if collector.pre_collect_hook is not None:
        collector.pre_collect_hook()
    if collector.reset_at_each_iter or loop.is_behind:
        collector._carrier = collector._carrier.exclude("next").update(collector.env.reset())
        collector._start_new_trajectories()


@around(_single.Collector, "rollout")
def _rollout(general: Callable[[Any], Any], collector: Any) -> Any:
    if not _is_supported(collector) or (loop := _loop_of(collector)) is None:
        return general(collector)
    with torch.no_grad():
        _start_batch(collector, loop)
        is_random = collector._should_use_random_frames()
        carrier, device = collector._carrier, collector.env_device
        loop.core.input, loop.is_behind = carrier if device is None else carrier.to(device), True
        lock = getattr(collector, "_weight_update_lock", contextlib.nullcontext())
        with lock, set_interaction_type(collector.exploration_type):
            batch = loop.core.collect(
                collector.frames_per_batch, is_random, routing_of(collector._wrapped_policy)
            )
        collector._carrier, loop.is_behind = loop.core.input, False
        if collector._carrier_has_no_device:
            collector._carrier.clear_device_()
        if hasattr(collector, "_record_stepped_frames"):
            collector._record_stepped_frames(batch.numel())
        if collector._use_buffers:
            batch = collector._final_rollout.update(batch, inplace=True)
        elif collector.storing_device is not None:
            batch = batch.to(collector.storing_device)
        elif collector._carrier_has_no_device:
            batch.clear_device_()
        return collector._maybe_set_truncated(batch)


@around(_single.Collector, "iterator")
def _iterator(general: Callable[[Any], Iterator[Any]], collector: Any) -> Iterator[Any]:
    views = collector.env._agent_views if isinstance(collector.env, EnvBase) else None
    if not views or collector.return_same_td:
        return general(collector)
    return (restore_views(batch, views) for batch in general(collector))


def _as_unknown(norm: RunningNorm, _: Any, fresh: TensorDictBase) -> TensorDictBase:
    pairs = zip(norm.in_keys, norm.out_keys, strict=True)
    return fresh.update({out: fresh[key] * torch.nan for key, out in pairs if key in fresh})


@around(_single.Collector, "_make_carrier")
def _make_carrier(general: Callable[[Any], None], collector: Any) -> None:
    """An Evaluator sends a frozen normaliser its statistics only after this first reset.

    So that gives NaN, as in TorchRL. Any later use without statistics is an error.
    """
    env = collector.env
    parts = torch.nn.Module.modules(env) if isinstance(env, torch.nn.Module) else ()
    norms = [it for it in parts if isinstance(it, RunningNorm) and getattr(it, "stateful", True)]
    waiting: list[Any] = [it for it in norms if it.frozen and it._state.is_empty()]
    for norm in waiting:
        norm._reset = functools.partial(_as_unknown, norm)
    try:
        general(collector)
    finally:
        for norm in waiting:
            del norm._reset
            norm._changed()


@around(_single.Collector, "shutdown")
def _shutdown(general: Callable[..., Any], collector: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return general(collector, *args, **kwargs)
    finally:
        vars(collector).pop("_tensorgrove_loop", None)
