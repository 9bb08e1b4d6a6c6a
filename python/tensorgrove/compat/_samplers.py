"""Fast paths of TorchRL's samplers. Each takes the original method, and calls it in other cases."""

import contextlib
import dataclasses
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorgrove import _C, TensorDict

Function = Callable[..., Any]

# The overlay imports this file once that module is loaded.
theirs: Any = sys.modules["torchrl.data.replay_buffers"]

STORAGES = (theirs.TensorStorage, theirs.LazyTensorStorage, theirs.LazyMemmapStorage)
_SLICING = (theirs.SliceSampler, theirs.PrioritizedSliceSampler)
_PRIORITIZED = (theirs.PrioritizedSampler, theirs.PrioritizedSliceSampler)
CPU = torch.device("cpu")
WRITERS = (theirs.RoundRobinWriter, theirs.TensorDictRoundRobinWriter)


@dataclasses.dataclass
class _Episodes:
    """Our list of a storage's episodes, which follows its writes. It is never saved."""

    settings: tuple[Any, ...]
    slices: _C.ForeignSlices
    writes: int = 0
    lock: Any = dataclasses.field(default_factory=threading.Lock)


_episodes: weakref.WeakKeyDictionary[Any, _Episodes] = weakref.WeakKeyDictionary()


def _episodes_of(sampler: Any, storage: Any) -> _Episodes | None:
    """None unless we support the sampler's settings and its storage."""
    own = vars(sampler)
    if (
        torch.compiler.is_compiling()
        or type(storage) not in STORAGES
        or type(storage._storage) is not TensorDict
        or storage.device != CPU
        or storage._compilable
        or any(own["span"])
        or any(map(own.get, ("fragmented", "pad_output", "compile", "use_gpu")))
        or "static-stop-and-length" in own["_cache"]
        or any(map(callable, own.values()))
    ):
        return None
    if own.get("_traj_key_auto"):
        sampler._resolve_traj_key(storage)
    traj_key = sampler._used_traj_key if own["_fetch_traj"] else None
    end_keys = [] if own["_fetch_traj"] else list(own.get("end_keys") or [own["end_key"]])
    if traj_key is None and not any(end_keys):
        return None
    options = {
        "num_slices": own["num_slices"],
        "slice_len": own["slice_len"],
        "traj_key": traj_key,
        "end_keys": end_keys,
        "strict_length": bool(own["strict_length"]),
        "by_time": own.get("output_layout") == "batch_time",
        "truncated_key": own["truncated_key"],
        "init_key": own["init_key"],
        "slice_end_key": own.get("slice_end_key", "slice_end"),
    }
    found, settings = _episodes.get(sampler), tuple(options.values())
    if found is None or found.settings != settings:
        made = _C.SliceOptions(**options, infers=False, time_dim_name=None)
        found = _episodes[sampler] = _Episodes(settings, _C.ForeignSlices(made))
    return found


def _follow(episodes: _Episodes, storage: Any) -> bool:
    """Tells our list where the storage's one writer is. False unless that is round-robin."""
    buffers = storage._attached_entities
    writer = getattr(buffers[0], "_writer", None) if len(buffers) == 1 else None
    if writer is None or type(writer) not in WRITERS or writer._storage is not storage:
        return False
    cursor, last = writer._cursor, storage._last_cursor_index
    if last is not None and (last + 1) % storage._storage.batch_size[0] != cursor:
        return False
    other_changes = storage._mutation_revision - episodes.writes
    return episodes.slices.follow(
        storage._storage,
        storage.ndim,
        storage._len,
        cursor,
        writer._write_count,
        episodes.writes,
        other_changes,
    )


def _count_write(general: Function, sampler: Any, index: Any) -> Any:
    is_known = not torch.compiler.is_compiling() and type(sampler) in _SLICING
    if is_known and (episodes := _episodes.get(sampler)) is not None:
        episodes.writes += 1
    return general(sampler, index)


def _sample_slices(general: Function, sampler: Any, storage: Any, batch_size: int) -> Any:
    """Draws what TorchRL does, with no search of the storage."""
    is_known = type(sampler) is theirs.SliceSampler and type(batch_size) is int
    if not is_known or (episodes := _episodes_of(sampler, storage)) is None:
        return general(sampler, storage, batch_size)
    size, info = batch_size * (sampler._batch_size_multiplier or 1), None
    # For TorchRL's own errors. Ours come before any draw.
    with episodes.lock, contextlib.suppress(RuntimeError, ValueError):
        if _follow(episodes, storage):
            info = episodes.slices.sample(size, sampler._rng or torch.default_generator)
    if info is None:
        return general(sampler, storage, batch_size)
    index = info.pop("index").unbind(-1)
    if hasattr(sampler, "_warn_if_short_batch"):
        sampler._warn_if_short_batch(index, size)
    return index, info


