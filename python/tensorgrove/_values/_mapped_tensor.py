"""Tensors whose memory is a file."""

from __future__ import annotations

import os
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias, cast

import torch

from tensorgrove import _C
from tensorgrove._base import _torch_private
from tensorgrove._typing import DeviceLike, FilePath, ShapeLike
from tensorgrove._values._mapped_writes import add_checks
from tensorgrove._values._pickling import _unpack

RowShapes: TypeAlias = "ShapeLike | torch.Tensor"

_ARCHIVE_INODE = 4
"""The position in `_C.reference_to`'s tuple that is None unless the file is an archive."""


def template(shape: RowShapes, dtype: torch.dtype | None) -> torch.Tensor:
    """A tensor of that shape and dtype, with no memory. A table of shapes gives a nested one."""
    if (sizes := _table(shape)) is not None:
        return _C.view_rows(torch.empty(_C.count_elements(sizes), dtype=dtype, device="cpu"), sizes)
    return torch.empty((), dtype=dtype, device="cpu").expand(_sizes(shape))


def _table(shape: RowShapes | None) -> torch.Tensor | None:
    """A table with the shape of each row, as the core reads it. None for any other `shape`."""
    if isinstance(shape, torch.Tensor) and shape.ndim == 2:
        return shape.long().contiguous()
    return None


def _sizes(shape: Any) -> torch.Size:
    sizes = torch.Size([shape] if isinstance(shape, int) else shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"a tensor cannot have the shape {list(sizes)}")
    return sizes


def _refuse_device(device: DeviceLike | None) -> None:
    if device is not None and torch.device(device).type != "cpu":
        raise RuntimeError(f"a MemoryMappedTensor is on the CPU, not on {device}")


