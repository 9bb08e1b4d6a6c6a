"""Lets containers through `DataLoader`, `torch.multiprocessing` and `DistributedDataParallel`."""

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.data import DataLoader

from tensorgrove import _C
from tensorgrove._base._torch_private import find
from tensorgrove._patches._replace import originals, replace, warn_moved
from tensorgrove._values import _joining, _raw

_COLLATORS = "torch.utils.data._utils.collate:default_collate_fn_map"


def _default_collate(batch: Any, *, collate_fn_map: Any = None) -> Any:
    # torch stops at the first class that matches, which would hide those that users add after ours.
    for cls, fn in (collate_fn_map or {}).items():
        if fn is not _default_collate and isinstance(batch[0], cls):
            return fn(batch, collate_fn_map=collate_fn_map)
    if isinstance(batch, _C.Container):
        return batch
    kinds = {
        (frozenset(_raw.fields(sample)), len(sample._batch))
        if isinstance(sample, _C.Container)
        else None
        for sample in batch
    }
    if len(kinds) > 1:
        names = sorted({type(sample).__name__ for sample in batch})
        raise TypeError(f"cannot collate {names}: the samples differ in class or batch dimensions")
    try:
        return _joining.maybe_dense_stack(list(batch))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise TypeError(f"cannot collate samples that do not stack: {error}") from error


def _check_datasets() -> None:
    """A loader asks only for the length, which is 0 with no batch size, and would yield nothing."""
    original = DataLoader.__init__

    @functools.wraps(original)
    def __init__(self: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(dataset, _C.Container) and dataset.ndim == 0 and len(dataset) == 0:
            raise TypeError(
                "DataLoader: the dataset is a tensordict with no batch dimensions, so it has no "
                "rows. Pass batch_size=[N] when you make it, or call auto_batch_size_()."
            )
        original(self, dataset, *args, **kwargs)

    DataLoader.__init__ = __init__  # type: ignore[method-assign]


def _open_storage(*place: Any) -> torch.UntypedStorage:
    return _C.reopen(*place, dtype=torch.uint8, shape=()).untyped_storage()


def _send_storage(storage: torch.UntypedStorage) -> Any:
    """Sends a mapped storage by its file's name. It has no descriptor for torch to send."""
    if storage.device.type == "cpu" and storage.filename:
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        if (place := _C.reference_to(whole)) is not None:
            return _open_storage, place
        if _C.file_of(whole) is not None:
            storage = whole.clone().untyped_storage()
    return reductions.reduce_storage(storage)


def _find_tensors(obj: Any) -> Any:
    """With `find_unused_parameters`, DDP searches only lists, dicts and dataclasses for outputs."""
    return obj._tensors() if isinstance(obj, _C.Container) else originals["_find_tensors"](obj)


def install() -> None:
    if isinstance(by_class := find(_COLLATORS), dict):
        by_class.setdefault(_C.Container, _default_collate)
    else:
        warn_moved(_COLLATORS, "default_collate of tensordicts")
    _check_datasets()
    ForkingPickler.register(torch.UntypedStorage, _send_storage)
    replace("torch.nn.parallel.distributed", "find_unused_parameters", _find_tensors)