def _sample_prioritized_slices(
    general: Function, sampler: Any, storage: Any, batch_size: int
) -> Any:
    """Draws rows by priority until enough start a whole slice. TorchRL masks all the others."""
    is_known = type(sampler) is theirs.PrioritizedSliceSampler and sampler.strict_length
    if not is_known or (episodes := _episodes_of(sampler, storage)) is None:
        return general(sampler, storage, batch_size)
    length, count = sampler._adjusted_batch_size(batch_size)
    with episodes.lock:
        starts, weights = torch.empty(0, device=CPU), torch.empty(0, device=CPU)
        if count > 0 and _follow(episodes, storage):
            index, info = theirs.PrioritizedSampler.sample(sampler, storage, 4 * count + 16)
            starts = torch.stack(index, -1) if storage.ndim > 1 else index
            fits = episodes.slices.steps_left(starts) >= length
            starts, weights = starts[fits][:count], info["priority_weight"][fits][:count]
    # Either way gives TorchRL's distribution, so choosing by the number of hits does too.
    if len(starts) < max(count, 1):
        return general(sampler, storage, batch_size)
    index, info = sampler._finalize_index(
        index=sampler._tensor_slices_from_startend(
            length, starts.view(count, -1), storage.shape[0]
        ),
        num_slices=count,
        seq_length=length,
        target_seq_length=None,
        mask_flat=None,
        storage=storage,
    )
    return index, {"priority_weight": weights.repeat_interleave(length), **info}


def _has_plain_trees(sampler: Any, storage: Any) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(sampler) in _PRIORITIZED
        and sampler._device is None
        and type(storage) in STORAGES
        and storage.ndim == 1
        and storage.device == CPU
    )


def _sample_by_priority(general: Function, sampler: Any, storage: Any, batch_size: int) -> Any:
    """The same draws from TorchRL's trees, with few calls of torch."""
    size = len(storage) if _has_plain_trees(sampler, storage) and sampler._rng is None else 0
    total = sampler._sum_tree.query(0, size) if size and batch_size > 1 else 0
    if not total > 0 or not (least := sampler._min_tree.query(0, size)) > 0:
        return general(sampler, storage, batch_size)
    points = np.random.uniform(0, total, batch_size)
    index = np.minimum(sampler._sum_tree.scan_lower_bound(points), size - 1)
    # Rounding may give a row of mass zero, for which the one before stands.
    while not (masses := sampler._sum_tree[index]).all():
        index -= masses == 0
        if index.min() < 0:
            return general(sampler, storage, batch_size)
    weights = (torch.from_numpy(masses) / least).pow(-sampler._beta)
    return torch.from_numpy(index), {"priority_weight": weights}


def _update_priority(
    general: Function, sampler: Any, index: Any, priority: Any, *, storage: Any = None
) -> Any:
    """A negative or NaN priority is an error, since it would make every sum in the tree NaN."""
    if torch.compiler.is_compiling() or type(sampler) not in _PRIORITIZED:
        return general(sampler, index, priority, storage=storage)
    given = torch.as_tensor(priority).detach()
    # On another device the check would make the host wait.
    is_readable = given.is_cpu and given.numel() > 0
    if is_readable and not (least := given.min().item()) >= 0:
        raise ValueError(f"update_priority: a priority is negative or NaN: {least}")
    greatest = sampler._max_priority[0]
    if (
        not (is_readable and _has_plain_trees(sampler, storage) and given.dtype == sampler.dtype)
        or sampler._max_priority_within_buffer
        or greatest is None
        or given.max().item() > float(greatest)
        or (rows := torch.as_tensor(index)).ndim > 1
        or not (rows.is_cpu and rows.dtype == torch.int64 and rows.numel())
        or given.numel() not in (1, rows.numel())
        or not 0 <= (places := rows.numpy().ravel()).min() <= places.max() < sampler._max_capacity
    ):
        return general(sampler, index, priority, storage=storage)
    masses = (given + sampler._eps).pow(sampler._alpha).numpy().ravel()
    masses = masses if len(masses) == len(places) else masses.repeat(len(places))
    sampler._sum_tree[places] = masses
    sampler._min_tree[places] = masses
    return None


def _put_behind(owner: type, name: str, fast: Function) -> None:
    general = vars(owner)[name]

    @functools.wraps(general)
    def method(*args: Any, **kwargs: Any) -> Any:
        return fast(general, *args, **kwargs)

    setattr(owner, name, method)


_put_behind(theirs.SliceSampler, "add", _count_write)
_put_behind(theirs.SliceSampler, "extend", _count_write)
_put_behind(theirs.SliceSampler, "sample", _sample_slices)
_put_behind(theirs.PrioritizedSliceSampler, "sample", _sample_prioritized_slices)
_put_behind(theirs.PrioritizedSampler, "sample", _sample_by_priority)
_put_behind(theirs.PrioritizedSampler, "update_priority", _update_priority)