class MemoryMappedTensor(torch.Tensor):
    """A CPU tensor over a file with no header, or over anonymous shared memory.

    Views by indexing stay in this class, and so do other views of what was loaded with no `mode`.
    All other results are plain tensors. Other processes and `pickle` get the file's name.
    `torch.save` and `deepcopy` take the values.
    """

    __torch_function__ = _torch_private.disabled_torch_function

    def __new__(
        cls, source: Any, *, dtype: torch.dtype | None = None, device: DeviceLike | None = None
    ) -> MemoryMappedTensor:
        """A tensor is only given this class. Other data is copied to anonymous memory."""
        _refuse_device(device)
        tensor = torch.as_tensor(source, dtype=dtype)
        return tensor.as_subclass(cls) if tensor is source else cls.from_tensor(tensor)

    def __init__(self, source: Any, **_: Any) -> None:
        pass

    @classmethod
    def from_tensor(
        cls,
        input: torch.Tensor,
        *,
        filename: FilePath | None = None,
        existsok: bool = False,
        copy_existing: bool = False,
        copy_data: bool = True,
        shape: RowShapes | None = None,
    ) -> MemoryMappedTensor:
        """A mapped copy of `input`, or `input` itself if it is already where it is asked to be.

        Args:
            filename: by default, the copy is in anonymous shared memory.
            existsok: allow a file that exists to be replaced.
            copy_existing: allow a second file for a tensor that has one.
            copy_data: without it a new file holds zeros, and an old one keeps its values.
            shape: another shape than that of `input`.
        """
        if not isinstance(input, torch.Tensor):
            raise TypeError(f"from_tensor takes a tensor, not a {type(input).__name__}")
        if isinstance(input, cls) and shape is None:
            own = _C.file_of(input)
            if own is None and filename is None:
                return input
            if own is not None and filename is not None and not _C.is_mapped_privately(input):
                if os.path.realpath(filename) != os.path.realpath(own):
                    if not copy_existing:
                        raise RuntimeError(
                            f"this tensor is already stored in {own}. "
                            f"Pass copy_existing=True to store it again in {filename}"
                        )
                elif _C.reference_to(input) and _spans_storage(input):
                    return input
        if filename is not None and not existsok and os.path.exists(filename):
            raise RuntimeError(f"{filename} already exists. Pass existsok=True to replace it.")
        if filename is not None and os.path.islink(filename):
            raise RuntimeError(f"{filename} is a link, and writing would change another file")
        if input.requires_grad:
            raise RuntimeError("a MemoryMappedTensor cannot require a gradient. Detach it first.")
        if shape is not None:
            like = template(shape, input.dtype)
            if copy_data and like.is_nested and not input.is_nested:
                like = _C.view_rows(input.reshape(-1).cpu(), _torch_private.nested_sizes(like))
            elif copy_data:
                like = input if input.is_nested else input.expand_as(like)
            input = like
        return cast(MemoryMappedTensor, _C.map_copy(input, filename, copy_data))

    @classmethod
    def from_filename(
        cls,
        filename: FilePath,
        dtype: torch.dtype,
        shape: RowShapes,
        index: Any = None,
        mode: str | None = None,
    ) -> MemoryMappedTensor:
        """Maps the start of a file, which must be long enough.

        Writes reach the file with `mode="r+"`, and never with "r". By default they do, and if
        it is read-only they are an error. A table of shapes, with a line for each row, gives a
        nested tensor.
        """
        if (sizes := _table(shape)) is not None:
            flat = _C.map_file(filename, _C.count_elements(sizes), dtype, mode)
            whole = _C.view_rows(flat, sizes)
        else:
            whole = _C.map_file(filename, _sizes(shape), dtype, mode)
        return cast(MemoryMappedTensor, whole if index is None else whole[index])

    @classmethod
    def from_storage(
        cls,
        storage: Any,
        *,
        shape: RowShapes | None = None,
        dtype: torch.dtype | None = None,
        device: DeviceLike | None = None,
        index: Any = None,
        filename: FilePath | None = None,
        handler: None = None,
    ) -> MemoryMappedTensor:
        """A view of `storage`, which keeps its file if it was mapped from one."""
        _refuse_device(device)
        if isinstance(storage, torch.TypedStorage):
            storage, dtype = storage._untyped_storage, dtype or storage.dtype
        flat = torch.empty(0, dtype=dtype or torch.int64, device="cpu").set_(storage)
        # For anonymous memory torch reports a placeholder.
        own = storage.filename if os.path.exists(storage.filename or "") else None
        if filename is not None and (own is None or not os.path.samefile(own, filename)):
            raise RuntimeError(f"from_storage: the storage is not mapped from {filename}")
        if own and _C.file_of(flat) is None:
            flat = _C.map_file(own, flat.shape, flat.dtype, "r+")
        if (sizes := _table(shape)) is not None:
            flat = _C.view_rows(flat, sizes)
        elif shape is not None:
            flat = flat.view(_sizes(shape))
        whole = flat if isinstance(flat, cls) else cls(flat)
        return whole if index is None else cast(MemoryMappedTensor, whole[index])

    @classmethod
    def empty(
        cls,
        *size: Any,
        shape: RowShapes | None = None,
        dtype: torch.dtype | None = None,
        device: DeviceLike | None = None,
        filename: FilePath | None = None,
        existsok: bool = False,
    ) -> MemoryMappedTensor:
        """A new mapped tensor. With `existsok`, a file that exists keeps its values."""
        _refuse_device(device)
        if (shape is not None) == bool(size):
            raise TypeError("give the shape once, by position or by keyword")
        like = template(shape if shape is not None else size[0] if len(size) == 1 else size, dtype)
        return cls.from_tensor(like, filename=filename, existsok=existsok, copy_data=False)

    @classmethod
    def full(cls, *size: Any, fill_value: Any, **options: Any) -> MemoryMappedTensor:
        """`empty`, filled with a value."""
        torch.full((), fill_value, dtype=options.get("dtype"))  # fails before a file is made
        made = cls.empty(*size, **options)
        made.fill_(fill_value)
        return made

    @classmethod
    def zeros(cls, *size: Any, **options: Any) -> MemoryMappedTensor:
        """`empty`, filled with zeros. Those of a new file take no room yet."""
        filename = options.get("filename")
        if filename is None or not os.path.exists(filename):
            return cls.empty(*size, **options)
        return cls.full(*size, fill_value=0, **options)

    @classmethod
    def ones(cls, *size: Any, **options: Any) -> MemoryMappedTensor:
        """`empty`, filled with ones."""
        return cls.full(*size, fill_value=1, **options)

    @classmethod
    def empty_like(
        cls, input: torch.Tensor, *, filename: FilePath | None = None
    ) -> MemoryMappedTensor:
        """A new mapped tensor with the shape and dtype of `input`. It holds zeros."""
        return cls.from_tensor(input.detach(), filename=filename, copy_data=False)

    zeros_like = empty_like

    @classmethod
    def full_like(
        cls, input: torch.Tensor, fill_value: Any, *, filename: FilePath | None = None
    ) -> MemoryMappedTensor:
        """`empty_like`, filled with a value."""
        shape = _torch_private.nested_sizes(input) if input.is_nested else input.shape
        return cls.full(shape, fill_value=fill_value, dtype=input.dtype, filename=filename)

    @classmethod
    def ones_like(
        cls, input: torch.Tensor, *, filename: FilePath | None = None
    ) -> MemoryMappedTensor:
        """`empty_like`, filled with ones."""
        return cls.full_like(input, 1, filename=filename)

    @property
    def filename(self) -> str:
        """The absolute path of its file. Raises a RuntimeError if it has none."""
        if self._filename is None:
            raise RuntimeError("this MemoryMappedTensor is in anonymous memory, and has no file")
        return self._filename

    @property
    def _filename(self) -> str | None:
        return _C.file_of(self)

    def _as_own(self, result: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return result
        is_view = _torch_private.is_alias_of(self, result)
        return result.as_subclass(MemoryMappedTensor) if is_view else result

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._as_own(super().__getitem__(index))

    @property
    def T(self) -> torch.Tensor:  # type: ignore[override]
        """As a tensor's, but it checks writes as other views do."""
        return self.permute(list(range(self.ndim))[::-1])

    @property
    def mT(self) -> torch.Tensor:  # type: ignore[override]
        """As a tensor's, but it checks writes as other views do."""
        return self.transpose(-2, -1)

    def numpy(self, *, force: bool = False) -> Any:
        """As a tensor's, but read-only where writes need a `mode`."""
        array = super().numpy(force=force)
        if not torch.compiler.is_compiling() and _C.is_guarded(self):
            array.flags.writeable = False
        return array

    def unbind(self, dim: int = 0) -> tuple[torch.Tensor, ...]:
        """As a tensor's, but the parts keep the class."""
        return tuple(map(self._as_own, super().unbind(dim)))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[torch.Tensor, ...]:
        """As a tensor's, but the parts keep the class."""
        return tuple(map(self._as_own, super().chunk(chunks, dim)))

    def split(self, split_size: Any, dim: int = 0) -> tuple[torch.Tensor, ...]:
        """As a tensor's, but the parts keep the class."""
        return tuple(map(self._as_own, super().split(split_size, dim)))

    def share_memory_(self) -> MemoryMappedTensor:
        """Moves a private mapping to shared memory. Any other is shared already."""
        if _C.is_mapped_privately(self):
            super().share_memory_()
        return self

    def __format__(self, specification: str) -> str:
        # torch formats a scalar as its number only if it is a plain tensor.
        return (
            super().__format__(specification) if self.ndim else format(self.item(), specification)
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # torch.save uses protocol 2, and a checkpoint should hold values. An archive's entry does
        # not outlast the next save.
        place = _reference(self) if protocol > 2 else None
        if place is not None and place[_ARCHIVE_INODE] is None:
            return _by_reference(self, place)
        if protocol > 2 and not self.is_nested and not self.requires_grad:
            return _unpack, (_C.pack_tensor(self),)
        plain = self.detach() if _spans_storage(self) else self.detach().clone()
        return plain.requires_grad_(self.requires_grad).__reduce_ex__(protocol)


def _spans_storage(tensor: torch.Tensor) -> bool:
    size = tensor.numel() * tensor.element_size()
    return tensor.is_contiguous() and size == tensor.untyped_storage().nbytes()


def _reference(tensor: torch.Tensor) -> Any:
    """The arguments that reopen the tensor's storage, if the file holds what the tensor does."""
    return None if tensor.requires_grad else _C.reference_to(tensor)


def _by_reference(tensor: torch.Tensor, place: Any) -> Any:
    if tensor.is_nested:
        tables = (_torch_private.nested_sizes(tensor), _torch_private.nested_strides(tensor))
        view: Any = (*tables, _torch_private.nested_offsets(tensor))
    else:
        view = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
    return _open_mapped_tensor, (place, tensor.dtype, *view)


def _open_mapped_tensor(place: Any, dtype: Any, sizes: Any, strides: Any, offset: Any) -> Any:
    flat = _C.reopen(*place, dtype=dtype, shape=() if isinstance(sizes, torch.Tensor) else sizes)
    flat = flat.view(dtype) if flat.numel() else flat.to(dtype)
    if isinstance(sizes, torch.Tensor):
        return MemoryMappedTensor(_torch_private.nested_view(flat, sizes, strides, offset))
    return MemoryMappedTensor(flat.as_strided(sizes, strides, offset))


def _send_tensor(tensor: MemoryMappedTensor) -> Any:
    if (place := _reference(tensor)) is not None:
        return _by_reference(tensor, place)
    is_anonymous = _C.file_of(tensor) is None
    return MemoryMappedTensor, (tensor.detach() if is_anonymous else tensor.detach().clone(),)


add_checks(MemoryMappedTensor)
_C.set_mapped_class(MemoryMappedTensor)
ForkingPickler.register(MemoryMappedTensor, _send_tensor)
