"""Replay buffers. Writing and sampling are compiled, and run the hooks here only if they must."""

from __future__ import annotations

import copy
import io
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C, NestedKey, TensorDict, is_tensor_collection, load, stack
from tensorgrove._base._staging import current_version
from tensorgrove.data._pytrees import as_rows, from_rows
from tensorgrove.data._samplers import (
    PrioritizedSampler,
    PrioritizedSliceSampler,
    RandomSampler,
    Sampler,
    SamplerWithoutReplacement,
)
from tensorgrove.data._storages import LazyTensorStorage, TensorStorage
from tensorgrove.data._transforms import Chain, MultiStepTransform

_PRIORITIZED = (PrioritizedSampler, PrioritizedSliceSampler)


def _made(given: Any, kind: Any, name: str) -> Any:
    made = given() if callable(given) else given
    if not isinstance(made, kind):
        origin = f"{type(made).__module__}.{type(made).__name__}"
        raise TypeError(f"the {name} must be one from tensorgrove.data, got {origin}")
    return made


def _is_key(index: Any) -> bool:
    while isinstance(index, tuple) and index:
        index = index[0]
    return isinstance(index, str)


def _saved_transforms(path: Path, allow_pickle: bool) -> Any:
    """The state dict of the transforms in a save. TorchRL's has it in a file of its own."""
    if path.is_dir() and not (current_version(path) / "meta.json").exists():
        file = path / "transform.t"
        return torch.load(file, weights_only=not allow_pickle) if file.exists() else {}
    saved = load(path, mode="r", allow_pickle=allow_pickle).get(("extra", "transforms"), None)
    if saved is None:
        return {}
    return torch.load(io.BytesIO(saved.numpy().tobytes()), weights_only=not allow_pickle)


