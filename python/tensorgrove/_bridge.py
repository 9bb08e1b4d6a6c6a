"""Runs any compiled container method inside a graph that Dynamo is tracing.

Traced code writes the arguments down as nested tuples of constants, beside a list of tensors. One
graph node rebuilds real containers from that, on whatever tensors the compiler hands it, and runs
the real C++. It answers with new tensors and a token that stands for everything else: the result,
the containers that changed, or the exception. Traced code then replays the answer.
"""

from typing import Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._two_faced import COMPILED

Plan = tuple[Any, ...]

_CONSTANTS = (
    str,
    bytes,
    bool,
    float,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    type(NotImplemented),
    torch.layout,
    torch.memory_format,
)
_ERRORS = (KeyError, IndexError, ValueError, TypeError, AttributeError, RuntimeError)


class _Scope:
    """What a plan refers to by position."""

    def __init__(self) -> None:
        self.containers: list[Any] = []
        self.values: list[Any] = []
        self.objects: list[Any] = []


def _position(items: list[Any], item: Any) -> int:
    for position, known in enumerate(items):
        if known is item:
            return position
    return -1


def _add(items: list[Any], item: Any) -> int:
    items.append(item)
    return len(items) - 1


def _write_state(td: Any, scope: _Scope) -> Plan:
    entries = tuple([(key, _write(value, scope)) for key, value in td._entries.items()])
    batch, payload = _write(td._batch, scope), _write(td._payload, scope)
    stack = None if td._stack_state is None else _write_stack(td, scope)
    return (entries, batch, td._names, td._device, td._locked, payload, stack)


def _write_stack(td: Any, scope: _Scope) -> Plan:
    dim, members = td._stack_state
    return (dim, tuple([_write(member, scope) for member in members]))


def _write(item: Any, scope: _Scope) -> Plan:
    """`item` as a plan. Traced code writes the arguments with it, and the node its answer."""
    if isinstance(item, _CONSTANTS):
        return ("constant", item)
    if isinstance(item, numpy.ndarray):
        item = torch.as_tensor(item)
    if isinstance(item, (torch.Tensor, int, torch.SymInt)):
        known = _position(scope.values, item) if isinstance(item, torch.Tensor) else -1
        return ("value", known if known >= 0 else _add(scope.values, item))
    if isinstance(item, _C.Container):
        known = _position(scope.containers, item)
        if known >= 0:
            return ("seen", known)
        scope.containers.append(item)
        return ("container", _class_token(type(item)), _write_state(item, scope))
    if isinstance(item, dict):
        return ("dict", tuple([(key, _write(value, scope)) for key, value in item.items()]))
    if isinstance(item, slice):
        return ("slice", _write((item.start, item.stop, item.step), scope))
    if isinstance(item, (list, tuple)):
        kind = (
            "size"
            if isinstance(item, torch.Size)
            else "list"
            if isinstance(item, list)
            else "tuple"
        )
        return (kind, tuple([_write(part, scope) for part in item]))
    # Other objects cannot enter a graph. They stay on the traced side, and a stand-in goes.
    return ("object", item.position if isinstance(item, _StandIn) else _add(scope.objects, item))


def _read_state(td: Any, state: Plan, scope: _Scope) -> None:
    entries, batch, names, device, locked, payload, stack = state
    td._entries = {key: _read(value, scope) for key, value in entries}
    td._batch = _read(batch, scope)
    td._names = names
    td._device = device
    td._locked = locked
    td._payload = _read(payload, scope)
    td._stack_state = stack and (stack[0], tuple([_read(member, scope) for member in stack[1]]))


def _read(plan: Plan, scope: _Scope) -> Any:
    kind, content = plan[0], plan[1]
    if kind == "constant":
        return content
    if kind == "value":
        return scope.values[content]
    if kind == "seen":
        return scope.containers[content]
    if kind == "object":
        return scope.objects[content] if scope.objects else _StandIn(content)
    if kind == "container":
        td = object.__new__(getattr(_Classes, content))
        scope.containers.append(td)
        _read_state(td, plan[2], scope)
        return td
    if kind == "dict":
        return {key: _read(value, scope) for key, value in content}
    if kind == "slice":
        return slice(*_read(content, scope))
    parts = [_read(part, scope) for part in content]
    return parts if kind == "list" else torch.Size(parts) if kind == "size" else tuple(parts)


class _StandIn:
    def __init__(self, position: int) -> None:
        self.position = position


class _Classes:
    """Container classes by token. Dynamo reads attributes afresh, where it would cache a dict."""


_answers: list[Plan] = []
_tokens: dict[str, int] = {}


@torch.compiler.assume_constant_result
def _class_token(cls: type) -> str:
    token = f"class_{id(cls)}"
    setattr(_Classes, token, cls)
    return token


@torch.compiler.assume_constant_result
def _answer_of(token: int) -> Plan:
    return _answers[token]


def _fingerprint(td: Any) -> tuple[Any, ...]:
    entries = [(key, id(value)) for key, value in td._entries.items()]
    entries += [("", id(member)) for member in (td._stack_state or (0, ()))[1]]
    return (entries, str(td._batch), td._names, td._device, td._locked, str(td._payload))


@torch.compiler.allow_in_graph
def _run(name: str, arguments: Plan, values: list[Any]) -> tuple[Any, ...]:
    scope = _Scope()
    scope.values = list(values)
    args, kwargs = _read(arguments, scope)
    given = [(td, _fingerprint(td)) for td in scope.containers]
    try:
        result = COMPILED[name](*args, **kwargs)
    except _ERRORS as error:
        kind = next(at for at, cls in enumerate(_ERRORS) if isinstance(error, cls))
        answer: Plan = ((), (), (kind, str(error.args[0])))
    else:
        changed = [at for at, (td, before) in enumerate(given) if _fingerprint(td) != before]
        changes = tuple((at, _write_state(given[at][0], scope)) for at in changed)
        answer = (changes, _write(result, scope), None)
    if repr(answer) not in _tokens:
        _tokens[repr(answer)] = _add(_answers, answer)
    return (_tokens[repr(answer)], *scope.values[len(values) :])


def _apply_results(td: Any, results: list[Any], **options: Any) -> Any:
    """`apply`, for a callback that traced code has already run on each tensor in turn."""
    remaining = iter(results)
    return COMPILED["apply"](td, lambda _: next(remaining), **options)


COMPILED["_apply_results"] = _apply_results


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The traced side of one call."""
    scope = _Scope()
    outputs = _run(name, _write((args, kwargs), scope), scope.values)
    changes, result, error = _answer_of(outputs[0])
    if error is not None:
        raise _ERRORS[error[0]](error[1])
    scope.values = scope.values + list(outputs[1:])
    for position, state in changes:
        _read_state(scope.containers[position], state, scope)
    return _read(result, scope)
