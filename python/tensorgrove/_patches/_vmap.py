"""Lets `torch.vmap` map over a batch dimension of a container.

As a pytree, a container would keep its batch size while its leaves lose a dimension, and a lazy
stack would be mapped inside its members. So four private functions of torch are wrapped. They
treat arguments that hold no container as torch does.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.func

from tensorgrove import _C
from tensorgrove._base._torch_private import Moved, private, pytree
from tensorgrove._patches._replace import originals, replace, warn_moved
from tensorgrove._values import _raw
from tensorgrove._values._unbatched import UnbatchedTensor

Convert = Callable[[torch.Tensor], torch.Tensor]

_FEATURE = "vmap over a tensordict"
_add_batch_dim = private("torch._functorch.vmap:_add_batch_dim", _FEATURE)
_remove_batch_dim = private("torch._functorch.vmap:_remove_batch_dim", _FEATURE)
_is_batched = private("torch._C:_functorch.is_batchedtensor", _FEATURE)
_flatten_like = private("torch.utils._pytree:_broadcast_to_and_flatten", _FEATURE)

# Marks a row of a lazy stack with the level that maps it, so that it comes back as a lazy stack.
_UNSTACKED = "_unstacked_by_vmap"


def _is_container(value: Any) -> bool:
    return isinstance(value, _C.Container)


def _is_ours(value: Any) -> bool:
    return isinstance(value, (_C.Container, UnbatchedTensor))


def _flatten(tree: Any) -> Any:
    return pytree.tree_flatten(tree, is_leaf=_is_container)


def _is_traceable(td: Any) -> bool:
    """Whether Dynamo is tracing, and `td` is a tree of plain tensors, which `_spliced` takes."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    if not _raw.is_nested(td) or td._stack_state is not None or hasattr(td, "__post_init__"):
        return False
    return all(_is_traceable(entry) for entry in td._entries.values() if _is_ours(entry))


def _resized(td: Any, dim: int, sizes: tuple[int, ...], **content: Any) -> Any:
    """A container like `td`, without the dimension `dim` or else with one of `sizes` there."""
    end = dim if sizes else dim + 1
    names = td._names and (*td._names[:dim], *[None for _ in sizes], *td._names[end:])
    batch = (*td._batch[:dim], *sizes, *td._batch[end:])
    return _raw.make(type(td), batch, names=names or None, device=td._device, **content)


def _spliced(td: Any, dim: int, sizes: tuple[int, ...], convert: Convert) -> Any:
    """The traceable form of `_hide_dim`, or with a size in `sizes`, of `_show_dim`."""
    entries = {
        key: _spliced(entry, dim, sizes, convert) if _is_container(entry) else convert(entry)
        for key, entry in td._entries.items()
    }
    return _resized(td, dim, sizes, entries=entries)


def _hide(td: Any, dim: int, level: int) -> Any:
    def convert(tensor: torch.Tensor) -> Any:
        return _add_batch_dim(tensor, dim, level)

    if _is_traceable(td):
        return _spliced(td, dim, (), convert)
    if td._stack_state is None:
        return td._hide_dim(dim, convert)
    stack_dim, members = td._stack_state
    if dim != stack_dim:
        members = [_hide(member, dim - (dim > stack_dim), level) for member in members]
        return _resized(td, dim, (), stack_state=(stack_dim - (dim < stack_dim), members))
    row = td._hide_dim(dim, convert)
    vars(row)[_UNSTACKED] = level
    return row


def _show(td: Any, dim: int, level: int, size: int) -> Any:
    def convert(tensor: torch.Tensor) -> Any:
        return _remove_batch_dim(tensor, level, size, dim)

    if _is_traceable(td):
        return _spliced(td, dim, (size,), convert)
    if td._stack_state is not None:
        stack_dim, members = td._stack_state
        members = [_show(member, dim - (dim > stack_dim), level, size) for member in members]
        return _resized(td, dim, (size,), stack_state=(stack_dim + (dim <= stack_dim), members))
    result = td._show_dim(dim, size, convert)
    return result.to_lazystack(dim) if vars(td).get(_UNSTACKED) == level else result


def _inherit_lock(result: Any, source: Any) -> Any:
    if source._locked:
        _C.Container.lock_(result)
    return result


def _content(arg: Any) -> Any:
    """The tensordict in a `TensorDictParams`, without its lock. Anything else as it is."""
    is_module = _is_container(arg) and isinstance(arg, torch.nn.Module)
    return arg._param_td.copy() if is_module else arg


def _with_batch_dim(arg: Any, dim: Any) -> Any:
    """`arg` with `dim` among its batch dimensions, if its leaves allow that."""
    if not _is_container(arg) or not isinstance(dim, int) or arg._stack_state is not None:
        return arg
    rank = dim + 1 if dim >= 0 else -dim
    if rank <= len(arg._batch):
        return arg
    return _C.Container.auto_batch_size_(_C.Container.copy(arg), rank)


def _placeholder(arg: Any, dim: Any) -> Any:
    """An empty tensor with the batch size of `arg`, on which torch can check `dim`."""
    if not _is_ours(arg) or dim is None:
        return torch.empty((), device="meta") if _is_container(arg) else arg
    sizes = arg._batch if _is_container(arg) else arg.batch_size
    return torch.empty([max(size, 0) for size in sizes], device="meta")


@functools.cache
def _tuple_spec(length: int) -> Any:
    return pytree.tree_flatten((0,) * length)[1]