class ReplayBuffer(_C.ReplayBuffer):
    """Keeps the latest rows, and draws batches of them. Threads may use one together.

    A row is a tensordict, a tensor, or dicts and tuples of tensors. `buffer[index]` reads stored
    rows, and iteration gives samples: those of one pass, if the sampler makes passes.

    Args:
        storage: where the rows are, or a function that makes that. By default 1,000 in memory.
        sampler: how they are drawn, or a function that makes that. By default uniformly.
        collate_fn: a function of each sample, which runs before the transforms.
        pin_memory: whether samples are in page-locked memory.
        transform: a transform or a function for samples. Its `inv`, if any, is for what is written.
        batch_size: the size of a sample by default.
        dim_extend: the dimension of time in what `extend` is given. By default `storage.ndim - 1`.
        generator: a CPU generator. By default the buffer has its own, which torch's seeds on first
            use, so that other random calls do not change its draws.
    """

    _priority_key: NestedKey | None = None

    def __init__(
        self,
        *,
        storage: TensorStorage | Callable[[], TensorStorage] | None = None,
        sampler: Sampler | Callable[[], Sampler] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        transform: Callable[[Any], Any] | None = None,
        batch_size: int | None = None,
        dim_extend: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        storage = LazyTensorStorage(1000) if storage is None else storage
        self._storage: TensorStorage = _made(storage, TensorStorage, "storage")
        self._sampler: Sampler = _made(sampler or RandomSampler, Sampler, "sampler")
        self._collate_fn, self._pin_memory, self._chain = collate_fn, pin_memory, Chain()
        if isinstance(self._sampler, _PRIORITIZED):
            # With several environments, the storage's size is rounded up by less than a step.
            asked = self._storage.max_size if self._storage.ndim == 1 or not self._storage else 0
            if self._sampler.max_capacity < asked:
                raise ValueError(
                    f"the sampler's max_capacity is {self._sampler.max_capacity}, but the storage "
                    f"holds {asked} rows"
                )
        self._start(batch_size, dim_extend, generator)
        if transform is not None:
            self.append_transform(transform)

    def _start(
        self, batch_size: int | None, dim_extend: int | None, generator: torch.Generator | None
    ) -> None:
        _C.ReplayBuffer.__init__(
            self,
            self._storage,
            self._sampler,
            batch_size,
            dim_extend,
            self._priority_key,
            generator,
        )
        if isinstance(self._sampler, (*_PRIORITIZED, SamplerWithoutReplacement)):
            self._sampler._has_state = True
        self._use(self._chain)

    def _use(self, chain: Chain) -> None:
        found = [each for each, _ in chain.members if isinstance(each, MultiStepTransform)]
        if len(found) > 1:
            raise ValueError("a buffer takes only one MultiStepTransform")
        for each in found:
            rewards = each.reward_keys or ["reward"]
            self._set_multi_step(each.n_steps, each.gamma, rewards, each.done_key)
        self._chain = chain
        self._hooks_writes = bool(chain.steps(writes=True))
        self._hooks_samples = bool(
            chain.steps(writes=False) or self._collate_fn or self._pin_memory
        )

    @property
    def storage(self) -> TensorStorage:
        """Where the rows are."""
        return self._storage

    @property
    def sampler(self) -> Sampler:
        """How they are drawn."""
        return self._sampler

    def append_transform(self, transform: Callable[[Any], Any], *, invert: bool = False) -> Self:
        """Adds `transform` after the others. With `invert`, it is for what is written."""
        return self.insert_transform(len(self._chain.members), transform, invert=invert)

    def insert_transform(
        self, index: int, transform: Callable[[Any], Any], *, invert: bool = False
    ) -> Self:
        """Like `append_transform`, but `transform` comes before the one at `index`."""
        if not callable(transform):
            raise TypeError(f"a transform must be callable, got {type(transform).__name__}")
        if invert and isinstance(transform, MultiStepTransform):
            raise ValueError("MultiStepTransform has no inverse")
        members = list(self._chain.members)
        members.insert(index, (transform, invert))
        self._use(Chain(tuple(members)))
        if isinstance(transform, torch.nn.Module):
            transform.eval()
        return self

    def _as_rows(self, data: Any, batch_dims: int) -> TensorDict | None:
        """`data` after the transforms, as a tensordict. None if a transform holds it back."""
        for function in self._chain.steps(writes=True):
            data = function(data.copy() if is_tensor_collection(data) else data)
            if data is None:
                return None
        if self._priority_key is not None and not is_tensor_collection(data):
            raise TypeError(f"{type(self).__name__} takes tensordicts, got {type(data).__name__}")
        return as_rows(data, batch_dims)

    def _before_write(self, data: Any, is_batch: bool) -> TensorDict | None:
        lanes = self._storage.ndim - 1
        if not is_batch:
            return self._as_rows(data, lanes)
        if isinstance(data, list):
            if not data:
                raise ValueError("extend: the list has no steps")
            data = from_rows(stack([as_rows(step, lanes) for step in data], self.dim_extend))
        return self._as_rows(data, max(lanes, self.dim_extend) + 1)

    def _after_sample(self, rows: Any, *, collates: bool = True) -> Any:
        info = {}
        if self._priority_key is not None and isinstance(rows, TensorDict):
            info = {key: rows[key] for key in ("index", "priority_weight") if key in rows}
        size = rows.batch_size
        data = from_rows(rows)
        if collates and self._collate_fn is not None:
            data = self._collate_fn(data)
        for function in self._chain.steps(writes=False):
            data = function(data)
        # Priorities can be updated after a transform that selects keys.
        if isinstance(data, TensorDict) and data.batch_size == size and not data.is_locked:
            data.update({key: value for key, value in info.items() if key not in data})
        return from_rows(as_rows(data, 0).pin_memory()) if self._pin_memory else data

    def __iter__(self) -> Iterator[Any]:
        if self.batch_size is None:
            raise RuntimeError("to iterate over a buffer, give it a batch_size")
        while True:
            batch, is_last = self.sample(), self._sampler.ran_out
            yield batch
            if is_last:
                return

    def __getitem__(self, index: Any) -> Any:
        if _is_key(index):
            is_stored = not self._hooks_samples and self._priority_key is not None
            return (self._get(..., [index]) if is_stored else self[...])[index]
        return self._after_sample(self._get(index, []), collates=not isinstance(index, int))

    def __setitem__(self, index: Any, value: Any) -> None:
        if _is_key(index):
            self._set(..., TensorDict({index: value}))
        elif (rows := self._as_rows(value, 0)) is not None:
            self._set(index, rows)

    def update_priority(self, index: Any, priority: Any) -> None:
        """Gives the rows at `index` a `priority`: one number for all, or one or more for each.

        It raises, and changes nothing, if one is negative, NaN or infinite.
        """
        if isinstance(index, tuple):
            index = torch.stack([torch.as_tensor(each) for each in index], -1)
        if not isinstance(priority, torch.Tensor):
            priority = torch.as_tensor(priority, dtype=torch.float64)
        self._update_priority(torch.as_tensor(index), priority)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the rows, and of the state of the sampler, generator and transforms."""
        return {"buffer": self._state(), "transforms": copy.deepcopy(self._chain.state_dict())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over a `state_dict`. The buffer must be made like the one that gave it."""
        with self._chain.loading(state_dict["transforms"]):
            self._load_state(state_dict["buffer"])

    def dumps(self, path: str | os.PathLike[str]) -> None:
        """Saves the state, all or nothing, to the folder `path`, or an archive if it is ".tdz"."""
        extra = TensorDict()
        if state := self._chain.state_dict():
            torch.save(state, file := io.BytesIO())
            extra["transforms"] = torch.frombuffer(file.getbuffer(), dtype=torch.uint8)
        self._save(path, extra)

    def loads(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        """Loads what `dumps`, ours or TorchRL's, wrote to `path`. Later writes leave it alone.

        `allow_pickle` is needed for objects that are not JSON. Give it only for a trusted save.
        """
        state = _saved_transforms(Path(path), allow_pickle) if self._chain.state_dict() else {}
        with self._chain.loading(state):
            self._load(path, allow_pickle)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The same as `dumps`."""
        self.dumps(path)

    def load(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        """The same as `loads`."""
        self.loads(path, allow_pickle=allow_pickle)

    def __getstate__(self) -> dict[str, Any]:
        parts = {"_storage": self._storage, "_sampler": self._sampler}
        return {
            "attributes": {
                name: value for name, value in vars(self).items() if name not in (*parts, "_chain")
            },
            "parts": {name: (type(it), it._settings()) for name, it in parts.items()},
            "transforms": self._chain.members,
            "dim_extend": self.dim_extend,
            "buffer": self._state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"], _chain=Chain(state["transforms"]))
        for name, (kind, settings) in state["parts"].items():
            vars(self)[name] = kind.__new__(kind)
            vars(self)[name]._restart(*settings)
        self._start(None, state["dim_extend"], None)
        self._load_state(state["buffer"])

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(storage={self._storage}, sampler={self._sampler}, "
            f"batch_size={self.batch_size})"
        )


class TensorDictReplayBuffer(ReplayBuffer):
    """A buffer of tensordicts, whose samples hold their "index" and the sampler's other entries.

    Args:
        priority_key: the entry that gives priorities, in data that is written and in
            `update_tensordict_priority`.
        **kwargs: those of `ReplayBuffer`.
    """

    def __init__(self, *, priority_key: NestedKey = "td_error", **kwargs: Any) -> None:
        self._priority_key = priority_key
        super().__init__(**kwargs)

    @property
    def priority_key(self) -> NestedKey:
        """The entry that gives priorities."""
        assert self._priority_key is not None
        return self._priority_key

    def update_tensordict_priority(self, data: Any) -> None:
        """Sets priorities from `data`'s "index" and priority key, if the sampler is prioritised."""
        self._update_tensordict_priority(data)


def _prioritized(kwargs: dict[str, Any], **settings: Any) -> dict[str, Any]:
    storage = kwargs.pop("storage", None)
    storage = _made(
        LazyTensorStorage(1000) if storage is None else storage, TensorStorage, "storage"
    )
    return {"storage": storage, "sampler": PrioritizedSampler(storage.max_size, **settings)}


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` with a `PrioritizedSampler` of `alpha`, `beta`, `eps` and `dtype`."""

    def __init__(
        self,
        *,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float,
        **kwargs: Any,
    ) -> None:
        parts = _prioritized(kwargs, alpha=alpha, beta=beta, eps=eps, dtype=dtype)
        super().__init__(**parts, **kwargs)


class TensorDictPrioritizedReplayBuffer(TensorDictReplayBuffer):
    """The same for tensordicts. `alpha`, `beta`, `eps` and `reduction` are for the sampler."""

    def __init__(
        self, *, alpha: float, beta: float, eps: float = 1e-8, reduction: str = "max", **kwargs: Any
    ) -> None:
        parts = _prioritized(kwargs, alpha=alpha, beta=beta, eps=eps, reduction=reduction)
        super().__init__(**parts, **kwargs)
