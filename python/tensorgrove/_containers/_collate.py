"""Batching containers for `torch.utils.data.DataLoader`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from tensorgrove import _C
from tensorgrove._typing import NestedKey
from tensorgrove._values import _joining


def collate(
    batch: Any,
    *,
    pad_keys: Mapping[NestedKey, float] | None = None,
    nested_keys: Sequence[NestedKey] | None = None,
    mask_key: NestedKey | None = None,
) -> Any:
    """A `collate_fn` for samples that are containers, or tuples and dicts that hold some.

    Containers are stacked, lazily if they differ. A batch that was fetched whole is returned as it
    is.

    Args:
        pad_keys: entries to pad along their first dimension, each with its padding value.
        nested_keys: entries to stack as jagged tensors.
        mask_key: where to put a mask for each padded entry, which is true for real data.
    """
    if not isinstance(batch, list) or not batch:
        return batch
    again = functools.partial(
        collate, pad_keys=pad_keys, nested_keys=nested_keys, mask_key=mask_key
    )
    first = batch[0]
    if isinstance(first, _C.Container):
        if not pad_keys and not nested_keys and mask_key is None:
            return _joining.maybe_dense_stack(batch)
        padding = {_C.unravel_key(key): value for key, value in (pad_keys or {}).items()}
        jagged = [_C.unravel_key(key) for key in nested_keys or ()]
        return _stack_uneven(batch, padding, jagged, mask_key)
    if isinstance(first, Mapping):
        return {key: again([sample[key] for sample in batch]) for key in first}
    if isinstance(first, tuple):
        columns = [again(list(column)) for column in zip(*batch, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
    return default_collate(batch)


def _check_uneven(
    samples: list[Any], padded: list[NestedKey], jagged: list[NestedKey], mask_key: NestedKey | None
) -> None:
    if mask_key is not None and not padded:
        raise ValueError("collate: mask_key needs pad_keys")
    if both := [key for key in jagged if key in padded]:
        raise ValueError(f"collate: {both} are in both pad_keys and nested_keys")
    for position, sample in enumerate(samples):
        if padded and sample.ndim:
            raise ValueError(
                f"collate: pad_keys needs samples with an empty batch size, not "
                f"{list(sample.batch_size)}; use pad_sequence"
            )
        if missing := [key for key in padded + jagged if key not in sample]:
            raise KeyError(f"collate: sample {position} lacks {missing}")
        if mask_key is not None and mask_key in sample:
            raise ValueError(f"collate: mask_key {mask_key!r} is taken in sample {position}")


def _stack_uneven(
    batch: list[Any],
    padding: dict[NestedKey, float],
    jagged: list[NestedKey],
    mask_key: NestedKey | None,
) -> Any:
    samples = [sample._linked_as(None) for sample in batch]
    _check_uneven(samples, list(padding), jagged, mask_key)
    out: Any = _joining.maybe_dense_stack([td.exclude(*padding, *jagged) for td in samples])
    parents = [out.get(key[:-1]) if isinstance(key, tuple) else out for key in jagged]
    if jagged and any(level._stack_state is not None for level in (out, *parents)):
        raise ValueError(
            "collate: with nested_keys, every entry that differs between samples must be named in "
            "nested_keys or pad_keys"
        )
    for key, value in padding.items():
        parts = [sample.select(key) for sample in samples]
        mask = False if mask_key is None else mask_key
        out.update(_joining.pad_sequence(parts, padding_value=value, return_mask=mask))
    for key in jagged:
        parts = [sample.get(key) for sample in samples]
        out.set(key, torch.nested.as_nested_tensor(parts, layout=torch.jagged))
    return batch[0]._adopt(out)