def _process_flat_inputs(in_dims: Any, args: Any) -> Any:
    """The usual call: containers and tensors side by side, whose mapped sizes agree. Else None.

    Torch's walks over pytrees would take longer than the rest of a small call.
    """
    dims = [in_dims] * len(args) if type(in_dims) is int else in_dims
    if type(in_dims) not in (int, tuple) or len(dims) != len(args):
        return None
    flat, sizes = [], []
    for arg, dim in zip(args, dims, strict=True):
        if not _is_container(arg) and type(arg) is not torch.Tensor:
            return None
        flat.append(_content(arg))
        if dim is not None:
            shape = flat[-1].shape
            if type(dim) is not int or not 0 <= dim < len(shape) or shape[dim] < 0:
                return None
            sizes.append(shape[dim])
    if not sizes or sizes.count(sizes[0]) != len(sizes):
        return None
    return sizes[0], list(dims), flat, _tuple_spec(len(flat))


def _process_batched_inputs(in_dims: Any, args: Any, func: Any) -> Any:
    process = originals["_process_batched_inputs"]
    if not torch.compiler.is_compiling() and (found := _process_flat_inputs(in_dims, args)):
        return found
    flat, spec = _flatten(args)
    if not any(_is_ours(arg) for arg in flat):
        return process(in_dims, args, func)
    dims = _flatten_like(in_dims, spec) or [None] * len(flat)
    flat = [_with_batch_dim(_content(arg), dim) for arg, dim in zip(flat, dims, strict=True)]
    shapes = [_placeholder(arg, dim) for arg, dim in zip(flat, dims, strict=True)]
    size, dims, _, spec = process(in_dims, pytree.tree_unflatten(shapes, spec), func)
    return size, dims, flat, spec


def _create_batched_inputs(dims: Any, flat: Any, level: int, spec: Any) -> Any:
    if not any(_is_ours(arg) for arg in flat):
        return originals["_create_batched_inputs"](dims, flat, level, spec)

    def hide(arg: Any, dim: int | None) -> Any:
        if dim is None:
            return _C.Container.copy(arg) if _is_container(arg) else arg
        if _is_container(arg):
            return _inherit_lock(_hide(arg, dim, level), arg)
        if _is_ours(arg):
            return arg._with_batch_size(arg.batch_size[:dim] + arg.batch_size[dim + 1 :])
        return _add_batch_dim(arg, dim, level)

    hidden = [hide(arg, dim) for arg, dim in zip(flat, dims, strict=True)]
    is_flat = not torch.compiler.is_compiling() and spec is _tuple_spec(len(hidden))
    return tuple(hidden) if is_flat else pytree.tree_unflatten(hidden, spec)


def _position(dim: int, batch: Any) -> int:
    if not -len(batch) - 1 <= dim <= len(batch):
        raise IndexError(f"vmap: out_dim {dim} does not fit the batch size {list(batch)}")
    return dim % (len(batch) + 1)


def _unwrap_batched(outputs: Any, out_dims: Any, level: int, size: int, func: Any) -> Any:
    unwrap = originals["_unwrap_batched"]

    def show(output: Any, dim: int | None) -> Any:
        if dim is None or not _is_ours(output):
            return unwrap(output, dim, level, size, func)
        if _is_container(output):
            return _inherit_lock(_show(output, _position(dim, output._batch), level, size), output)
        if _is_batched(output):
            return unwrap(output, dim, level, size, func)
        sizes = list(output.batch_size)
        sizes.insert(_position(dim, sizes), size)
        return output._with_batch_size(torch.Size(sizes))

    if type(out_dims) is int and (_is_container(outputs) or type(outputs) is torch.Tensor):
        return show(_content(outputs), out_dims)
    flat, spec = _flatten(outputs)
    if not any(_is_ours(output) for output in flat):
        return unwrap(outputs, out_dims, level, size, func)
    is_single = _is_ours(outputs) and isinstance(out_dims, tuple) and len(out_dims) == 1
    dims = out_dims if is_single else _flatten_like(out_dims, spec)
    if dims is None:
        raise ValueError(f"vmap: out_dims {out_dims} does not match the outputs, {spec}")
    shown = [show(_content(output), dim) for output, dim in zip(flat, dims, strict=True)]
    return pytree.tree_unflatten(shown, spec)


def _flatten_chunks_output(chunks: Any) -> Any:
    """Keeps containers whole, so that they are joined along a batch dimension."""
    flat, spec = _flatten(chunks[0])
    if not any(_is_container(output) for output in flat):
        return originals["_flatten_chunks_output"](chunks)
    return list(zip(*[_flatten(chunk)[0] for chunk in chunks], strict=True)), spec


def _refusing_containers(vmap: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(vmap)
    def checked_vmap(func: Any, *options: Any, **named_options: Any) -> Any:
        def refuse(tree: Any) -> Any:
            if any(_is_container(leaf) for leaf in _flatten(tree)[0]):
                raise RuntimeError(
                    f"vmap over a tensordict does not work on torch {torch.__version__}, which has "
                    "moved the private functions that it needs. Upgrade tensorgrove"
                )
            return tree

        mapped = vmap(func, *options, **named_options)
        return functools.wraps(mapped)(
            lambda *args, **kwargs: refuse(mapped(*refuse(args), **kwargs))
        )

    return checked_vmap


def install() -> None:
    wrappers = (
        _process_batched_inputs,
        _create_batched_inputs,
        _unwrap_batched,
        _flatten_chunks_output,
    )
    helpers = (_add_batch_dim, _remove_batch_dim, _is_batched, _flatten_like)
    if any(isinstance(helper, Moved) for helper in helpers):
        warn_moved("the helpers of torch.vmap", _FEATURE)
    elif replace("torch._functorch.vmap", _FEATURE, *wrappers):
        return
    # As a pytree, a container would be mapped wrongly, with no error.
    torch.vmap = torch.func.vmap = _refusing_containers(torch.vmap)
