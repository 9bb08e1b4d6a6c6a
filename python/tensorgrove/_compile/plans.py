"""Writes containers and arguments down as nested tuples of constants, and reads them back.

That is the form in which they can enter and leave a graph node. Both sides use these functions:
traced code, and the node itself. Tensors and sizes go in a list beside the plan. Other objects stay
on the traced side, and the node gets stand-ins, so that a graph does not depend on a row's text.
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

Plan = tuple[Any, ...]

_LITERALS = (str, bytes, bool, int, float, type(None))
_CONSTANTS = (
    *(str, bytes, bool, float, complex, type(None), type(...), type(NotImplemented)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_ORDINARY = (torch.Tensor, torch.nn.Parameter, torch.nn.Buffer, MemoryMappedTensor)


class LookedAtObject(BaseException):
    """A method needs the value behind a stand-in. Compiled code would swallow an Exception."""


class StandIn:
    """The object at a position of the traced side's scope, or a deep copy of it."""

    def __init__(self, position: int, is_copy: bool = False) -> None:
        self.position = position
        self.is_copy = is_copy

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return StandIn(self.position, is_copy=True)

    def _refuse(self, *_: Any) -> NoReturn:
        raise LookedAtObject

    __eq__ = __bool__ = __repr__ = __iter__ = __index__ = _refuse


class LeafTable:
    """An `is_leaf` argument, as its verdict on tensors and on each class of container."""

    def __init__(self, tensors: bool, classes: tuple[tuple[str, bool], ...]) -> None:
        self.tensors = tensors
        self.classes = classes

    def __call__(self, cls: type) -> bool:
        is_tensor = issubclass(cls, torch.Tensor)
        return self.tensors if is_tensor else dict(self.classes)[class_token(cls)]


class Scope:
    """What a plan refers to by position."""

    def __init__(self, *, is_node: bool, shows_shared: bool = False, shows_rows: bool = False):
        self.is_node = is_node
        # Whether literals among non-tensor data go as they are, which makes the graph guard them.
        self.shows_shared = shows_shared
        self.shows_rows = shows_rows
        self.containers: list[Any] = []
        self.values: list[Any] = []
        self.objects: list[Any] = []
        self.compared: list[int] = []
        # In traced code: new non-tensor data of which a symbolic size hides whether it is a view.
        self.unplaced: list[Any] = []
        # In a node: whether to fix the batch size of non-tensor data, and where the given data is.
        self.pins_text = False
        self.given_text: list[int] = []
        self.seen_by_others: list[Any] = []
        self.stand_ins: dict[int, StandIn] = {}
        # In a node: the plan of each tensor and each rebuilt argument, by its id.
        self.known: dict[int, Plan] = {}
        self.obstacle: str | None = None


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


def _write_object(item: Any, scope: Scope) -> Plan:
    if scope.is_node:
        return write(item, scope)
    if isinstance(item, _LITERALS):
        return ("constant", item)
    # An object is equal to itself, which a method can tell without looking at it.
    for position in scope.compared:
        if scope.objects[position] is item:
            return ("object", position)
    scope.compared.append(len(scope.objects))
    return ("object", _add(scope.objects, item))


def _write_payload(payload: Any, scope: Scope) -> Plan:
    is_shared = isinstance(payload, tuple)
    is_shown = scope.shows_shared if is_shared else scope.shows_rows
    if scope.is_node or is_shown or (is_shared and isinstance(payload[0], type(None))):
        parts = tuple([_write_object(item, scope) for item in payload])
        return ("tuple" if is_shared else "list", parts, None)
    start = len(scope.objects)
    scope.objects.extend(payload)
    return ("objects", is_shared, start, len(scope.objects))


def _write_origin(td: Any, scope: Scope) -> Any:
    """None if no other leaf has the cells of `td`; else which view it is, or True if unknown."""
    if not scope.is_node:
        return None if td._origin is None else True
    found = [(at, _C.origin_in(td, scope.containers[at])) for at in scope.given_text]
    views = [(at, *place) for at, place in found if place and scope.containers[at] is not td]
    return views[0] if views else True if any(place is None for _, place in found) else None


def write_state(td: Any, scope: Scope, *, with_text: bool = True) -> Plan:
    entries = tuple([(key, write(value, scope)) for key, value in td._entries.items()])
    batch = tuple([_add(scope.values, size) for size in td._batch])
    text = None
    if with_text and td._payload is not None:
        text = (_write_payload(td._payload, scope), td._listed, _write_origin(td, scope))
    stack = td._stack_state
    if stack is not None:
        stack = (stack[0], tuple([write(member, scope) for member in stack[1]]))
    return (entries, batch, td._names, td._device, td._locked, td._shared, text, stack)


def _write_container(td: Any, scope: Scope) -> Plan:
    known = position_of(td, scope)
    if known >= 0:
        return ("seen", known)
    if td._body is not None:
        owner = write(td._body, scope)
        scope.containers.append(td)
        return ("alias", class_token(type(td)), owner)
    scope.containers.append(td)
    return ("container", class_token(type(td)), write_state(td, scope))


def _write_tensor(tensor: torch.Tensor, scope: Scope) -> Plan:
    if not scope.is_node and not is_plain(tensor):
        scope.obstacle = f"it meets a {type(tensor).__name__}"
    plan = ("value", _add(scope.values, tensor))
    if scope.is_node:
        scope.known[id(tensor)] = plan
    return plan


