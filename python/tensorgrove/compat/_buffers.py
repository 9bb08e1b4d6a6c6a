"""Runs TorchRL's replay buffers on our code, where that supports all that they were asked for.

TorchRL's objects keep all the state, so they pickle, share and save as they did. A fast path is for
its exact classes with none of their methods replaced, and leaves that state as its own code would.
"""

import functools
from typing import Any

import torch

from tensorgrove import TensorDict
from tensorgrove.compat._samplers import CPU, STORAGES, WRITERS, Function, theirs

_PLAIN = (theirs.ReplayBuffer, theirs.PrioritizedReplayBuffer)
_WITH_INFO = (theirs.TensorDictReplayBuffer, theirs.TensorDictPrioritizedReplayBuffer)
_UNIFORM = (theirs.RandomSampler, theirs.SamplerWithoutReplacement)
_SAMPLERS = (
    *_UNIFORM,
    theirs.PrioritizedSampler,
    theirs.SliceSampler,
    theirs.SliceSamplerWithoutReplacement,
    theirs.PrioritizedSliceSampler,
)
# The methods that the fast paths pass over. An instance may have one of its own.
_METHODS = frozenset(
    ("add", "extend", "sample", "get", "set", "mark_update", "_add", "_extend", "_sample")
)


def _stored(buffer: Any, classes: tuple[type, ...]) -> TensorDict | None:
    """The tensordict of all rows, if the fast paths apply to this buffer."""
    if torch.compiler.is_compiling() or type(buffer) not in classes:
        return None
    own = vars(buffer)
    if not own["_initialized"] or own["shared"] or not own.get("_sync", True):
        return None
    storage, writer, transform = own["_storage"], own["_writer"], own["_transform"]
    is_plain = (
        type(storage) in STORAGES
        and type(writer) in WRITERS
        and type(own["_sampler"]) in _SAMPLERS
        and type(storage._storage) is TensorDict
        and storage.initialized
        and storage.device == CPU
        and not (storage._compilable or writer._compilable or writer._track_generations)
        and type(transform).__name__ == "Compose"
        and not len(transform)
        and vars(storage).keys().isdisjoint(_METHODS)
        and vars(writer).keys().isdisjoint(_METHODS)
        and vars(own["_sampler"]).keys().isdisjoint(_METHODS)
        and own.keys().isdisjoint(_METHODS)
    )
    return storage._storage if is_plain else None


def _can_write(buffer: Any, data: Any, stored: TensorDict) -> bool:
    storage = buffer._storage
    return (
        type(data) is TensorDict
        and data.device in (None, CPU)
        and storage.ndim == 1
        and buffer._dim_extend == 0
        and buffer._writer._storage is storage
        and stored.batch_size[0] == storage.max_size
        and "_slot_generations" not in vars(storage)
    )


def _write(buffer: Any, stored: TensorDict, data: TensorDict, count: int | None) -> Any:
    """Writes `count` steps, or with None one, and returns their index. None if it cannot."""
    storage, writer, sampler = buffer._storage, buffer._writer, buffer._sampler
    steps = 1 if count is None else count
    with buffer._replay_lock:
        cursor, capacity = writer._cursor_value.get_obj(), storage.max_size
        first = cursor.value
        end = first + steps
        if not first < end <= capacity:
            return None
        index = first if count is None else torch.arange(first, end, device=CPU)
        if type(writer) is theirs.TensorDictRoundRobinWriter:
            if data.ndim != (count is not None):
                return None
            data.set("index", index)
        if stored.is_locked:
            data = data.select(*storage._storage_keys, strict=False)
        stored[first if count is None else slice(first, end)] = data
        cursor.value = end % capacity
        writer._write_count_value.get_obj().value += steps
        size = storage._len_value.get_obj()
        size.value = min(size.value + steps, capacity)
        storage._last_cursor = index
        storage._last_cursor_index_value.get_obj().value = end - 1
        storage._mutation_revision_value.get_obj().value += 1
        if type(sampler) not in _UNIFORM or storage._attached_entities_list != [buffer]:
            writer._mark_update_entities(index)
            sampler.add(index) if count is None else sampler.extend(index)
    if hasattr(buffer, "_readiness_condition"):
        with buffer._readiness_condition:
            buffer._readiness_condition.notify_all()
    return index


def _writing(general: Function, classes: tuple[type, ...], *, is_batch: bool) -> Function:
    has_info = classes is _WITH_INFO

    @functools.wraps(general)
    def write(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        stored = _stored(self, classes) if len(args) == 1 and not kwargs else None
        if stored is None or not _can_write(self, data := args[0], stored):
            return general(self, *args, **kwargs)
        # `add` warns of a batch, and a priority in the data has rules of its own.
        if bool(data.ndim) != is_batch or (has_info and self.priority_key in data):
            return general(self, data)
        rows = data.copy() if has_info else data
        index = _write(self, stored, rows, len(data) if is_batch else None)
        if index is None:
            return general(self, data)
        if has_info and not is_batch and vars(self._sampler).get("_max_priority_within_buffer"):
            # The write may have changed the default priority, which TorchRL then sets again.
            self.update_tensordict_priority(rows.set("index", index))
        return index

    return write


def _can_sample(buffer: Any, batch_size: Any) -> bool:
    own = vars(buffer)
    return (
        type(batch_size) is int
        and own["_batch_size"] in (None, batch_size)
        and not (own["_prefetch"] or own["_pin_memory"] or own["_service_shutdown"])
        and own["_sample_unit"] is None
        and own["_sample_dependency"] is None
        and own["_collate_fn"] is theirs.storages._collate_id
        and own["_storage"]._storage.ndim == own["_storage"].ndim
    )


def _draw(buffer: Any, stored: TensorDict, batch_size: int) -> tuple[Any, dict[Any, Any], Any]:
    """The rows, their info, and their index as one tensor."""
    storage, sampler = buffer._storage, buffer._sampler
    with buffer._replay_lock:
        size = storage._len_value.get_obj().value
        if type(sampler) is theirs.RandomSampler and storage.ndim == 1 and size:
            index = torch.randint(size, (batch_size,), generator=storage._rng, device=CPU)
            info = {}
        else:
            index, info = sampler.sample(storage, batch_size)
        rows = stored[index]
    info["index"] = index
    if getattr(sampler, "output_layout", "flat") != "flat":
        rows = sampler._set_sample_names(rows)
    if hasattr(buffer, "_readiness_condition"):
        with buffer._readiness_condition:
            buffer._sample_call_count_value += 1
            buffer._sampled_item_count_value += rows.batch_size.numel()
    return rows, info, index


def _sampling(general: Function, classes: tuple[type, ...]) -> Function:
    has_info = classes is _WITH_INFO

    @functools.wraps(general)
    def sample(
        self: Any, batch_size: Any = None, return_info: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        stored = None if args or kwargs else _stored(self, classes)
        size = batch_size if stored is None or batch_size is not None else self._batch_size
        if stored is None or not _can_sample(self, size):
            return general(self, batch_size, return_info, *args, **kwargs)
        rows, info, index = _draw(self, stored, size)
        if has_info:
            for key, value in info.items():
                rows.set(key, torch.stack(index, -1) if type(value) is tuple else value)
        return (rows, info) if return_info else rows

    return sample


for _classes in (_PLAIN, _WITH_INFO):
    _base = _classes[0]
    _base.add = _writing(_base.add, _classes, is_batch=False)
    _base.extend = _writing(_base.extend, _classes, is_batch=True)
    _base.sample = _sampling(_base.sample, _classes)
