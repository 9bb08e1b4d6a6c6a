"""Encodes containers and arguments as nested tuples of constants, and decodes them.

Only in that form can they enter and leave a graph node. Traced code and the node both use these
functions. Tensors and sizes go in a list beside the tuples. Other objects stay in traced code, and
the node gets placeholders, so that a graph does not depend on non-tensor data.
"""

import copy
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy
import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._compile.aliases import owner_of, sync_aliases
from tensorgrove._values._keys_view import KeysView
from tensorgrove._values._mapped_tensor import MemoryMappedTensor

Encoded = tuple[Any, ...]

_LITERALS = (str, bytes, bool, int, float, type(None))
_CONSTANTS = (
    *(str, bytes, bool, float, complex, type(None), type(...), type(NotImplemented)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_ORDINARY = (torch.Tensor, torch.nn.Parameter, torch.nn.Buffer, MemoryMappedTensor)


class ObjectNeeded(BaseException):
    """A method needs the value behind a placeholder. Compiled code would swallow an Exception."""


class Placeholder:
    """Stands for `scope.objects[position]` of traced code, or for a deep copy of that."""

    def __init__(self, position: int, is_copy: bool = False) -> None:
        self.position = position
        self.is_copy = is_copy

    def __deepcopy__(self, memo: Any) -> "Placeholder":
        return Placeholder(self.position, is_copy=True)

    def _refuse(self, *_: Any) -> NoReturn:
        raise ObjectNeeded

    __eq__ = __bool__ = __repr__ = __iter__ = __index__ = _refuse


class LeafTable:
    """An `is_leaf` argument, as its result for tensors and for each class of container."""

    def __init__(self, tensors: bool, classes: tuple[tuple[str, bool], ...]) -> None:
        self.tensors = tensors
        self.classes = classes

    def __call__(self, cls: type) -> bool:
        is_tensor = issubclass(cls, torch.Tensor)
        return self.tensors if is_tensor else dict(self.classes)[class_token(cls)]


class Scope:
    """What an encoding refers to by position. Traced code has one, and the node another."""

    def __init__(self, *, is_node: bool, reveals_shared: bool = False, reveals_rows: bool = False):
        self.is_node = is_node
        # Whether literals in non-tensor data are encoded by value. The graph then guards them.
        self.reveals_shared = reveals_shared
        self.reveals_rows = reveals_rows
        self.containers: list[Any] = []
        self.values: list[Any] = []
        self.objects: list[Any] = []
        self.compared: list[int] = []
        # In traced code: new non-tensor data that may be a view. A symbolic size hides which.
        self.unplaced: list[Any] = []
        # In a node: whether to fix the batch size of non-tensor data, and where the given data is.
        self.fixes_batch = False
        self.given_non_tensors: list[int] = []
        self.seen_by_others: list[Any] = []
        self.placeholders: dict[int, Placeholder] = {}
        # In a node: the encoding of each tensor and each rebuilt argument, by its id.
        self.known: dict[int, Encoded] = {}
        self.unsupported: str | None = None


class _Classes:
    """Container classes by token. Dynamo reads attributes afresh, where it would cache a dict."""


@torch.compiler.assume_constant_result
def class_token(cls: type) -> str:
    token = f"class_{id(cls)}"
    setattr(_Classes, token, cls)
    return token


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the fake tensor that stands for `tensor` in a graph behaves as it does."""
    cls = type(tensor)
    return cls in _ORDINARY or hasattr(cls, "__tensor_flatten__") or cls in _late.LEAF_CLASSES


def _add(items: list[Any], item: Any) -> int:
    items.append(item)
    return len(items) - 1


def position_of(td: Any, scope: Scope) -> int:
    for position, known in enumerate(scope.containers):
        if known is td:
            return position
    return -1


def _encode_object(item: Any, scope: Scope) -> Encoded:
    if scope.is_node:
        return encode(item, scope)
    if isinstance(item, _LITERALS):
        return ("constant", item)
    # An object is equal to itself, which a method can tell without looking at it.
    for position in scope.compared:
        if scope.objects[position] is item:
            return ("object", position)
    scope.compared.append(len(scope.objects))
    return ("object", _add(scope.objects, item))


def _encode_payload(payload: Any, scope: Scope) -> Encoded:
    is_shared = isinstance(payload, tuple)
    is_shown = scope.reveals_shared if is_shared else scope.reveals_rows
    if scope.is_node or is_shown or (is_shared and isinstance(payload[0], type(None))):
        parts = tuple([_encode_object(item, scope) for item in payload])
        return ("tuple" if is_shared else "list", parts, None)
    start = len(scope.objects)
    scope.objects.extend(payload)
    return ("objects", is_shared, start, len(scope.objects))


def _encode_origin(td: Any, scope: Scope) -> Any:
    """None if no other leaf shares its objects; else which view it is, or True if unknown."""
    if not scope.is_node:
        return None if td._origin is None else True
    found = [(at, _C.origin_in(td, scope.containers[at])) for at in scope.given_non_tensors]
    views = [(at, *place) for at, place in found if place and scope.containers[at] is not td]
    return views[0] if views else True if any(place is None for _, place in found) else None


def encode_state(td: Any, scope: Scope, *, with_objects: bool = True) -> Encoded:
    entries = tuple([(key, encode(value, scope)) for key, value in td._entries.items()])
    batch = tuple([_add(scope.values, size) for size in td._batch])
    non_tensor = None
    if with_objects and td._payload is not None:
        non_tensor = (_encode_payload(td._payload, scope), td._listed, _encode_origin(td, scope))
    stack = td._stack_state
    if stack is not None:
        stack = (stack[0], tuple([encode(member, scope) for member in stack[1]]))
    return (entries, batch, td._names, td._device, td._locked, td._shared, non_tensor, stack)


def _encode_container(td: Any, scope: Scope) -> Encoded:
    known = position_of(td, scope)
    if known >= 0:
        return ("seen", known)
    if td._alias_of is not None:
        owner = encode(td._alias_of, scope)
        scope.containers.append(td)
        return ("alias", class_token(type(td)), owner)
    scope.containers.append(td)
    return ("container", class_token(type(td)), encode_state(td, scope))


def _encode_tensor(tensor: torch.Tensor, scope: Scope) -> Encoded:
    if not scope.is_node and not is_plain(tensor):
        scope.unsupported = f"it meets a {type(tensor).__name__}"
    encoded = ("value", _add(scope.values, tensor))
    if scope.is_node:
        scope.known[id(tensor)] = encoded
    return encoded


def _encode_collection(item: Any, scope: Scope) -> Encoded:
    # Where it is stored whole, as non-tensor data, the caller must get this very object back.
    position = None if scope.is_node else _add(scope.objects, item)
    if isinstance(item, dict):
        return ("dict", tuple([(key, encode(part, scope)) for key, part in item.items()]), position)
    kind = "size" if isinstance(item, torch.Size) else "list" if isinstance(item, list) else "tuple"
    return (kind, tuple([encode(part, scope) for part in item]), position)


def encode(item: Any, scope: Scope) -> Encoded:
    """If `item` cannot be encoded, this sets `scope.unsupported` to the reason."""
    if scope.is_node and id(item) in scope.known:
        return scope.known[id(item)]
    if isinstance(item, torch.Tensor):
        return _encode_tensor(item, scope)
    if isinstance(item, _C.Container):
        return _encode_container(item, scope)
    if isinstance(item, _CONSTANTS):
        return ("constant", item)
    if isinstance(item, (int, torch.SymInt)):
        return ("value", _add(scope.values, item))
    if isinstance(item, _late.LinkedList) and item._stack is not None and scope.is_node:
        return ("linked", encode(item._stack, scope))
    if isinstance(item, (dict, list, tuple)):
        return _encode_collection(item, scope)
    if isinstance(item, Placeholder):
        return ("copy" if item.is_copy else "object", item.position)
    if isinstance(item, (slice, range)):
        bounds = tuple([encode(bound, scope) for bound in (item.start, item.stop, item.step)])
        return ("slice" if isinstance(item, slice) else "range", bounds)
    if isinstance(item, type) and issubclass(item, _C.Container):
        return ("class", class_token(item))
    if isinstance(item, LeafTable):
        return ("leaf table", item.tensors, item.classes)
    if isinstance(item, numpy.ndarray) and not scope.is_node:
        return _encode_tensor(torch.as_tensor(item), scope)
    if isinstance(item, KeysView):
        return encode(list(item), scope)
    if scope.is_node or isinstance(item, Mapping) or callable(item):
        scope.unsupported = f"a {type(item).__name__} cannot enter or leave a graph"
    return ("object", _add(scope.objects, item))


def link_view(view: Any, source: Any, offset: Any, strides: Any) -> None:
    """Makes `view` a view of the non-tensor data `source`, once the graph has run."""
    # The original lists all its views, since Dynamo replays the writes to it last.
    owner = source._origin if isinstance(source._origin, _C.Container) else source
    views = owner._origin if isinstance(owner._origin, tuple) else ()
    owner._origin = (*views, (view, source, offset, strides))
    view._origin = owner


def _decode_non_tensor(td: Any, non_tensor: Encoded, scope: Scope) -> None:
    payload, listed, origin = non_tensor
    if scope.fixes_batch:
        td._batch = tuple([int(size) for size in td._batch])
    td._payload = decode(payload, scope)
    if listed is not None or td._listed is not None:
        td._listed = listed
    if scope.is_node:
        scope.given_non_tensors.append(position_of(td, scope))
        if origin:
            scope.seen_by_others.append(td)
    elif isinstance(origin, tuple):
        link_view(td, scope.containers[origin[0]], origin[1], origin[2])
    elif origin is None:
        td._origin = None
    else:
        scope.unplaced.append(td)


def decode_state(td: Any, state: Encoded, scope: Scope) -> None:
    entries, batch, names, device, locked, shared, non_tensor, stack = state
    td._entries = {key: decode(value, scope) for key, value in entries}
    td._batch = tuple([scope.values[position] for position in batch])
    # Each assignment is replayed at every call, so those that would change nothing are left out.
    if names is not None or td._names is not None:
        td._names = names
    if device is not None or td._device is not None:
        td._device = device
    if locked or td._locked:
        td._locked = locked
    if shared or td._shared:
        td._shared = shared
    if non_tensor is not None:
        _decode_non_tensor(td, non_tensor, scope)
    if stack is not None:
        td._stack_state = (stack[0], tuple([decode(member, scope) for member in stack[1]]))


def _decode_container(encoded: Encoded, scope: Scope) -> Any:
    td = object.__new__(getattr(_Classes, encoded[1]))
    if encoded[0] == "alias":
        td._alias_of = owner_of(decode(encoded[2], scope))
        scope.containers.append(td)
        if not scope.is_node:
            sync_aliases(td)
    else:
        scope.containers.append(td)
        decode_state(td, encoded[2], scope)
    return td


def _decode_collection(encoded: Encoded, scope: Scope) -> Any:
    kind, content, position = encoded
    if kind == "dict":
        made: Any = {key: decode(part, scope) for key, part in content}
    else:
        parts = [decode(part, scope) for part in content]
        made = parts if kind == "list" else torch.Size(parts) if kind == "size" else tuple(parts)
    if position is not None and scope.is_node and (content or kind != "tuple"):
        scope.known[id(made)] = ("object", position)
        scope.objects.append(made)
    return made


def decode(encoded: Encoded, scope: Scope) -> Any:
    kind, content = encoded[0], encoded[1]
    if kind == "constant":
        return content
    if kind == "value":
        return scope.values[content]
    if kind == "seen":
        return scope.containers[content]
    if kind in ("container", "alias"):
        return _decode_container(encoded, scope)
    if kind in ("dict", "list", "tuple", "size"):
        return _decode_collection(encoded, scope)
    if kind == "object":
        if scope.is_node:
            return scope.placeholders.setdefault(content, Placeholder(content))
        return scope.objects[content]
    if kind == "objects":
        placeholders = [Placeholder(position) for position in range(encoded[2], encoded[3])]
        return tuple(placeholders) if content else placeholders
    if kind == "copy":
        original = scope.objects[content]
        return original if isinstance(original, _LITERALS) else copy.deepcopy(original)
    if kind == "linked":
        return _late.LinkedList._of(decode(content, scope))
    if kind == "class":
        return getattr(_Classes, content)
    if kind == "leaf table":
        return LeafTable(content, encoded[2])
    bounds = [decode(bound, scope) for bound in content]
    return slice(*bounds) if kind == "slice" else range(*bounds)
