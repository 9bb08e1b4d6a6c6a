"""Lets `torch.vmap` map over a batch dimension of a container.

As a pytree, a container would keep its batch size while its leaves lose a dimension, and a lazy
stack would be mapped inside its members. So three private functions of torch are wrapped. They
hand anything with no container in it straight on.
"""

from typing import Any

import torch
import torch._functorch.vmap
from torch.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten

from tensorgrove import _C

_torch: Any = torch._functorch.vmap
_process = _torch._process_batched_inputs
_create = _torch._create_batched_inputs
_unwrap = _torch._unwrap_batched


def _is_container(value: Any) -> bool:
    return isinstance(value, _C.Container)


def _process_inputs(in_dims: Any, args: Any, func: Any) -> Any:
    flat, spec = tree_flatten(args, is_leaf=_is_container)
    if not any(_is_container(arg) for arg in flat):
        return _process(in_dims, args, func)
    # torch checks the dimensions, on tensors that have the batch sizes.
    shapes = [torch.empty(arg._batch, device="meta") if _is_container(arg) else arg for arg in flat]
    size, dims, _, spec = _process(in_dims, tree_unflatten(shapes, spec), func)
    return size, dims, flat, spec


def _create_inputs(dims: Any, flat: Any, level: int, spec: Any) -> Any:
    if not any(_is_container(arg) for arg in flat):
        return _create(dims, flat, level, spec)

    def hide(arg: Any, dim: int | None) -> Any:
        if dim is None:
            return _C.Container.copy(arg) if _is_container(arg) else arg
        if _is_container(arg):
            return arg._hide_dim(dim, lambda tensor: _torch._add_batch_dim(tensor, dim, level))
        return _torch._add_batch_dim(arg, dim, level)

    return tree_unflatten([hide(arg, dim) for arg, dim in zip(flat, dims, strict=True)], spec)


def _unwrap_outputs(outputs: Any, out_dims: Any, level: int, size: int, func: Any) -> Any:
    flat, spec = tree_flatten(outputs, is_leaf=_is_container)
    if not any(_is_container(output) for output in flat):
        return _unwrap(outputs, out_dims, level, size, func)
    is_single = _is_container(outputs) and isinstance(out_dims, tuple) and len(out_dims) == 1
    dims = out_dims if is_single else _broadcast_to_and_flatten(out_dims, spec)
    if dims is None:
        raise ValueError(f"vmap: out_dims {out_dims} does not match the outputs, {spec}")

    def show(output: Any, dim: int | None) -> Any:
        if not _is_container(output) or dim is None:
            return _unwrap(output, dim, level, size, func)
        place = dim + len(output._batch) + 1 if dim < 0 else dim
        return output._show_dim(dim, size, lambda tensor: _unwrap(tensor, place, level, size, func))

    return tree_unflatten([show(output, dim) for output, dim in zip(flat, dims, strict=True)], spec)


def install() -> None:
    _torch._process_batched_inputs = _process_inputs
    _torch._create_batched_inputs = _create_inputs
    _torch._unwrap_batched = _unwrap_outputs