def _write_collection(item: Any, scope: Scope) -> Plan:
    # Where it is stored whole, as non-tensor data, the caller must get this very object back.
    position = None if scope.is_node else _add(scope.objects, item)
    if isinstance(item, dict):
        return ("dict", tuple([(key, write(part, scope)) for key, part in item.items()]), position)
    kind = "size" if isinstance(item, torch.Size) else "list" if isinstance(item, list) else "tuple"
    return (kind, tuple([write(part, scope) for part in item]), position)


def write(item: Any, scope: Scope) -> Plan:
    """`item` as a plan. What has no plan leaves an obstacle in the scope."""
    if scope.is_node and id(item) in scope.known:
        return scope.known[id(item)]
    if isinstance(item, torch.Tensor):
        return _write_tensor(item, scope)
    if isinstance(item, _C.Container):
        return _write_container(item, scope)
    if isinstance(item, _CONSTANTS):
        return ("constant", item)
    if isinstance(item, (int, torch.SymInt)):
        return ("value", _add(scope.values, item))
    if isinstance(item, _late.LinkedList) and item._stack is not None and scope.is_node:
        return ("linked", write(item._stack, scope))
    if isinstance(item, (dict, list, tuple)):
        return _write_collection(item, scope)
    if isinstance(item, StandIn):
        return ("copy" if item.is_copy else "object", item.position)
    if isinstance(item, (slice, range)):
        bounds = tuple([write(bound, scope) for bound in (item.start, item.stop, item.step)])
        return ("slice" if isinstance(item, slice) else "range", bounds)
    if isinstance(item, type) and issubclass(item, _C.Container):
        return ("class", class_token(item))
    if isinstance(item, LeafTable):
        return ("leaf table", item.tensors, item.classes)
    if isinstance(item, numpy.ndarray) and not scope.is_node:
        return _write_tensor(torch.as_tensor(item), scope)
    if isinstance(item, KeysView):
        return write(list(item), scope)
    if scope.is_node or isinstance(item, Mapping) or callable(item):
        scope.obstacle = f"a {type(item).__name__} cannot enter or leave a graph"
    return ("object", _add(scope.objects, item))


def link_text(view: Any, source: Any, offset: Any, strides: Any) -> None:
    """Makes `view` share the cells of `source` when the graph has ended."""
    # The first owner of the cells lists all views, since Dynamo finishes that object last.
    owner = source._origin if isinstance(source._origin, _C.Container) else source
    views = owner._origin if isinstance(owner._origin, tuple) else ()
    owner._origin = (*views, (view, source, offset, strides))
    view._origin = owner


def _read_text(td: Any, text: Plan, scope: Scope) -> None:
    payload, listed, origin = text
    if scope.pins_text:
        td._batch = tuple([int(size) for size in td._batch])
    td._payload = read(payload, scope)
    if listed is not None or td._listed is not None:
        td._listed = listed
    if scope.is_node:
        scope.given_text.append(position_of(td, scope))
        if origin:
            scope.seen_by_others.append(td)
    elif isinstance(origin, tuple):
        link_text(td, scope.containers[origin[0]], origin[1], origin[2])
    elif origin is None:
        td._origin = None
    else:
        scope.unplaced.append(td)


def read_state(td: Any, state: Plan, scope: Scope) -> None:
    entries, batch, names, device, locked, shared, text, stack = state
    td._entries = {key: read(value, scope) for key, value in entries}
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
    if text is not None:
        _read_text(td, text, scope)
    if stack is not None:
        td._stack_state = (stack[0], tuple([read(member, scope) for member in stack[1]]))


def _read_container(plan: Plan, scope: Scope) -> Any:
    td = object.__new__(getattr(_Classes, plan[1]))
    if plan[0] == "alias":
        td._body = owner_of(read(plan[2], scope))
        scope.containers.append(td)
        if not scope.is_node:
            sync_aliases(td)
    else:
        scope.containers.append(td)
        read_state(td, plan[2], scope)
    return td


def _read_collection(plan: Plan, scope: Scope) -> Any:
    kind, content, position = plan
    if kind == "dict":
        made: Any = {key: read(part, scope) for key, part in content}
    else:
        parts = [read(part, scope) for part in content]
        made = parts if kind == "list" else torch.Size(parts) if kind == "size" else tuple(parts)
    if position is not None and scope.is_node and (content or kind != "tuple"):
        scope.known[id(made)] = ("object", position)
        scope.objects.append(made)
    return made


def read(plan: Plan, scope: Scope) -> Any:
    kind, content = plan[0], plan[1]
    if kind == "constant":
        return content
    if kind == "value":
        return scope.values[content]
    if kind == "seen":
        return scope.containers[content]
    if kind in ("container", "alias"):
        return _read_container(plan, scope)
    if kind in ("dict", "list", "tuple", "size"):
        return _read_collection(plan, scope)
    if kind == "object":
        if scope.is_node:
            return scope.stand_ins.setdefault(content, StandIn(content))
        return scope.objects[content]
    if kind == "objects":
        stand_ins = [StandIn(position) for position in range(plan[2], plan[3])]
        return tuple(stand_ins) if content else stand_ins
    if kind == "copy":
        original = scope.objects[content]
        return original if isinstance(original, _LITERALS) else copy.deepcopy(original)
    if kind == "linked":
        return _late.LinkedList._of(read(content, scope))
    if kind == "class":
        return getattr(_Classes, content)
    if kind == "leaf table":
        return LeafTable(content, plan[2])
    bounds = [read(bound, scope) for bound in content]
    return slice(*bounds) if kind == "slice" else range(*bounds)
