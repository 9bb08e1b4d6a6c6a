"""Containers as nodes of torch's pytrees.

The children are the entries in order, or the members of a lazy stack. Dynamo traces all of this, so
it reads and writes the raw state only.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from tensorgrove import _C
from tensorgrove._base._torch_private import constant_result, private, pytree
from tensorgrove._values import _raw

Shape = tuple[int, ...]

# Stands for a symbolic size, which an exported program cannot keep.
_ANY_SIZE = -1


# Strict export needs a constant, and no class but a named tuple makes one for Dynamo.
class _Context(NamedTuple):
    """A node without its children.

    Two contexts are equal if their children correspond. The rest only guides `_unflatten`.
    """

    keys: tuple[str, ...]
    stack_dim: int | None
    batch: Shape
    ranks: tuple[int | None, ...]
    is_tensor: tuple[bool, ...]
    names: tuple[str | None, ...] | None
    device: torch.device | None
    payload: Any
    exported: bool
    in_branch: bool = False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Context):
            return False
        # An exported program has its example's objects built in, so it must refuse others. So has
        # the result of `torch.cond`, which also takes its batch dimensions from one branch.
        is_fixed = self.exported or other.exported or self.in_branch or other.in_branch
        if is_fixed and not _same_objects(self.payload, other.payload):
            return False
        if (self.in_branch or other.in_branch) and len(self.batch) != len(other.batch):
            return False
        return (
            self.keys == other.keys
            and self.stack_dim == other.stack_dim
            and (self.payload is None) == (other.payload is None)
        )

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)

    def __hash__(self) -> int:
        return hash((self.keys, self.stack_dim))

    def __repr__(self) -> str:
        if self.stack_dim is not None:
            return f"stack_dim={self.stack_dim}"
        return repr(list(self.keys if self.payload is None else self.payload))


def _same_objects(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    return len(left) == len(right) and all(
        a is b or (a == b) is True for a, b in zip(left, right, strict=True)
    )


def _dump(context: _Context) -> str:
    state = {
        **context._asdict(),
        "device": None if context.device is None else str(context.device),
        "shared": isinstance(context.payload, tuple),
    }
    del state["in_branch"]
    objects = None if context.payload is None else list(context.payload)
    if json.loads(json.dumps(objects, default=repr)) != objects:
        raise TypeError(f"a tree spec is saved as JSON, which cannot hold {context}")
    return json.dumps(state)


def _load(text: str) -> _Context:
    saved = json.loads(text)
    state: Any = {name: tuple(it) if isinstance(it, list) else it for name, it in saved.items()}
    if not state.pop("shared"):
        state["payload"] = saved["payload"]
    if state["device"] is not None:
        state["device"] = torch.device(state["device"])
    return _Context(**state)


def _shape_of(child: Any) -> Shape | None:
    """A shape that must start with the parent's batch size, or None if the child has none."""
    if isinstance(child, _C.Container):
        has_tensors = any(_shape_of(part) is not None for part in _raw.children(child))
        return tuple(child._batch) if has_tensors else None
    if not isinstance(child, torch.Tensor) or getattr(child, "_pass_through", False):
        return None
    if child.is_nested and child.layout == torch.strided:
        return (child.size(0),)
    return tuple(child.shape)


def _as_entry(leaf: Any, batch: Shape) -> Any:
    """Wraps a leaf that is no tensor. torch expects to get it back as a leaf, hence the mark."""
    entry = _raw.shared_object(leaf, batch)
    entry._stands_for_leaf = True
    return entry


def _as_child(entry: Any) -> Any:
    is_marked = _raw.holds_objects(entry) and getattr(entry, "_stands_for_leaf", False)
    return entry._payload[0] if is_marked else entry


def _recorded(batch: Shape) -> Shape:
    if not torch.compiler.is_exporting():
        return tuple(batch)
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return tuple([int(size) if has_static_value(size) else _ANY_SIZE for size in batch])


def _is_asked_by_export() -> bool:
    """Strict export notes the structure of its example before it says that it is exporting."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, pytree.__name__):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("torch.export.")


@constant_result
def _is_in_branch() -> bool:
    """Whether Dynamo is tracing a branch of `torch.cond`, or the body of a loop."""
    tracer = private("torch._dynamo.symbolic_convert:InstructionTranslator", "torch.cond")
    return tracer.current_tx().output.current_tracer.parent is not None


def _flatten(td: Any) -> tuple[list[Any], _Context]:
    payload, exported = td._payload, torch.compiler.is_exporting()
    if payload is not None and not torch.compiler.is_compiling():
        exported = exported or _is_asked_by_export()
        if isinstance(payload, list):
            import tensorgrove._patches._row_order as row_order  # few programs need it

            row_order.note_rows()
    children = [_as_child(part) for part in _raw.children(td)]
    shapes = [_shape_of(child) for child in children]
    return children, _Context(
        keys=tuple(td._entries),
        stack_dim=None if td._stack_state is None else td._stack_state[0],
        batch=_recorded(td._batch),
        ranks=tuple([None if shape is None else len(shape) for shape in shapes]),
        is_tensor=tuple([isinstance(child, torch.Tensor) for child in children]),
        names=td._names,
        device=td._device,
        payload=payload,
        exported=exported,
        in_branch=torch.compiler.is_dynamo_compiling() and _is_in_branch(),
    )


def _flatten_with_keys(td: Any) -> tuple[list[tuple[Any, Any]], _Context]:
    children, context = _flatten(td)
    keys: list[Any] = [pytree.MappingKey(key) for key in context.keys]
    if context.stack_dim is not None:
        keys = [pytree.SequenceKey(position) for position in range(len(children))]
    return list(zip(keys, children, strict=True)), context


def _common_prefix(shapes: list[Shape], length: int) -> Shape:
    while length > 0 and any(
        len(shape) < length or shape[:length] != shapes[0][:length] for shape in shapes
    ):
        length -= 1
    return shapes[0][: max(length, 0)]


def _dimensions_gained(children: list[Any], found: list[Shape | None], context: _Context) -> int:
    """The change of rank that all children, whose shapes are `found`, agree on; or 0."""
    rows = zip(children, found, context.ranks, context.is_tensor, strict=True)
    gains = [
        len(shape) - rank
        for child, shape, rank, was_tensor in rows
        # A Jacobian has a container in the place of each tensor.
        if shape is not None and rank is not None and isinstance(child, torch.Tensor) == was_tensor
    ]
    return gains[0] if gains and all(gain == gains[0] for gain in gains) else 0


def _batch_for(children: list[Any], found: list[Shape | None], context: _Context) -> Shape:
    """The old batch size if the children still fit it, or else the one that they suggest."""
    old = context.batch
    shapes = [shape for shape in found if shape is not None]
    if not shapes:
        return tuple([max(size, 0) for size in old]) if context.exported else old
    gain = _dimensions_gained(children, found, context)
    # The old sizes matter only if ranks changed. Comparing pins a symbolic size to its example.
    if gain != 0:
        kept = _common_prefix(shapes, len(old))
        pairs = zip(old, kept, strict=False)
        if len(kept) == len(old) and all(was in (_ANY_SIZE, size) for was, size in pairs):
            return kept
    return _common_prefix(shapes, len(old) + gain)


def _refitted(key: str, child: Any, old: Shape, new: Shape) -> Any:
    """Gives a new batch size to a container with no tensors, which the map has not changed."""
    batch = tuple(child._batch)
    if _raw.has_rows(child):
        was_moved = batch[: len(old)] != old and batch[: len(new)] == new
        if new == old or batch == new or was_moved:
            return child
        raise ValueError(
            f'entry "{key}" holds an object for each row of the batch size {list(old)}, and cannot '
            f"follow the tensors to {list(new)}: exclude it, or map it too with "
            "is_leaf=is_non_tensor"
        )
    refit = new + batch[len(old) :]
    if child._stack_state is not None:
        if refit == batch:
            return child
        # Only a dense container can change size along the stack's dimension.
        return _refitted(key, child._adopt(child._linked_as(None).contiguous()), old, new)
    return _raw.make(
        type(child),
        refit,
        entries={name: _refitted(name, part, old, new) for name, part in child._entries.items()},
        names=child._names if len(refit) == len(batch) else None,
        device=child._device,
        payload=child._payload,
    )


def _entry_for(key: str, child: Any, old: Shape, new: Shape) -> Any:
    """The entry for a child that has no shape."""
    if isinstance(child, torch.Tensor):
        return child
    if not isinstance(child, _C.Container):
        return _as_entry(child, new)
    return child if _has_marked_leaves(child) else _refitted(key, child, old, new)


def _has_marked_leaves(td: Any) -> bool:
    return _as_child(td) is not td or any(_has_marked_leaves(part) for part in _raw.children(td))


def _names_for(batch: Shape, context: _Context) -> tuple[str | None, ...] | None:
    if context.names is None or len(batch) != len(context.batch):
        return None
    return context.names if torch.compiler.is_compiling() or batch == context.batch else None


def _device_for(children: list[Any], context: _Context) -> torch.device | None:
    if context.device is None:
        return None
    devices = [child.device for child in children if isinstance(child, torch.Tensor)]
    devices += [child._device for child in children if _raw.is_nested(child)]
    return context.device if all(device == context.device for device in devices) else None


def _stack_of(cls: type, members: list[Any], context: _Context, stack_dim: int) -> Any:
    if not all(isinstance(member, _C.Container) for member in members):
        raise TypeError(f"the members of a {cls.__name__} must stay tensordicts in a tree map")
    batch = context.batch
    if members:
        found = [list(member._batch) for member in members]
        if any(len(other) != len(found[0]) for other in found):
            raise ValueError(f"the members of a {cls.__name__} now have the batch sizes {found}")
        sizes = [
            size if all(other[dim] == size for other in found) else -1
            for dim, size in enumerate(found[0])
        ]
        stack_dim = min(stack_dim, len(sizes))
        batch = (*sizes[:stack_dim], len(members), *sizes[stack_dim:])
    return _raw.make(
        cls,
        batch,
        names=_names_for(batch, context),
        device=_device_for(members, context),
        stack_state=(stack_dim, members),
    )


def _unflatten(cls: type, children: list[Any], context: _Context) -> Any:
    if context.stack_dim is not None:
        return _stack_of(cls, children, context, context.stack_dim)
    shapes = [_shape_of(child) for child in children]
    batch = _batch_for(children, shapes, context)
    return _raw.make(
        cls,
        batch,
        entries={
            key: _entry_for(key, child, context.batch, batch) if shape is None else child
            for key, child, shape in zip(context.keys, children, shapes, strict=True)
        },
        names=_names_for(batch, context),
        device=_device_for(children, context),
        payload=context.payload,
    )


def register(cls: type, rebuilt_as: type | None = None) -> None:
    """Makes a container class a pytree node. torch then holds on to the class for good."""

    def unflatten(children: Iterable[Any], context: _Context) -> Any:
        return _unflatten(rebuilt_as or cls, list(children), context)

    # Saved programs name a class by its module, which must not depend on how we split files.
    module = "tensorgrove" if cls.__module__.startswith("tensorgrove.") else cls.__module__
    pytree.register_pytree_node(
        cls,
        _flatten,
        unflatten,
        flatten_with_keys_fn=_flatten_with_keys,
        serialized_type_name=f"{module}.{cls.__qualname__}",
        to_dumpable_context=_dump,
        from_dumpable_context=_load,
    )
